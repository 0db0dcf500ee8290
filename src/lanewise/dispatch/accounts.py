"""What `explain` says of a stage's place in the program: its lines, and what it stores and why."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from lanewise.graph.nodes import VIEWS, Node, NodeKind
from lanewise.graph.origins import Place, places_of
from lanewise.schedule.regions import is_reduction
from lanewise.schedule.stages import Provenance
from lanewise.schedule.strides import MOVES

_MOST_PLACES = 6
_SHORTEST_FOLD = 3


def places(provenance: Provenance) -> list[Place]:
    nodes = sorted(provenance.nodes, key=lambda node: node.position)
    return list(dict.fromkeys(place for node in nodes for place in places_of(node.origin)))


def place_lines(provenance: Provenance) -> list[str]:
    found = places(provenance)
    lines = [f"at {place}" for place in found[:_MOST_PLACES]]
    return lines + [f"and at {len(found) - _MOST_PLACES} more places"] * (len(found) > len(lines))


def stored_lines(provenance: Provenance) -> list[str]:
    return [
        f"stores {value.dtype}{list(value.shape)}, since {_why(value, read, reader, readers)}"
        for value, read, reader, readers in provenance.stored
    ]


def _why(value: Node, read: Node, reader: Node, readers: int) -> str:
    """`read` is the value, or the view of it, that the first of so many later stages takes."""
    if reader.kind is NodeKind.CONCATENATE:
        return "it is a part of a join"
    if reader.kind is NodeKind.OPERATION and not is_reduction(reader):
        return f"{reader.attr.name} {reader.attr.why_stored}"
    if readers > 1:
        return f"{readers} later steps read it"
    shape = reader.attr.full_shape if is_reduction(reader) else reader.shape
    kinds = set()
    while read.kind in VIEWS and read is not value:
        kinds.add(read.kind)
        read = read.inputs[0]
    if kinds - MOVES - {NodeKind.BROADCAST}:
        return "it is read in parts, or at other positions"
    if math.prod(value.shape) < math.prod(shape):
        return "it is broadcast, and is computed once and not for each use"
    if is_reduction(reader):
        return f"a {reader.attr.kind} over it is a step of its own"
    if value.kind is not NodeKind.ELEMENTWISE:
        return "its reader cannot be fused behind this step"
    return "its reader waits for a later step, or does not fit into this one"


def repeats(keys: Sequence[Hashable]) -> dict[int, tuple[int, int]]:
    """By where they start, the runs of keys that have occurred before: where, and how long."""
    found, latest, at = {}, dict[Hashable, list[int]](), 0
    while at < len(keys):
        runs = [(_alike(keys, earlier, at), earlier) for earlier in latest.get(keys[at], [])[-32:]]
        length, earlier = max(runs, default=(0, 0))
        if length >= _SHORTEST_FOLD:
            found[at] = earlier, length
            at += length
        else:
            latest.setdefault(keys[at], []).append(at)
            at += 1
    return found


def _alike(keys: Sequence[Hashable], earlier: int, later: int) -> int:
    length = 0
    while later + length < len(keys) and keys[earlier + length] == keys[later + length]:
        length += 1
    return length
