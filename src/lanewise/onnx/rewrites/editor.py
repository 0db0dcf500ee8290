"""Finding and replacing parts of a graph."""

from __future__ import annotations

import itertools

from lanewise.onnx.structure import OnnxGraph, OnnxNode
from lanewise.runtime.memory.views import Array

_serials = itertools.count()


class Editor:
    """Looks up and replaces nodes. Until `commit`, look-ups see the graph as it was. `commit` also
    drops the nodes and constants that nothing reads any more."""

    def __init__(self, graph: OnnxGraph) -> None:
        self.graph = graph
        self._replacements: dict[OnnxNode, list[OnnxNode]] = {}
        self._producers: dict[str, OnnxNode] = {}
        self._readers: dict[str, list[OnnxNode]] = {}
        self._index()

    def nodes(self, *operators: str) -> list[OnnxNode]:
        return [node for node in self.graph.nodes if node.operator in operators]

    def producer(self, name: str, *operators: str) -> OnnxNode | None:
        node = self._producers.get(name)
        return node if node is not None and node.operator in operators else None

    def readers(self, name: str) -> list[OnnxNode]:
        return self._readers.get(name, [])

    def sole_reader(self, name: str) -> OnnxNode | None:
        readers = self.readers(name)
        return readers[0] if len(readers) == 1 and name not in self.graph.outputs else None

    def constant(self, name: str) -> Array | None:
        return self.graph.constants.get(name)

    def fresh_name(self) -> str:
        return f"\0{next(_serials)}"

    def add_constant(self, array: Array) -> str:
        name = self.fresh_name()
        self.graph.constants[name] = array
        return name

    def replace(self, node: OnnxNode, *nodes: OnnxNode) -> None:
        for new in nodes:
            new.name, new.guards, new.opset = node.name, node.guards, node.opset
        self._replacements[node] = list(nodes)

    def commit(self) -> None:
        if self._replacements:
            edited = (self._replacements.pop(node, (node,)) for node in self.graph.nodes)
            self.graph.nodes = list(itertools.chain.from_iterable(edited))
            self._index()

    def _index(self) -> None:
        graph, live, kept = self.graph, set(self.graph.outputs), []
        self._producers, self._readers = {}, {}
        for node in reversed(graph.nodes):
            if not live.isdisjoint(node.outputs):
                kept.append(node)
                self._producers.update((name, node) for name in node.outputs if name)
                for name in node.reads():
                    live.add(name)
                    self._readers.setdefault(name, []).append(node)
        graph.nodes = kept[::-1]
        graph.constants = {name: array for name, array in graph.constants.items() if name in live}
