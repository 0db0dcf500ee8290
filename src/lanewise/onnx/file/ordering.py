"""Puts each node after those that feed it. ONNX asks for that order, and not all tools keep it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from lanewise.onnx.structure import ModelError, OnnxGraph, OnnxNode


def names_read(node: OnnxNode) -> Iterator[str]:
    """Its inputs, and what its branches take from outside."""
    yield from filter(None, node.inputs)
    for branch in node.attributes.values():
        if isinstance(branch, OnnxGraph):
            own = {name for inner in branch.nodes for name in inner.outputs}
            own.update(branch.inputs, branch.constants)
            read = [name for inner in branch.nodes for name in names_read(inner)]
            yield from (name for name in (*read, *branch.outputs) if name not in own)


def in_order(nodes: list[OnnxNode]) -> list[OnnxNode]:
    """Nodes that are in order already stay as they are."""
    producers = {name: at for at, node in reversed([*enumerate(nodes)]) for name in node.outputs}
    awaited = [{producers[n] for n in names_read(node) if n in producers} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for at, sources in enumerate(awaited):
        for source in sources:
            readers[source].append(at)
    ready, ordered = [at for at, sources in enumerate(awaited) if not sources], []
    while ready:
        at = heapq.heappop(ready)
        ordered.append(nodes[at])
        for reader in readers[at]:
            awaited[reader].remove(at)
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        at = next(at for at, sources in enumerate(awaited) if sources)
        for _ in nodes:  # the first that waits may only lie behind the cycle
            at = next(iter(awaited[at]))
        raise ModelError(f"{nodes[at].title} depends on its own output; expected no cycle")
    return ordered
