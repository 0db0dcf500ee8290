"""Plans depthwise convolution of small planes, with channels first."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.base.integers import round_up
from lanewise.ir.types import stored_type
from lanewise.kernels.conv.lanes import Lanes
from lanewise.kernels.conv.problem import Arguments, Forward
from lanewise.kernels.conv.stacked import SUMS_TOGETHER, StackedSpec
from lanewise.kernels.conv.tasks import finish_lanes, over_budget, simple_step
from lanewise.kernels.conv.weights import after, lane_weights
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gemm.pack import odd_lines
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Plan, with_tasks
from lanewise.runtime.memory.views import Array, View, collapse, dense_strides

_MOST_PIXELS = 4096  # of a plane with its padding; longer rows are better for `planar`


def _planes(view: View) -> View:
    return view.transposed((0, 4, 1, 2, 3))


def _by_rows(post: Post) -> Post | None:
    """With views of [batch, channels, rows, row], the rows as long as the strides allow."""
    views = collapse([_planes(view) for view in post.views], 2)
    if views[0].ndim not in (3, 4) or views[-1].strides[-1] != views[-1].dtype.itemsize:
        return None
    return post.with_views([view.with_axis(2) if view.ndim == 3 else view for view in views])


def _offsets(positions: Sequence[Array], strides: Sequence[int]) -> Array:
    """Of all combinations of the positions along three axes, in C order."""
    z, y, x = (along * stride for along, stride in zip(positions, strides, strict=True))
    return np.asarray(z[:, None, None] + y[:, None] + x, np.int64).ravel()


def plan_stacked(conv: Forward) -> Plan | Declined:
    summed, padded = conv.summed_type, [axis.padded() for axis in conv.axes]
    vector = summed.with_lanes(conv.settings.target.lanes(summed.bits))
    if conv.group_inputs != 1 or conv.group_outputs != 1 or conv.groups < vector.lanes:
        return Declined("it is for many groups of one channel each")
    (x,), post = collapse([_planes(conv.x)], 2), _by_rows(conv.post)
    if post is None or x.strides[2:] != (x.dtype.itemsize,) or x.shape[2] < vector.lanes:
        return Declined("it needs planes that are dense in x and in the result")
    stack_shape = tuple(axis.size for axis in padded)
    if math.prod(stack_shape) > _MOST_PIXELS:
        return Declined("its planes are too large to stack")
    if declined := over_budget(20 * vector.lanes, post.epilogue(), vector.lanes):
        return declined

    weights, packing = lane_weights(conv, Lanes(vector, 1, 1, summed, summed))
    strides = dense_strides(stack_shape, vector.bytes)
    places = _offsets([np.arange(a.size) + a.margins[0] for a in conv.axes], strides)
    windows = _offsets([np.arange(a.outputs) * a.stride - a.before for a in padded], strides)
    taps = _offsets([np.arange(a.kernel) * a.dilation for a in padded], strides)
    computed = round_up(conv.image_outputs, max(vector.lanes, SUMS_TOGETHER))
    rows, row_length = post.outputs[0].shape[2:]
    sums_at, sums_stride = math.prod(stack_shape) * vector.bytes, odd_lines(computed * summed.bytes)
    arguments: Arguments = {
        **view_arguments("x", x),
        **post.arguments(),
        "weights": weights,
        "weights_vector_stride": weights.strides[0],
        "vectors": weights.shape[0],
        "channels": conv.groups,
        "places": View.stored(places),
        "pixels": len(places),
        "windows": View.stored(np.resize(windows, computed)),
        "outputs": conv.image_outputs,
        "taps": View.stored(taps),
        "tap_count": conv.taps,
        "rows": rows,
        "row_length": row_length,
        "sums_at": sums_at,
        "sums_stride": sums_stride,
    }
    finish = finish_lanes(post.formula, vector.lanes, row_length)
    spec = StackedSpec(conv.x_type, vector, finish, stored_type(conv.raw), post.epilogue())
    stacks = conv.batch * weights.shape[0]
    work = times(stacks, 5 * len(places) + computed * (conv.taps + formula_cost(post.formula) + 8))
    scratch_bytes = sums_at + vector.lanes * sums_stride
    step = simple_step(spec, arguments, "stack", stacks, work, conv.settings, scratch_bytes)
    note = with_tasks(f"{vector.lanes} planes at a time", step)
    return after(packing, Plan([step], [note]))
