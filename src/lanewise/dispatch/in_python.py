"""The last resort: runs a jit function as plain Python, and gives its results as jit would."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.dispatch.calls import Call
from lanewise.dispatch.outputs import check_outs
from lanewise.dispatch.warnings import warn_once
from lanewise.ops.pytrees import flatten
from lanewise.runtime.memory.arrays import as_ndarray, is_array, result_converter
from lanewise.runtime.memory.tensors import is_tensor, mark_written


def run_in_python(call: Call, given: list[Any] | None, reason: str) -> Any:
    """`given` are the arrays of `out=`, as the caller passed them."""
    arguments = call.args, call.kwargs
    tree, leaves = flatten(arguments)
    tensors = {id(each): as_ndarray(each, "a tensor") for each in leaves if is_tensor(each)}
    if tensors:  # under jit, their methods have NumPy's meaning
        arguments = tree.unflatten(tensors.get(id(each), each) for each in leaves)
    before = {key: array.tobytes() for key, array in tensors.items()}
    try:
        returned = call.function(*arguments[0], **arguments[1])
    finally:
        changed = [key for key, array in tensors.items() if array.tobytes() != before[key]]
        mark_written([each for each in leaves if id(each) in changed])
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
