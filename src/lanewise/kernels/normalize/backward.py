"""The gradients of softmax and the norms, a line at a time.

A first pass copies the line of each input to scratch, so the later ones read whole, dense vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import Type
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.map.rows import RowReader
from lanewise.kernels.math.exponential import exp
from lanewise.kernels.operands import Cursor, Operand
from lanewise.kernels.reduce.folds import Fold, RowFold
from lanewise.targets.target import Target


@dataclass(frozen=True)
class NormalizeBackwardSpec:
    kind: str
    vectors: tuple[Operand, ...]  # dy, the forward input or result, and perhaps a scale
    numbers: tuple[Operand, ...]  # that are the same all along a line
    type: Type
    epilogue: Epilogue
    rank: int
    compensated: bool
    unroll: int

    def build(self, target: Target) -> Kernel:
        b = Builder(self.kind)
        starts, extents = task_box(b, self.rank)
        operands = enumerate((*self.vectors, *self.numbers))
        inputs = [each.declare(b, f"in{i}", self.rank).at(starts) for i, each in operands]
        epilogue = self.epilogue.declare(b, self.rank, target).at(starts)
        with walk(b, extents[:-1]) as indices:
            here = [cursor.at(indices) for cursor in inputs]
            _WRITERS[self.kind](_GradientLine(self, here, epilogue.at(indices), extents[-1]))
        return b.finish()


class _GradientLine:
    """Its passes see `g`, which is dy times the scale, and `x`, the second input."""

    def __init__(
        self,
        spec: NormalizeBackwardSpec,
        inputs: Sequence[Cursor],
        epilogue: EpilogueCursor,
        size: Expr,
    ) -> None:
        self.spec, self.b, self.epilogue, self.size = spec, epilogue.b, epilogue, size
        count = len(spec.vectors)
        self.numbers = [widen(cursor.load(1), spec.type.element) for cursor in inputs[count:]]
        self.share = self.b.let(1 / ops.cast(size, spec.type.element))
        self._reader: RowReader | None = RowReader(self.b, inputs[:count], spec.type.lanes)

    def sums(self, terms: Callable[[Expr, Expr], Sequence[Expr]], width: int) -> list[Expr]:
        """Each of `terms(g, x)`, summed over the line."""
        b, type, fold = self.b, self.spec.type, Fold("sum", self.spec.compensated)
        reader, self._reader = self._reader, None

        def absorb(leaves: Sequence[Expr], position: Expr, left: Expr | None) -> list[Expr]:
            values = terms(*(self._copy(reader, position, left) if reader else self._at(position)))
            if left is not None:
                values = [fold.masked(value, left) for value in values]
            return [leaf + value for leaf, value in zip(leaves, values, strict=True)]

        rows = RowFold(b, fold, type, type.lanes, self.spec.unroll, width)
        totals = rows.results(rows.run(rows.start(), self.size, absorb))
        return [b.let(fold.across_lanes(total)) for total in totals]

    def finish(self, raw: Callable[[Expr, Expr], Expr]) -> None:
        self.epilogue.finish_row(self.size, self.spec.type.lanes, lambda at: raw(*self._at(at)))

    def _places(self, position: Expr) -> list[Expr]:
        first = SCRATCH + position * (2 * self.spec.type.element_bytes)
        return [first, first + self.spec.type.bytes]

    def _at(self, position: Expr) -> list[Expr]:
        return [self.b.load(self.spec.type, place) for place in self._places(position)]

    def _copy(self, reader: RowReader, position: Expr, left: Expr | None) -> list[Expr]:
        loaded = reader.load(position) if left is None else reader.load_ragged(position, left)
        dy, x, *scale = (widen(each, self.spec.type.element) for each in loaded)
        values = [self.b.let(dy * scale[0] if scale else dy), self.b.let(x)]
        for place, value in zip(self._places(position), values, strict=True):
            self.b.store(place, value)
        return values


def _softmax(line: _GradientLine) -> None:
    (total,) = line.sums(lambda g, y: [g * y], 1)
    line.finish(lambda g, y: y * (g - total))


def _log_softmax(line: _GradientLine) -> None:
    (total,) = line.sums(lambda g, y: [g], 1)
    line.finish(lambda g, y: g - exp(y, line.epilogue.target) * total)


def _layer_norm(line: _GradientLine) -> None:
    b, share = line.b, line.share
    if len(line.numbers) == 2:
        mean, factor = line.numbers
        total, along = line.sums(lambda g, x: [g, g * (x - mean)], 2)
    else:
        total, guess = line.sums(lambda g, x: [g, x], 2)
        guess = b.let(guess * share)
        drift, squares, along = line.sums(
            lambda g, x: [x - guess, (x - guess) * (x - guess), g * (x - guess)], 3
        )
        error = b.let(drift * share)  # of the guess
        variance = ops.maximum(0, squares * share - error * error)
        mean, along = b.let(guess + error), along - error * total
        factor = b.let(1 / ops.unary(Op.SQRT, variance + line.numbers[0]))
    offset, slope = b.let(total * share), b.let(along * share * factor * factor)
    line.finish(lambda g, x: (g - offset - (x - mean) * slope) * factor)


def _rms_norm(line: _GradientLine) -> None:
    squares, along = line.sums(lambda g, x: [x * x, g * x], 2)
    factor = line.b.let(1 / ops.unary(Op.SQRT, squares * line.share + line.numbers[0]))
    slope = line.b.let(along * line.share * factor * factor)
    line.finish(lambda g, x: (g - x * slope) * factor)


_WRITERS = {
    "softmax_backward": _softmax,
    "log_softmax_backward": _log_softmax,
    "layer_norm_backward": _layer_norm,
    "rms_norm_backward": _rms_norm,
}
