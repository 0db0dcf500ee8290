"""Rounds a block of either operand at run time, while it is packed for a `ScaledGemm`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I32, U32
from lanewise.kernels.gemm import widen
from lanewise.kernels.gemm.pack import Matrix, MatrixLayout, Order
from lanewise.kernels.gemm.rounding import Rounding, Scales, boost_of, is_extreme, magnitude
from lanewise.kernels.gemm.scaled import ScaledGemm
from lanewise.kernels.operands import quotient
from lanewise.kernels.transpose import transpose

_CHAINS = 4  # independent maxima and sums of squares
_RUN_COLUMNS = 1024
_ROWS_AHEAD = 8  # of a source whose rows lie too far apart for the hardware to prefetch
_BAND = 8  # long rows that stay in L1 between the two passes, whatever their stride
Headers = Callable[[Value], Expr]  # where the header of a column's vector lies


def round_left(
    b: Builder,
    gemm: ScaledGemm,
    source: Matrix,
    rows: Expr,
    depth: Expr,
    into: Expr,
    row_bytes: Value,
) -> None:
    """As `pack_left`. `depth` is positive, and the source starts at a block."""
    lanes, height = gemm.lanes, index(gemm.lanes)
    if source.layout.order is not Order.COLUMNS and lanes > _BAND:
        height = b.let(ops.select(depth > gemm.SCALE_BLOCK // 2, _BAND, height))
    with b.range(rows, step=height) as row, b.range(depth, step=gemm.SCALE_BLOCK) as k:
        count = b.let(ops.minimum(rows - row, height))
        length = b.let(ops.minimum(depth - k, gemm.SCALE_BLOCK))
        band = source.starting_at(b, row, k)
        if source.layout.order is Order.COLUMNS:
            band = _transposed_band(b, band, count, length, lanes, gemm.SCALE_BLOCK)
        headers = b.let(into + row * row_bytes + gemm.row_bytes(quotient(k, gemm.factor)))
        values = headers + gemm.ROW_HEADER
        scales = round_rows(b, gemm.integers.left, band, count, length, values, row_bytes, lanes)
        with b.range(count, never_empty=True) as each:
            b.store(headers + each * row_bytes, b.load(F32, scales + each * F32.bytes))


def round_rows(
    b: Builder,
    rounding: Rounding,
    source: Matrix,
    rows: Expr,
    length: Expr,
    into: Expr,
    row_bytes: Value,
    lanes: int,
) -> Expr:
    """Rounds 1 to `lanes` rows, each of which is one block, and pads them to whole vectors.

    Returns where a vector of their scales lies. These are computed side by side, since one row's
    root and division would take longer than its elements do.
    """
    floats, integers = F32.with_lanes(lanes), I32.with_lanes(lanes)
    memory = b.allocate(3 * floats.bytes)
    first, second, third = (memory + n * floats.bytes for n in range(3))
    for at in (first, second):
        b.store(at, const(integers, 0))

    def load(row: Expr, k: Expr, width: int, count: Expr | None) -> Expr:
        return widen(source.load_row(b, row, k, width, count), F32)

    def measure(is_boosted: bool) -> list[Expr]:
        with b.range(rows, never_empty=True) as row:
            boost = boost_of(b.load(I32, first + row * I32.bytes)) if is_boosted else None
            chains = 1 if is_boosted else _CHAINS
            largest, squares = _measure(
                b,
                rounding,
                lambda k, n: load(row, k, lanes, n),
                length,
                lanes,
                lanes,
                boost,
                chains,
            )
            b.store(first + row * I32.bytes, ops.reduce(Op.REDUCE_MAX, largest))
            if rounding.norm:
                b.store(second + row * F32.bytes, ops.reduce(Op.REDUCE_ADD, squares))
        return [b.load(integers, first), b.load(floats, second)]

    largest, squares = measure(False)
    scales = _scales(b, rounding, largest, squares, lambda: measure(True)[1])
    for at, vector in zip((first, second, third), scales, strict=True):
        b.store(at, vector)
    size = rounding.element.bytes
    width = lanes * F32.bytes // size
    whole = b.let(length & -width)
    with b.range(rows, never_empty=True) as row:
        factors = [broadcast(b.load(F32, at + row * F32.bytes), lanes) for at in (second, third)]
        factors = [ops.concat([b.let(factor)] * (width // lanes)) for factor in factors]
        start = b.let(into + row * row_bytes)
        with b.range(whole, step=width) as k:
            b.store(start + k * size, rounding.rounded(load(row, k, width, None), *factors))
        with b.when(whole < length):
            rest = load(row, whole, width, length - whole)
            b.store(start + whole * size, rounding.rounded(rest, *factors))
    return first


def round_right(
    b: Builder,
    gemm: ScaledGemm,
    source: Matrix,
    depth: Expr,
    columns: Expr,
    into: Expr,
    panel_stride: Value,
) -> None:
    """As `pack_right`. `depth` is positive, and the source starts at a block."""
    by_rows = source.layout.order is Order.ROWS or source.layout.is_row_major
    write, width = (_round_across, _RUN_COLUMNS) if by_rows else (_round_along, gemm.lanes)
    with b.range(depth, step=gemm.SCALE_BLOCK) as k:
        length = b.let(ops.minimum(depth - k, gemm.SCALE_BLOCK))
        headers = b.let(into + gemm.panel_bytes(quotient(k, gemm.factor)))
        with b.range(columns, step=width) as first:

            def header_of(column: Value) -> Expr:
                panel = quotient(first + column, gemm.panel_columns)
                vector = quotient(first + column, gemm.lanes) - panel * gemm.vectors
                return b.let(headers + panel * panel_stride + vector * gemm.vector_bytes)

            count = b.let(ops.minimum(columns - first, width))
            write(b, gemm, source.starting_at(b, k, first), length, count, header_of)
        if gemm.integers.left.zero:
            with b.range(quotient(columns + (gemm.panel_columns - 1), gemm.panel_columns)) as panel:
                _compensate(b, gemm, b.let(headers + panel * panel_stride), length)


def _round_along(
    b: Builder, gemm: ScaledGemm, source: Matrix, length: Expr, count: Expr, header_of: Headers
) -> None:
    """One vector of columns, which are rounded as rows. Transposing integers moves fewer bytes."""
    lanes, right, header = gemm.lanes, gemm.integers.right, header_of(0)
    order = Order.ROWS if source.layout.order is Order.COLUMNS else Order.ANY
    columns = MatrixLayout(source.layout.type, order).at(
        source.pointer, source.column_stride, source.row_stride
    )
    word = U32.with_bits(right.element.bits * gemm.factor).with_lanes(lanes)
    stride = gemm.SCALE_BLOCK * right.element.bytes
    rounded = b.allocate(lanes * stride)
    scales = round_rows(b, right, columns, count, length, rounded, stride, lanes)
    b.store(header, b.load(gemm.sum_vector, scales))
    groups, values = (
        b.let(quotient(length + (gemm.factor - 1), gemm.factor)),
        header + gemm.panel_header,
    )

    def square(group: Expr) -> list[Expr]:
        at = rounded + group * word.element_bytes
        return transpose([b.load(word, at + column * stride) for column in range(lanes)])

    whole = b.let(groups & -lanes)
    with b.range(whole, step=lanes) as group:
        for i, vector in enumerate(square(group)):
            b.store(values + (group + i) * gemm.panel_step, vector)
    with b.range(groups, start=whole) as group:
        vector = b.load(word, rounded + group * word.element_bytes, stride=stride)
        b.store(values + group * gemm.panel_step, vector)


def _round_across(
    b: Builder, gemm: ScaledGemm, source: Matrix, length: Expr, count: Expr, header_of: Headers
) -> None:
    """Up to `_RUN_COLUMNS` columns, each in its own lane. Both passes read along the rows."""
    lanes, right, floats = gemm.lanes, gemm.integers.right, gemm.sum_vector
    memory = b.allocate(2 * _RUN_COLUMNS * F32.bytes)

    def places(column: Expr) -> list[Expr]:
        """They hold the largest magnitudes and the squares, and later the two factors."""
        return [memory + (column + offset) * F32.bytes for offset in (0, _RUN_COLUMNS)]

    def measures(column: Expr) -> list[Expr]:
        first, second = places(column)
        return [b.load(I32.with_lanes(lanes), first), b.load(floats, second)]

    def load(k: Expr, column: Expr, count: Expr | None) -> Expr:
        return widen(source.load_row(b, k, column, lanes, count), F32)

    def sweep(height: int, visit: Callable[[Expr, Expr, list[Expr]], None]) -> None:
        rows, columns = b.let(length & -height), b.let(count & -lanes)
        with b.range(rows, step=height) as k, b.range(columns, step=lanes) as column:
            for i in range(height):
                b.prefetch(source.address(ops.minimum(k + (i + _ROWS_AHEAD), length - 1), column))
            visit(k, column, [load(k + i, column, None) for i in range(height)])
        with (
            b.range(count, step=lanes) as column,
            b.range(length, start=ops.select(column < columns, rows, 0), step=height) as k,
        ):
            counts = (ops.select(k + i < length, count - column, 0) for i in range(height))
            visit(k, column, [load(k + i, column, n) for i, n in enumerate(counts)])

    def measure(k: Expr, column: Expr, parts: list[Expr]) -> None:
        state = measures(column)
        for x in parts:
            state = _measured(right, state, x)
        for at, vector in list(zip(places(column), state, strict=True))[: 2 if right.norm else 1]:
            b.store(at, vector)

    def write(k: Expr, column: Expr, parts: list[Expr]) -> None:
        at = header_of(column) + gemm.panel_header + quotient(k, gemm.factor) * gemm.panel_step
        b.store(at, right.interleaved(parts, *(b.load(floats, each) for each in places(column))))

    with b.range(count, step=lanes) as column:
        for at in places(column):
            b.store(at, const(floats, 0))
    sweep(_CHAINS, measure)
    with b.range(count, step=lanes) as column:
        largest, squares = measures(column)

        def boosted() -> Expr:
            def read(k: Expr, _: Expr | None) -> Expr:
                return load(k, column, count - column)

            return _measure(b, right, read, length, 1, lanes, boost_of(largest), 1)[1]

        scale, *factors = _scales(b, right, largest, squares, boosted)
        b.store(header_of(column), scale)
        for at, factor in zip(places(column), factors, strict=True):
            b.store(at, factor)
    sweep(gemm.factor, write)


def _compensate(b: Builder, gemm: ScaledGemm, header: Expr, length: Expr) -> None:
    """Writes minus what a row of raised zeros sums to with one block of a panel."""
    inner, groups = gemm.integers.gemm, b.let(quotient(length + (gemm.factor - 1), gemm.factor))
    zeros = b.allocate(I32.bytes)
    b.store(zeros, const(inner.left.with_lanes(inner.factor), gemm.integers.left.zero))
    vectors = gemm.panel_vectors(header + gemm.panel_header, gemm.vectors)
    sums = inner.zeros(b, 1, gemm.vectors)
    (terms,) = inner.read(b, inner.accumulate(b, sums, [zeros], vectors, groups, left_step=0))
    for at, term in zip(gemm.panel_vectors(header, gemm.vectors), terms, strict=True):
        b.store(at + gemm.panel_step, -term)


def _measured(
    rounding: Rounding, state: Sequence[Expr], x: Expr, boost: Expr | None = None
) -> list[Expr]:
    """Takes `x` into the largest magnitudes and the sums of squares."""
    boosted = x if boost is None else x * boost
    squares = ops.muladd(boosted, boosted, state[1]) if rounding.norm else state[1]
    return [ops.maximum(state[0], magnitude(x)), squares]


def _measure(
    b: Builder,
    rounding: Rounding,
    load: Callable[[Expr, Expr | None], Expr],
    length: Expr,
    step: int,
    lanes: int,
    boost: Expr | None,
    chains: int,
) -> tuple[Expr, Expr]:
    """Lane by lane, the largest `magnitude` and the sum of the squares of `load(k, count)`."""
    add = partial(_measured, rounding, boost=boost)
    zeros = [const(I32.with_lanes(lanes), 0), const(F32.with_lanes(lanes), 0)]
    whole = b.let(length & -(chains * step))
    with b.loop(whole, step=chains * step, carry=zeros * chains) as loop:
        loop.next = [
            value
            for chain in range(chains)
            for value in add(loop.carried[2 * chain :], load(loop.counter + chain * step, None))
        ]
    state = [reduce(ops.maximum, loop.results[::2]), reduce(Expr.__add__, loop.results[1::2])]
    with b.loop(length, start=whole, step=step, carry=state) as rest:
        rest.next = add(rest.carried, load(rest.counter, length - rest.counter))
    return rest.results[0], rest.results[1]


def _scales(
    b: Builder, rounding: Rounding, largest: Expr, squares: Expr, boosted: Callable[[], Expr]
) -> Scales:
    """`boosted` sums the squares again, for the rare block whose plain ones are of no use."""
    if not rounding.norm:
        return rounding.scales(b, largest)
    boost, extreme = b.let(boost_of(largest)), b.let(is_extreme(largest))
    usual = b.let(squares * boost * boost)
    (squares,) = b.branch(
        ops.ne(ops.mask_bits(extreme), 0),
        lambda: [ops.select(extreme, boosted(), usual)],
        lambda: [usual],
    )
    return rounding.scales(b, largest, squares)


def _transposed_band(
    b: Builder, source: Matrix, rows: Expr, length: Expr, lanes: int, longest: int
) -> Matrix:
    """A copy with dense rows, of up to `lanes` rows whose columns are dense."""
    type, stride = source.layout.type, longest * F32.bytes
    copy = MatrixLayout(F32, Order.ROWS).at(b.allocate(lanes * stride), stride, F32.bytes)

    def turn(count: Expr | None) -> None:
        with b.range(length, step=lanes, never_empty=True) as k:
            places = (source.address(0, ops.minimum(k + i, length - 1)) for i in range(lanes))
            square = [widen(b.load(type.with_lanes(lanes), at, count), F32) for at in places]
            for row, vector in enumerate(transpose(square)):
                b.store(copy.address(index(row), k), vector)

    b.branch(rows >= lanes, lambda: turn(None), lambda: turn(rows))
    return copy
