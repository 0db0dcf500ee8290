"""The last resort: runs a jit function as plain Python, and gives its results as jit would."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dispatch.calls import Call
from lanewise.dispatch.outputs import check_outs
from lanewise.dispatch.warnings import warn_once
from lanewise.ops.pytrees import flatten, items_of, still_has
from lanewise.runtime.memory.arrays import as_ndarray, is_array, result_converter
from lanewise.runtime.memory.tensors import is_tensor, mark_written


class _NumpyTwins:
    """Arrays on the memory of PyTorch tensors, and copies of the containers that hold those."""

    def __init__(self) -> None:
        self._twins: dict[int, Any] = {}  # by the id of the original
        self._made: list[tuple[Any, Any, Any]] = []  # each original, its twin and what that held

    def of(self, value: Any) -> Any:
        if id(value) in self._twins or not any(map(is_tensor, flatten(value)[1])):
            return self._twins.get(id(value), value)
        twin: Any
        if is_tensor(value):
            twin = as_ndarray(value, "a tensor")
        elif isinstance(value, tuple):
            twin = getattr(type(value), "_make", type(value))(map(self.of, value))
        else:
            twin = copy.copy(value)
            _refill(twin, value, self.of)
        self._twins[id(value)] = twin
        self._made.append((value, twin, twin.tobytes() if is_tensor(value) else items_of(twin)))
        return twin

    def write_back(self) -> None:
        originals = {id(twin): value for value, twin, _ in self._made}
        for value, twin, before in self._made:
            if is_tensor(value):
                mark_written([value] * (twin.tobytes() != before))
            elif not still_has(twin, before):
                _refill(value, twin, lambda each: originals.get(id(each), each))


def _refill(container: Any, source: Any, change: Callable[[Any], Any]) -> None:
    if isinstance(container, dict):
        container.clear()
        container.update({key: change(each) for key, each in source.items()})
    else:
        container[:] = map(change, source)


def run_in_python(call: Call, given: list[Any] | None, reason: str) -> Any:
    """`given` are the arrays of `out=`, as the caller passed them."""
    _, leaves = flatten((call.args, call.kwargs))
    twins = _NumpyTwins()  # under jit, a tensor's methods have NumPy's meaning
    args, kwargs = twins.of((call.args, call.kwargs))
    try:
        returned = call.function(*args, **kwargs)
    finally:
        twins.write_back()
    cause, newline, line = reason.partition("\n")
    cause, _, cure = cause.partition("; ")
    cure = cure or "that is right, but no faster than NumPy"
    warn_once(call.function, f"runs as plain Python, because {cause}", cure, newline + line)
    first = next(filter(is_array, leaves), None)
    tree, results = flatten(returned)
    if not all(
        isinstance(each, np.ndarray | np.number | np.bool_ | float | int) for each in results
    ):
        return returned
    results = list(map(np.asanyarray, results))
    if given and call.outs:
        check_outs(call.outs, results)
        for out, result in zip(call.outs, [each.copy() for each in results], strict=True):
            out[...] = result
        mark_written(given)
        return tree.unflatten(iter(given))
    convert = None if first is None else result_converter(first)
    return tree.unflatten(iter(results) if convert is None else map(convert, results))
