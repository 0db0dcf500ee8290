"""Whether a stencil is faster than its groups, one after the other. Times are in instructions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.base.sizes import nominal
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import Update
from lanewise.graph.stencils import Stencil
from lanewise.kernels.partition import useful_threads
from lanewise.kernels.problem import Settings
from lanewise.kernels.stencil.tiles import element_work, estimated_time
from lanewise.schedule.fusion import Fusion
from lanewise.schedule.strides import base_of, unmoved
from lanewise.schedule.tiling.candidates import box_volume, volume
from lanewise.schedule.tiling.costs import SHARED_STEP, STEP, WRITE, byte_rate
from lanewise.schedule.tiling.members import StencilMember
from lanewise.schedule.tiling.pipeline import Pipeline

# A copy back also moves lines away from the core that needs them next, which no term here counts.
_LEAST_GAIN, _LEAST_GAIN_WITH_COPIES = 1.05, 1.3


class GainEstimate:
    def __init__(
        self,
        pipeline: Pipeline,
        fusion: Fusion,
        replaced: Sequence[tuple[Node, Node]],
        settings: Settings,
    ) -> None:
        """`replaced` has each leaf whose memory a result takes, and that result."""
        self._pipeline, self._fusion, self._settings = pipeline, fusion, settings
        read, results = _bytes_read(pipeline), pipeline.results
        # A stencil never writes where it reads, so such a result is copied back.
        bases = {_origin(base_of(node), ()) for node in read}
        finals = [_origin(result, results) for leaf, result in replaced if leaf in bases]
        self._copied = [node for node in finals if node in results]
        self._traffic = sum(read.values()) + WRITE * sum(map(_bytes, results))
        self._rate = byte_rate(sum(read.values()) + sum(map(_bytes, results)), settings)
        self._steps = [step for member in pipeline.members for step in self._alone(member)]

    def saves_traffic(self) -> bool:
        """A first test, which needs no finished stencil."""
        return len(self._steps) > 1 and sum(n for _, n in self._steps) >= self._traffic

    def is_faster(self, stencil: Stencil) -> bool:
        time, threads = estimated_time(stencil, len(self._pipeline.inputs), self._settings)
        time += self._time(0, self._traffic, threads)
        time += sum(self._time(0, (1 + WRITE) * _bytes(node)) for node in self._copied)
        least = _LEAST_GAIN_WITH_COPIES if self._copied else _LEAST_GAIN
        return sum(self._time(*step) for step in self._steps) > least * time

    def _time(self, work: float, traffic: int, threads: int = 0) -> float:
        work += traffic / self._rate
        threads = threads or useful_threads(work, self._settings)
        return work / threads + (SHARED_STEP if threads > 1 else STEP)

    def _alone(self, member: StencilMember) -> list[tuple[float, int]]:
        """The work and the bytes of each step that it would take."""
        root, target = member.group.root, self._settings.target
        if root is None:
            element, row = element_work(member.formula, target)
            size, lengths = volume(member.shape), [nominal(member.shape[i]) for i in member.order]
            columns = next((n for n in reversed(lengths) if n >= 16), size)
            traffic = _distinct_bytes(member.operands) + WRITE * sum(map(_bytes, member.values))
            return [(size * (element + row / columns), traffic)]
        tracts = member.tracts
        is_update = root.kind is NodeKind.OPERATION
        new = tracts[:1] if is_update else tracts
        copied = [tract for tract in new if not self._is_placed(unmoved(tract.node))]
        if is_update and self._reads_itself(member):
            copied += tracts[1:]
        sizes = [box_volume(tract.box) for tract in copied]
        return [(min(4 * size, 4096), (1 + WRITE) * size * root.dtype.itemsize) for size in sizes]

    def _is_placed(self, part: Node) -> bool:
        """Whether it can be computed straight into its place."""
        return part in self._fusion.group_of and part not in self._fusion.flow.results

    def _reads_itself(self, update: StencilMember) -> bool:
        """Whether the new part is made of the old array's neighbours, and so needs a new array."""
        (part, *sides), fusion = update.tracts, self._fusion
        group = fusion.group_of.get(base_of(part.node))
        if not sides or group is None or 2 * volume(part.node.shape) < volume(update.shape):
            return False
        old = base_of(sides[0].node)
        leaves = {leaf for each in group.parts for leaf in each.region.leaves}
        return sum(base_of(leaf) is old for leaf in leaves) > 1


def _origin(result: Node, candidates: Sequence[Node]) -> Node:
    """The value that becomes this one by updates in place: a candidate, or else the first."""
    while result not in candidates and isinstance(result.attr, Update):
        result = base_of(result.inputs[0])
    return result


def _bytes_read(pipeline: Pipeline) -> dict[Node, int]:
    read: dict[Node, int] = {}
    for sweep in pipeline.sweeps:
        own: dict[Node, int] = {}
        for patch in sweep.patches:
            for node in {each.node for each in patch.open}:
                own[node] = own.get(node, 0) + patch.volume * node.dtype.itemsize
        for node, size in own.items():
            read[node] = min(max(size, read.get(node, 0)), _bytes(node))
    return read


def _distinct_bytes(nodes: Iterable[Node]) -> int:
    """Several slices of one array are mostly the same bytes."""
    sizes: dict[Node, int] = {}
    for node in nodes:
        base = base_of(node)
        sizes[base] = max(sizes.get(base, 0), min(_bytes(node), _bytes(base)))
    return sum(sizes.values())


def _bytes(node: Node) -> int:
    return volume(node.shape) * node.dtype.itemsize
