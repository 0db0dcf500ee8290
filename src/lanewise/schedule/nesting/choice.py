"""Decides whether a reduction gets a nest, and along which of its axes the rows lie.

The form of the graph is asked first, since each question about a run-time size narrows its trace.
"""

from __future__ import annotations

import math

from lanewise.base.frozen import NamedTuple
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.operation import Fusible
from lanewise.schedule.nesting import limits
from lanewise.schedule.nesting.clusters import Cluster
from lanewise.schedule.nesting.limits import rank_of
from lanewise.schedule.nesting.links import LinkedGraph
from lanewise.schedule.strides import base_of

# Beyond these, matmul's blocking and packing are worth more than the array that a nest spares.
_DEEPEST_PRODUCT, _WIDEST_PRODUCT, _MOST_WEIGHT_BYTES = 64, 128, 256 << 10
_LEAST_WIDTH = 16


class _Candidate(NamedTuple):
    merit: tuple[int, ...]
    cluster: Cluster
    largest: Node  # its fold of the most dimensions


def cluster_around(graph: LinkedGraph, seed: Node) -> Cluster | None:
    space = graph.readings[seed].space
    found = [
        candidate
        for dimension, size in enumerate(space)
        if size != 1 and (type(size) is not int or size >= limits.LEAST_ROWS)
        if (candidate := _candidate(graph, seed, dimension)) is not None
    ]
    found.sort(key=lambda candidate: candidate.merit, reverse=True)
    chosen = None
    for candidate in found:
        if chosen is not None and candidate.merit < chosen.merit:
            break
        if _is_large(graph, candidate):
            if _row_count(graph, candidate) >= limits.MANY_ROWS:
                return candidate.cluster
            chosen = chosen or candidate
    return None if chosen is None else chosen.cluster


def _candidate(graph: LinkedGraph, seed: Node, dimension: int) -> _Candidate | None:
    banned: set[Node] = set()
    while True:
        cluster = Cluster(graph, seed, dimension, banned)
        if seed not in cluster.rows:
            return None
        wide = [node for node in cluster.folds if limits.is_wide_product(node)]
        unfit = [node for node in wide if not _suits(graph, cluster, node)]
        if not unfit:
            break
        banned.add(unfit[-1])
    largest = max(cluster.folds, key=lambda fold: graph.readings[fold].rank)
    least_rank = min(graph.readings[largest].rank, 2)
    main = [fold for fold in cluster.folds if graph.readings[fold].rank >= least_rank]
    stored = max([rank_of(node.shape) for node in cluster.outputs])
    if len(main) == 1 and not _gains_alone(graph, cluster, largest, stored):
        return None
    if not cluster.expands(largest) and not _streams_well(graph, cluster, largest):
        return None
    inner = sum([not cluster.reduces_rows(fold) for fold in main])
    return _Candidate((len(main), inner, -stored), cluster, largest)


def _gains_alone(graph: LinkedGraph, cluster: Cluster, fold: Node, stored: int) -> bool:
    """Whether a nest beats the kernel that a single fold has anyway."""
    reading = graph.readings[fold]
    if reading.function.startswith("arg") and reading.edges[0].source in cluster.rows:
        return True  # it would take two passes, and so store its argument
    if limits.is_tiny_product(fold):
        return True
    if reading.function == "dot":
        return _spared_operand(graph, cluster, fold) is not None or stored < rank_of(fold.shape)
    return stored >= reading.rank or (reading.rank > 2 and cluster.expands(fold))


def _streams_well(graph: LinkedGraph, cluster: Cluster, fold: Node) -> bool:
    """For folds that pass over a stored array. Its last axis is most likely the dense one, so a
    block of rows along it would be scattered. And `reduce` has faster ways for small integers."""
    reading = graph.readings[fold]
    if reading.rank == 1 and reading.function.startswith("arg"):
        return False
    # `reduce` takes short rows that lie end to end several at a time.
    if reading.rank == 2 and all(map(cluster.reduces_rows, cluster.folds)):
        width = math.prod(n for at, n in enumerate(reading.space) if at != cluster.rows[fold])
        if reading.function != "dot" and width < _LEAST_WIDTH:
            return False
    for node, dimension in cluster.rows.items():
        for source, subscript in graph.readings[node].edges:
            axes = [entry for entry in subscript if entry >= 0]
            if source not in cluster.rows and len(axes) == reading.rank:
                is_small = source.dtype.itemsize < 4 and fold.dtype.kind != "f"
                if is_small or (len(axes) > 1 and axes[-1] == dimension):
                    return False
    return True


def _spared_operand(graph: LinkedGraph, cluster: Cluster, product: Node) -> Node | None:
    """A matrix that a product reads, and that would otherwise take a pass of its own."""
    for operand, _ in graph.readings[product].edges:
        if operand in cluster.rows and operand not in cluster.outputs:
            rank, pending = rank_of(operand.shape), [operand]
            for node in pending:
                sources = [base_of(each) for each in node.inputs if rank_of(each.shape) == rank]
                if node.kind is NodeKind.ELEMENTWISE:
                    pending += [each for each in sources if each not in pending]
            if rank > 1 and not any(
                isinstance(node.attr, Fusible) and node not in cluster.rows for node in pending
            ):
                return operand
    return None


def _suits(graph: LinkedGraph, cluster: Cluster, product: Node) -> bool:
    """Whether a wide product gains from a nest: its result or its operand is never stored."""
    if product.attr.precision in ("medium", "low"):  # which only matmul is faster for
        return False
    depth, rank = product.attr.depth, rank_of(product.shape)
    is_spared = all(rank_of(node.shape) < rank for node in cluster.outputs)
    if is_spared and depth <= _DEEPEST_PRODUCT and all(depth <= n for n in product.shape[-2:]):
        return True
    operand = _spared_operand(graph, cluster, product)
    sides = {len(product.shape) - 2, len(product.shape) - 1} - {cluster.rows[product]}
    if operand is None or len(sides) > 1:
        return False
    width = product.shape[sides.pop()]
    if cluster.expands(operand):
        return width <= _WIDEST_PRODUCT
    # Matmul computes its operands' blocks too, but no folds for them.
    is_light = depth * width * product.dtype.itemsize <= _MOST_WEIGHT_BYTES
    return len(cluster.folds) > 1 and width <= _WIDEST_PRODUCT // 2 and is_light


def _row_count(graph: LinkedGraph, candidate: _Candidate) -> int:
    return graph.readings[candidate.largest].space[candidate.cluster.rows[candidate.largest]]


def _is_large(graph: LinkedGraph, candidate: _Candidate) -> bool:
    """What stays in cache anyway gains little, and would take longer to compile."""
    cluster, reading = candidate.cluster, graph.readings[candidate.largest]
    has_totals = any(map(cluster.reduces_rows, cluster.folds))
    if _row_count(graph, candidate) < (limits.MANY_ROWS if has_totals else limits.LEAST_ROWS):
        return False
    if limits.is_wide_product(candidate.largest):
        arrays = [candidate.largest, *[edge.source for edge in reading.edges]]
        return any(math.prod(node.shape) >= limits.LEAST_STORED for node in arrays)
    least = limits.LEAST_PAIRS if cluster.expands(candidate.largest) else limits.LEAST_STORED
    return math.prod(reading.space) >= least
