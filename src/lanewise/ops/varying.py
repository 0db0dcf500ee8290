"""Decides which of a jit function's numbers kernels load, and which they have compiled in.

Ints stay plain ints in a trace, so Python treats them as ever, and a new one is traced anew. Where
a number then meets an array it is loaded, unless the source spells it out or the code gains from
knowing it. The choice changes no result, only what is compiled.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.graph.known import known_array
from lanewise.graph.nodes import VIEWS, DType, Node, NodeKind, TraceState, current_graph
from lanewise.graph.scalars import loaded
from lanewise.ops.written import users_frame, written_numbers, written_operands

# Each is an operand of a kernel, and a loop that is unrolled could make thousands.
_MOST_LOADED = 32
_POWERS = frozenset({"power", "float_power"})
_DIVISIONS_AND_SHIFTS = frozenset(
    {"floor_divide", "remainder", "fmod", "left_shift", "right_shift"}
)
_COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
_NARROW_TYPES = np.dtype(np.uint8), np.dtype(np.int8), np.dtype(np.int16)
_MOST_SEARCHED = 64


def with_loaded_numbers(name: str, given: Sequence[object], nodes: list[Node]) -> list[Node]:
    """The operands of an element-wise function. `given` are those before they got their types."""
    state = current_graph().state
    if state.passed_ints is None or not (state.numbers_vary or state.fixed_numbers):
        return nodes
    places = [i for i, node in enumerate(nodes) if _may_load(name, i, node)]
    frame = users_frame() if places else None
    if frame is None:
        return nodes
    nodes, written = list(nodes), written_operands(frame.f_code, frame.f_lasti)
    for i in places:
        node, value = nodes[i], _value(given[i])
        is_passed = value in state.passed_ints
        if value in written:
            continue
        if node.dtype.kind in "iu" and name not in _COMPARISONS and _is_widened(nodes, node.dtype):
            # Here a number's range decides how narrow the lanes can be.
            if not is_passed and (not state.passed_ints or value in written_numbers(frame.f_code)):
                continue
            nodes[i] = _loaded_narrow(node, name)
        elif is_passed or _has_room(state, node):
            nodes[i] = loaded(node)
    return nodes


def _may_load(name: str, position: int, node: Node) -> bool:
    if node.kind is not NodeKind.LITERAL or node.dtype.kind == "b" or name in _POWERS:
        return False
    return not (position and name in _DIVISIONS_AND_SHIFTS)


def _value(operand: object) -> object:
    array = known_array(operand) if type(operand) is Node else None
    return operand if array is None else array.item()


def _has_room(state: TraceState, node: Node) -> bool:
    if len(state.loaded_numbers) < _MOST_LOADED:
        state.loaded_numbers.add(node.attr)
    return node.attr in state.loaded_numbers


def _is_widened(nodes: Sequence[Node], dtype: DType) -> bool:
    """Whether one of them is computed from integers of 8 or 16 bits that are narrower than it."""
    found = list(nodes)
    for node in found:
        if node.dtype.kind in "iu" and node.kind is not NodeKind.LITERAL:
            if node.dtype.itemsize < min(dtype.itemsize, 4):
                return True
            if (node.kind is NodeKind.ELEMENTWISE or node.kind in VIEWS) and (
                len(found) < _MOST_SEARCHED
            ):
                found += [each for each in node.inputs if each not in found]
    return False


def _loaded_narrow(node: Node, name: str) -> Node:
    """Its type in memory tells the compiler a part of what its value would."""
    value, graph = np.frombuffer(node.attr, node.dtype), current_graph()
    if node.dtype.itemsize > 2 or name == "multiply":
        for dtype in _NARROW_TYPES:
            narrow = value.astype(dtype)
            if dtype.itemsize < node.dtype.itemsize and narrow.item() == value.item():
                stored = loaded(graph.add(NodeKind.LITERAL, (), (), dtype, narrow.tobytes()))
                return graph.add(NodeKind.ELEMENTWISE, (stored,), (), node.dtype, "promote")
    return loaded(node)
