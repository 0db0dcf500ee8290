"""The operators on sequences and optional values."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, IndexRangeError, ShapeError
from lanewise.onnx.data_values import known, known_count
from lanewise.onnx.operators.indexing import gather
from lanewise.onnx.operators.shapes import cut_into
from lanewise.onnx.operators.table import operator
from lanewise.onnx.sequences import NoTensor, Stack, TensorSequence, check_length
from lanewise.onnx.size_arrays import size_array
from lanewise.onnx.values import Value, axis_of, integers, traced
from lanewise.ops.axes import along
from lanewise.ops.tensor import Tensor


@operator("SequenceEmpty", is_structural=True)
def sequence_empty(*, dtype: int = 1) -> TensorSequence:
    return TensorSequence()


@operator("SequenceConstruct", is_structural=True)
def sequence_construct(first: Value, /, *others: Value) -> TensorSequence:
    return TensorSequence([first, *others])


@operator("SequenceLength", is_structural=True)
def sequence_length(sequence: TensorSequence, /) -> Value:
    return size_array([sequence.length], ())


def _place(position: Value, length: int, last: int) -> int:
    at = int(known_count(position))
    if not -length <= at <= last:
        raise IndexRangeError(f"the position is {at}; expected {-length} to {last}")
    return at + length if at < 0 else at


@operator("SequenceAt", is_structural=True)
def sequence_at(sequence: TensorSequence, position: Value, /) -> Value:
    parts = sequence.parts
    is_one_stack = len(parts) == 1 and type(parts[0]) is Stack
    rows = sequence.stacked() if is_one_stack or type(position) is Tensor else None
    if rows is not None:
        return gather(rows, traced(position).reshape(()))
    items = sequence.items()
    return items[_place(position, len(items), len(items) - 1)]


@operator("SequenceInsert", is_structural=True)
def sequence_insert(
    sequence: TensorSequence, x: Value, position: Value = None, /
) -> TensorSequence:
    if position is None:
        return sequence.extended(x)
    items = sequence.items()
    items.insert(_place(position, len(items), len(items)), x)
    return TensorSequence(items)


@operator("SequenceErase", is_structural=True)
def sequence_erase(sequence: TensorSequence, position: Value = None, /) -> TensorSequence:
    items = sequence.items()
    del items[_place(np.array(-1) if position is None else position, len(items), len(items) - 1)]
    return TensorSequence(items)


@operator("SplitToSequence", is_structural=True)
def split_to_sequence(
    x: Value, split: Value = None, /, *, axis: int = 0, keepdims: int = 1
) -> TensorSequence:
    x, axis = traced(x), axis_of(axis, x.ndim)
    size = x.shape[axis]
    if split is None and not keepdims:
        return TensorSequence([Stack(np.moveaxis(x, axis, 0))])
    if split is None or not split.shape:
        step = 1 if split is None else known_count(split)
        if step < 1:
            raise ArgumentError(f"split is {step}; expected at least 1")
        end = size // step * step
        whole = (*x.shape[:axis], size // step, step, *x.shape[axis + 1 :])
        rows = np.moveaxis(along(x, axis, slice(end)).reshape(whole), axis, 0)
        return TensorSequence([Stack(rows), *[along(x, axis, slice(end, None))] * (end < size)])
    check_length(split.shape[0])
    return TensorSequence(cut_into(x, integers(known(split)), axis))


@operator("ConcatFromSequence", is_structural=True)
def concat_from_sequence(sequence: TensorSequence, /, *, axis: int, new_axis: int = 0) -> Value:
    if not sequence.parts:
        raise ShapeError("the sequence is empty; expected at least one tensor")
    pieces = []
    for part in sequence.parts:
        rows: Any = part.rows if type(part) is Stack else traced(part)[None]
        at = axis_of(axis, rows.ndim - (not new_axis))
        rows = np.moveaxis(rows, 0, at)
        if not new_axis:
            count, size, *rest = rows.shape[at:]
            rows = rows.reshape((*rows.shape[:at], count * size, *rest))
        pieces.append(rows)
    return np.concatenate(pieces, at)


@operator("SequenceMap", is_structural=True)
def sequence_map(first: TensorSequence, /, *others: Any, body: Any) -> tuple[TensorSequence, ...]:
    items = first.items()
    columns = [x.items() if type(x) is TensorSequence else [x] * len(items) for x in others]
    if any(len(column) != len(items) for column in columns):
        raise ShapeError(f"the sequences' lengths differ; expected all to be {len(items)}")
    results = [
        body.in_round(np.array(i), *row) for i, row in enumerate(zip(items, *columns, strict=True))
    ]
    return tuple([TensorSequence([row[i] for row in results]) for i in range(len(body.outputs))])


@operator("Optional", is_structural=True)
def optional(x: Any = None, /, *, type: Any = None) -> Any:
    return NoTensor() if x is None else x


@operator("OptionalHasElement", is_structural=True)
def has_element(x: Any = None, /) -> Value:
    return np.array(x is not None and type(x) is not NoTensor)


@operator("OptionalGetElement", is_structural=True)
def get_element(x: Any, /) -> Any:
    if type(x) is NoTensor:
        raise ArgumentError("the optional value is absent; expected an element")
    return x
