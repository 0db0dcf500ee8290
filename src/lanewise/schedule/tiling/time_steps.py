"""Unrolls a rolled loop of stencils, so that a tile goes through several rounds while in cache."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import ceil_div
from lanewise.graph.control import Repeat
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import Graph, Node, NodeKind
from lanewise.graph.rounds import PerRound, is_ragged
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import View
from lanewise.schedule.fusion import Fusion
from lanewise.schedule.leaves import leaf_views
from lanewise.schedule.tiling.candidates import is_candidate, may_tile
from lanewise.schedule.tiling.grouping import Tiler

_MOST_ROUNDS = 6  # of the loop's body, which often holds two of the user's
_MOST_NODES = 800


class Stretch(NamedTuple):
    """Some rounds of a loop: a block that runs `count` times."""

    block: Dataflow
    count: int  # type: ignore[assignment]
    # The position at which its second half begins. With a stencil for each half, the state goes
    # to and fro between two arrays, and is never copied.
    boundary: int = -1


def stretches(
    loop: Repeat, views: Sequence[View], roundings: dict[Node, str], settings: Settings
) -> list[Stretch]:
    """`views` are those of its block's parameters. The unrolled nodes get their `roundings`."""
    (block,) = loop.blocks
    most = min(_MOST_ROUNDS, _MOST_NODES // len(block.nodes), loop.count // 2)
    rounds = 0
    if most and loop.carried == len(block.results) and not any(map(_differs_by_round, block.nodes)):
        rounds = _rounds_in_a_stencil(block, most, views, roundings, settings)
    if not rounds:
        return [Stretch(block, loop.count)]
    # Of nearly equal lengths, since a short one at the end would gain nothing.
    runs = ceil_div(loop.count, 2 * rounds)
    length, longer = divmod(loop.count, runs)
    return [
        _unrolled(block, each, roundings)._replace(count=count)
        for each, count in ((length + 1, longer), (length, runs - longer))
        if count
    ]


def _differs_by_round(node: Node) -> bool:
    if node.kind is NodeKind.SLICE:
        starts = [start for start, _ in node.attr]
    else:
        starts = [span.start for span in getattr(node.attr, "region", ())]
    return is_ragged(node.shape) or PerRound in map(type, [node.attr, *starts])


def _rounds_in_a_stencil(
    block: Dataflow,
    most: int,
    views: Sequence[View],
    roundings: dict[Node, str],
    settings: Settings,
) -> int:
    def fused(flow: Dataflow) -> Fusion:
        return Fusion(flow, leaf_views(flow, dict(zip(flow.parameters, views, strict=True))))

    if not all(is_candidate(group) or group.is_constant for group in fused(block).groups):
        return 0
    fusion = fused(_unrolled(block, most, roundings).block)
    if not may_tile(fusion, settings):
        return 0
    tiler = Tiler(fusion, roundings, settings)
    groups = [group for group in fusion.schedule() if not group.is_constant]
    while groups and (groups[-1] not in tiler.members or not tiler.members[groups[-1]].is_whole):
        groups.pop()
    found = tiler.stencil_at(groups, ()) if groups else None
    return (len(found[0].pipeline.members) + 1) * most // (len(groups) + 1) if found else 0


def _unrolled(block: Dataflow, rounds: int, roundings: dict[Node, str]) -> Stretch:
    graph, boundary = Graph(), -1
    parameters = [graph.add(n.kind, (), n.shape, n.dtype, n.attr) for n in block.parameters]
    state = parameters[: len(block.results)]
    for number in range(rounds):
        if number and number == rounds // 2:
            boundary = len(graph.nodes) - 1
        new = dict(zip(block.parameters, state + parameters[len(state) :], strict=True))
        for node in block.nodes:
            if node not in new:
                graph.origin, inputs = node.origin, tuple(map(new.get, node.inputs, node.inputs))
                new[node] = graph.add(node.kind, inputs, node.shape, node.dtype, node.attr)
                if node in roundings:
                    roundings[new[node]] = roundings[node]
        state = [new[result] for result in block.results]
    return Stretch(Dataflow(graph.nodes, parameters, state), 1, boundary)
