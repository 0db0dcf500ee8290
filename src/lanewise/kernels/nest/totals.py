"""The running totals of a nest's folds. Each lane of a vector has one of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const
from lanewise.ir.types import F32, I32, Type
from lanewise.kernels.reduce.folds import Fold


class RunningTotal:
    """A sum, a minimum or a maximum. Its state is a list of vectors.

    A long axis is taken in stretches. `opened` gives the state for one, `absorbed` changes that,
    and `closed` makes the whole state of it again.
    """

    def __init__(self, kind: str, type: Type) -> None:
        self.fold, self.type = Fold(kind), type

    def start(self) -> list[Expr]:
        return [self.fold.identity(self.type)]

    def opened(self, state: Sequence[Expr]) -> list[Expr]:
        return list(state)

    def absorbed(
        self, state: Sequence[Expr], terms: Sequence[Expr], at: Expr, is_along: bool
    ) -> list[Expr]:
        """`terms` are the elements, or the two factors of each. They lie at position `at` of the
        reduced axis, and after it if the vector `is_along` that axis."""
        x = [ops.cast(ops.cast(t, F32) if t.type.is_half else t, self.type) for t in terms]
        if len(x) == 2:
            return [ops.muladd(x[0], x[1], state[0])]
        return [self.fold.combine(state[0], x[0])]

    def closed(self, state: Sequence[Expr], stretch: Sequence[Expr]) -> list[Expr]:
        return list(stretch)

    def result(self, state: Sequence[Expr]) -> Expr:
        return state[0]

    def across_lanes(self, state: Sequence[Expr]) -> Expr:
        return self.fold.across_lanes(self.result(state))


class CompensatedTotal(RunningTotal):
    """Kahan's sum of the stretches' plain sums, whose error does not grow with their number."""

    def start(self) -> list[Expr]:
        return [const(self.type, 0)] * 2

    def opened(self, state: Sequence[Expr]) -> list[Expr]:
        return [state[1]]

    def closed(self, state: Sequence[Expr], stretch: Sequence[Expr]) -> list[Expr]:
        total = state[0] + stretch[0]
        error = stretch[0] - (total - state[0])
        return [total, ops.select(abs(error) < math.inf, error, 0)]


class FirstExtreme(RunningTotal):
    """The extreme, and the first position of it or of a NaN."""

    def __init__(self, kind: str, type: Type, result: Type) -> None:
        super().__init__(kind, type)
        self._result = result
        self._counter = I32.with_bits(max(type.bits, result.bits)).with_lanes(type.lanes)

    def start(self) -> list[Expr]:
        return [self.fold.identity(self.type), const(self._counter, 0)]

    def absorbed(
        self, state: Sequence[Expr], terms: Sequence[Expr], at: Expr, is_along: bool
    ) -> list[Expr]:
        (best, position), x = state, terms[0]
        here = broadcast(ops.cast(at, self._counter), self._counter.lanes)
        here += ops.ramp(self._counter) if is_along else 0
        stays = self._stays(best, x)
        return [ops.select(stays, best, x), ops.select(stays, position, here)]

    def result(self, state: Sequence[Expr]) -> Expr:
        return ops.cast(state[1], self._result)

    def across_lanes(self, state: Sequence[Expr]) -> Expr:
        best, position = state
        extreme = broadcast(self.fold.across_lanes(best), best.type.lanes)
        is_one = ops.eq(best, extreme) | ops.ne(best, best)
        found = ops.select(is_one, position, position.type.highest)
        return ops.cast(Fold("min").across_lanes(found), self._result)

    def _stays(self, best: Expr, x: Expr) -> Expr:
        is_as_good = best <= x if self.fold.kind == "min" else best >= x
        return is_as_good | ops.ne(best, best) if x.type.is_float else is_as_good
