"""The gradients of attention, a group of queries at a time.

Scratch holds a head's keys and values, their gradients, and the scores of one group against all
keys. So softmax is exact after one product, and nothing is needed from the forward pass. As there,
scores lie transposed, with a query in each lane.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.kernels.attention.kernel import SPARE_ROWS, head_matrices
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.gemm import Accumulator, Gemm, widen
from lanewise.kernels.gemm.pack import Matrix, MatrixLayout, Order, odd_lines, pack_left, pack_right
from lanewise.kernels.normalize.weights import finite_level, masked_score, share_of, weight
from lanewise.kernels.operands import quotient
from lanewise.targets.target import Target

SHARED_QUERIES = 192  # tasks that share a head take turns at so many, which are whole groups
_KEYS_TOGETHER = 64  # in the sum for dq, so that they stay in the first cache
_TRANSPOSED = {Order.ROWS: Order.COLUMNS, Order.COLUMNS: Order.ROWS, Order.ANY: Order.ANY}


@dataclass(frozen=True)
class RowShape:
    """Rows in scratch, of `depth` elements, that are both operands and results of tiles."""

    gemm: Gemm
    depth: int

    @staticmethod
    def of(widest: Gemm, depth: int) -> RowShape:
        needed = ceil_div(depth, widest.lanes)
        return RowShape(
            replace(widest, vectors=ceil_div(needed, ceil_div(needed, widest.vectors))), depth
        )

    @property
    def filled_bytes(self) -> int:
        return ceil_div(self.depth, self.gemm.panel_columns) * self.gemm.panel_step

    @property
    def pitch(self) -> int:
        return odd_lines(self.filled_bytes)


@dataclass(frozen=True)
class AttentionBackwardSpec:
    """Its matrices are q, k, v, dy, dq, dk, dv and perhaps a mask. Their last batch axis counts
    the tasks that share a head, each of which has its own dk and dv."""

    gemm: Gemm  # for panels of queries
    panels: int  # in a group
    keys: RowShape
    values: RowShape
    layouts: tuple[MatrixLayout, ...]
    mask_is_bool: bool
    mask_per_query: bool
    causal: bool
    batch_rank: int

    def scratch(self, keys: int) -> dict[str, int]:
        """The bytes of each part. All but the last two start as zeros."""
        group, rows = self.panels * self.gemm.panel_columns + SPARE_ROWS, keys + SPARE_ROWS
        parts = {}
        for shape, names in ((self.keys, "k dk q dq"), (self.values, "v dv dy")):
            for name in names.split():
                parts[name] = (rows if name[-1] in "kv" else group) * shape.pitch
        step = self.panels * self.gemm.panel_step
        parts |= {"q_panels": self.keys.depth * step, "dy_panels": self.values.depth * step}
        return parts | {"weights": rows * step, "slopes": rows * step}

    def build(self, target: Target) -> Kernel:
        b = Builder("attention_backward")
        starts, extents = task_box(b, self.batch_rank)
        with places(b, starts, extents) as place:
            _HeadGradient(self, b, target, head_matrices(b, self.layouts, place)).write(place[-1])
        return b.finish()


def _transposed(matrix: Matrix) -> Matrix:
    layout = replace(matrix.layout, order=_TRANSPOSED[matrix.layout.order])
    return Matrix(layout, matrix.pointer, matrix.column_stride, matrix.row_stride)


class _HeadGradient:
    """`weights` holds the scores and then their softmax. `slopes` holds a mask, the gradient of
    the weights, and then that of the scores."""

    def __init__(
        self, spec: AttentionBackwardSpec, b: Builder, target: Target, matrices: Sequence[Matrix]
    ) -> None:
        self.spec, self.gemm, self.b, self.target = spec, spec.gemm, b, target
        self.q, self.k, self.v, self.dy, self.dq, self.dk, self.dv, *self.masks = matrices
        self.at = {name: SCRATCH + b.integer(f"{name}_offset") for name in spec.scratch(0)}
        self.panel_bytes = (b.integer("keys") + SPARE_ROWS) * spec.gemm.panel_step
        self.size = spec.gemm.sum_type.bytes

    def write(self, share: Expr) -> None:
        b, spec, keys = self.b, self.spec, self.b.integer("keys")
        self._clear(SCRATCH, b.integer("weights_offset"))
        self._copy_in(self.k, keys, spec.keys, "k")
        self._copy_in(self.v, keys, spec.values, "v")
        start, end = b.integer("first_query") + share * SHARED_QUERIES, b.integer("end_query")
        group = spec.panels * spec.gemm.panel_columns
        with b.range(end, start=start, step=b.integer("shares") * SHARED_QUERIES) as first:
            stop = b.let(ops.minimum(first + SHARED_QUERIES, end))
            with b.range(stop, start=first, step=group, never_empty=True) as query:
                self._group(query, b.let(ops.minimum(stop - query, group)))
        adds = b.integer("first_query") > 0
        self._copy_out("dk", keys, spec.keys, self.dk, adds)
        self._copy_out("dv", keys, spec.values, self.dv, adds)

    def _group(self, query: Expr, queries: Expr) -> None:
        b, spec, gemm, at = self.b, self.spec, self.gemm, self.at
        keys = b.integer("keys")
        if spec.causal:
            keys = b.let(ops.minimum(keys, query + queries))
        q, dy = self.q.starting_at(b, query, 0), self.dy.starting_at(b, query, 0)
        for source, shape, name in ((q, spec.keys, "q"), (dy, spec.values, "dy")):
            self._copy_in(source, queries, shape, name)
            rows = Matrix(
                MatrixLayout(gemm.sum_type, Order.ROWS),
                at[name],
                index(shape.pitch),
                index(self.size),
            )
            whole = b.let(queries + (gemm.lanes - 1) & -gemm.lanes)
            stride = shape.depth * gemm.panel_step
            pack_right(
                b, gemm, _transposed(rows), index(shape.depth), whole, at[f"{name}_panels"], stride
            )
        with b.range(queries, step=gemm.panel_columns, never_empty=True) as first:
            panel = b.let(first // gemm.panel_columns)
            weights, slopes = (
                b.let(at[name] + panel * self.panel_bytes) for name in ("weights", "slopes")
            )
            self._scores(at["k"], spec.keys, at["q_panels"], panel, keys, weights)
            count = b.let(ops.minimum(queries - first, gemm.panel_columns))
            levels = self._mask(weights, slopes, keys, b.let(query + first), count)
            self._scores(at["v"], spec.values, at["dy_panels"], panel, keys, slopes)
            self._differentiate(weights, slopes, keys, levels)
        self._add_to_keys(at["weights"], at["dy"], spec.values, at["dv"], keys, queries)
        self._add_to_keys(at["slopes"], at["q"], spec.keys, at["dk"], keys, queries)
        self._sum_over_keys(keys, queries)
        self._copy_out("dq", queries, spec.keys, self.dq.starting_at(b, query, 0), None)

    def _scores(
        self, rows: Expr, shape: RowShape, panels: Expr, panel: Expr, keys: Expr, into: Expr
    ) -> None:
        """The products of each key's row with the queries of one panel."""
        b, gemm = self.b, self.gemm
        height, unroll = gemm.most_rows(gemm.vectors), 2 - shape.depth % 2
        right = gemm.panel_vectors(
            b.let(panels + panel * (shape.depth * gemm.panel_step)), gemm.vectors
        )
        with b.range(keys, step=height, never_empty=True) as key:
            left = [rows + key * shape.pitch + i * shape.pitch for i in range(height)]
            sums = gemm.zeros(b, height, gemm.vectors)
            sums = gemm.accumulate(
                b, sums, left, right, shape.depth, unroll=unroll, whole_rounds=True
            )
            tile = b.let(into + key * gemm.panel_step)
            gemm.store(b, sums, lambda i: tile + i * gemm.panel_step)

    def _row(self, panel: Expr, key: Expr) -> list[Expr]:
        return self.gemm.panel_vectors(panel + key * self.gemm.panel_step, self.gemm.vectors)

    def _filled(self, number: float) -> list[Expr]:
        return [const(self.gemm.sum_vector, number)] * self.gemm.vectors

    def _mask(
        self, scores: Expr, spare: Expr, keys: Expr, query: Expr, queries: Expr
    ) -> list[Expr]:
        """Scales and masks a panel of scores, and gives what softmax subtracts from them."""
        b, spec, gemm, type = self.b, self.spec, self.gemm, self.gemm.sum_vector
        scale = b.load(gemm.sum_type, b.pointer("scale"))
        masks = [_transposed(mask).starting_at(b, 0, query) for mask in self.masks]
        if spec.mask_per_query:
            pack_right(b, gemm, masks[0], keys, queries, spare, 0)
        with b.loop(keys, carry=self._filled(-math.inf), never_empty=True) as loop:
            key, highest = loop.counter, list(loop.carried)
            if not spec.mask_per_query:
                entries = [widen(mask.load_row(b, key, 0, 1), gemm.sum_type) for mask in masks]
            for i, place in enumerate(self._row(scores, key)):
                if spec.mask_per_query:
                    entries = [b.load(type, self._row(spare, key)[i])]
                score = masked_score(b.let(b.load(type, place) * scale), entries, spec.mask_is_bool)
                if spec.causal:
                    ahead = ops.cast(key - query, gemm.sum_type)
                    score = ops.select(ops.ramp(type) + i * gemm.lanes < ahead, -math.inf, score)
                b.store(place, score := b.let(score))
                highest[i] = ops.maximum(score, highest[i])
            loop.next = highest
        return [b.let(finite_level(vector)) for vector in loop.results]

    def _differentiate(
        self, weights: Expr, slopes: Expr, keys: Expr, levels: Sequence[Expr]
    ) -> None:
        b, gemm = self.b, self.gemm
        level = b.let(ops.concat(levels))
        type, end, step = level.type, b.let(keys * gemm.panel_step), gemm.panel_step
        block = _KEYS_TOGETHER * step  # summed by itself, which keeps long sums accurate
        with b.loop(end, step=block, carry=[const(type, 0)] * 2, never_empty=True) as outer:
            stop, zeros = b.let(ops.minimum(outer.counter + block, end)), [const(type, 0)] * 2
            with b.loop(
                stop, start=outer.counter, step=step, carry=zeros, never_empty=True
            ) as loop:
                (total, along), offset = loop.carried, loop.counter
                each = b.let(weight(b.load(type, weights + offset), level, self.target))
                b.store(weights + offset, each)
                loop.next = [total + each, ops.muladd(each, b.load(type, slopes + offset), along)]
            outer.next = [x + y for x, y in zip(outer.carried, loop.results, strict=True)]
        share = b.let(share_of(outer.results[0]))
        mean, scale = b.let(outer.results[1] * share), b.load(gemm.sum_type, b.pointer("scale"))
        with b.range(end, step=step, never_empty=True) as offset:
            each = b.let(b.load(type, weights + offset) * share)
            b.store(weights + offset, each)
            b.store(slopes + offset, each * (b.load(type, slopes + offset) - mean) * scale)
        for panel in (weights, slopes):  # tiles that overshoot add these rows to later keys
            self._clear(b.let(panel + end), SPARE_ROWS * step)

    def _tiles(
        self,
        shape: RowShape,
        totals: Expr,
        rows: Expr,
        add: Callable[[Accumulator, Expr, Expr], Accumulator],
    ) -> None:
        """Continues the sums of each tile of `totals` by `add(sums, row, offset in the row)`."""
        b, gemm = self.b, shape.gemm
        height = gemm.most_rows(gemm.vectors)
        with (
            b.range(shape.filled_bytes, step=gemm.panel_step, never_empty=True) as offset,
            b.range(rows, step=height, never_empty=True) as row,
        ):
            corner = b.let(totals + row * shape.pitch + offset)
            tile = [
                gemm.panel_vectors(corner + i * shape.pitch, gemm.vectors) for i in range(height)
            ]
            before = [[b.load(gemm.sum_vector, place) for place in each] for each in tile]
            gemm.store(b, add(gemm.start_from(b, before), row, offset), lambda i: tile[i][0])

    def _add_to_keys(
        self, panels: Expr, rows: Expr, shape: RowShape, totals: Expr, keys: Expr, queries: Expr
    ) -> None:
        """Adds to each key's total the queries' rows, weighted by its entries in `panels`."""
        b, gemm, width, step = self.b, shape.gemm, self.gemm.panel_columns, self.gemm.panel_step

        def add(sums: Accumulator, key: Expr, offset: Expr) -> Accumulator:
            with b.loop(queries, step=width, carry=sums.state, never_empty=True) as loop:
                first = loop.counter
                left = b.let(panels + first // width * self.panel_bytes + key * step)
                loop.next = gemm.accumulate(
                    b,
                    sums.holding(loop.carried),
                    [left + i * step for i in range(sums.rows)],
                    gemm.panel_vectors(b.let(rows + first * shape.pitch + offset), gemm.vectors),
                    b.let(ops.minimum(queries - first, width)),
                    right_step=shape.pitch,
                    unroll=2,
                ).state
            return sums.holding(loop.results)

        self._tiles(shape, totals, keys, add)

    def _sum_over_keys(self, keys: Expr, queries: Expr) -> None:
        b, shape, at = self.b, self.spec.keys, self.at
        gemm, width, step = shape.gemm, self.gemm.panel_columns, self.gemm.panel_step
        self._clear(at["dq"], (queries + SPARE_ROWS) * shape.pitch)
        with b.range(keys, step=_KEYS_TOGETHER, never_empty=True) as key:
            count = b.let(ops.minimum(keys - key, _KEYS_TOGETHER))

            def slopes_of(query: Expr) -> Expr:
                panel = b.let(quotient(query, width))
                within = (query - panel * width) * self.size
                return at["slopes"] + key * step + panel * self.panel_bytes + within

            def add(sums: Accumulator, query: Expr, offset: Expr) -> Accumulator:
                left = [
                    slopes_of(b.let(ops.minimum(query + i, queries - 1))) for i in range(sums.rows)
                ]
                right = gemm.panel_vectors(
                    b.let(at["k"] + key * shape.pitch + offset), gemm.vectors
                )
                return gemm.accumulate(
                    b, sums, left, right, count, left_step=step, right_step=shape.pitch, unroll=2
                )

            self._tiles(shape, at["dq"], queries, add)

    def _clear(self, start: Expr, size: Value) -> None:
        type = self.gemm.sum_vector
        with self.b.range(size, step=type.bytes) as offset:
            self.b.store(start + offset, const(type, 0))

    def _copy_in(self, source: Matrix, rows: Expr, shape: RowShape, name: str) -> None:
        pack_left(self.b, self.gemm, source, rows, index(shape.depth), self.at[name], shape.pitch)

    def _copy_out(
        self, name: str, rows: Expr, shape: RowShape, into: Matrix, adds: Expr | None
    ) -> None:
        b, type = self.b, self.gemm.sum_vector

        def copy(row: Expr, column: Expr, count: int) -> None:
            value = b.load(type, self.at[name] + row * shape.pitch + column * self.size)
            if adds is not None:
                own = value
                (value,) = b.branch(
                    adds,
                    lambda: [into.load_row(b, row, column, type.lanes, count) + own],
                    lambda: [own],
                )
            b.store(into.address(row, column), value, count, into.column_stride)

        whole = shape.depth & -type.lanes
        with b.range(rows, never_empty=True) as row:
            with b.range(whole, step=type.lanes) as column:
                copy(row, column, type.lanes)
            if whole < shape.depth:
                copy(row, index(whole), shape.depth - whole)
