"""Plans the two gradients of a convolution on a GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.graph.convolution import Conv, ConvBackwardData, ConvBackwardWeights, Layer
from lanewise.graph.formula import Formula, Term
from lanewise.graph.records import Reduce
from lanewise.kernels.conv.backward.phases import StridePhase, phases_of
from lanewise.kernels.gpu.map_plan import copy_steps, plan_map
from lanewise.kernels.gpu.plan import CONV
from lanewise.kernels.gpu.product_forms import weights_gradient_form
from lanewise.kernels.gpu.product_operands import copy_of
from lanewise.kernels.gpu.product_plan import METHODS, Method, plan_product
from lanewise.kernels.gpu.reduce_plan import plan_reduce
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, Settings
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step


def _to_image(
    implementations: Sequence[Implementation[Conv]], problem: Problem[ConvBackwardData]
) -> Plan | Declined:
    """The first implementation must take the phase with the most taps."""
    layer, settings = problem.operation.layer, problem.settings
    if problem.operation.algorithm == "winograd":
        return Declined("GPU targets have no Winograd convolution")
    steps: list[Step] = []
    dy, post = layer.image(problem.inputs[0]), problem.post.mapped(layer.image)
    w = _transposed_weights(layer.weights(problem.inputs[1]), layer.groups, settings, steps)
    by_axis = [[p for p in phases_of(a) if -p.axis.before < p.axis.size] for a in layer.axes]
    phases = sorted(itertools.product(*by_axis), key=_taps, reverse=True) if dy.size else []
    dense = replace(problem, inputs=(dy, w), post=post)
    notes = [f"{len(phases)} phases of the stride, each a convolution"] * (len(phases) > 1)
    if len(phases) < math.prod(min(axis.stride, axis.size) for axis in layer.axes):
        zeros = _zeros(post.outputs[0].shape, problem.operation.dtype)
        steps += plan_map(replace(post, operands=(zeros, *post.operands)), settings).steps
        notes.append("the result is filled first, since some of its pixels get no tap")
    for phase in phases:
        forward = _phase_problem(dense, phase)
        for implementation in implementations[: 1 if phase is phases[0] else None]:
            if isinstance(plan := implementation.plan(forward), Plan):
                break
        if isinstance(plan, Declined):
            return plan
        steps += plan.steps
        notes += plan.notes if phase is phases[0] else ()
    return Plan(steps, notes)


def _taps(phase: Sequence[StridePhase]) -> int:
    return math.prod(part.axis.kernel for part in phase)


def _zeros(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> View:
    return View.stored(np.zeros((), dtype)).broadcast_to(shape)


def _transposed_weights(w: View, groups: int, settings: Settings, steps: list[Step]) -> View:
    """[*kernel, inputs / groups, outputs] as [*kernel, outputs / groups, inputs]."""
    *kernel, inputs, outputs = w.shape
    rank, share = len(kernel), outputs // groups
    parted = w.reshaped((*kernel, inputs, groups, share))
    assert parted is not None
    w, shape = (
        parted.transposed([*range(rank), rank + 2, rank + 1, rank]),
        (*kernel, share, groups * inputs),
    )
    if w.reshaped(shape) is None:
        order = [rank + 1, rank + 2, *range(rank + 1)]
        w = copy_of(w, View.temporary(w.shape, w.dtype, order), settings, steps)
    merged = w.reshaped(shape)
    assert merged is not None
    return merged


def _phase_problem(
    problem: Problem[ConvBackwardData], phase: Sequence[StridePhase]
) -> Problem[Conv]:
    """The problem's views are channels-last, and its weights transposed."""
    (dy, w), views, old, axes = problem.inputs, problem.post.views, problem.operation.layer, []
    for position, (part, axis) in enumerate(zip(phase, old.axes, strict=True), 1):
        own, skipped = part.axis, max(-part.axis.before, 0)
        size, before = own.size - skipped, own.before + skipped
        after = max(own.outputs - 1 + own.span - before - size, 0)
        axes.append(replace(own, size=size, before=before, after=after))
        dy = dy.sliced(position, skipped, size)
        w = w.sliced(position - 1, part.last_tap, own.kernel, -part.tap_step)
        views = tuple(
            [v.sliced(position, part.first_pixel, own.outputs, axis.stride) for v in views]
        )
    layer = Layer(old.batch, old.out_channels, old.in_channels, old.groups, tuple(axes))
    forward = Conv(layer.y_shape, problem.operation.dtype, layer)
    return Problem(forward, (dy, w), problem.post.with_views(views), problem.settings)


def _to_weights(method: Method, problem: Problem[ConvBackwardWeights]) -> Plan | Declined:
    layer, (x, dy) = problem.operation.layer, problem.inputs
    steps: list[Step] = []
    *pixels, channels = (image := layer.image(dy)).shape
    if image.reshaped((math.prod(pixels), channels)) is None:
        order = [0, *range(2, dy.ndim), 1] if layer.channels_first else None
        dy = copy_of(dy, View.temporary(dy.shape, dy.dtype, order), problem.settings, steps)
    plan = plan_product(method, weights_gradient_form, replace(problem, inputs=(x, dy)))
    if isinstance(plan, Declined) or not steps:
        return plan
    return Plan([*steps, *plan.steps], [*plan.notes, "dy is first copied, with channels last"])


def _to_depthwise_weights(problem: Problem[ConvBackwardWeights]) -> Plan | Declined:
    """A sum of products over the windows of the image, which is padded first."""
    operation, settings = problem.operation, problem.settings
    layer, dtype = operation.layer, operation.dtype
    x, dy = map(layer.image, problem.inputs)
    if not 1 < layer.groups == layer.in_channels or not x.size or operation.algorithm == "winograd":
        return Declined("it is for direct sums with one input channel in each group")
    steps: list[Step] = []
    axes, rank = [axis.padded() for axis in layer.axes], len(layer.axes)
    if any(axis.reads_padding for axis in layer.axes):
        padded = inside = View.temporary(
            (x.shape[0], *[a.size for a in axes], x.shape[-1]), x.dtype
        )
        for position, axis in enumerate(layer.axes, 1):
            inside = inside.sliced(position, axis.margins[0], axis.size)
        steps += copy_steps(_zeros(padded.shape, x.dtype), padded, settings)
        steps += copy_steps(x, inside, settings)
        x = padded
    shape = (*[axis.kernel for axis in axes], layer.groups, layer.out_channels // layer.groups)
    full_shape, pairs = (*dy.shape[:-1], *shape), list(zip(axes, x.strides[1:-1], strict=True))
    strides = [axis.stride * step for axis, step in pairs] + [
        a.dilation * step for a, step in pairs
    ]
    windows = replace(x, shape=full_shape, strides=(x.strides[0], *strides, x.strides[-1], 0))
    gradient = dy.reshaped((*dy.shape[:-1], *[1] * rank, *shape[-2:]))
    outputs = [layer.weights(view).reshaped(shape) for view in problem.post.views]
    assert gradient is not None
    terms = (
        Term("astype", (0,), dtype),
        Term("astype", (1,), dtype),
        Term("multiply", (2, 3), dtype),
    )
    product = Formula((x.dtype, dy.dtype), terms, (4,))
    total = Reduce(shape, dtype, "sum", full_shape, tuple(range(rank + 1)), product)
    post = problem.post.with_views([view for view in outputs if view is not None])
    plan = plan_reduce(Problem(total, (windows, gradient), post, settings))
    return Plan([*steps, *plan.steps], plan.notes)


TO_IMAGE = [Implementation(each.name, partial(_to_image, CONV[i:])) for i, each in enumerate(CONV)]
TO_WEIGHTS = [
    Implementation("depthwise", _to_depthwise_weights),
    *(Implementation(f"implicit_{each.name}", partial(_to_weights, each)) for each in METHODS),
]
