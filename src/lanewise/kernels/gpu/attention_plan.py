"""Plans attention on a GPU: one step, or two where work-groups divide the keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lanewise.base.integers import ceil_div, round_up
from lanewise.graph.records import Attention
from lanewise.ir.gpu.statements import CHUNK, WARP
from lanewise.ir.types import stored_type
from lanewise.kernels.gpu.attention_few import FewQueriesSpec
from lanewise.kernels.gpu.attention_join import PIECES_OF_A_THREAD, GpuJoinSpec
from lanewise.kernels.gpu.attention_matrix import FRAGMENT, MatrixAttentionSpec
from lanewise.kernels.gpu.attention_tiled import TiledAttentionSpec
from lanewise.kernels.gpu.heads import GpuAttention, MaskOperand
from lanewise.kernels.gpu.items import named_arguments
from lanewise.kernels.gpu.line_layout import leading_lanes, without_axis
from lanewise.kernels.gpu.map_plan import copy_steps
from lanewise.kernels.gpu.teams import TeamShape, power_of_two
from lanewise.kernels.gpu.vectors import dividing, rows_are_aligned
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem
from lanewise.runtime.memory.views import View, collapse
from lanewise.runtime.steps import Step
from lanewise.targets.gpu import MATRIX_UNITS, engine_of

ENOUGH_WARPS = 1024  # for a large GPU
LEAST_PIECE = 128  # keys
_MOST_PIECES = 64
_FEW_ROWS = 8
_WIDEST = 256  # head that a team's or a warp's registers hold
_THREADS = 128

_Spec = MatrixAttentionSpec | FewQueriesSpec | TiledAttentionSpec


class _Heads:
    """A problem's arrays, with the axes that `GpuAttention` describes."""

    def __init__(self, problem: Problem[Attention]) -> None:
        self.problem, self.settings, operation = problem, problem.settings, problem.operation
        self.type, self.depth, self.keys = (
            stored_type(operation.dtype),
            operation.depth,
            operation.keys,
        )
        q, k, v, _, *masks = problem.inputs
        *batch, self.queries, self.columns = operation.shape
        shared = [k, v, masks.pop()] if operation.has_lengths else [k, v]
        views = [view.broadcast_to((*batch, *view.shape[-2:])) for view in (*shared, q)]
        views += [mask.broadcast_to((*batch, self.queries, self.keys)) for mask in masks]
        views, count = collapse([*views, *problem.post.views], 0, len(batch)), len(shared)
        if views[0].ndim == 2 or any(view.strides[-3] for view in views[:count]):
            views = [view.with_axis(view.ndim - 2) for view in views]
        if views[0].ndim == 3:
            views = [view.with_axis(0) for view in views]
        self.k, self.v, *self.lengths = [without_axis(view, -3) for view in views[:count]]
        self.q, *self.masks = views[count : count + 1 + len(masks)]
        self.post = problem.post.with_views(views[count + 1 + len(masks) :])
        *self.batch, self.heads = self.q.shape[:-2]
        self.rows, self.steps = self.heads * self.queries, list[Step]()

    def tiles(self, rows: int) -> int:
        return math.prod(self.batch) * ceil_div(self.rows, rows)

    def lanes(self, most: int) -> int:
        """In which q, k and v can all be loaded."""
        return min(leading_lanes([view], self.settings, most) for view in (self.q, self.k, self.v))

    def is_in_chunks(self, view: View) -> bool:
        return Operand.of(view).access is Access.DENSE and rows_are_aligned(
            view, CHUNK, self.settings
        )

    def in_chunks(self, view: View) -> View:
        """`view`, or a copy of it whose rows are dense and start on a chunk."""
        if self.is_in_chunks(view):
            return view
        source, width = view, view.shape[-1]
        for axis, stride in enumerate(view.strides[:-1]):
            source = source if stride else source.sliced(axis, 0, 1)
        shape = (*source.shape[:-1], round_up(width, CHUNK // view.dtype.itemsize))
        copy = View.temporary(shape, view.dtype).sliced(-1, 0, width)
        self.steps += copy_steps(source, copy, self.settings)
        return copy.broadcast_to(view.shape)

    def described(self, post: Post, is_divided: bool = False) -> GpuAttention:
        operation = self.problem.operation
        q, k, v = map(Operand.of, (self.q, self.k, self.v))
        return GpuAttention(
            type=self.type,
            q=q,
            k=k,
            v=v,
            masks=tuple(map(self._mask, self.masks)),
            lengths=Operand.of(self.lengths[0]) if self.lengths else None,
            causal=operation.causal,
            clears_nans=operation.clears_nans,
            batch_rank=len(self.batch),
            has_heads=self.heads > 1,
            is_divided=is_divided,
            epilogue=post.epilogue(),
            lanes=self.epilogue_lanes(post),
        )

    def epilogue_lanes(self, post: Post) -> int:
        return leading_lanes([*post.outputs, *post.operands], self.settings)

    def _mask(self, view: View) -> MaskOperand:
        has_pairs = rows_are_aligned(view, 2 * view.dtype.itemsize, self.settings)
        is_per_row = any(view.strides[-3:-1])
        return MaskOperand(Operand.of(view), is_per_row, view.dtype.kind == "b", has_pairs)

    def arguments(self) -> dict[str, int | View]:
        arguments: dict[str, int | View] = {"scale": self.problem.inputs[3], "keys": self.keys}
        arguments |= {"heads": self.heads, "queries": self.queries, "rows": self.rows}
        arguments |= {"depth": self.depth, "columns": self.columns}
        arguments |= {f"batch{axis}": size for axis, size in enumerate(self.batch)}
        names = ["q", "k", "v", *[f"mask{i}" for i in range(len(self.masks))], "lengths"]
        views = [self.q, self.k, self.v, *self.masks, *self.lengths]
        return arguments | named_arguments(dict(zip(names, views, strict=False)))


def _matrix_spec(heads: _Heads) -> _Spec | Declined:
    if MATRIX_UNITS not in heads.settings.target.features:
        return Declined("the target lacks matrix units")
    if len({heads.q.dtype, heads.k.dtype, heads.v.dtype}) > 1 or heads.q.dtype.itemsize != 2:
        return Declined("the matrix units take q, k and v of one 16-bit float type")
    depth, columns = round_up(heads.depth, FRAGMENT), round_up(heads.columns, FRAGMENT)
    if max(depth, columns) > _WIDEST:
        return Declined(f"a head is wider than {_WIDEST}")
    if heads.rows <= _FEW_ROWS and not all(map(heads.is_in_chunks, (heads.k, heads.v))):
        return Declined("so few queries do not repay an aligned copy of the keys and values")
    heads.q, heads.k, heads.v = map(heads.in_chunks, (heads.q, heads.k, heads.v))
    warps = min(power_of_two(ceil_div(heads.rows, FRAGMENT)), 4)
    # Two fragments of rows share each load of the keys, if the registers hold their sums.
    tall = 2 * 4 * FRAGMENT
    is_filled = 4 * round_up(heads.rows, tall) <= 5 * heads.rows
    has_room = max(depth, columns) <= (64 if heads.masks else 128)
    row_blocks = 2 if is_filled and has_room and 4 * heads.tiles(tall) >= ENOUGH_WARPS else 1
    is_crowded = row_blocks * max(depth, columns) > 128 or (row_blocks == 2 and heads.masks)
    keys = 32 if is_crowded or warps == 1 else 64
    return MatrixAttentionSpec(heads.described(heads.post), warps, row_blocks, keys, depth, columns)


def _few_spec(heads: _Heads) -> _Spec | Declined:
    widest = max(heads.depth, heads.columns)
    if heads.rows > _FEW_ROWS:
        return Declined(f"{heads.rows} queries share the keys, which fill enough of a tile")
    if widest > _WIDEST:
        return Declined(f"a head is wider than {_WIDEST}")
    lanes, team = heads.lanes(8), TeamShape(_THREADS, max(power_of_two(ceil_div(widest, 8)), 4))
    rows = min(power_of_two(heads.rows), CHUNK // heads.type.bytes)
    depth, columns = (ceil_div(size, team.size * lanes) for size in (heads.depth, heads.columns))
    unroll = 4 if lanes == 8 and rows <= 2 else 2
    return FewQueriesSpec(heads.described(heads.post), team, rows, lanes, depth, columns, unroll)


def _tiled_spec(heads: _Heads) -> _Spec:
    size = heads.type.bytes
    columns = min(max(power_of_two(heads.columns), 32), 512 // size)
    is_roomy = engine_of(heads.settings.target) == "cuda" and size == 4 and columns <= 64
    rows = 64 if is_roomy and heads.rows > 32 and 4 * heads.tiles(64) >= ENOUGH_WARPS else 32
    rows = 16 if heads.rows <= 16 else rows
    return TiledAttentionSpec(
        heads.described(heads.post), rows, columns, heads.lanes(CHUNK // size)
    )


def _plan(
    schedule: Callable[[_Heads], _Spec | Declined], problem: Problem[Attention]
) -> Plan | Declined:
    heads = _Heads(problem)
    spec = schedule(heads)
    if isinstance(spec, Declined):
        return spec
    across = ceil_div(heads.columns, spec.columns)
    groups = heads.tiles(spec.rows) * across
    arguments = heads.arguments()
    arguments |= {"tiles_down": ceil_div(heads.rows, spec.rows), "tiles_across": across}
    # Few rows wait for memory, which takes more warps to hide, and their pieces are cheap to join.
    warps, least = 2 * ENOUGH_WARPS, LEAST_PIECE
    if spec.rows > FRAGMENT:
        warps, least = ENOUGH_WARPS // 2, 2 * LEAST_PIECE
    pieces = min(warps // (groups * spec.threads // WARP), heads.keys // least, _MOST_PIECES)
    notes = ["q, k or v is first copied, so that its rows are aligned"] * bool(heads.steps)
    if pieces <= 1:
        arguments |= heads.post.mapped(lambda view: view.with_axis(view.ndim - 3)).arguments()
        step = Step(spec, arguments, groups, spec.threads)
        return Plan([*heads.steps, step], [f"{spec}; {groups} work-groups", *notes])
    note = f"{spec}; {groups} work-groups for each of {pieces} pieces of the keys"
    steps = _in_pieces(heads, spec, arguments | {"pieces": pieces}, groups, pieces)
    return Plan([*heads.steps, *steps], [note, *notes])


def _in_pieces(
    heads: _Heads, spec: _Spec, arguments: dict[str, int | View], groups: int, pieces: int
) -> Sequence[Step]:
    post, operation, rank = heads.post, heads.problem.operation, len(heads.batch)
    *rows, columns = post.outputs[0].shape
    order = [*range(1, rank + 1), 0, *range(rank + 1, rank + 4)]
    results, highest, total = (
        View.temporary((pieces, *rows, width), operation.dtype).transposed(order)
        for width in (columns, 1, 1)
    )
    arguments = arguments | view_arguments("highest", highest) | view_arguments("total", total)
    spec = replace(spec, attention=heads.described(Post.store(results), is_divided=True))
    first = Step(spec, arguments | Post.store(results).arguments(), groups * pieces, spec.threads)

    lanes = dividing(heads.epilogue_lanes(post), columns)
    team = TeamShape(
        _THREADS, power_of_two(ceil_div(pieces, PIECES_OF_A_THREAD)), is_adjacent=False
    )
    join = GpuJoinSpec(
        heads.type.with_lanes(lanes), team, operation.clears_nans, rank + 3, post.epilogue()
    )
    count = math.prod(rows) * columns // lanes
    arguments |= post.arguments() | {
        "results": results,
        "count": count,
        "all_rows": math.prod(rows),
    }
    arguments |= {f"size{axis}": size for axis, size in enumerate([*rows, columns // lanes])}
    return first, Step(join, arguments, ceil_div(count, team.teams), team.threads)


IMPLEMENTATIONS = tuple(
    Implementation(name, partial(_plan, schedule))
    for name, schedule in (("mma_sync", _matrix_spec), ("few", _few_spec), ("tiled", _tiled_spec))
)
