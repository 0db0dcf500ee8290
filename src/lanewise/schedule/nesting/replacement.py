"""Records a graph anew, with operations in the place of some of its nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.base.frozen import NamedTuple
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
    parameters, results, checks = (
        [new[node] for node in nodes] for nodes in (flow.parameters, flow.results, flow.checks)
    )
    return Dataflow(graph.nodes, parameters, results, checks)
