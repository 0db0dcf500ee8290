"""Turns arrays, constants, numbers and traced values into nodes of the current graph."""

from __future__ import annotations

from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.sizes import Size
from lanewise.graph.dtypes import checked_dtype
from lanewise.graph.nodes import Graph, Node, NodeKind, current_graph, refusal
from lanewise.graph.numbers import TracedComplex, TracedFloat, concrete
from lanewise.graph.snapshots import Snapshot, snapshot
from lanewise.ops.expressions import Operand, convert, literal, number_node
from lanewise.ops.sealed import Sealed, has_own_arithmetic, refuse_arithmetic
from lanewise.runtime.memory.arrays import as_ndarray
from lanewise.runtime.memory.views import Array, Stored, View

_MOST_SHARED_BYTES = 1 << 16
_tables: WeakValueDictionary[object, Stored] = WeakValueDictionary()


class TensorBase:
    """The base of Tensor, for the modules that Tensor itself imports."""

    __slots__ = ("graph", "is_dense", "is_ordered", "library", "node")

    takes_sizes = True  # so that a Size leaves arithmetic with it to its own operators

    graph: Graph
    node: Node
    is_ordered: bool  # whether NumPy's array would surely have its axes in C's order in memory
    is_dense: bool  # whether it has no gaps, provided that it is ordered
    library: str  # see `library_of`

    def receive(self, result: Any) -> Any:
        raise NotImplementedError


def array_node(array: Any, name: str) -> Node:
    """A new run-time argument. Only the shape, strides and type of `array` are read."""
    graph, dtype = current_graph(), checked_dtype(array.dtype, name)
    graph.state.arrays.append(array)
    graph.state.array_names.append(name)
    is_typed = array.dtype.isnative or dtype.kind == "c"
    stored = dtype if is_typed else np.dtype(f"u{dtype.itemsize}")
    node = graph.add(NodeKind.ARRAY, (), array.shape, stored, len(graph.state.arrays) - 1)
    if not array.dtype.isnative:
        node = convert(convert(node, stored, "byteswap"), dtype, "bitcast")
    graph.state.names[node] = name
    return node


def to_operand(value: Any, name: str) -> Operand:
    """A value's node. Python's numbers stay as they are, since their type depends on their use."""
    kind = type(value)
    if kind is float or kind is int or kind is bool or kind is Size or kind is complex:
        return value  # type: ignore[no-any-return]
    graph = current_graph()
    if isinstance(value, TensorBase):
        if value.graph is graph:
            return value.node
        if not graph.sees(value.graph):
            raise refusal(f"{name} is a traced value that belongs to another call, loop or branch")
        return graph.own(value.node)
    if kind is TracedFloat or kind is TracedComplex:
        is_weak = type(value.value) in (float, complex)
        return value if is_weak else number_node(value, checked_dtype(value.value.dtype, name))
    if isinstance(value, Snapshot):
        graph.state.lifetimes.add(value.lifetime)
        return graph.add(NodeKind.CONSTANT, (), value.view.shape, value.view.dtype, value.view)
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return int(value) if isinstance(value, int) else float(value)
    if kind is Sealed:
        value.refuse()
    array = as_ndarray(value, name)
    if has_own_arithmetic(value):
        refuse_arithmetic(kind, name)
    state = graph.state
    state.has_subclasses |= kind is not np.ndarray and issubclass(kind, np.ndarray)
    if state.read_contents is not None and not isinstance(value, np.integer | np.bool_):
        node = array_node(array, name)
        # Kernels read it only after the trace, and the function may change it before then.
        state.contents[len(state.arrays) - 1] = state.read_contents(array)
        return node
    if array.ndim == 0:
        return literal(array, checked_dtype(array.dtype, name))
    view = _shared_snapshot(array, name)
    return graph.add(NodeKind.CONSTANT, (), view.shape, view.dtype, view)


def listed(values: Any, name: str) -> Array:
    """Python's numbers, perhaps in nested lists, as an array."""
    try:
        return np.array(concrete(values))
    except ValueError:
        raise ShapeError(f"{name} is {values!r}; expected rows of equal length") from None


def _shared_snapshot(array: Array, name: str) -> View:
    """Small tables with equal contents are one constant, so what is made of them is made once."""
    view = snapshot(array, name)
    if array.nbytes > _MOST_SHARED_BYTES:
        return view
    assert isinstance(view.buffer, Stored)
    key = (view.shape, view.dtype, view.buffer.array.tobytes())
    return replace(view, buffer=_tables.setdefault(key, view.buffer))
