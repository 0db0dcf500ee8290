"""Unrolls a rolled loop of stencils, so that a tile goes through several rounds while in cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import ceil_div
from lanewise.graph.control import Repeat
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import Graph, Node, NodeKind
from lanewise.graph.rounds import PerRound
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import View
from lanewise.schedule.fusion import Fusion
from lanewise.schedule.leaves import leaf_views
from lanewise.schedule.strides import moves_by_round
from lanewise.schedule.tiling.candidates import is_candidate, may_tile
from lanewise.schedule.tiling.grouping import Tiler

_MOST_ROUNDS = 6  # of the loop's body, which often holds two of the user's
_MOST_NODES = 800
# Rounds that meet in a block share multiply-adds, so the true number of threads must have no say.
_ASSUMED_THREADS = 2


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
    rounds = 0
    if _is_uniform(loop) and _nodes_in(block) <= _MOST_NODES:
        if any(type(node.attr) is Repeat for node in block.nodes):
            block = _unrolled(block, 1, roundings).block
        most = min(_MOST_ROUNDS, _MOST_NODES // len(block.nodes), loop.count // 2)
        assumed = replace(settings, threads=_ASSUMED_THREADS)
        rounds = most and _rounds_in_a_stencil(block, most, views, roundings, assumed)
    if not rounds:
        return [Stretch(loop.blocks[0], loop.count)]
    # Of nearly equal lengths, since a short one at the end would gain nothing.
    runs = ceil_div(loop.count, 2 * rounds)
    length, longer = divmod(loop.count, runs)
    return [
        _unrolled(block, each, roundings)._replace(count=count)
        for each, count in ((length + 1, longer), (length, runs - longer))
        if count
    ]


def _is_uniform(loop: Repeat) -> bool:
    """Whether all its rounds do the very same, and those of the loops in it."""
    (block,) = loop.blocks
    if loop.carried < len(block.results) or block.checks:
        return False
    return all(
        _is_uniform(node.attr) if type(node.attr) is Repeat else not _differs_by_round(node)
        for node in block.nodes
    )


def _nodes_in(block: Dataflow) -> int:
    loops = [node.attr for node in block.nodes if type(node.attr) is Repeat]
    return len(block.nodes) + sum(loop.count * _nodes_in(loop.blocks[0]) for loop in loops)


def _differs_by_round(node: Node) -> bool:
    return type(node.attr) is PerRound or moves_by_round(node)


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
    """The loops in it are unrolled too."""
    graph = Graph()

    def repeated(body: Dataflow, count: int, values: list[Node]) -> list[Node]:
        """The values of its parameters after so many rounds."""
        for _ in range(count):
            new = dict(zip(body.parameters, values, strict=True))
            states: dict[Node, list[Node]] = {}
            for node in body.nodes:
                inputs = tuple(map(new.get, node.inputs, node.inputs))
                if type(loop := node.attr) is Repeat:
                    states[node] = repeated(loop.blocks[0], loop.count, list(inputs))
                    new[node] = states[node][0]
                elif node.kind is NodeKind.RESULT and node.inputs[0] in states:
                    new[node] = states[node.inputs[0]][node.attr]
                elif node not in new:
                    graph.origin = node.origin
                    new[node] = graph.add(node.kind, inputs, node.shape, node.dtype, node.attr)
                    if node in roundings:
                        roundings[new[node]] = roundings[node]
            values = [new[result] for result in body.results] + values[len(body.results) :]
        return values

    parameters = [graph.add(n.kind, (), n.shape, n.dtype, n.attr) for n in block.parameters]
    values = repeated(block, rounds // 2, parameters)
    boundary = len(graph.nodes) - 1 if rounds > 1 else -1
    values = repeated(block, rounds - rounds // 2, values)
    return Stretch(Dataflow(graph.nodes, parameters, values[: len(block.results)]), 1, boundary)
