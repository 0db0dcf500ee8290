"""Ends a long trace early if it will not roll."""

from __future__ import annotations

from lanewise.graph.nodes import MOST_NODES, Graph
from lanewise.schedule.rolling.limits import too_many
from lanewise.schedule.rolling.periods import window_hashes
from lanewise.schedule.rolling.tokens import Spelling

_WIDTH = 16  # statements


def check_growth(graph: Graph) -> None:
    """A rolled graph has about a statement for each distinct window of the unrolled one."""
    spelling = Spelling()
    tokens = spelling.loosened(spelling.read(graph.nodes[-4 * MOST_NODES :])[1])
    hashes = next((each for width, each in window_hashes(tokens) if width == _WIDTH), None)
    if hashes is not None and len(set(hashes.tolist())) > MOST_NODES:
        raise too_many()
