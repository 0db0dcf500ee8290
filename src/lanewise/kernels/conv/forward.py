"""The table of forward convolution's implementations, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lanewise.graph.convolution import Conv
from lanewise.ir.types import F32
from lanewise.kernels.conv.banded_plan import plan_banded
from lanewise.kernels.conv.by_taps_plan import plan_by_taps
from lanewise.kernels.conv.depthwise_plan import plan_depthwise, plan_few_channels, plan_grouped
from lanewise.kernels.conv.direct_plan import plan_direct, plan_narrow
from lanewise.kernels.conv.planar_plan import plan_planar
from lanewise.kernels.conv.pointwise_plan import plan_pointwise
from lanewise.kernels.conv.problem import Forward
from lanewise.kernels.conv.stacked_plan import plan_stacked
from lanewise.kernels.conv.winograd.choice import (
    plan_integer_winograd,
    plan_polyphase,
    plan_winograd,
)
from lanewise.kernels.problem import NOT_ROUNDED, Declined, Implementation, Plan, Problem


def _at_lower_precision(name: str, conv: Forward) -> Plan | Declined:
    if not _may_round(conv):
        return Declined("it is for floats of up to 32 bits, at a lower precision")
    from lanewise.kernels.conv import rounded_plan  # few programs need it

    return rounded_plan.PLANNERS[name](conv)


def _may_round(conv: Forward) -> bool:
    is_float = conv.x_type.is_float and conv.w_type.is_float and conv.raw == F32.dtype
    return is_float and conv.settings.precision != "highest"


PLANNERS: dict[str, Callable[[Forward], Plan | Declined]] = {
    "stacked": plan_stacked,
    "planar": plan_planar,
    "depthwise": plan_depthwise,
    "banded": plan_banded,
    "grouped": plan_grouped,
    "brgemm": plan_pointwise,
    "few_channels": plan_few_channels,
    "winograd_rounded": partial(_at_lower_precision, "winograd_rounded"),
    "rounded": partial(_at_lower_precision, "rounded"),
    "winograd": plan_winograd,
    "polyphase": plan_polyphase,
    "winograd_int16": plan_integer_winograd,
    "narrow": plan_narrow,
    "by_taps": plan_by_taps,
    "direct": plan_direct,
}


def plan_forward(name: str, conv: Forward) -> Plan | Declined:
    """The last implementation takes whatever `algorithm` is, in case Winograd cannot be built."""
    is_winograd = name.startswith("winograd") or name == "polyphase"
    if conv.settings.strict_floats and conv.algorithm == "auto":
        if is_winograd:
            return Declined("strict_floats is set")
        conv = replace(conv, algorithm="direct")  # so that no planner leaves it to Winograd
    if name != "direct" and conv.algorithm == ("direct" if is_winograd else "winograd"):
        return Declined(f"algorithm is {conv.algorithm!r}")
    plan = PLANNERS[name](conv)
    if isinstance(plan, Declined) or not _may_round(conv):
        return plan
    is_told = any(note.startswith("precision") for note in plan.notes)
    return plan if is_told else replace(plan, notes=[*plan.notes, NOT_ROUNDED])


def _plan(name: str, problem: Problem[Conv]) -> Plan | Declined:
    return plan_forward(name, Forward.of(problem))


IMPLEMENTATIONS = tuple(Implementation(name, partial(_plan, name)) for name in PLANNERS)
