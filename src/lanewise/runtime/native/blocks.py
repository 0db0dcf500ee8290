"""Blocks: what the binder (binder.ll) writes a call's tables from.

A block serves all sizes that meet its conditions. Its instructions test those and compute
registers, and its template gives each word of a table as a constant plus two registers.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from operator import floordiv
from typing import Any

from lanewise.base.algebra import Algebra
from lanewise.base.conditions import Condition
from lanewise.base.polynomials import constant
from lanewise.base.sizes import WORD_LIMIT, Size
from lanewise.runtime.native import records
from lanewise.runtime.native.records import FIRST_SYMBOL, HERE, WORD, ZERO

_CODES = {floordiv: records.QUOTIENT, min: records.LEAST, max: records.MOST}


class BinderBlock:
    """Its conditions come first. Once it is finished, it must not change."""

    def __init__(self, algebra: Algebra, first: BinderBlock | None = None) -> None:
        """It takes the conditions of the algebra's present point. The registers of the plan's
        `first` block stay valid, and its conditions hold."""
        self._algebra = algebra
        self._code: list[int] = []
        self.template: list[int] = []  # for each word, the constant and then the two registers
        if first is None:
            self._known: dict[Any, int] = {}
            self.registers = FIRST_SYMBOL + len(algebra.symbols)
            for position, symbol in enumerate(algebra.symbols, FIRST_SYMBOL):
                self._known[symbol.terms] = position
                self.require(records.AT_LEAST, position, int(symbol.low))
        else:
            self._known, self.registers = first._known.copy(), first.registers
        self._conditions = algebra.point.conditions
        given = {} if first is None else first._conditions
        for number, condition in self._conditions.items():
            self._test(condition, given.get(number) or Condition(condition.size))
        self._condition_words = len(self._code)

    def __len__(self) -> int:
        return len(self.template) // 2

    def emit(self, code: int, first: int, second: int = ZERO, number: int = 0, to: int = 0) -> int:
        """Gives the register of the result, which is a new one unless `to` names it."""
        if not to:
            to, self.registers = self.registers, self.registers + 1
        self._code += (code, to, first, second, number)
        return to

    def require(self, code: int, register: int, number: int) -> None:
        self._code += (code, ZERO, register, ZERO, number)

    def register(self, value: Any) -> int:
        """Of an int or a Size."""
        return self._sum(value.terms if type(value) is Size else constant(int(value)))

    def word(self, value: Any, register: int = ZERO) -> tuple[int, int]:
        """An entry of the template, for an int or a Size plus a register."""
        if type(value) is Size:
            return 0, self._sum(value.terms) | register << 32
        return int(value), register << 32

    def add(self, values: Sequence[Any]) -> int:
        """Appends ints, Sizes and what `word` gives. Gives the position of the first."""
        start = len(self)
        for value in values:
            self.template += value if type(value) is tuple else self.word(value)
        return start

    def address(self, position: int, start: int = HERE) -> tuple[int, int]:
        """The entry for the address of a word of the block that the register `start` points at."""
        return self.word(position * WORD, start)

    def finished(self, following: int) -> array[int]:
        """Its memory, which starts with its record. `following` is its family's next block."""
        fields = len(records.BLOCK.offsets)
        memory = array("q", [0] * fields + self._code + self.template)
        code = memory.buffer_info()[0] + fields * WORD
        record = records.BLOCK.pack(
            next=following,
            registers=self.registers,
            conditions=code,
            values=code + self._condition_words * WORD,
            template=code + len(self._code) * WORD,
            words=len(self),
        )
        memory[:fields] = array("q", record)
        self._code, self.template = [], []
        return memory

    def _test(self, condition: Condition, given: Condition) -> None:
        size, low, high = condition.size, condition.low, condition.high
        if low > max(given.low, size.low, -WORD_LIMIT):
            self.require(records.AT_LEAST, self.register(size), int(low))
        if high < min(given.high, WORD_LIMIT - 1):
            self.require(records.AT_MOST, self.register(size), int(high))
        for number in condition.excluded - given.excluded:
            if max(low, given.low, -WORD_LIMIT) <= number <= min(high, given.high, WORD_LIMIT - 1):
                self.require(records.DIFFERS, self.register(size), number)

    def _sum(self, terms: Any) -> int:
        if not terms:
            return ZERO
        register = self._known.get(terms)
        if register is None:
            (monomial, coefficient), rest = terms[-1], terms[:-1]
            if not monomial:
                register = self.emit(records.OFFSET, self._sum(rest), number=coefficient)
            elif rest or coefficient != 1:
                factor = self._sum(((monomial, 1),))
                register = self.emit(records.SCALE, factor, self._sum(rest), coefficient)
            elif len(monomial) > 1:
                factors = (self._sum(((part, 1),)) for part in (monomial[:1], monomial[1:]))
                register = self.emit(records.PRODUCT, *factors)
            else:
                function, first, second, _ = self._algebra.variables[monomial[0]]
                register = self.emit(_CODES[function], self.register(first), self.register(second))
            self._known[terms] = register
        return register
