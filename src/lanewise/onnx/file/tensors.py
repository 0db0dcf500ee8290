"""TensorProto: data inside the model's file, or in a file beside it."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np

from lanewise.base.errors import OutOfMemoryError
from lanewise.graph.nodes import DType
from lanewise.onnx.element_types import dtype_of
from lanewise.onnx.file.downloads import HEAD_BYTES, failed_download
from lanewise.onnx.file.locations import external_path
from lanewise.onnx.file.wire import Message, damaged, read_exactly
from lanewise.onnx.structure import ModelError
from lanewise.runtime.memory.views import Array, Shape, aligned_empty

_DIMS, DATA_TYPE, _FLOATS, _INT32S, _INT64S, NAME, _RAW, _DOUBLES = 1, 2, 4, 5, 7, 8, 9, 10
_UINT64S, _EXTERNAL_DATA, _LOCATION = 11, 13, 14
_TYPED_FIELDS = {"float32": _FLOATS, "float64": _DOUBLES, "int64": _INT64S}
_TYPED_FIELDS |= {"uint32": _UINT64S, "uint64": _UINT64S}
SPARSE_VALUES, _SPARSE_INDICES, _SPARSE_DIMS = 1, 2, 3
_MOST_AXES = 32
NIBBLE_TYPES = {21: np.uint8, 22: np.int8}


def read_tensor(tensor: Message, model_path: Path | None) -> Array:
    shape, dtype = tuple(tensor.integers(_DIMS)), dtype_of(tensor.integer(DATA_TYPE))
    _check_shape(tensor.text(NAME), shape)
    return _read(tensor, shape, dtype, model_path)


def read_nibbles(tensor: Message, model_path: Path | None) -> Array:
    """A tensor of 4-bit integers, as bytes."""
    shape, dtype = tuple(tensor.integers(_DIMS)), NIBBLE_TYPES[tensor.integer(DATA_TYPE)]
    _check_shape(tensor.text(NAME), shape)
    size = math.prod(shape)
    pairs = _read(tensor, ((size + 1) // 2,), np.dtype(np.uint8), model_path)
    high_halves = np.stack([pairs << 4, pairs], -1).view(dtype)
    return (high_halves >> 4).reshape(-1)[:size].reshape(shape)


def _read(tensor: Message, shape: Shape, dtype: DType, model_path: Path | None) -> Array:
    name = tensor.text(NAME)
    if tensor.integer(_LOCATION) == 1:
        entries = {entry.text(1): entry.text(2) for entry in tensor.messages(_EXTERNAL_DATA)}
        return _read_external(name, shape, dtype, entries, model_path)
    field = _RAW if tensor.has(_RAW) else _TYPED_FIELDS.get(dtype.name, _INT32S)
    if field in (_RAW, _FLOATS, _DOUBLES):
        _check_count(name, shape, tensor.size(field) / dtype.itemsize)
        array = aligned_empty(shape, dtype)
        tensor.read_into(field, _memory_of(array))
        return array
    numbers = tensor.integers(field)  # 16-bit floats are given by their bits
    _check_count(name, shape, len(numbers))
    return np.array(numbers, np.int64).astype(f"u{dtype.itemsize}").view(dtype).reshape(shape)


def data_files(*tensors: Message) -> set[str]:
    entries = [entry for tensor in tensors for entry in tensor.messages(_EXTERNAL_DATA)]
    return {entry.text(2) for entry in entries if entry.text(1) == "location"}


def sparse_parts(tensor: Message) -> tuple[Message, Message]:
    return tensor.message(SPARSE_VALUES), tensor.message(_SPARSE_INDICES)


def read_sparse_tensor(tensor: Message, model_path: Path | None) -> Array:
    """As a dense array. Each value has a flat position, or a row of coordinates."""
    parts = sparse_parts(tensor)
    name = parts[0].text(NAME)
    shape = tuple(tensor.integers(_SPARSE_DIMS))
    _check_shape(name, shape)
    values, at = (read_tensor(part, model_path) for part in parts)
    sizes = shape if at.ndim == 2 else (math.prod(shape),)
    at = at if at.ndim == 2 else at.reshape(-1, 1)
    fits = at.dtype.kind == "i" and at.shape == (values.size, len(sizes))
    if not fits or ((at < 0) | (at >= sizes)).any():
        raise damaged(f"the sparse tensor {name!r} has indices that do not fit the shape {shape}")
    try:
        dense = np.zeros(sizes, values.dtype)
    except MemoryError:
        raise OutOfMemoryError(f"the sparse tensor {name!r} has the shape {shape}") from None
    dense[tuple(at.T)] = values.reshape(-1)
    return dense.reshape(shape)


def _check_shape(name: str, shape: Shape) -> None:
    is_vast = math.prod(size for size in shape if size) >= 1 << 59
    if min(shape, default=0) < 0 or len(shape) > _MOST_AXES or is_vast:
        raise damaged(f"the tensor {name!r} has the shape {shape}")


def _memory_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _check_count(name: str, shape: Shape, count: float) -> None:
    if count != math.prod(shape):
        raise damaged(f"the tensor {name!r} has the shape {shape} and {count:g} elements")


def _read_external(
    name: str, shape: Shape, dtype: DType, entries: dict[str, str], model_path: Path | None
) -> Array:
    subject = f"the external data of the tensor {name!r}"
    path = external_path(subject, entries.get("location", ""), model_path)
    size = math.prod(shape) * dtype.itemsize
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
    except ValueError:
        offset = length = -1
    if offset < 0 or length != size:
        raise ModelError(
            f"{subject} has the offset {entries.get('offset', 0)} and the length "
            f"{entries.get('length')}; expected a position in its file, and {size} bytes"
        )
    with path.open("rb", buffering=0) as file:
        if fault := failed_download(file.read(HEAD_BYTES)):
            raise ModelError(f"{subject} is in {path}, which {fault}")
        available = os.fstat(file.fileno()).st_size
        if offset + size > available:
            raise ModelError(
                f"{subject} is truncated: {path} has {available:,} bytes; "
                f"expected at least {offset + size:,}"
            )
        array = aligned_empty(shape, dtype)
        read_exactly(file, offset, _memory_of(array))
    return array
