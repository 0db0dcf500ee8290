"""Rounds a block of either operand at run time, while it is packed for a `ScaledGemm`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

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
    lanes = gemm.lanes
    with b.range(rows, step=lanes) as row, b.range(depth, step=gemm.SCALE_BLOCK) as k:
        count = b.let(ops.minimum(rows - row, lanes))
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
    with b.range(depth, step=gemm.SCALE_BLOCK) as k:
        length = b.let(ops.minimum(depth - k, gemm.SCALE_BLOCK))
        headers = b.let(into + gemm.panel_bytes(quotient(k, gemm.factor)))
        block = source.starting_at(b, k, 0)
        with b.range(columns, step=gemm.lanes) as column:
            panel = quotient(column, gemm.panel_columns)
            vector = quotient(column, gemm.lanes) - panel * gemm.vectors
            header = b.let(headers + panel * panel_stride + vector * gemm.vector_bytes)
            count = b.let(ops.minimum(columns - column, gemm.lanes))
            write = _round_across if by_rows else _round_along
            write(b, gemm, block.starting_at(b, 0, column), length, count, header)


def _round_along(
    b: Builder, gemm: ScaledGemm, source: Matrix, length: Expr, count: Expr, header: Expr
) -> None:
    """One vector of columns, which are rounded as rows. Transposing integers moves fewer bytes."""
    lanes, right = gemm.lanes, gemm.integers.right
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
    _compensate(b, gemm, header, groups)


def _round_across(
    b: Builder, gemm: ScaledGemm, source: Matrix, length: Expr, count: Expr, header: Expr
) -> None:
    """One vector of columns, each in its own lane."""
    lanes, factor, right = gemm.lanes, gemm.factor, gemm.integers.right
    size = gemm.sum_vector.bytes
    copy = b.allocate((gemm.SCALE_BLOCK + factor) * size)

    def gather(count: Expr | None) -> None:
        with b.range(length, never_empty=True) as k:
            b.store(copy + k * size, widen(source.load_row(b, k, 0, lanes, count), F32))

    b.branch(count >= lanes, lambda: gather(None), lambda: gather(count))
    for k in range(factor - 1):
        b.store(copy + (length + k) * size, const(gemm.sum_vector, 0))

    def load(k: Expr, _: Expr | None = None) -> Expr:
        return b.load(gemm.sum_vector, copy + k * size)

    largest, squares = _measure(b, right, load, length, 1, lanes, None, _CHAINS)
    scale, *factors = _scales(
        b,
        right,
        largest,
        squares,
        lambda: _measure(b, right, load, length, 1, lanes, boost_of(largest), 1)[1],
    )
    b.store(header, scale)
    groups = b.let(quotient(length + (factor - 1), factor))
    with b.range(groups, never_empty=True) as group:
        vector = right.interleaved([load(group * factor + i) for i in range(factor)], *factors)
        b.store(header + gemm.panel_header + group * gemm.panel_step, vector)
    _compensate(b, gemm, header, groups)


def _compensate(b: Builder, gemm: ScaledGemm, header: Expr, groups: Expr) -> None:
    """Writes minus what a row of raised zeros sums to."""
    if not gemm.integers.left.zero:
        return
    inner = gemm.integers.gemm
    zeros = b.allocate(I32.bytes)
    b.store(zeros, const(inner.left.with_lanes(inner.factor), gemm.integers.left.zero))
    values = [header + gemm.panel_header]
    sums = inner.accumulate(b, inner.zeros(b, 1, 1), [zeros], values, groups, left_step=0)
    b.store(header + gemm.panel_step, -inner.read(b, sums)[0][0])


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

    def add(state: Sequence[Expr], x: Expr) -> list[Expr]:
        boosted = x if boost is None else x * boost
        squares = ops.muladd(boosted, boosted, state[1]) if rounding.norm else state[1]
        return [ops.maximum(state[0], magnitude(x)), squares]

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
