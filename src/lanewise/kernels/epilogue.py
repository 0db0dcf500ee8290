"""The end of every heavy kernel: apply the fused formula to a raw result, and store it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, index
from lanewise.kernels.formulas import apply_formula, formula_cost
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.targets.target import Target

_CHEAP_COST = 4


@dataclass(frozen=True)
class Epilogue:
    """The formula's first input is the raw result, and `operands` are its others."""

    formula: Formula
    operands: tuple[Operand, ...]
    outputs: tuple[Operand, ...]

    @property
    def is_cheap(self) -> bool:
        """Whether it is small enough to be written out for each register of a tile."""
        accesses = len(self.operands) + len(self.outputs)
        return not self.is_strided and formula_cost(self.formula) + accesses - 1 <= _CHEAP_COST

    def registers_at_once(self, row_vectors: int) -> int:
        """How many registers `finish_row` should take as one vector, in rows of this length.

        An activation is a long chain of dependent steps, and only several at once fill the pipes.
        """
        cost = formula_cost(self.formula)
        wanted = 1 if self.is_strided or not 10 <= cost <= 120 else 4 if cost <= 30 else 2
        return next(n for n in (4, 2, 1) if n <= wanted and -row_vectors % n * 8 <= row_vectors)

    @property
    def is_strided(self) -> bool:
        return any(array.access is Access.STRIDED for array in self.operands + self.outputs)

    def declare(self, b: Builder, rank: int, target: Target) -> EpilogueCursor:
        """Add the parameters that `Post.arguments` binds."""
        operands = [o.declare(b, f"post{i}", rank) for i, o in enumerate(self.operands)]
        outputs = [o.declare(b, f"out{i}", rank) for i, o in enumerate(self.outputs)]
        return EpilogueCursor(b, self.formula, target, operands, outputs)


@dataclass(frozen=True)
class EpilogueCursor:
    """One position in the outputs and in all of the formula's operands."""

    b: Builder
    formula: Formula
    target: Target
    operands: Sequence[Cursor]
    outputs: Sequence[Cursor]

    def moved(self, axis: int, distance: Value) -> EpilogueCursor:
        return self._each(lambda cursor: cursor.moved(axis, distance))

    def at(self, indices: Sequence[Value]) -> EpilogueCursor:
        return self._each(lambda cursor: cursor.at(indices))

    def finish(self, raw: Expr, count: Value | None = None, streams: bool = False) -> None:
        """Write the outputs for a vector of raw results, or for its first `count`, at least 1.

        With `streams`, whole cache lines bypass the caches, and the kernel must end with a Fence.
        """
        values = [raw, *(operand.load(raw.type.lanes, count) for operand in self.operands)]
        results = apply_formula(self.formula, values, self.target)
        for output, result in zip(self.outputs, results, strict=True):
            if streams and count is None:
                output.stream(result)
            else:
                output.store(result, count)

    def finish_row(self, columns: Value, lanes: int, raw_at: Callable[[Expr], Expr]) -> None:
        """Write `columns` outputs, at least 1. `raw_at(column)` gives a whole vector.

        The formula's code appears once. Only loads and stores branch on the row's ragged end,
        because masked ones are slow on many CPUs.
        """
        b = self.b
        with b.range(columns, step=lanes, never_empty=True) as column:
            here, left = self.moved(-1, column), b.let(index(columns) - column)
            values = [raw_at(column)]
            if self.operands:
                values += b.branch(
                    left >= lanes,
                    lambda: [operand.load(lanes) for operand in here.operands],
                    lambda: [operand.load(lanes, left) for operand in here.operands],
                )
            results = [b.let(result) for result in apply_formula(self.formula, values, self.target)]

            def store(count: Expr | None) -> None:
                for output, result in zip(here.outputs, results, strict=True):
                    output.store(result, count)

            b.branch(left >= lanes, lambda: store(None), lambda: store(left))

    def _each(self, move: Callable[[Cursor], Cursor]) -> EpilogueCursor:
        operands, outputs = list(map(move, self.operands)), list(map(move, self.outputs))
        return replace(self, operands=operands, outputs=outputs)
