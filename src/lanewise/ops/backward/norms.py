"""Gradients that take several nodes of a norm at once. Node by node, each would sum a product of
its own, and some of those sums would wait for others."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import surely_equal
from lanewise.graph.backward import LayerNormBackward, RmsNormBackward
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import LayerNorm, RmsNorm
from lanewise.graph.sums import (
    Deviations,
    channel_deviations,
    kept_shape,
    squared_deviations,
    unwidened,
)
from lanewise.ops.autodiff import widened
from lanewise.ops.backward.lines import norm_gradients, unused_lines_cleared
from lanewise.ops.derivatives import zero_kept
from lanewise.ops.moments import guessed_mean, sums
from lanewise.ops.tensor import Tensor

_MOST_FACTORS = 4
_BACKWARD: dict[type, Any] = {LayerNorm: LayerNormBackward, RmsNorm: RmsNormBackward}
Parts: TypeAlias = "list[tuple[Node, Any]]"  # earlier nodes, and what is added to their gradients
# From the node's gradient, whether a 0 in that must stay 0 beside a NaN or an infinity,
# and whether later code may have dropped a NaN.
Shortcut: TypeAlias = Callable[[Any, bool, bool], Parts]


class _Affine(NamedTuple):
    """`core`, times and over smaller arrays, plus another."""

    core: Node
    factors: list[Node]
    divisors: list[Node]
    shifts: list[Node]  # one at the most


def shortcut(node: Node, active: Collection[Node]) -> Shortcut | None:
    """`active` has the nodes that want a gradient."""
    if node.kind is NodeKind.OPERATION:
        found = squared_deviations(node)
        return found and partial(_of_squares, found)
    if node.kind is not NodeKind.ELEMENTWISE or node.attr not in ("add", "multiply", "divide"):
        return None
    core, factors, divisors, shifts = affine = _affine(node)
    smaller = [*factors, *divisors, *shifts]
    if not smaller or core not in active or 0 in core.shape:
        return None
    if type(core.attr) in _BACKWARD:
        axes = range(len(core.shape) - 1)
        is_plain = len(factors) == 1 and not divisors and core.inputs[1] not in active
        is_plain = is_plain and core.attr.axis == len(axes) > 0 and factors[0] in active
        if is_plain and all(_is_constant_along(each, core, axes) for each in smaller):
            return partial(_of_layer_norm, affine)
    found = channel_deviations(core)
    if found and all(_is_constant_along(each, core, found.axes) for each in smaller):
        return partial(_of_batch_norm, affine, found)
    return None


def _affine(node: Node) -> _Affine:
    found: dict[str, list[Node]] = {"multiply": [], "divide": [], "add": []}
    for step in range(_MOST_FACTORS + 1):
        if node.kind is not NodeKind.ELEMENTWISE or node.attr not in found:
            break
        fills = [surely_equal(each.shape, node.shape) for each in node.inputs]
        if sum(fills) != 1 or (node.attr == "add" and step) or (node.attr == "divide" and fills[1]):
            break
        found[node.attr].append(node.inputs[fills[0]])
        node = node.inputs[fills[1]]
    return _Affine(node, *found.values())


def _is_constant_along(operand: Node, whole: Node, axes: Sequence[int]) -> bool:
    shape = (1,) * (len(whole.shape) - len(operand.shape)) + operand.shape
    return surely_equal(shape, kept_shape(shape, axes))


def _of_squares(found: Deviations, g: Any, keeps_zeros: bool, may_drop: bool) -> Parts:
    """The deviations sum to 0, so the mean gets nothing."""
    g = g.reshape(kept_shape(found.x.shape, found.axes))
    part = (widened(found.x) - widened(found.mean)) * (g + g)
    return [(found.x, zero_kept(g, part) if keeps_zeros else part)]


def _of_batch_norm(
    affine: _Affine, found: Deviations, g: Any, keeps_zeros: bool, may_drop: bool
) -> Parts:
    """A channel's elements share their statistics, so only one whose gradient is all 0 can be
    kept from a NaN."""
    x, axes = widened(found.x), found.axes
    guess = guessed_mean(x, axes)
    total, along, *sizes = sums([g, g * (x - guess), *[abs(g)] * keeps_zeros], axes)
    along = along - (widened(found.mean) - guess) * total

    def kept(value: Any) -> Any:
        return np.where((sizes[0] == 0) & ~np.isfinite(value), 0, value) if keeps_zeros else value

    def scaled(start: Any, factors: Sequence[Node]) -> Any:
        for divisor in affine.divisors:
            start = start / widened(divisor)
        return math.prod(map(widened, factors), start=start)

    factors, slope = affine.factors, scaled(along, affine.factors)
    parts = [(shift, total) for shift in affine.shifts]
    parts += [(f, scaled(along, factors[:i] + factors[i + 1 :])) for i, f in enumerate(factors)]
    parts += [(divisor, -slope / widened(divisor)) for divisor in affine.divisors]
    parts += [(found.mean, -scaled(total, factors))]
    return [(found.x, g * kept(scaled(1, factors))), *[(node, kept(p)) for node, p in parts]]


def _of_layer_norm(affine: _Affine, g: Any, keeps_zeros: bool, may_drop: bool) -> Parts:
    (x, epsilon), (scale,) = affine.core.inputs, affine.factors
    kind, dy = _BACKWARD[type(affine.core.attr)], Tensor(unwidened(g.node))
    dx, *vectors = norm_gradients(
        kind, dy, Tensor(x), widened(scale), Tensor(epsilon), keeps_zeros=keeps_zeros
    )
    dx = unused_lines_cleared(g, dx, -1) if may_drop else dx
    shape = kept_shape(x.shape, range(len(x.shape) - 1))
    pairs = zip((scale, *affine.shifts), vectors, strict=False)
    return [(x, dx), *[(node, vector.reshape(shape)) for node, vector in pairs]]
