"""Finds the node in which a kernel has failed. Fusion leaves no trace of it, so this runs ever
longer beginnings of the model; what fails is most often an embedding, and one of the first."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Iterable

from lanewise.base.errors import Error, is_from_kernel
from lanewise.onnx.network import Network

# Nodes that check values: those with indices or lengths, with graphs, and of other domains.
_MAY_FAIL = re.compile(
    r"Gather|Scatter|Loss|Rotary|Roi|Unpool|SequenceAt|ReverseSequence|Suppression|LSTM|GRU|RNN|If|Loop|Scan|\."
)
_MOST_NAMED = 3


def culprit(
    network: Network, inputs: Iterable[str], run: Callable[[tuple[str, ...]], object]
) -> str:
    """The start of a message. `run` computes the values of some names."""
    sources = {name: frozenset({name}) for name in inputs}  # the inputs whose values reach each
    suspects = []
    for bound in network.nodes:
        node = bound.node
        read = (name for i, name in enumerate(node.inputs) if i not in bound.shape_only)
        found = frozenset[str]().union(*[sources.get(name, ()) for name in read])
        sources.update((name, found) for name in node.outputs if name)
        if _MAY_FAIL.search(node.operator) and not node.guards:
            suspects.append((node, found))

    def fails(index: int) -> bool:
        names = [name for node, _ in suspects[: index + 1] for name in node.outputs if name]
        try:
            run(tuple(names))
        except Error as error:
            return is_from_kernel(error)
        return False

    low = high = 0
    while high < len(suspects) and not fails(high):
        low, high = high + 1, 2 * high + 1
    index = bisect.bisect_left(range(len(suspects)), True, low, min(high, len(suspects)), key=fails)
    if index == len(suspects):
        return ""
    node, found = suspects[index]
    names = " and ".join(map(repr, sorted(found)))
    origin = f", which depends on {names}" if 0 < len(found) <= _MOST_NAMED else ""
    return f"in {node.title}{origin}: "
