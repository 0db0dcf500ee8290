"""A graph whose nodes nests replace, one nest after another."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import Node
from lanewise.schedule.nesting.edges import Edge, NodeReading, reading_of


class LinkedGraph:
    """The nodes in an order in which they could run, and who reads each."""

    def __init__(self, flow: Dataflow) -> None:
        self.order = list(flow.nodes)
        self.places = {node: place for place, node in enumerate(self.order)}
        self.readings: dict[Node, NodeReading] = {}  # of the nodes that a nest may still take
        # Only those that a result needs. The results count as their own readers.
        self.readers = {node: {node: None} for node in (*flow.results, *flow.checks)}
        self._replaced: dict[Node, Sequence[Node]] = {}
        for node in reversed(self.order):
            if node in self.readers and 0 not in node.shape:
                if (reading := reading_of(node)) is not None:
                    self.readings[node] = reading
                self._link(node)

    def inputs(self, node: Node) -> Sequence[Node]:
        """What must run before it, views included."""
        return self._replaced.get(node, node.inputs if 0 not in node.shape else ())

    def edges_from(self, source: Node) -> Iterator[tuple[Node, Edge]]:
        for reader in self.readers[source]:
            if reader in self.readings:
                yield from ((reader, e) for e in self.readings[reader].edges if e.source is source)

    def replace(
        self, outputs: Sequence[Node], inputs: Sequence[Node], gone: Collection[Node]
    ) -> None:
        """The `outputs` now come from one operation, and nothing needs those that are `gone`."""
        for node in (*outputs, *gone):
            for edge in self.readings.pop(node).edges:
                self.readers[edge.source].pop(node, None)
        for node in outputs:
            self._replaced[node] = inputs
            self._link(node)
        first = min([self.places[node] for node in outputs])
        last = max([self.places[node] for node in (*outputs, *inputs)])
        stretch, later = self.order[first : last + 1], dict.fromkeys(outputs)
        for node in stretch:
            if any(each in later for each in self.inputs(node)):
                later[node] = None
        self.order[first : last + 1] = [node for node in stretch if node not in later] + [*later]
        self.places |= {self.order[place]: place for place in range(first, last + 1)}

    def _link(self, node: Node) -> None:
        reading = self.readings.get(node)
        for source in [edge.source for edge in reading.edges] if reading else self.inputs(node):
            self.readers.setdefault(source, {})[node] = None
