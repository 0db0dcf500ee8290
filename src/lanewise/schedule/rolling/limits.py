"""The limits on a graph's operations, which count a rolled loop's once."""

from __future__ import annotations

from lanewise.base.errors import UnsupportedError
from lanewise.graph.control import Control
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.nodes import MOST_NODES, VIEWS, NodeKind, users_line

SHORTEST_RUN = 48  # statements that are worth rolling
_MOST_FLOATS = 50_000  # the call entry holds them on its thread's stack


def check_size(flow: Dataflow) -> None:
    """For a graph whose loops have been rolled."""
    if len(flow.parameters) > _MOST_FLOATS:
        raise UnsupportedError(
            f"the traced function computes more than {_MOST_FLOATS:,} numbers from its float "
            "arguments, which is the limit; compute them as an array"
        )
    if _operations(flow) > MOST_NODES:
        raise too_many()


def _operations(flow: Dataflow) -> int:
    computed = [node for node in flow.nodes if node.inputs and node.kind not in VIEWS]
    controls = [node.attr for node in computed if node.kind is NodeKind.OPERATION]
    blocks = [block for each in controls if isinstance(each, Control) for block in each.blocks]
    return len(computed) + sum(map(_operations, blocks))


def too_many() -> UnsupportedError:
    return UnsupportedError(
        f"the traced function has more than {MOST_NODES:,} operations, which is the limit; a loop "
        "counts once on a CPU if its rounds differ only in offsets, lengths and numbers; split "
        f"the function into several, or use lw.fori_loop{users_line()}"
    )
