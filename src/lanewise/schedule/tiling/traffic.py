"""Whether a stencil moves fewer bytes than its groups would, one after the other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.graph.nodes import Node, NodeKind
from lanewise.schedule.fusion import Fusion
from lanewise.schedule.strides import base_of
from lanewise.schedule.tiling.candidates import volume
from lanewise.schedule.tiling.members import Member
from lanewise.schedule.tiling.pipeline import Pipeline

_STEP_BYTES = 4096  # that could be moved in the time that it takes to start a step
_SCRATCH_SHARE = 0.25  # of the time that the same bytes take in memory
_LEAST_GAIN = 1.15


def is_faster(pipeline: Pipeline, fusion: Fusion, replaced: Sequence[tuple[Node, Node]]) -> bool:
    """`replaced` has each leaf whose memory a result takes, and that result."""
    read: dict[Node, int] = {}
    for sweep in pipeline.sweeps:
        own: dict[Node, int] = {}
        for patch in sweep.patches:
            for node in {each.node for each in patch.open}:
                own[node] = own.get(node, 0) + patch.volume * node.dtype.itemsize
        read |= {
            node: min(max(size, read.get(node, 0)), _bytes(node)) for node, size in own.items()
        }
    results, bases = pipeline.results, set(map(base_of, read))
    # A stencil never writes where it reads, so such a result is copied back.
    copied = [result for leaf, result in replaced if leaf in bases and result in results]
    buffers = [node for sweep in pipeline.sweeps if sweep.is_buffer for node in sweep.values]
    tiled = _STEP_BYTES + sum(read.values()) + sum(map(_bytes, results + 2 * copied))
    tiled += int(2 * _SCRATCH_SHARE * sum(map(_bytes, buffers)))
    return sum(_alone(member, fusion) for member in pipeline.members) > _LEAST_GAIN * tiled


def _alone(member: Member, fusion: Fusion) -> int:
    root = member.group.root
    if root is None:
        return _STEP_BYTES + _read(member.operands) + sum(map(_bytes, member.values))
    parts = root.inputs if root.kind is NodeKind.CONCATENATE else root.inputs[1:]
    copied = [part for part in parts if part not in fusion.group_of]  # others are computed in place
    steps = len(member.tracts) - len(parts) if 2 * _bytes(parts[0]) > _bytes(root) else 0
    return _STEP_BYTES * (steps + len(copied)) + 2 * sum(map(_bytes, copied))


def _read(nodes: Iterable[Node]) -> int:
    """Several slices of one array are mostly the same bytes."""
    sizes: dict[Node, int] = {}
    for node in nodes:
        base = base_of(node)
        sizes[base] = max(sizes.get(base, 0), min(_bytes(node), _bytes(base)))
    return sum(sizes.values())


def _bytes(node: Node) -> int:
    return volume(node.shape) * node.dtype.itemsize
