"""Replaces each cluster that gains from it by a `Nest`, also in loops and branches."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from lanewise.base.frozen import NamedTuple
from lanewise.graph.control import Control
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nests import Nest
from lanewise.graph.nodes import SEVERAL, Graph, Node, NodeKind
from lanewise.graph.origins import Origin, joined
from lanewise.schedule.cancellation import cancelling_sums, product_signs
from lanewise.schedule.nesting.choice import cluster_around
from lanewise.schedule.nesting.limits import may_nest, may_seed
from lanewise.schedule.nesting.links import LinkedGraph
from lanewise.schedule.nesting.naming import NestWriter


class _Replacement(NamedTuple):
    nest: Nest
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    origin: Origin


def with_nests(flow: Dataflow, unfused: Collection[Node] = ()) -> Dataflow:
    """`unfused` has the sums that the graphs around this one keep from becoming multiply-adds."""
    graph, unfused = LinkedGraph(flow), cancelling_sums(flow.nodes).union(unfused)
    signs = product_signs(flow.nodes)
    replacements: dict[Node, _Replacement] = {}
    for seed in filter(may_seed, flow.nodes):
        if seed in graph.readings and (cluster := cluster_around(graph, seed)) is not None:
            writer = NestWriter(graph, cluster, unfused)
            nest, inputs, outputs = writer.nest(signs), list(writer.inputs), cluster.outputs
            origin = joined(node.origin for node in writer.computed)
            replacements |= dict.fromkeys(outputs, _Replacement(nest, inputs, outputs, origin))
            graph.replace(outputs, inputs, writer.computed.keys() - {*outputs, *cluster.repeated})
    controls = {}
    for node in flow.nodes:
        if isinstance(node.attr, Control) and any(map(may_nest, node.attr.blocks)):
            blocks = tuple([with_nests(block, unfused) for block in node.attr.blocks])
            if any(new is not old for new, old in zip(blocks, node.attr.blocks, strict=True)):
                controls[node] = replace(node.attr, blocks=blocks)
    return (
        _recorded(flow, graph.order, replacements, controls) if replacements or controls else flow
    )


def _recorded(
    flow: Dataflow,
    order: Sequence[Node],
    replacements: Mapping[Node, _Replacement],
    controls: Mapping[Node, Control],
) -> Dataflow:
    graph = Graph()
    new: dict[Node, Node] = {}
    for node in order:
        if node not in replacements:
            graph.origin = node.origin
            # Only an empty node has inputs that are not in the graph, and nothing looks at those.
            inputs = tuple(map(new.get, node.inputs, node.inputs))
            attr = controls.get(node, node.attr)
            new[node] = graph.add(node.kind, inputs, node.shape, node.dtype, attr)
        elif node not in new:
            nest, sources, outputs, graph.origin = replacements[node]
            inputs = tuple([new[source] for source in sources])
            if len(outputs) == 1:
                new[node] = graph.add(NodeKind.OPERATION, inputs, *node.type, nest)
                continue
            whole = graph.add(NodeKind.OPERATION, inputs, (), SEVERAL, nest)
            for number, output in enumerate(outputs):
                new[output] = graph.add(NodeKind.RESULT, (whole,), *output.type, number)
    parameters, results, checks = (
        [new[node] for node in nodes] for nodes in (flow.parameters, flow.results, flow.checks)
    )
    return Dataflow(graph.nodes, parameters, results, checks)
