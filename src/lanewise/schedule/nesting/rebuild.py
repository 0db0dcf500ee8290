"""Replaces each cluster that gains from it by a `Nest`, and each product of element-wise work that
remains by a `MappedMatmul`, also in loops and branches."""

from __future__ import annotations

from collections.abc import Collection

from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import Node
from lanewise.graph.origins import joined
from lanewise.schedule.cancellation import cancelling_sums, product_signs
from lanewise.schedule.nesting.choice import cluster_around
from lanewise.schedule.nesting.limits import folds_pairs, may_nest, may_seed
from lanewise.schedule.nesting.links import LinkedGraph
from lanewise.schedule.nesting.naming import NestWriter
from lanewise.schedule.nesting.operands import mapped_products
from lanewise.schedule.replacement import Replacement, changed_controls, recorded


def with_nests(flow: Dataflow, only_pairs: bool, outer: Collection[Node] = ()) -> Dataflow:
    """`outer` has the sums that the graphs around this one keep from becoming multiply-adds."""
    unfused, order = cancelling_sums(flow.nodes).union(outer), flow.nodes
    replacements: dict[Node, Replacement] = {}
    if seeds := list(filter(folds_pairs if only_pairs else may_seed, flow.nodes)):
        graph, signs = LinkedGraph(flow), product_signs(flow.nodes)
        for seed in seeds:
            if seed in graph.readings and (cluster := cluster_around(graph, seed)) is not None:
                writer = NestWriter(graph, cluster, unfused)
                nest, inputs, outputs = writer.nest(signs), list(writer.inputs), cluster.outputs
                origin = joined(node.origin for node in writer.computed)
                replacements |= dict.fromkeys(outputs, Replacement(nest, inputs, outputs, origin))
                graph.replace(
                    outputs, inputs, writer.computed.keys() - {*outputs, *cluster.repeated}
                )
        order = graph.order
    if not only_pairs:
        replacements |= mapped_products(flow, unfused, replacements)

    def nested(block: Dataflow) -> Dataflow:
        return with_nests(block, only_pairs, unfused) if may_nest(block, only_pairs) else block

    replacements |= {each.outputs[0]: each for each in changed_controls(flow, nested)}
    return recorded(flow, order, replacements) if replacements else flow
