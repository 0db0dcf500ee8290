"""Writes a kernel statement by statement.

b = Builder("total")
source, total = b.pointer("source"), b.pointer("total")
with b.loop(b.integer("size"), carry=[const(F32, 0)]) as loop:
    loop.next = [loop.carried[0] + b.load(F32, source + loop.counter * 4)]
b.store(total, loop.results[0])
kernel = b.finish()
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from lanewise.ir import statements as st
from lanewise.ir.expr import Expr, Value, index, unify, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I64, PTR, Type

Arm = Callable[[], Sequence[Expr] | None]


@dataclass
class OpenLoop:
    counter: Expr
    carried: list[Expr]
    next: Sequence[Expr]  # the body sets this to the next round's `carried`
    results: list[Expr]  # valid after the loop


class Builder:
    def __init__(self, name: str, prefix: str = "v") -> None:
        """A pass that adds statements to a kernel names its variables with its own `prefix`."""
        self._name, self._prefix, self._variables = name, prefix, 0
        self._parameters: dict[str, Expr] = {}
        self._statements: list[st.Statement] = []

    def integer(self, name: str, type: Type = I64) -> Expr:
        """The parameter of this name, which a step binds to an int."""
        return self._parameters.setdefault(name, var(name, type))

    def pointer(self, name: str) -> Expr:
        """The parameter of this name, which a step binds to a view. Add bytes to it."""
        return self._parameters.setdefault(name, var(name, PTR))

    def fresh(self, type: Type) -> Expr:
        self._variables += 1
        return var(f"{self._prefix}.{self._variables}", type)

    def add(self, statement: st.Statement) -> None:
        self._statements.append(statement)

    def let(self, value: Expr) -> Expr:
        """Compute `value` here: before a loop, or in this order. Rules do not see through it."""
        if value.op in (Op.VAR, Op.CONST):
            return value
        result = self.fresh(value.type)
        self.add(st.Let(result, value))
        return result

    def load(
        self, type: Type, pointer: Expr, count: Value | None = None, stride: Value | None = None
    ) -> Expr:
        result = self.fresh(type)
        self.add(st.Load(result, pointer, *_extent(type, count, stride)))
        return result

    def store(
        self,
        pointer: Expr,
        value: Expr,
        count: Value | None = None,
        stride: Value | None = None,
        streaming: bool = False,
    ) -> None:
        self.add(st.Store(pointer, value, *_extent(value.type, count, stride), streaming))

    def allocate(self, size: int, space: Type = PTR) -> Expr:
        result = self.fresh(space)
        self.add(st.Allocate(result, size))
        return result

    def prefetch(self, pointer: Expr, level: int = 1) -> None:
        self.add(st.Prefetch(pointer, level))

    @contextmanager
    def loop(
        self,
        stop: Value,
        *,
        start: Value = 0,
        step: Value = 1,
        carry: Sequence[Expr] = (),
        never_empty: bool = False,
        is_conditional: bool = False,
    ) -> Iterator[OpenLoop]:
        first, end, stride = unify(start, stop, step)
        carried = [self.fresh(value.type) for value in carry]
        results = [self.fresh(value.type) for value in carry]
        loop = OpenLoop(self.fresh(end.type), carried, carried, results)
        with self._nested() as statements:
            yield loop
        body = st.Block(tuple(statements), tuple(loop.next))
        self.add(
            st.For(
                counter=loop.counter,
                start=first,
                stop=end,
                step=stride,
                carried=tuple(carried),
                initial=tuple(carry),
                body=body,
                results=tuple(results),
                never_empty=never_empty,
                is_conditional=is_conditional,
            )
        )

    def loop_while(self, carry: Sequence[Expr]) -> AbstractContextManager[OpenLoop]:
        """A loop that goes on while the first of its carried values, a bool, is true."""
        return self.loop(I64.highest, carry=carry, is_conditional=True)

    @contextmanager
    def range(
        self, stop: Value, *, start: Value = 0, step: Value = 1, never_empty: bool = False
    ) -> Iterator[Expr]:
        """A loop that carries nothing. Gives its counter."""
        with self.loop(stop, start=start, step=step, never_empty=never_empty) as loop:
            yield loop.counter

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._nested() as statements:
            yield
        self.add(st.If(condition, st.Block(tuple(statements)), st.Block(), ()))

    def branch(self, condition: Expr, then: Arm, otherwise: Arm) -> list[Expr]:
        """Run one of two arms, and give the values that it returned."""
        first, second = self.block(then), self.block(otherwise)
        results = [self.fresh(value.type) for value in first.yields]
        self.add(st.If(condition, first, second, tuple(results)))
        return results

    def block(self, write: Arm) -> st.Block:
        """What `write` adds and returns, kept out of the current block."""
        with self._nested() as statements:
            yields = write()
        return st.Block(tuple(statements), tuple(yields or ()))

    def finish(self) -> st.Kernel:
        body = st.Block(tuple(self._statements))
        return st.Kernel(self._name, tuple(self._parameters.values()), body)

    @contextmanager
    def _nested(self) -> Iterator[list[st.Statement]]:
        outer, self._statements = self._statements, []
        try:
            yield self._statements
        finally:
            self._statements = outer


def _extent(
    type: Type, count: Value | None, stride: Value | None
) -> tuple[Expr | None, Expr | None]:
    """`count` and `stride`, each None where it is known to make no difference."""
    limit = None if count is None else index(count)
    if limit is not None and limit.op is Op.CONST and limit.value >= type.lanes:
        limit = None
    step = None if stride is None or type.lanes == 1 else index(stride)
    if step is not None and step.value == type.element_bytes:
        step = None
    return limit, step
