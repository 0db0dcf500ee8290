"""The gradient of the weights by Winograd's filters: for each point, a GEMM over the tiles.

A task owns a block of the gradient and a share of the tiles. It transforms a few dozen tiles of
both operands at a time, adds their products to its totals, and at last transforms those back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import declare_axes, walk
from lanewise.kernels.conv.winograd.transforms import Filter
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import Gemm, widen
from lanewise.kernels.gemm.pack import odd_lines
from lanewise.kernels.operands import Cursor, Operand
from lanewise.kernels.transpose import transpose
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

TILES_TOGETHER = 32
_Transform = Callable[[Sequence[Expr]], list[Expr]]


@dataclass(frozen=True)
class GradientFilter:
    """Along one axis. The roles change: the gradients of a tile's outputs are the filter's taps,
    and the weights are its outputs."""

    taps: int
    outputs: int  # in a tile

    @property
    def filter(self) -> Filter:
        return Filter(self.taps, self.outputs)

    @property
    def points(self) -> int:
        return self.filter.points


@dataclass(frozen=True)
class WinogradGradientSpec:
    """The epilogue's views are `[shares, groups, height, width, inputs, outputs]`. If `transposes`,
    they are `[shares, groups, outputs, runs, length]`, where a run holds one tap or all."""

    gemm: Gemm
    filters: tuple[GradientFilter, GradientFilter]
    rows: int  # input channels in a block: whole vectors
    columns: int  # output channels in a block: whole panels
    x: Operand
    dy: Operand
    ragged: tuple[bool, bool]  # whether x's channels end in a partial vector, and dy's in a panel
    transposes: bool
    epilogue: Epilogue

    @property
    def points(self) -> int:
        return self.filters[0].points * self.filters[1].points

    @property
    def taps(self) -> int:
        return self.filters[0].taps * self.filters[1].taps

    @property
    def row_bytes(self) -> int:
        return self.rows * self.gemm.sum_type.bytes

    @property
    def column_bytes(self) -> int:
        return self.columns * self.gemm.sum_type.bytes

    @property
    def matrix_bytes(self) -> dict[str, int]:
        """Of one point's matrices."""
        sizes = {
            "x": TILES_TOGETHER * self.row_bytes,
            "dy": TILES_TOGETHER * self.column_bytes,
            "totals": (self.rows + self.gemm.most_rows(self.gemm.vectors)) * self.column_bytes,
        }
        return {name: odd_lines(size) for name, size in sizes.items()}

    @property
    def scratch(self) -> dict[str, int]:
        """Where each part starts, and the end. The weights later take the operands' place."""
        matrices = self.matrix_bytes
        sizes = {
            "halfway": self.points * max(self.row_bytes, self.column_bytes),
            "totals": self.points * matrices["totals"],
            "x": self.points * matrices["x"],
            "dy": self.points * matrices["dy"],
        }
        finished = self.taps * self.rows * (self.column_bytes + self.gemm.sum_vector.bytes)
        sizes["dy"] = max(sizes["dy"], finished + self.gemm.lanes * CACHE_LINE * 2 - sizes["x"])
        starts, end = {}, 0
        for name, size in sizes.items():
            starts[name], end = end, end + odd_lines(size)
        return starts | {"end": end}

    def build(self, target: Target) -> Kernel:
        return _WinogradGradientWriter(self, target).kernel()


class _WinogradGradientWriter:
    def __init__(self, spec: WinogradGradientSpec, target: Target) -> None:
        self.spec, self.gemm, self.target = spec, spec.gemm, target
        self.b = Builder("conv_winograd_weight_gradient")
        self.axes, self.vector = declare_axes(self.b), spec.gemm.sum_vector
        self.at = {name: SCRATCH + start for name, start in spec.scratch.items()}
        self.size = self.vector.element_bytes

    def kernel(self) -> Kernel:
        b, spec = self.b, self.spec
        share, group = (declare_block(b, name)[0] for name in ("share", "group"))
        first, end = declare_block(b, "tile")
        row, column = (
            b.let(declare_block(b, name)[0] * size)
            for name, size in (("row", spec.rows), ("column", spec.columns))
        )
        rows = b.let(ops.minimum(b.integer("channels") - row, spec.rows))
        columns = b.let(ops.minimum(b.integer("group_columns") - column, spec.columns))
        x = spec.x.declare(b, "x", 6).moved(4, group).moved(5, row).at(())
        dy = spec.dy.declare(b, "dy", 6).moved(4, group).moved(5, column).at(())
        sizes = [self.axes[0].outputs, b.integer("tiles_down"), b.integer("tiles_across")]
        with b.range(end, start=first, step=TILES_TOGETHER, never_empty=True) as tile:
            count, start = b.let(ops.minimum(end - tile, TILES_TOGETHER)), b.integer("first_tile")
            walk(
                *(b, start + tile, count, sizes),
                lambda number, place: self._transform_tile(number, place, x, rows, dy, columns),
            )
            self._multiply(rows, columns, count, tile > first)
        self._transform_back(rows, columns)
        out = spec.epilogue.declare(b, 5 if spec.transposes else 6, self.target).at([share, group])
        (self._store_columns if spec.transposes else self._store_rows)(
            out, row, rows, column, columns
        )
        return b.finish()

    def _transform_tile(
        self, number: Expr, place: Sequence[Expr], x: Cursor, rows: Expr, dy: Cursor, columns: Expr
    ) -> None:
        b, spec, axes, filters = self.b, self.spec, self.axes[1:], self.spec.filters
        outputs = [b.let(i * each.outputs) for i, each in zip(place[2:], filters, strict=True)]
        corner = [b.let(axis.first_pixel(i)) for axis, i in zip(axes, outputs, strict=True)]
        self._transform(
            x.at([place[0], self.axes[0].first_pixel(place[1]), *corner]),
            [
                (start, axis.size, each.points)
                for start, axis, each in zip(corner, axes, filters, strict=True)
            ],
            [each.filter.transform_pixels for each in filters],
            (rows, b.let(rows + (self.gemm.lanes - 1) & -self.gemm.lanes), spec.ragged[0]),
            (self.at["x"] + number * spec.row_bytes, spec.matrix_bytes["x"]),
        )
        width = self.gemm.panel_columns
        self._transform(
            dy.at([*place[:2], *outputs]),
            [
                (start, axis.outputs, each.outputs)
                for start, axis, each in zip(outputs, axes, filters, strict=True)
            ],
            [each.filter.transform_taps for each in filters],
            (columns, b.let((columns + (width - 1)) // width * width), spec.ragged[1]),
            (self.at["dy"] + number * spec.column_bytes, spec.matrix_bytes["dy"]),
        )

    def _transform(
        self,
        source: Cursor,
        window: Sequence[tuple[Expr, Expr, int]],
        transforms: Sequence[_Transform],
        channels: tuple[Expr, Expr, bool],
        destination: tuple[Expr, int],
    ) -> None:
        """`window` has each axis's first pixel, size and pixels in a tile. `channels` are those
        that exist, those to fill, and whether they may differ. `destination` has the stride from
        one point to the next."""
        b, vector, across = self.b, self.vector, self.spec.filters[1].points
        ((top, height, tall), (left, width, wide)), (count, filled, ragged) = window, channels
        (into, stride), line = destination, max(self.spec.row_bytes, self.spec.column_bytes)
        with b.range(tall, never_empty=True) as row:
            is_inside, pixels = b.let(_is_within(top + row, height)), []
            for j in range(wide):
                pointer = source.moved(2, row).moved(3, j).pointer
                is_real = is_inside & _is_within(left + j, width)
                pixels.append(b.let(ops.select(is_real, pointer, b.pointer("zeros"))))
            halfway = b.let(self.at["halfway"] + row * (across * line))
            with b.range(filled, step=vector.lanes, never_empty=True) as channel:

                def load(most: Expr | None) -> list[Expr]:
                    type = source.operand.type
                    places = [pixel + channel * type.bytes for pixel in pixels]
                    return [b.load(type.with_lanes(vector.lanes), at, most) for at in places]

                if ragged:
                    rest = b.let(ops.maximum(count - channel, 0))
                    loaded = b.branch(rest >= vector.lanes, lambda: load(None), lambda: load(rest))
                else:
                    loaded = load(None)
                for j, point in enumerate(
                    transforms[1]([widen(x, vector.element) for x in loaded])
                ):
                    b.store(halfway + channel * self.size + j * line, point)
        with b.range(across, never_empty=True) as column:
            halfway, first = (
                b.let(self.at["halfway"] + column * line),
                b.let(into + column * stride),
            )
            with b.range(filled * self.size, step=vector.bytes, never_empty=True) as offset:
                values = [b.load(vector, halfway + offset + i * across * line) for i in range(tall)]
                for i, point in enumerate(transforms[0](values)):
                    b.store(first + offset + i * across * stride, point)

    def _multiply(self, rows: Expr, columns: Expr, tiles: Expr, adds: Expr) -> None:
        """Each batch of tiles is summed on its own, which keeps long sums accurate."""
        b, spec, gemm = self.b, self.spec, self.gemm
        height = gemm.most_rows(gemm.vectors)
        with b.range(spec.points, never_empty=True) as point:
            x, dy, totals = (
                b.let(self.at[name] + point * n) for name, n in spec.matrix_bytes.items()
            )
            with (
                b.range(columns * self.size, step=gemm.panel_step, never_empty=True) as offset,
                b.range(rows, step=height, never_empty=True) as row,
            ):
                sums = gemm.accumulate(
                    b,
                    gemm.zeros(b, height, gemm.vectors),
                    [x + ops.minimum(row + i, rows - 1) * self.size for i in range(height)],
                    gemm.panel_vectors(b.let(dy + offset), gemm.vectors),
                    tiles,
                    left_step=spec.row_bytes,
                    right_step=spec.column_bytes,
                    unroll=2,
                )
                corner = b.let(totals + row * spec.column_bytes + offset)

                def store(add: bool) -> None:
                    gemm.store(b, sums, lambda i: corner + i * spec.column_bytes, add)

                b.branch(adds, lambda: store(True), lambda: store(False))

    def _finished(self, row: Expr) -> Expr:
        return self.at["x"] + row * self.spec.column_bytes

    def _transform_back(self, rows: Expr, columns: Expr) -> None:
        """Into a row for each input channel and tap, in the order in which they are stored."""
        b, spec, vector, (down, across) = self.b, self.spec, self.vector, self.spec.filters
        stride, line, tap_step = (
            spec.matrix_bytes["totals"],
            spec.column_bytes,
            b.integer("tap_step"),
        )
        end = b.let(columns * self.size)
        with b.range(rows, never_empty=True) as row:
            with b.range(down.points, never_empty=True) as i:
                totals = b.let(self.at["totals"] + row * line + i * (across.points * stride))
                halfway = b.let(self.at["halfway"] + i * (across.taps * line))
                with b.range(end, step=vector.bytes, never_empty=True) as offset:
                    points = [
                        b.load(vector, totals + offset + j * stride) for j in range(across.points)
                    ]
                    for j, value in enumerate(across.filter.transform_products(points)):
                        b.store(halfway + offset + j * line, value)
            with b.range(across.taps, never_empty=True) as tap:
                halfway, first = b.let(self.at["halfway"] + tap * line), row * b.integer("row_step")
                into = [
                    b.let(self._finished(first + (tap + i * across.taps) * tap_step))
                    for i in range(down.taps)
                ]
                with b.range(end, step=vector.bytes, never_empty=True) as offset:
                    places = [halfway + offset + i * across.taps * line for i in range(down.points)]
                    weights = down.filter.transform_products([b.load(vector, at) for at in places])
                    for place, weight in zip(into, weights, strict=True):
                        b.store(place + offset, weight)

    def _store_row(self, out: EpilogueCursor, values: Expr, count: Expr) -> None:
        b, vector = self.b, self.vector
        out.at(()).finish_row(
            count, vector.lanes, lambda at: b.load(vector, values + at * self.size)
        )

    def _store_rows(
        self, out: EpilogueCursor, row: Expr, rows: Expr, column: Expr, columns: Expr
    ) -> None:
        b, out = self.b, out.moved(4, row).moved(5, column)

        def store(_: Expr, place: Sequence[Expr]) -> None:
            tap = place[0] * self.spec.filters[1].taps + place[1]
            values = b.let(self._finished(tap * self.spec.rows + place[2]))
            self._store_row(out.at([0, 0, *place]), values, columns)

        walk(b, index(0), rows * self.spec.taps, [index(self.spec.filters[1].taps), rows], store)

    def _store_columns(
        self, out: EpilogueCursor, row: Expr, rows: Expr, column: Expr, columns: Expr
    ) -> None:
        """A vector of columns at a time is transposed into lines of its own."""
        b, spec, vector, lanes = self.b, self.spec, self.vector, self.vector.lanes
        lines = self._finished(index(spec.taps * spec.rows))
        pitch, row_step = odd_lines(spec.taps * spec.row_bytes), b.integer("row_step")
        length, out = b.let(rows * row_step), out.moved(2, column).moved(4, row * row_step)
        with (
            b.range(columns, step=lanes, never_empty=True) as first,
            b.range(b.integer("runs"), never_empty=True) as run,
        ):
            with b.range(length, step=lanes, never_empty=True) as start:
                corner = b.let(self._finished(run * spec.rows + start) + first * self.size)
                square = [b.load(vector, corner + i * spec.column_bytes) for i in range(lanes)]
                for i, line in enumerate(transpose(square)):
                    b.store(lines + start * self.size + i * pitch, line)
            with b.range(ops.minimum(columns - first, lanes), never_empty=True) as lane:
                here = out.moved(2, first + lane).moved(3, run)
                self._store_row(here, b.let(lines + lane * pitch), length)


def _is_within(position: Expr, size: Expr) -> Expr:
    return (position >= 0) & (position < size)
