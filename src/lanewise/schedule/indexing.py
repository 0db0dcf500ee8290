"""Fuses gathers, histograms, and stacks or reductions of channels with the work around them.

A *cluster* is a node with all that only it needs. It becomes one operation of graph/indexing.py
if that spares memory which the usual fusion would take.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.base.sizes import surely_equal
from lanewise.graph.control import Control
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.dtypes import is_float, is_half
from lanewise.graph.indexing import Bincount, IndexedReduce, Indexing
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.operation import Operation
from lanewise.graph.origins import joined
from lanewise.graph.records import Reduce, Update
from lanewise.graph.rounds import is_ragged
from lanewise.schedule.clusters import ClusterWriter, UnwritableError, is_rearrangement
from lanewise.schedule.formulas import roundings_of
from lanewise.schedule.regions import CHEAP, MOST_CHANNELS, is_reduction
from lanewise.schedule.replacement import with_blocks
from lanewise.schedule.seeds import folds_channels, is_gather, is_seed, is_stack

_MOST_MEMBERS = 150


def with_indexing(flow: Dataflow, is_strict: bool, roundings: dict[Node, str]) -> Dataflow:
    """It adds to `roundings` those of the new nodes, which the new graph no longer shows."""
    clusters, new = _clusters(flow), dict[Node, Node]()
    has_blocks = any(isinstance(node.attr, Control) for node in flow.nodes)
    if not has_blocks and not any(_fused(*cluster, {}) for cluster in clusters.items()):
        return flow
    roundings |= roundings_of(flow.nodes, is_strict)
    for node in flow.nodes:
        kind, inputs, attr, origin = node.kind, node.inputs, node.attr, node.origin
        if isinstance(attr, Control):
            attr = with_blocks(attr, lambda block: with_indexing(block, is_strict, roundings))
        elif (members := clusters.get(node)) and (found := _fused(node, members, roundings)):
            kind, (attr, inputs) = NodeKind.OPERATION, found
            origin = joined([member.origin for member in reversed(members)])
        if attr is not node.attr or not new.keys().isdisjoint(inputs):
            inputs = tuple(map(new.get, inputs, inputs))
            new[node] = Node(kind, inputs, node.shape, node.dtype, attr, node.position, origin)
            new[node].is_constant = node.is_constant
            if node in roundings:
                roundings[new[node]] = roundings[node]
    if not new:
        return flow
    parts = flow.nodes, flow.parameters, flow.results, flow.checks
    return Dataflow(*[[new.get(node, node) for node in nodes] for nodes in parts])


def _clusters(flow: Dataflow) -> dict[Node, list[Node]]:
    """By each root, its members from the last to the first."""
    clusters: dict[Node, list[Node]] = {}
    homes: dict[Node, Node | None] = dict.fromkeys([*flow.results, *flow.checks])
    # To read an array later than an update of it would cost a copy of the array.
    updates = [n.position for n in flow.nodes if isinstance(n.attr, Update) and not is_stack(n)]
    roots = _after_seeds(flow.nodes)
    for node in reversed(flow.nodes):
        if 0 in node.shape:
            continue
        home = homes.get(node)
        if home is None and node not in roots:
            homes |= dict.fromkeys(node.inputs)
            continue
        is_in_time = home and bisect(updates, home.position) == bisect(updates, node.position)
        if node.is_constant or is_ragged(node.shape):
            home = None
        elif home and is_in_time and _joins(node, home, clusters[home]):
            clusters[home].append(node)
        elif node in roots and _leads(node):
            home, clusters[node] = node, [node]
        else:
            home = None
        for position, operand in enumerate(node.inputs):
            reader = None if position == 0 and is_gather(node) else home
            homes[operand] = reader if homes.get(operand, reader) is reader else None
    return clusters


def _after_seeds(nodes: Sequence[Node]) -> set[Node]:
    """The nodes whose cluster could hold a seed."""
    found: set[Node] = set()
    for node in nodes:
        is_fed = not found.isdisjoint(node.inputs)
        if node.kind is NodeKind.OPERATION or node.kind is NodeKind.CONCATENATE:
            if is_seed(node) or (is_fed and is_reduction(node)):
                found.add(node)
        elif is_fed:
            found.add(node)
    return found


def _leads(node: Node) -> bool:
    if is_reduction(node):
        return 0 not in node.attr.full_shape and not is_ragged(node.attr.full_shape)
    is_elementwise = node.kind is NodeKind.ELEMENTWISE
    return is_elementwise or is_gather(node) or is_stack(node) or type(node.attr) is Bincount


def _is_map(root: Node) -> bool:
    return folds_channels(root) or not isinstance(root.attr, Reduce | Bincount)


def _joins(node: Node, home: Node, members: Sequence[Node]) -> bool:
    if len(members) >= _MOST_MEMBERS:
        return False
    if is_rearrangement(node):
        return True
    if node.attr == "quantize":  # its bytes are cheaper to store than what it reads
        return False
    is_map = _is_map(home)
    if is_stack(node):
        return is_map and surely_equal(node.shape, home.shape)
    if node.kind is not NodeKind.ELEMENTWISE and not is_gather(node) and not folds_channels(node):
        return False
    if node.kind is NodeKind.ELEMENTWISE and (node.attr in CHEAP or is_half(node.dtype)):
        return True
    shape, size = home.shape if is_map else home.attr.full_shape, math.prod(node.shape)
    sizes = [
        math.prod(shape),
        *[math.prod(n.attr.full_shape) for n in members if folds_channels(n)],
    ]
    if is_map and shape and type(shape[-1]) is int and shape[-1] <= MOST_CHANNELS:
        # Channels are unrolled, and share what is computed for a pixel.
        sizes += [math.prod(shape[:-1]) * n for n in range(1, shape[-1])]
    return any(surely_equal([size], [each]) for each in sizes)


def _fused(
    root: Node, members: Sequence[Node], roundings: Mapping[Node, str]
) -> tuple[Operation, tuple[Node, ...]] | None:
    """The operation and its inputs, or None if the cluster is better left as it is."""
    stacks, is_tally = [each for each in members if is_stack(each)], type(root.attr) is Bincount
    has_gathers = any(map(is_gather, members))
    has_folds = any(map(folds_channels, members))
    if not (has_gathers or has_folds or stacks or (is_tally and len(members) > 1)):
        return None
    if root.attr == "promote" and is_half(root.dtype):  # its readers take it unrounded
        return None
    writer, is_map = ClusterWriter(set(members), roundings), _is_map(root)
    axes = tuple(range(len(root.shape if is_map else root.attr.full_shape)))
    try:
        if stacks:
            channels = range(root.shape[-1])
            outputs = [writer.value(root, (*axes[:-1], (channel,))) for channel in channels]
        else:
            outputs = [writer.value(node, axes) for node in ([root] if is_map else root.inputs)]
    except UnwritableError:
        return None
    pre, coordinates, inputs = writer.finish(outputs)
    if not inputs:
        return None
    if is_tally:
        return replace(root.attr, pre=pre, coordinates=coordinates), inputs
    if not is_map:
        old = root.attr
        new = IndexedReduce(
            old.shape, old.dtype, old.kind, old.full_shape, old.axes, pre, coordinates
        )
        return new, inputs
    computes_indices = any(p.value >= len(inputs) for each in pre.lookups for p in each.picks)
    is_better = len(pre.lookups) > 1 or computes_indices or writer.has_composed
    if is_better or has_folds or (stacks and not _stacks_in_place(root)):
        return Indexing(root.type, pre, coordinates), inputs
    return None


def _stacks_in_place(root: Node) -> bool:
    """Whether the usual fusion serves, as it does for the parts of complex numbers."""
    if root.kind is not NodeKind.CONCATENATE:
        return False
    parts = [n.inputs[0] if n.kind is NodeKind.RESHAPE else n for n in root.inputs]
    is_computed = all(part.kind is NodeKind.ELEMENTWISE and not part.is_constant for part in parts)
    return len(parts) == root.shape[-1] and (
        is_computed or (len(parts) == 2 and is_float(root.dtype))
    )
