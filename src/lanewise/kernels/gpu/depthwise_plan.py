"""Plans a convolution whose groups have one input channel each, on a GPU."""

from __future__ import annotations

import math

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.graph.convolution import Conv
from lanewise.graph.geometry import Axis
from lanewise.ir.types import stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gpu.depthwise import GpuDepthwiseSpec, GpuRun
from lanewise.kernels.gpu.items import Items, order_and_lanes
from lanewise.kernels.gpu.line_layout import without_axis
from lanewise.kernels.gpu.windows import window_arguments, window_reach
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.problem import Declined, Plan, Problem
from lanewise.runtime.memory.views import View

_LONGEST_RUN = 4
_MOST_UNROLLED_TAPS = 7
_MOST_UNROLLED_COST = 1000  # of the epilogue, which is written out for each result of a run
_MOST_MULTIPLIER = 7  # from here on, a product's tiles share each pixel better
ENOUGH_THREADS = 1 << 15  # for a large GPU to be busy; a run is no longer than leaves so many


def plan_depthwise(problem: Problem[Conv]) -> Plan | Declined:
    layer = problem.operation.layer
    if problem.operation.algorithm == "winograd":
        return Declined("GPU targets have no Winograd convolution")
    if layer.in_channels != layer.groups or not problem.inputs[0].size:
        return Declined("it needs one input channel in each group, and an image with pixels")
    if (multiplier := layer.out_channels // layer.groups) > _MOST_MULTIPLIER:
        return Declined(f"each input channel has {multiplier} results")
    x, w = layer.image(problem.inputs[0]), _weights(layer.weights(problem.inputs[1]))
    post = problem.post.mapped(layer.image)
    shape = list(post.outputs[0].shape)
    order, lanes = order_and_lanes(post.outputs[0], [x, w, *post.views], problem.settings)
    lanes = lanes if multiplier == 1 else 1
    # Neighbouring threads take the inmost axis, so runs lie along the one before it.
    fastest = [axis for axis in order if shape[axis] > 1][-1:]
    along = [axis for axis in order if 0 < axis < x.ndim - 1 and axis not in fastest]
    along = [axis for axis in along if shape[axis] > 1]
    axis, length = along[-1] if along else x.ndim - 2, _LONGEST_RUN if along else 1
    while length > 1 and (
        length > shape[axis]
        or length * lanes * formula_cost(post.formula) > _MOST_UNROLLED_COST
        or math.prod(shape) < length * lanes * ENOUGH_THREADS
    ):
        length //= 2
    shape[axis] = ceil_div(shape[axis], length)
    reach = window_reach(layer.axes) + length * layer.axes[axis - 1].stride
    items = Items.of(tuple(shape), lanes, order, reach)
    spec = GpuDepthwiseSpec(
        items.grid,
        Operand.of(x),
        Operand.of(w),
        stored_type(problem.operation.dtype),
        post.epilogue(),
        _run(axis - 1, layer.axes[axis - 1], length),
        multiplier > 1,
    )
    arguments = post.arguments() | view_arguments("x", x) | view_arguments("w", w)
    arguments |= window_arguments(layer.axes) | {"multiplier": multiplier}
    return items.plan(spec, arguments, f"runs of {length}")


def _run(number: int, axis: Axis, length: int) -> GpuRun:
    if not 1 < axis.kernel <= _MOST_UNROLLED_TAPS:
        return GpuRun(number, length, 1, 0, 0)
    return GpuRun(number, length, int(axis.kernel), int(axis.stride), int(axis.dilation))


def _weights(view: View) -> View:
    """As `[*kernel, channels]`. Constant ones get dense channels."""
    view = without_axis(view, -2)
    if not view.is_constant or Operand.of(view).access is Access.DENSE:
        return view
    return view.derived("dense", lambda: View.stored(np.ascontiguousarray(view.array())))
