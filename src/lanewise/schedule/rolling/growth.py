"""Ends a long trace early if it will not roll."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.nodes import MOST_NODES, Graph, Node
from lanewise.schedule.rolling.limits import too_many
from lanewise.schedule.rolling.periods import window_hashes
from lanewise.schedule.rolling.tokens import Spelling

_WIDTH = 16  # statements
_SAMPLE = 2000  # nodes


def check_growth(graph: Graph) -> None:
    """A rolled graph has about a statement for each distinct window of the unrolled one."""
    distinct, windows = _windows(graph.nodes[-_SAMPLE:])
    if 2 * distinct > windows and _windows(graph.nodes[-4 * MOST_NODES :])[0] > MOST_NODES:
        raise too_many()


def _windows(nodes: Sequence[Node]) -> tuple[int, int]:
    """How many are distinct, and how many there are."""
    spelling = Spelling()
    tokens = spelling.loosened(spelling.read(nodes)[1])
    hashes: list[int] = next(
        (each.tolist() for n, each in window_hashes(tokens) if n == _WIDTH), []
    )
    return len(set(hashes)), len(hashes)
