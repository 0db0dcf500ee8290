"""The order and the tiles in which a formula is run over strided arrays."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import bucket, is_size, least, most
from lanewise.kernels.map.kernel import Staging
from lanewise.kernels.map.unrolling import can_unroll, shared_values, unrolled, with_channels_last
from lanewise.kernels.operands import Access, Operand
from lanewise.kernels.partition import even_block
from lanewise.kernels.post import Post
from lanewise.passes.strided_loads import small_step
from lanewise.runtime.memory.views import CACHE_LINE, View, collapse
from lanewise.targets.target import Target

_MOST_PLANES = 8
_LONGEST_PERIOD = 128
_TILE_RUN_BYTES = 256  # of a transposed operand, read in one go


@dataclass(frozen=True)
class LoopNest:
    post: Post  # with its axes in the order of the loops
    staging: tuple[Staging, ...] = ()
    tile: tuple[int, int] = (1, 1)
    period: int = 0


def in_memory_order(views: Sequence[View], leader: int) -> list[View]:
    """With axes flipped, sorted and merged so that one of the views is walked forwards."""
    for axis, (size, stride) in enumerate(
        zip(views[leader].shape, views[leader].strides, strict=True)
    ):
        if stride < 0:
            views = [view.sliced(axis, size - 1, size, -1) for view in views]
    strides = views[leader].strides
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    if order != sorted(order):
        views = [view.transposed(order) for view in views]
    return [view if view.ndim else view.with_axis(0) for view in collapse(views)]


def choose_layout(post: Post, lanes: int, target: Target) -> LoopNest:
    post = post.with_views(in_memory_order(post.views, len(post.operands)))
    shape = post.outputs[0].shape
    if len(shape) == 1:
        return LoopNest(post)
    rows, columns = shape[-2:]
    if can_unroll(post) and rows >= lanes and _has_channels(post) and not _spreads(post, target):
        return choose_layout(unrolled(post), lanes, target)
    if (planar := with_channels_last(post)) and columns >= lanes:
        return choose_layout(unrolled(planar), lanes, target)
    transposed = _transposed(post, lanes, target)
    if transposed and columns >= lanes:
        return transposed
    # The kernel for short rows has their length compiled in.
    is_short = not is_size(columns) and (
        columns <= lanes or (columns < 4 * lanes and columns % lanes != 0)
    )
    if is_short and columns > lanes:  # a number for each row is cheaper to load than to spread
        is_short = sum(view.strides[-1] == 0 != view.strides[-2] for view in post.operands) < 2
    if is_short and columns <= _LONGEST_PERIOD and rows >= 8 and all(map(is_packed, post.outputs)):
        return _short_rows(post, target)
    if columns < 4 and any(size >= 4 * lanes for size in shape):
        longest = max(range(len(shape)), key=shape.__getitem__)
        # Even lanes that move one at a time beat vectors that are mostly empty.
        order = [axis for axis in range(len(shape)) if axis != longest]
        return _cache_blocks(post.mapped(lambda view: view.transposed([*order, longest])), target)
    return transposed or _stepped(post, target) or LoopNest(post)


def is_packed(view: View) -> bool:
    size = view.dtype.itemsize
    return view.strides[-2:] == (view.shape[-1] * size, size)


def _has_channels(post: Post) -> bool:
    """Whether rows cannot simply be laid end to end, and shuffles can take them apart."""

    def is_plain(view: View) -> bool:
        return is_packed(view) or view.strides[-2] == 0

    def has_small_steps(view: View) -> bool:
        stride, size = view.strides[-2], view.dtype.itemsize
        return stride in (0, size) or bool(small_step(stride, size))

    return (
        all(map(is_packed, post.outputs))
        and not all(map(is_plain, post.operands))
        and all(map(has_small_steps, post.operands))
    )


def _spreads(post: Post, target: Target) -> bool:
    """Whether to repeat the one value that a pixel has for its channels, as in `image * alpha`.

    Where shuffles stay within blocks of a register, parting the channels takes up to twice as long.
    """
    others = [view for view in post.operands if not is_packed(view) and view.strides[-2] != 0]
    if len(others) != 1 or others[0].strides[-2:] != (others[0].dtype.itemsize, 0):
        return False
    formula, packed = post.formula, list(filter(is_packed, post.operands))
    is_slow = target.shuffle_bytes < target.vector_bytes and post.outputs[0].shape[-1] > 2
    is_slow &= any(view.dtype.itemsize < 8 for view in packed)
    shared_terms = sum(shared_values(post)[len(post.operands) :])  # which would be repeated too
    return is_slow and not formula.lookups and shared_terms <= 2


def _short_rows(post: Post, target: Target) -> LoopNest:
    rows, period = post.outputs[0].shape[-2:]

    def staging(view: View) -> Staging:
        if is_packed(view) or view.strides[-2:] == (0, 0):
            return Staging.NONE
        if view.strides[-2] == 0:
            return Staging.PERIODIC
        is_planar = view.strides[-2] == view.dtype.itemsize and period <= _MOST_PLANES
        return Staging.PLANES if is_planar else Staging.SHORT_ROWS

    stagings = tuple(map(staging, post.operands))
    row_bytes = period * sum(view.dtype.itemsize for view in post.views)
    # A repeated operand is written out for one tile, which must be a small part of the work.
    most_rows = least(target.l1_bytes // 2 // row_bytes, rows // 8)
    grain = bucket(least(CACHE_LINE, most(most_rows, 8)))
    return LoopNest(post, stagings, (even_block(rows, most_rows, grain), period), period)


def _dense_axis(view: View) -> int | None:
    """The axis along which a view that the rows cross is dense."""
    operand = Operand.stepped(view)
    if operand.access is not Access.STRIDED or operand.step:
        return None
    size = view.dtype.itemsize
    dense = (axis for axis, stride in enumerate(view.strides) if stride == size)
    return next((axis for axis in dense if view.shape[axis] * size >= 16), None)


def _with_rows_along(post: Post, axis: int) -> Post:
    last = post.outputs[0].ndim - 1
    order = [*(other for other in range(last) if other != axis), axis, last]
    return post.mapped(lambda view: view.transposed(order))


def _transposed(post: Post, lanes: int, target: Target) -> LoopNest | None:
    axes = [_dense_axis(view) for view in post.operands]
    axis = next((axis for axis in axes if axis is not None), None)
    if axis is None:
        return None
    post = _with_rows_along(post, axis)
    rows, columns = post.outputs[0].shape[-2:]
    staging = tuple(Staging.TRANSPOSED if dense == axis else Staging.NONE for dense in axes)
    sizes = [
        v.dtype.itemsize for v, dense in zip(post.operands, axes, strict=True) if dense == axis
    ]
    run, tile = _TILE_RUN_BYTES, target.l1_bytes
    if post.outputs[0].size * sum(sizes) > target.l3_bytes:  # memory is faster in longer runs
        run, tile = 2 * run, target.l2_bytes // 4
    height = even_block(rows, run // min(sizes), 16 // min(sizes))
    most_columns = most(tile // (height * sum(sizes)), 1)
    width = even_block(columns, most_columns, max(lanes, CACHE_LINE // min(sizes)))
    return LoopNest(post, staging, (height, width))


def _stepped(post: Post, target: Target) -> LoopNest | None:
    """Where the rows pick the channels of an interleaved operand, all do so while it is cached."""
    for view in post.operands:
        if Operand.of(view).access is Access.STRIDED:
            inner = min(range(view.ndim), key=lambda axis: abs(view.strides[axis]) or float("inf"))
            if inner != view.ndim - 1:
                return _cache_blocks(_with_rows_along(post, inner), target)
    return None


def _cache_blocks(post: Post, target: Target) -> LoopNest:
    rows, columns = post.outputs[0].shape[-2:]
    column_bytes = sum(min(abs(view.strides[-1]), CACHE_LINE) for view in post.views)
    width = even_block(columns, target.l1_bytes // 2 // max(column_bytes, 1), CACHE_LINE)
    return LoopNest(post, (Staging.NONE,) * len(post.operands), (least(rows, 16), width))
