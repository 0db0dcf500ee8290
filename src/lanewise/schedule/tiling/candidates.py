"""The quick test for whether a graph has anything to tile, which spares most programs the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lanewise.base.sizes import nominal
from lanewise.graph.nodes import NodeKind
from lanewise.graph.records import UpdateSlice
from lanewise.kernels.problem import Settings
from lanewise.schedule.choose import is_filtered_out
from lanewise.schedule.fusion import Fusion, Group

LEAST_ELEMENTS = 2048  # smaller arrays do not repay a kernel of their own


def volume(shape: Iterable[int]) -> int:
    return math.prod(map(nominal, shape))


def box_volume(box: Iterable[tuple[int, int]]) -> int:
    return volume([stop - start for start, stop in box])


def is_large(group: Group) -> bool:
    return volume(group.shape) >= LEAST_ELEMENTS


def is_candidate(group: Group) -> bool:
    """Whether it is element-wise work, a join or an assignment to a slice."""
    root = group.root
    is_join = root and (root.kind is NodeKind.CONCATENATE or type(root.attr) is UpdateSlice)
    return (root is None or bool(is_join)) and not group.is_constant


def may_tile(fusion: Fusion, settings: Settings) -> bool:
    if settings.target.is_gpu or is_filtered_out(f"stencil:{settings.target.name}", settings):
        return False
    large = {group for group in fusion.groups if is_candidate(group) and is_large(group)}
    return any(not large.isdisjoint(group.needs) for group in large)
