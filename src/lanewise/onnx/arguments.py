"""The arrays that a run is given: its inputs, and those that receive its outputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, Error, ShapeError
from lanewise.dispatch.outputs import check_outs, check_outs_apart, device_copy, take_outs
from lanewise.graph.dtypes import is_float
from lanewise.graph.nodes import DType
from lanewise.onnx.structure import Port
from lanewise.runtime.intake import take_array
from lanewise.runtime.memory.arrays import result_converter
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.tensors import mark_written
from lanewise.runtime.memory.views import Array

_PYTHONS_OWN = list, tuple, range, bool, int, float


def checked(name: str, value: Any, port: Port) -> Any:
    """As a NumPy array, or as a DeviceArray."""
    subject = f"the input {name!r}"
    array = np.asarray(value) if isinstance(value, int | float) else take_array(value, subject)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if port.dtype is not None and dtype != port.dtype:
        raise DTypeError(f"{subject} has the element type {dtype}; expected {port.dtype}")
    if port.shape is not None:
        sizes = zip(array.shape, port.shape, strict=False)
        if len(array.shape) != len(port.shape) or any(type(b) is int and a != b for a, b in sizes):
            raise ShapeError(f"{subject} has the shape {array.shape}; expected {port}")
    return array


def converted(name: str, value: Any, port: Port) -> Any:
    """Integers or floats of another width, and Python's numbers and lists, in the port's type.

    An array of another kind stays as it is, and is refused: bytes are seldom meant as floats.
    So does one on a device, where nothing could tell whether its values fit.
    """
    subject, goal = f"the input {name!r}", port.dtype
    if type(value) in _PYTHONS_OWN:
        array = _from_python(value, subject)
        if goal is None:
            return array
        is_whole = array.dtype.kind in "iuO"
        fits = not array.size or _is_alike(array.dtype, goal) or (is_whole and goal.kind != "b")
        return _narrowed(array, goal, subject) if fits else array
    if goal is None or getattr(value, "dtype", None) is goal:
        return value
    array = take_array(value, subject)
    if type(array) is not np.ndarray or array.dtype == goal or not _is_alike(array.dtype, goal):
        return value
    result, to_kind = _narrowed(array, goal, subject), result_converter(value)
    return result if to_kind is None else to_kind(result)


def _from_python(value: Any, subject: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ShapeError(f"{subject} is ragged; expected rows of one length") from None
    if array.dtype.kind == "O" and not all(isinstance(each, int) for each in array.flat):
        raise DTypeError(f"{subject} holds objects; expected numbers")
    return array


def _is_alike(given: DType, goal: DType) -> bool:
    if given.kind in "iu":
        return goal.kind in "iu"
    return (given.kind == "f" or is_float(given)) and is_float(goal)


def _narrowed(array: Array, goal: DType, subject: str) -> Array:
    def refusal(number: Any) -> Error:
        return ArgumentError(f"{subject} holds {number}; expected values that fit {goal}")

    if goal.kind in "iu" and array.size:
        for number in (int(array.min()), int(array.max())):
            if not np.iinfo(goal).min <= number <= np.iinfo(goal).max:
                raise refusal(number)
    with np.errstate(all="ignore"):
        try:
            array = array.astype(np.float64) if array.dtype.kind == "O" else array
        except OverflowError:
            raise refusal("a vast integer") from None
        result = array.astype(goal)
    if is_float(goal) and (is_infinite := np.isinf(result)).any():
        for number in array[is_infinite & ~np.isinf(array)][:1]:
            raise refusal(number)
    return result


def run_into(out: Any, names: Sequence[str], run: Callable[..., dict[str, Any]]) -> dict[str, Any]:
    """Kernels write to the arrays of `out` if it has one for each output. Else they get copies."""
    if not isinstance(out, Mapping):
        raise DTypeError(f"out is of type {type(out).__name__}; expected a dict of arrays")
    for name in out:
        if name not in names:
            raise ArgumentError(f"out has the key {name!r}; expected names among {list(names)}")
    given = [name for name in dict.fromkeys(names) if name in out]
    try:
        if len(given) == len(set(names)):
            return run(out=tuple([out[name] for name in given]))
        places = take_outs([out[name] for name in given])
        results = run()
        arrays = [take_array(results[name], name) for name in given]
        check_outs(places, list(map(Layout.of, arrays)))
        check_outs_apart([p if type(p) is np.ndarray else np.empty(0) for p in places])
    except Error as error:
        message = str(error)
        if not message.startswith("out"):
            raise
        named = re.sub(
            r"^out |\bout\[(\d+)\] ?", lambda m: f"out[{given[int(m[1] or 0)]!r}] ", message
        )
        raise type(error)(named.replace(" ;", ";")) from None
    for name, place, array in zip(given, places, arrays, strict=True):
        if type(place) is type(array) is np.ndarray:
            np.copyto(place, array)
        else:
            device_copy(results[name], out=out[name])
    mark_written(list(out.values()))
    return results | dict(out)
