"""Plans the gradient of the input, or transposed convolution, phase by phase."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewise.graph.convolution import ConvBackwardData
from lanewise.kernels.conv.backward.all_phases import plan_by_rows, plan_subpixel
from lanewise.kernels.conv.backward.phases import StridePhase, phases_of
from lanewise.kernels.conv.forward import PLANNERS, plan_forward
from lanewise.kernels.conv.problem import Forward
from lanewise.kernels.conv.staging import plan_empty_sum
from lanewise.kernels.gemm.pack import transposed
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem
from lanewise.runtime.steps import Step


def _taps(phase: Sequence[StridePhase]) -> int:
    return math.prod(part.axis.kernel for part in phase)


def _transposed(problem: Problem[ConvBackwardData]) -> Forward:
    """The views of a convolution from dy to dx, but with the axes of the forward pass."""
    conv = Forward.of(problem)
    return replace(conv, w=transposed(conv.w))


def _plan(name: str, problem: Problem[ConvBackwardData]) -> Plan | Declined:
    """An implementation must take the phase with the most taps. Later ones may take the others."""
    whole = _transposed(problem)
    axes, post, settings = whole.axes, whole.post, whole.settings
    by_axis = [phases_of(axis) for axis in axes]
    phases = sorted(itertools.product(*by_axis), key=_taps, reverse=True)
    if not phases and name != "direct":
        return Declined("there is nothing to multiply")

    names = list(PLANNERS)
    steps: list[Step] = []
    notes = [f"{len(phases)} phases of the stride, each a convolution"] * (len(phases) > 1)
    if len(phases) < math.prod(min(axis.stride, axis.size) for axis in axes):
        steps += plan_empty_sum(post, settings).steps
        notes.append("the result is filled first, since some of its pixels get no tap")
    for phase in phases:
        w, views = whole.w, list(post.views)
        for position, (part, axis) in enumerate(zip(phase, axes, strict=True), 1):
            w = w.sliced(position, part.last_tap, part.axis.kernel, -part.tap_step)
            pixels = position, part.first_pixel, part.axis.outputs, axis.stride
            views = [view.sliced(*pixels) for view in views]
        dense = tuple(part.axis for part in phase)
        conv = replace(whole, w=w, post=post.with_views(views), axes=dense)
        plan = plan_forward(name, conv)
        if isinstance(plan, Declined):
            if phase is phases[0]:
                return plan
            later = (plan_forward(other, conv) for other in names[names.index(name) + 1 :])
            plan = next(plan for plan in later if isinstance(plan, Plan))
        steps += plan.steps
        if phase is phases[0]:
            notes += plan.notes
    return Plan(steps, notes)


IMPLEMENTATIONS = (
    Implementation("subpixel", lambda problem: plan_subpixel(_transposed(problem))),
    Implementation("by_rows", lambda problem: plan_by_rows(_transposed(problem))),
    *(Implementation(name, partial(_plan, name)) for name in PLANNERS),
)
