"""The limits on a graph's operations, which count a rolled loop's once."""

from __future__ import annotations

from itertools import islice

from lanewise.base.errors import UnsupportedError
from lanewise.graph.control import Control
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import MOST_NODES, VIEWS, Graph, NodeKind, users_line

_MOST_FLOATS = 50_000  # the call entry holds them on its thread's stack
_WINDOW_DOUBLINGS = 3


def check_size(flow: Dataflow) -> None:
    """For a graph whose loops have been rolled."""
    if len(flow.parameters) > _MOST_FLOATS:
        raise UnsupportedError(
            f"the traced function computes more than {_MOST_FLOATS:,} numbers from its float "
            "arguments, which is the limit; compute them as an array"
        )
    if _operations(flow) > MOST_NODES:
        raise _too_many()


def check_growth(graph: Graph) -> None:
    """Ends a long trace early, if its latest nodes repeat so little that they pass the limit."""
    from lanewise.schedule.rolling.periods import window_hashes  # few programs are that long
    from lanewise.schedule.rolling.tokens import Spelling

    spelling = Spelling()
    tokens = spelling.loosened(spelling.read(graph.nodes[-4 * MOST_NODES :])[1])
    for _, hashes in islice(window_hashes(tokens), _WINDOW_DOUBLINGS, _WINDOW_DOUBLINGS + 1):
        if len(set(hashes.tolist())) > MOST_NODES:
            raise _too_many()


def _operations(flow: Dataflow) -> int:
    computed = [node for node in flow.nodes if node.inputs and node.kind not in VIEWS]
    controls = [node.attr for node in computed if node.kind is NodeKind.OPERATION]
    blocks = [block for each in controls if isinstance(each, Control) for block in each.blocks]
    return len(computed) + sum(map(_operations, blocks))


def _too_many() -> UnsupportedError:
    return UnsupportedError(
        f"the traced function has more than {MOST_NODES:,} operations, which is the limit; a loop "
        "counts once on a CPU if its rounds differ only in offsets, lengths and numbers; split "
        f"the function into several, or use lw.fori_loop{users_line()}"
    )
