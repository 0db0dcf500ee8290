"""What a traced function returns, and the arrays that `out=` offers for it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError, TraceError
from lanewise.graph.nodes import Node
from lanewise.ops.tensor import as_tensor
from lanewise.runtime.intake import take_array
from lanewise.runtime.memory.layouts import Layout

_MOST_OVERLAP_WORK: Any = 100_000
_MOST_AXES = 64  # of NumPy's arrays


class Template(NamedTuple):
    """A result, None, or a tuple, list or dict of templates."""

    kind: type | None = None  # None for an array
    keys: tuple[Any, ...] = ()
    parts: tuple[Template, ...] = ()

    @property
    def is_native(self) -> bool:
        """Whether an Executable returns just this."""
        is_flat = self.kind is tuple and all(part.kind is None for part in self.parts)
        return self.kind is None or (is_flat and len(self.parts) != 1)

    def filled(self, arrays: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(arrays)
        parts = [part.filled(arrays) for part in self.parts]
        if self.kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        return None if self.kind is type(None) else getattr(self.kind, "_make", self.kind)(parts)


def flatten_results(returned: Any) -> tuple[Template, list[Node]]:
    results: list[Node] = []
    template = _flattened(returned, results)
    if not results:
        raise TraceError(
            f"the function returned {returned!r}; expected an array, or a tuple of them"
        )
    return template, results


def _flattened(value: Any, results: list[Node]) -> Template:
    if value is None:
        return Template(type(None))
    if isinstance(value, dict):
        return Template(dict, tuple(value), tuple(_flattened(v, results) for v in value.values()))
    if isinstance(value, tuple | list):
        return Template(type(value), (), tuple(_flattened(each, results) for each in value))
    node = as_tensor(value, "the function's result").node
    if len(node.shape) > _MOST_AXES:
        raise ShapeError(f"the result has {len(node.shape)} axes; expected at most {_MOST_AXES}")
    results.append(node)
    return Template()


def out_name(position: int, count: int) -> str:
    return "out" if count == 1 else f"out[{position}]"


def given_outs(out: Any) -> list[Any]:
    if not isinstance(out, tuple | list):
        return [out]
    if not out:
        raise ArgumentError(f"out is {out!r}; expected an array, or a tuple of them")
    return list(out)


def take_outs(given: Sequence[Any]) -> list[Any]:
    """The arrays of `out=` as NumPy's, or as DeviceArrays."""
    arrays = []
    for position, value in enumerate(given):
        name = out_name(position, len(given))
        array = value if type(value) is np.ndarray else take_array(value, name)
        flags: Any = array.flags if type(array) is np.ndarray else array
        if not flags.writeable or isinstance(value, np.generic):
            raise ArgumentError(f"{name} is read-only; expected an array that can be written")
        arrays.append(array)
    return arrays


def check_out_count(outs: int, results: int) -> None:
    if outs != results:
        raise ArgumentError(f"out holds {outs} arrays; expected {results}, one a result")


def check_outs(outs: Sequence[Any], results: Sequence[Node | Layout]) -> None:
    check_out_count(len(outs), len(results))
    for position, (out, result) in enumerate(zip(outs, results, strict=True)):
        name = out_name(position, len(outs))
        if out.shape != result.shape:
            raise ShapeError(f"{name} has the shape {out.shape}; expected {result.shape}")
        if out.dtype != result.dtype and out.dtype.newbyteorder() != result.dtype:
            raise DTypeError(f"{name} has the element type {out.dtype}; expected {result.dtype}")
        if _may_overlap_itself(Layout.of(out)):
            raise ArgumentError(
                f"{name} has the strides {out.strides} for the shape {out.shape}, so its elements "
                "overlap; expected an array in which each has its own memory"
            )


def check_outs_apart(outs: Sequence[Any]) -> None:
    for (i, first), (j, second) in itertools.combinations(enumerate(outs), 2):
        try:
            overlap = np.shares_memory(first, second, max_work=_MOST_OVERLAP_WORK)
        except np.exceptions.TooHardError:
            overlap = True
        if overlap:
            raise ArgumentError(f"out[{i}] overlaps out[{j}]; expected separate arrays")


def _may_overlap_itself(layout: Layout) -> bool:
    if 0 in layout.shape:
        return False
    span = layout.dtype.itemsize
    for stride, size in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += (size - 1) * stride
    return False
