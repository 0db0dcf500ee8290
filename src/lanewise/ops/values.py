"""What a trace does where it needs the contents of a traced value.

It then runs what it has recorded so far, as a compiled *piece*, and goes on. Any jit function may
do that for a size. Python's decisions, and calls that only NumPy can make, need `fallback`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from lanewise.base.errors import DTypeError, TraceError, UnsupportedError
from lanewise.graph.nodes import HostTable, Node, active_graph, current_graph, refusal
from lanewise.ops.operands import TensorBase, to_operand
from lanewise.runtime.memory.views import Array

REFUSALS = (TraceError, DTypeError, UnsupportedError)


class Evaluator(Protocol):
    """Runs the pieces of one trace: see `dispatch/pieces`."""

    def size(self, count: Node) -> int: ...

    def sizes(self, counts: Node) -> list[int]:
        """Each integer, as a run-time size if it can be one."""

    def value(self, node: Node) -> Array:
        """The trace then holds only for this very value."""

    def host_call(self, function: Any, nodes: Sequence[Node], title: str) -> list[Any]:
        """The arrays that one of our functions gives for these, with run-time sizes."""

    def table(self, table: HostTable, length: int) -> Any: ...

    def decision(self, node: Node, convert: Callable[[Any], Any]) -> Any: ...

    def number(self, node: Node) -> Any: ...

    def contents(self, node: Node) -> Array: ...

    def call(
        self, function: Any, title: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any: ...


def run_time_size(count: TensorBase) -> int:
    """The value of an integer that is not negative, as an int or a run-time `Size`."""
    return current_evaluator().size(node_of(count))


def current_evaluator() -> Evaluator:
    make = current_graph().state.evaluator
    if make is None:
        raise refusal(
            "a result whose size depends on the contents of an array cannot be traced for an "
            "operation; use np.where"
        )
    return make()  # type: ignore[no-any-return]


def evaluator_for(values: Sequence[Any]) -> Evaluator | None:
    """None, unless Python may see the traced values among these."""
    graph = active_graph()
    if graph is None or graph.state.evaluator is None:
        return None
    state = graph.state
    if not state.falls_back:
        # An array that the function made may have become a traced one, and lose nothing by that.
        traced = _traced_among(values) if state.has_promoted else []
        if not traced or not all(node_of(each).is_constant for each in traced):
            return None
    return state.evaluator()  # type: ignore[misc, no-any-return]


def in_numpy(error: Exception, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What NumPy gives for a call that could not be traced. If it may not run, raises `error`."""
    evaluator = evaluator_for([*args, *kwargs.values()])
    if evaluator is None:
        raise error
    current_graph().state.refusals -= isinstance(error, TraceError)
    module = str(getattr(function, "__module__", "")).replace("numpy", "np", 1)
    title = f"{module}.{function.__name__}" if module[:2] == "np" else function.__name__
    return evaluator.call(function, title, args, kwargs)


def node_of(value: TensorBase) -> Node:
    node = to_operand(value, "a value")
    assert type(node) is Node
    return node


def _traced_among(values: Sequence[Any]) -> list[TensorBase]:
    found = list(values)
    for each in found:
        found += each if type(each) in (list, tuple) else ()
    return [each for each in found if issubclass(type(each), TensorBase)]
