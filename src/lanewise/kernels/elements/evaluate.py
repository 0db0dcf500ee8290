"""From a formula to IR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.formula import DECISIONS, STRICT, Formula, Term
from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, U8, Kind, stored_type
from lanewise.kernels.elements.conversions import (
    convert,
    nearest_byte,
    saturate,
    to_stored,
    working_type,
)
from lanewise.kernels.functions import function_named
from lanewise.targets.target import Target

# Their result fits a 16-bit float if their operands do.
_EXACT = frozenset({
    "positive", "conjugate", "negative", "absolute", "fabs", "copysign", "sign", "where", "clip",
    "minimum", "maximum", "fmin", "fmax", "floor", "ceil", "trunc", "rint", "round",
})  # fmt: skip
_DEGREES_IN_F32 = float(np.float32(180) / np.float32(np.pi))  # NumPy's factor is rounded twice


def evaluate(formula: Formula, values: Sequence[Expr], target: Target) -> list[Expr]:
    """The outputs from the inputs, all of one number of lanes and of their `stored_type`.

    Scalars may be mixed with vectors, and are broadcast.
    """
    lanes = max((value.type.lanes for value in values), default=1)
    evaluation = _Evaluation(formula, values, lanes, target)
    for term in formula.terms:
        evaluation.add(term)
    return [evaluation.stored(output) for output in formula.outputs]


class _Evaluation:
    def __init__(
        self, formula: Formula, inputs: Sequence[Expr], lanes: int, target: Target
    ) -> None:
        self._lanes, self._target, self._dtypes = lanes, target, formula.dtypes
        self._uses = Counter(number for term in formula.terms for number in term.operands)
        self._uses.update(formula.outputs)
        self._working: list[Expr] = []
        self._stored: dict[int, Expr] = {}  # where the very bits are known, NaN payloads too
        self._steps: dict[int, Expr] = {}  # of quantised bytes: whole floats, not yet saturated
        self._products: set[int] = set()
        self._unrounded: set[int] = set()  # the 16-bit floats that may hold more than they store
        for value, dtype in zip(inputs, formula.inputs, strict=True):
            self._add_stored(broadcast(value, lanes), dtype)

    def stored(self, number: int) -> Expr:
        if number in self._stored:
            return self._stored[number]
        return to_stored(self._working[number], self._dtypes[number])

    def add(self, term: Term) -> None:
        number = len(self._working)
        read = self._rounded if _decides(term) else self._working.__getitem__
        self._add_value(term, list(map(read, term.operands)))
        if stored_type(term.dtype).is_half and number not in self._stored and not self._fits(term):
            self._unrounded.add(number)
            if term.attr == STRICT:
                self._stored[number] = self.stored(number)
                self._working[number] = self._rounded(number)
                self._unrounded.remove(number)

    def _rounded(self, number: int) -> Expr:
        """The working value, as it would be after a way through memory."""
        if number not in self._unrounded:
            return self._working[number]
        return convert(self.stored(number), working_type(self._dtypes[number]))

    def _fits(self, term: Term) -> bool:
        """Whether a term that gives a 16-bit float is known to need no rounding."""
        if term.function == "promote":
            return self._dtypes[term.operands[0]].itemsize == 1
        return term.function in _EXACT and all(
            (self._dtypes[n] in (term.dtype, bool) and n not in self._unrounded)
            or self._working[n].value in (-1, 0, 1)
            for n in term.operands
        )

    def _add_value(self, term: Term, operands: list[Expr]) -> None:
        element = stored_type(term.dtype)
        match term.function:
            case "literal":
                assert isinstance(term.attr, bytes)
                bits = int.from_bytes(term.attr, "little")
                literal = Expr(Op.CONST, element.with_lanes(self._lanes), (), bits)
                self._add_stored(literal, term.dtype)
            case "astype" if element.is_half:
                self._add_stored(to_stored(operands[0], term.dtype), term.dtype)
            case "astype" | "promote" if element is F32 and term.operands[0] in self._steps:
                source = term.operands[0]
                self._working.append(nearest_byte(self._steps[source], self._dtypes[source]))
            case "astype" | "promote":
                self._working.append(convert(operands[0], working_type(term.dtype)))
            case "saturating_cast":
                self._add_stored(saturate(operands[0], term.dtype), term.dtype)
            case "bitcast":
                self._add_stored(ops.bitcast(self.stored(term.operands[0]), element), term.dtype)
            case "byteswap":
                self._add_stored(_byteswap(self.stored(term.operands[0])), term.dtype)
            case "nextafter":
                bits_after = self._call(term, [self.stored(number) for number in term.operands])
                self._add_stored(ops.bitcast(bits_after, element), term.dtype)
            case "quantize":
                steps = self._call(term, operands)
                if steps.type.element is F32 and element.is_integer and element.bits == 8:
                    is_whole = operands[2].value != 0
                    self._steps[len(self._working)] = (
                        steps if is_whole else ops.unary(Op.ROUND, steps)
                    )
                self._add_stored(saturate(steps, term.dtype), term.dtype)
            case "power" | "float_power" if term.attr == STRICT:
                from lanewise.kernels.elements.powers import strict_power  # few formulas need it

                power = strict_power(operands[0], operands[1], self._target)
                self._working.append(self._call(term, operands) if power is None else power)
            case "degrees" | "rad2deg" if term.attr == STRICT and term.dtype.itemsize < 8:
                self._working.append(operands[0] * _DEGREES_IN_F32)
            case _:
                fused = self._contract(term, operands)
                self._working.append(self._call(term, operands) if fused is None else fused)

    def _add_stored(self, value: Expr, dtype: np.dtype[Any]) -> None:
        if dtype.kind == "b" and value.op is Op.CONST:
            mask = working_type(dtype).with_lanes(self._lanes)
            self._working.append(Expr(Op.CONST, mask, (), int(value.attr != 0)))
            return
        if dtype.kind != "b":  # any byte but 0 is true, and a result holds only 0 or 1
            self._stored[len(self._working)] = value
        self._working.append(convert(value, working_type(dtype)))

    def _call(self, term: Term, operands: list[Expr]) -> Expr:
        result = function_named(term.function).build(*operands, self._target)
        is_product = term.function in ("multiply", "square") and result.op is Op.MUL
        if is_product and result.type.is_float:
            self._products.add(len(self._working))
        return result

    def _contract(self, term: Term, operands: list[Expr]) -> Expr | None:
        """A sum as one multiply-add, if it is the only use of a product."""
        if term.function not in ("add", "subtract") or term.attr is not None:
            return None
        left, right = operands
        fusable = [n in self._products and self._uses[n] == 1 for n in term.operands]
        subtracts = term.function == "subtract"
        if fusable[0]:
            return ops.muladd(left.args[0], left.args[1], -right if subtracts else right)
        if fusable[1]:
            return ops.muladd(-right.args[0] if subtracts else right.args[0], right.args[1], left)
        return None


def _decides(term: Term) -> bool:
    if term.function in ("astype", "promote", "saturating_cast"):
        return term.dtype.kind in "biu"
    return term.function in DECISIONS


def _byteswap(x: Expr) -> Expr:
    if x.type.bits == U8.bits:
        return x
    swapped = ops.unary(Op.BYTESWAP, ops.bitcast(x, x.type.with_kind(Kind.UINT)))
    return ops.bitcast(swapped, x.type)
