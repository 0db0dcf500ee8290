"""Tables that NumPy works out from sizes, such as the pixels that a resize reads."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from lanewise.base.sizes import is_plain, present, replaced_sizes
from lanewise.graph.nodes import HostTable, current_graph
from lanewise.ops.operands import array_node
from lanewise.ops.tensor import Tensor
from lanewise.ops.values import current_evaluator
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Array, dense_strides

_RECENT = 64


def host_table(make: Callable[..., Array], *arguments: Any, length: int) -> Any:
    """`make(*arguments)`, whose last axis has this length, and whose arguments can be hashed.

    If they hold run-time sizes it is a Tensor, and Python makes it for each call's sizes. The trace
    then holds wherever the other axes keep their lengths.
    """
    if is_plain(arguments):
        return make(*arguments)
    table = HostTable(lru_cache(_RECENT)(make), arguments)
    if current_graph().state.is_cut:
        return current_evaluator().table(table, length)
    example = table.array(replaced_sizes(arguments, present))
    shape = (*example.shape[:-1], length)
    current_graph().state.tables.append(table)
    layout = Layout(shape, dense_strides(shape, example.itemsize), example.dtype)
    return Tensor(array_node(layout, "a table"))
