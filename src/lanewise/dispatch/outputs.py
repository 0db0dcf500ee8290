"""What a traced function returns, and the arrays that `out=` offers for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.graph.nodes import Node
from lanewise.ops.calls import check_out_count
from lanewise.ops.public import operation
from lanewise.ops.pytrees import TreeDef, flatten
from lanewise.ops.tensor import as_tensor
from lanewise.runtime.intake import take_array
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.loans import loan_of
from lanewise.runtime.memory.overlap import may_overlap_itself, meeting_pairs, share_memory

_MOST_AXES = 64  # of NumPy's arrays


def flatten_results(returned: Any, given: Mapping[int, int]) -> tuple[TreeDef, list[Node]]:
    """`flatten` explains `given`."""
    tree, leaves = flatten(returned, given)
    results = [as_tensor(leaf, "the function's result").node for leaf in leaves]
    if (rank := max((len(node.shape) for node in results), default=0)) > _MOST_AXES:
        raise ShapeError(f"the result has {rank} axes; expected at most {_MOST_AXES}")
    return tree, results


def out_name(position: int, count: int) -> str:
    return "out" if count == 1 else f"out[{position}]"


@operation
def device_copy(source: Any) -> Any:
    """With `out`, where it or the source lies on a device."""
    return source


def take_outs(given: Sequence[Any]) -> list[Any]:
    """The arrays of `out=` as NumPy's, or as DeviceArrays."""
    arrays = []
    for position, value in enumerate(given):
        name = out_name(position, len(given))
        array = value if type(value) is np.ndarray else take_array(value, name)
        flags: Any = array.flags if type(array) is np.ndarray else array
        if not flags.writeable or isinstance(value, np.generic):
            if (loan := loan_of(array)) and loan.is_copy:
                raise ArgumentError(
                    f"{name} is a {type(value).__name__} that DLPack exports only as a copy, so "
                    "the result would be lost; expected an array that shares its memory"
                )
            raise ArgumentError(f"{name} is read-only; expected an array that can be written")
        arrays.append(array)
    return arrays


def check_outs(outs: Sequence[Any], results: Sequence[Node | Layout]) -> None:
    check_out_count(len(outs), len(results))
    for position, (out, result) in enumerate(zip(outs, results, strict=True)):
        name = out_name(position, len(outs))
        if out.shape != result.shape:
            raise ShapeError(f"{name} has the shape {out.shape}; expected {result.shape}")
        if out.dtype != result.dtype and out.dtype.newbyteorder() != result.dtype:
            raise DTypeError(f"{name} has the element type {out.dtype}; expected {result.dtype}")
        if may_overlap_itself(Layout.of(out)):
            raise ArgumentError(
                f"{name} has the strides {out.strides} for the shape {out.shape}, so its elements "
                "overlap; expected an array in which each has its own memory"
            )


def check_outs_apart(outs: Sequence[Any]) -> None:
    for i, j in meeting_pairs(outs):
        if share_memory(outs[i], outs[j]):
            raise ArgumentError(f"out[{i}] overlaps out[{j}]; expected separate arrays")


def check_layout(name: str, given: Layout, expected: Layout) -> None:
    if given.shape != expected.shape:
        raise ShapeError(
            f"{name} has the shape {given.shape}; expected {expected.shape}, as it was prepared"
        ) from None
    if given.dtype != expected.dtype:
        raise DTypeError(
            f"{name} has the element type {given.dtype}; "
            f"expected {expected.dtype}, as it was prepared"
        ) from None
    axes = zip(given.shape, given.strides, expected.strides, strict=True)
    if 0 not in given.shape and any(size > 1 and a != b for size, a, b in axes):
        raise ShapeError(
            f"{name} has the strides {given.strides}; "
            f"expected {expected.strides}, as it was prepared"
        ) from None
