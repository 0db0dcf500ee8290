"""Records a graph anew, with operations in the place of some of its nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from lanewise.base.frozen import NamedTuple
from lanewise.graph.control import Control
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import SEVERAL, Graph, Node, NodeKind
from lanewise.graph.operation import Operation
from lanewise.graph.origins import Origin


class Replacement(NamedTuple):
    operation: Operation
    inputs: Sequence[Node]
    outputs: Sequence[Node]  # that its results stand for
    origin: Origin


def recorded(
    flow: Dataflow, order: Sequence[Node], replacements: Mapping[Node, Replacement]
) -> Dataflow:
    """In this `order` of the graph's nodes, each replacement's inputs precede its outputs."""
    graph = Graph()
    new: dict[Node, Node] = {}
    for node in order:
        if node not in replacements:
            graph.origin = node.origin
            # Only an empty node has inputs that are not in the graph, and nothing looks at those.
            inputs = tuple(map(new.get, node.inputs, node.inputs))
            new[node] = graph.add(node.kind, inputs, node.shape, node.dtype, node.attr)
            new[node].is_constant = node.is_constant  # not if it differs by round
        elif node not in new:
            operation, sources, outputs, graph.origin = replacements[node]
            inputs = tuple(map(new.get, sources, sources))
            if len(outputs) == 1:
                new[node] = graph.add(NodeKind.OPERATION, inputs, *node.type, operation)
                continue
            whole = graph.add(NodeKind.OPERATION, inputs, (), SEVERAL, operation)
            for number, output in enumerate(outputs):
                new[output] = graph.add(NodeKind.RESULT, (whole,), *output.type, number)
    return flow_like(flow, graph, new)


def flow_like(old: Dataflow, graph: Graph, new: Mapping[Node, Node]) -> Dataflow:
    """`new` has the nodes of `graph` that stand for the old ones."""
    ends = ([new[node] for node in nodes] for nodes in (old.parameters, old.results, old.checks))
    return Dataflow(graph.nodes, *ends)


def with_blocks(control: Control, change: Callable[[Dataflow], Dataflow]) -> Control:
    """It is the same object if `change` leaves all its blocks as they are."""
    blocks = tuple([change(block) for block in control.blocks])
    is_same = all(new is old for new, old in zip(blocks, control.blocks, strict=True))
    return control if is_same else replace(control, blocks=blocks)


def changed_controls(flow: Dataflow, change: Callable[[Dataflow], Dataflow]) -> list[Replacement]:
    """For the loops and branches whose blocks `change` alters."""
    return [
        Replacement(control, node.inputs, [node], node.origin)
        for node in flow.nodes
        if isinstance(node.attr, Control)
        if (control := with_blocks(node.attr, change)) is not node.attr
    ]


def readers_in(flow: Dataflow) -> defaultdict[Node, list[Node]]:
    """One that reads a node twice is listed twice."""
    readers = defaultdict[Node, list[Node]](list)
    for node in flow.nodes:
        for source in node.inputs:
            readers[source].append(node)
    return readers
