"""Packs a block of either operand at run time, into the form that a GEMM micro-kernel reads."""

from __future__ import annotations

from enum import Enum

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, index
from lanewise.ir.types import U32, Type, stored_type
from lanewise.kernels.gemm import Gemm, widen
from lanewise.kernels.gemm.formats import WeightFormat
from lanewise.kernels.operands import Operand, quotient
from lanewise.kernels.transpose import transpose
from lanewise.runtime.memory.views import CACHE_LINE, View

_ROWS_AHEAD = 8  # of a source whose rows lie too far apart for the hardware to prefetch


class Order(Enum):
    ROWS = "rows"  # each row is dense
    COLUMNS = "columns"
    ANY = "any"


def transposed(view: View) -> View:
    """With its last two axes exchanged."""
    return view.transposed((*range(view.ndim - 2), view.ndim - 1, view.ndim - 2))


def odd_lines(size: int) -> int:
    """A stride of at least `size` bytes that spreads rows over all of a cache's sets."""
    return ceil_div(size, CACHE_LINE) // 2 * 2 * CACHE_LINE + CACHE_LINE


def is_row_major(view: View) -> bool:
    """Whether memory is best read along the rows."""
    down, across = view.strides[-2:]
    return MatrixLayout.of(view).order is Order.ROWS or abs(across) < abs(down)


@dataclass(frozen=True)
class MatrixLayout:
    """What code must know of a matrix: the last two axes of a view."""

    type: Type
    order: Order
    step: int = 0  # with ANY, the stride between columns in elements, where the code fixes it
    is_row_major: bool = False  # with ANY, columns are known to lie nearer than rows

    @staticmethod
    def of(view: View) -> MatrixLayout:
        size = view.dtype.itemsize
        if view.strides[-1] == size or view.shape[-1] <= 1:
            order = Order.ROWS
        else:
            order = Order.COLUMNS if view.strides[-2] == size else Order.ANY
        return MatrixLayout(stored_type(view.dtype), order)

    @staticmethod
    def stepped(view: View) -> MatrixLayout:
        """As `of`, but it knows more of a matrix that is dense along neither axis."""
        plain = MatrixLayout.of(view)
        if plain.order is not Order.ANY:
            return plain
        return MatrixLayout(plain.type, plain.order, Operand.stepped(view).step, is_row_major(view))

    def at(self, pointer: Expr, row_stride: Value, column_stride: Value) -> Matrix:
        if self.order is Order.ROWS:
            column_stride = self.type.bytes
        elif self.order is Order.COLUMNS:
            row_stride = self.type.bytes
        elif self.step:
            column_stride = self.step * self.type.bytes
        return Matrix(self, pointer, index(row_stride), index(column_stride))


@dataclass(frozen=True)
class Matrix:
    layout: MatrixLayout
    pointer: Expr
    row_stride: Expr
    column_stride: Expr

    def address(self, row: Value, column: Value) -> Expr:
        return self.pointer + self.row_stride * row + self.column_stride * column

    def starting_at(self, b: Builder, row: Value, column: Value) -> Matrix:
        pointer = b.let(self.address(row, column))
        return Matrix(self.layout, pointer, self.row_stride, self.column_stride)

    def load_row(
        self, b: Builder, row: Value, column: Value, lanes: int, count: Value | None = None
    ) -> Expr:
        type = self.layout.type.with_lanes(lanes)
        return b.load(type, self.address(row, column), count, self.column_stride)

    def load_column(self, b: Builder, row: Value, column: Value, lanes: int) -> Expr:
        type = self.layout.type.with_lanes(lanes)
        return b.load(type, self.address(row, column), stride=self.row_stride)


def left_row_bytes(gemm: Gemm, depth: int) -> int:
    """The stride of rows for `pack_left`: whole vectors, in an odd number of cache lines."""
    return odd_lines(gemm.row_bytes(ceil_div(depth, gemm.lanes * gemm.factor) * gemm.lanes))


def pack_left(
    b: Builder, gemm: Gemm, source: Matrix, rows: Expr, depth: Expr, into: Expr, row_bytes: Value
) -> None:
    """Copy `rows` x `depth` elements into dense rows of `gemm.left`, padded to whole groups."""
    lanes = gemm.lanes * gemm.factor

    def put(row: Expr, k: Expr, value: Expr) -> None:
        if not gemm.interleaves_rows:
            b.store(into + row * row_bytes + k * gemm.left.bytes, gemm.convert_left(value))
            return
        # A pair lies in its first row's place, so `rows` must be one tile's.
        word = U32.with_bits(gemm.left.bits * gemm.factor)
        start = into + (row & -2) * row_bytes + (row & 1) * word.bytes
        groups = ops.bitcast(gemm.convert_left(value), word)
        b.store(start + k * 2 * gemm.left.bytes, groups, stride=gemm.left_step)

    whole = b.let(depth & -lanes)
    first_row = index(0)
    if source.layout.order is Order.COLUMNS:
        side = gemm.lanes
        first_row = b.let(ops.select(rows < side, 0, rows))
        with b.range(whole, step=side) as k, b.range(first_row, step=side) as start:
            row = b.let(ops.minimum(start, rows - side))  # the last square moves back
            ahead = b.let(source.address(row, ops.minimum(k + side, whole - side)))
            for i in range(side):
                b.prefetch(ahead + source.column_stride * i, level=2)
            square = [source.load_column(b, row, k + i, side) for i in range(side)]
            for i, value in enumerate(transpose(square)):
                put(row + i, k, value)
    with b.range(rows, start=first_row) as row, b.range(whole, step=lanes) as k:
        put(row, k, source.load_row(b, row, k, lanes))
    with b.when(whole < depth), b.range(rows) as row:
        put(row, whole, source.load_row(b, row, whole, lanes, depth - whole))


def pack_right(
    b: Builder,
    gemm: Gemm,
    source: Matrix,
    depth: Expr,
    columns: Expr,
    into: Expr,
    panel_stride: Value,
) -> None:
    """Copy `depth` x `columns` elements into panels, `panel_stride` bytes apart.

    Columns past the last are unspecified, and only whole vectors that hold a column are written.
    """
    lanes, factor = gemm.lanes, gemm.factor

    def put(panel: Value, vector: Value, group: Expr, value: Expr) -> None:
        offset = index(panel) * panel_stride + index(vector) * gemm.vector_bytes
        b.store(into + offset + group * gemm.panel_step, widen(value, gemm.weights.element))

    def put_at(column: Expr, group: Expr, value: Expr) -> None:
        panel = quotient(column, gemm.panel_columns)
        put(panel, quotient(column, lanes) - panel * gemm.vectors, group, value)

    def gather(group: Expr, column: Expr, ragged: bool) -> Expr:
        parts = []
        for k in (group * factor + i for i in range(factor)):
            count = columns - column if factor == 1 else ops.select(k < depth, columns - column, 0)
            parts.append(source.load_row(b, k, column, lanes, count if ragged else None))
        return ops.interleave(parts)

    done_groups, done_columns = index(0), index(0)
    if source.layout.order is Order.ROWS or source.layout.is_row_major:
        done_groups, panels = b.let(depth // factor), b.let(columns // gemm.panel_columns)
        done_columns = panels * gemm.panel_columns
        with b.range(done_groups) as group, b.range(panels) as panel:
            first = panel * gemm.panel_columns
            ahead = ops.minimum(group * factor + _ROWS_AHEAD, depth - factor)
            for i in range(factor):
                for line in range(0, gemm.panel_columns, CACHE_LINE // source.layout.type.bytes):
                    b.prefetch(source.address(ahead + i, first + line))
            for vector in range(gemm.vectors):
                put(panel, vector, group, gather(group, first + vector * lanes, ragged=False))
    elif source.layout.order is Order.COLUMNS:
        done_groups, done_columns = b.let(depth // factor & -lanes), b.let(columns & -lanes)
        element = source.layout.type
        word = element if factor == 1 else U32.with_bits(element.bits * factor)
        with b.range(done_columns, step=lanes) as column, b.range(done_groups, step=lanes) as group:
            square = [
                ops.bitcast(source.load_column(b, group * factor, column + i, lanes * factor), word)
                for i in range(lanes)
            ]
            for i, value in enumerate(transpose(square)):
                put_at(column, group + i, ops.bitcast(value, element))

    groups = b.let((depth + (factor - 1)) // factor)
    with b.range(columns, step=lanes) as column:
        start = ops.select(column < done_columns, done_groups, 0)
        with b.range(groups, start=start) as group:
            put_at(column, group, gather(group, column, ragged=True))


def decode_panels(
    b: Builder,
    gemm: Gemm,
    stored: WeightFormat,
    source: Expr,
    source_stride: Expr,
    depth: Expr,
    columns: Expr,
    into: Expr,
    panel_stride: Value,
) -> None:
    """Convert panels in the format `stored` into those of `gemm`, which are decoded."""
    type = gemm.weights.element.with_lanes(gemm.lanes * gemm.factor)
    panels = quotient(columns + (gemm.panel_columns - 1), gemm.panel_columns)
    groups = b.let(quotient(depth + (gemm.factor - 1), gemm.factor))
    with b.range(panels) as panel, b.range(groups) as group:
        for vector in range(gemm.vectors):
            place = group * gemm.vectors + vector
            at = source + panel * source_stride + place * stored.bytes_of(type.lanes)
            value = stored.codec.decode(b, at, type, None, 1)
            b.store(into + panel * panel_stride + place * gemm.vector_bytes, value)
