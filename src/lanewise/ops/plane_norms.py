"""For GPUs, group and instance norms as layer norms over several axes, which fuse on both sides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.graph.nodes import Node
from lanewise.graph.records import PlaneNorm
from lanewise.graph.sums import unwidened
from lanewise.kernels.table import row_of
from lanewise.ops.checks import scalar
from lanewise.ops.normalize import GroupNorm, InstanceNorm
from lanewise.ops.rules import apply
from lanewise.ops.tensor import Tensor
from lanewise.targets.target import Target


def as_plane_norm(target: Target, node: Node) -> Sequence[Node] | None:
    """A rewrite."""
    norm = node.attr
    if not isinstance(norm, GroupNorm | InstanceNorm):
        return None
    x, *others = map(Tensor, node.inputs)
    groups = norm.groups if isinstance(norm, GroupNorm) else x.shape[1]
    grouped = (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    record = PlaneNorm(grouped, x.dtype, 2)
    if row_of(record, target) is None:
        return None
    if isinstance(norm, InstanceNorm):
        epsilon = scalar(norm.epsilon, "eps", x.dtype)
        return [apply(record, x.reshape(grouped), epsilon).reshape(x.shape).node]
    y: Any = apply(record, x.reshape(grouped), others[0]).reshape(x.shape)
    # Converting the vectors from 16 bits would take steps of their own.
    vectors = [Tensor(unwidened(each)).reshape(-1, *[1] * (x.ndim - 2)) for each in node.inputs[2:]]
    y = y * vectors[0] if norm.has_scale else y
    return [(y + vectors[-1] if norm.has_shift else y).node]
