"""The rewrite stage: replaces parts of a finished graph by others that compute the same."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from lanewise.graph.control import Control
from lanewise.graph.dataflow import CallGraph, Dataflow
from lanewise.graph.nodes import MARKS, SEVERAL, Graph, Node, NodeKind
from lanewise.graph.shaping import is_downsampling
from lanewise.kernels.table import row_of
from lanewise.ops.rules import DECOMPOSITIONS, decomposed
from lanewise.targets.target import Target

_MOST_STAGES = 4
_SQUARES = "square", "multiply", "power"
_PLANE_NORMS = "group_norm", "instance_norm"
_COMPUTED = NodeKind.ELEMENTWISE, NodeKind.OPERATION
# From a node, whose inputs are already rewritten, to a node for each of its results, or to None.
Rewrite: TypeAlias = Callable[[Node], "Sequence[Node] | None"]
# From a node of the old graph, and what has become of those before it, to a new node or to None.
Substitute: TypeAlias = Callable[[Node, Mapping[Node, Node]], "Node | None"]


def rewrite(call: CallGraph, target: Target) -> CallGraph:
    """Makes complex numbers pairs of reals, applies the patterns if the trace allows that, and then
    decomposes each operation for which the target has no kernel."""
    if any(map(_unmarked, _nodes(call.flow))):
        call = call._replace(flow=replayed(call.flow, _unmarked))
    if any(node.dtype.kind == "c" for node in _nodes(call.flow)):
        from lanewise.ops.complex.rewrite import with_reals  # few programs need it

        call = with_reals(call)
    flow = call.flow
    if call.allows_inexact:
        from lanewise.ops.patterns import matching  # which `jit` need not import

        matching.load_patterns()
        flow = replayed(flow, matching.recognized)
    if not target.is_gpu and any(map(_is_window_or_downsampling, _nodes(flow))):
        from lanewise.ops.windows import has_downsampling, window_rewriter

        for _ in range(_MOST_STAGES):  # a stage that is downsampled may downsample the one before
            flow = replayed(flow, lambda node: None, window_rewriter)
            if not has_downsampling(flow):
                break
    if not target.is_gpu and any_node(flow, _may_be_variance):
        from lanewise.graph.sums import squared_deviations

        if any_node(flow, lambda node: bool(squared_deviations(node))):
            from lanewise.ops.moments import in_one_pass

            flow = replayed(flow, in_one_pass)
    if target.is_gpu and any_node(flow, lambda node: node.attr.name in _PLANE_NORMS):
        from lanewise.ops.plane_norms import as_plane_norm

        flow = replayed(flow, partial(as_plane_norm, target))
    # A decomposition may hold an operation that needs one too.
    while any_node(flow, partial(_needs_decomposition, target)):
        flow = replayed(flow, partial(_decompose, target))
    return call._replace(flow=flow)


def replayed(
    flow: Dataflow, rule: Rewrite, rewriter: Callable[[Dataflow], Substitute] | None = None
) -> Dataflow:
    """The graph recorded anew, with `rule` applied to each node that computes something, also in
    loops and branches. What `rewriter` gives for each of those graphs is asked before it."""
    substitute = rewriter and rewriter(flow)
    new: dict[Node, Node] = {}
    several: dict[Node, Sequence[Node]] = {}  # the results of replaced operations that have several
    with Graph() as graph:
        for node in flow.nodes:
            if node.kind is NodeKind.RESULT and node.inputs[0] in several:
                new[node] = several[node.inputs[0]][node.attr]
                continue
            attr, graph.origin = node.attr, node.origin
            if substitute and (found := substitute(node, new)):
                new[node] = found
                continue
            if node.kind is NodeKind.OPERATION and isinstance(attr, Control):
                attr = replace(
                    attr, blocks=tuple([replayed(each, rule, rewriter) for each in attr.blocks])
                )
            # Only an empty node has inputs that are not in the graph, and nothing looks at those.
            inputs = tuple(map(new.get, node.inputs, node.inputs))
            new[node] = graph.add(node.kind, inputs, node.shape, node.dtype, attr)
            results = rule(new[node]) if node.kind in _COMPUTED and 0 not in node.shape else None
            if results is not None and node.dtype is SEVERAL:
                several[node] = results
            elif results is not None:
                (new[node],) = results
    parameters, outputs, checks = (
        [new[node] for node in nodes] for nodes in (flow.parameters, flow.results, flow.checks)
    )
    return Dataflow(graph.nodes, parameters, outputs, checks + graph.checks)


def _nodes(flow: Dataflow) -> Iterator[Node]:
    """Its own, and those of its loops and branches."""
    for node in flow.nodes:
        yield node
        if node.kind is NodeKind.OPERATION and isinstance(node.attr, Control):
            for block in node.attr.blocks:
                yield from _nodes(block)


def _is_window_or_downsampling(node: Node) -> bool:
    return node.kind is NodeKind.RESTRIDE or (node.kind is NodeKind.SLICE and is_downsampling(node))


def _may_be_variance(node: Node) -> bool:
    is_square = node.attr.name == "reduce" and node.inputs[0].attr in _SQUARES
    return is_square and node.inputs[0].inputs[0].attr == "subtract"


def _unmarked(node: Node) -> Sequence[Node] | None:
    return node.inputs if type(node.attr) is str and node.attr in MARKS else None


def any_node(flow: Dataflow, test: Callable[[Node], bool]) -> bool:
    """Whether an operation passes the test, here or in a loop or branch."""
    return any(
        test(node)
        or (isinstance(node.attr, Control) and any(any_node(b, test) for b in node.attr.blocks))
        for node in flow.nodes
        if node.kind is NodeKind.OPERATION and 0 not in node.shape
    )


def _needs_decomposition(target: Target, node: Node) -> bool:
    return type(node.attr) in DECOMPOSITIONS and row_of(node.attr, target) is None


def _decompose(target: Target, node: Node) -> Sequence[Node] | None:
    return decomposed(node, node.inputs) if _needs_decomposition(target, node) else None
