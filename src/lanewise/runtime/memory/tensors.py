"""PyTorch's tensors: views of their memory, and what autograd must know or would lose."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, TraceError
from lanewise.runtime.memory.dlpack import bfloat16
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.loans import Loan
from lanewise.runtime.memory.views import Array, Shape


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def check_no_derivative(tensor: Any, name: str) -> None:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ArgumentError(
            f"{name} is a tensor that requires a gradient, which Lanewise would not record; "
            f"expected one that does not, such as {name}.detach(), or a call under torch.no_grad()"
        )
    if _has_tangent(tensor):
        raise ArgumentError(
            f"{name} is a dual tensor, whose tangent Lanewise would not carry forward; "
            f"expected one without a tangent, such as {name}.detach()"
        )


def check_no_module(function: Any, error: Exception) -> None:
    """Says what to do instead, if the trace of `function` failed inside a torch.nn.Module."""
    if "torch" not in sys.modules or not isinstance(
        error, TypeError | AttributeError | ArgumentError
    ):
        return
    from traceback import walk_tb

    owners = [frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__)]
    for owner in function, *owners:
        if isinstance(owner, sys.modules["torch"].nn.Module):
            raise TraceError(
                f"{type(owner).__name__} is a torch.nn.Module, which lw.jit cannot trace; "
                'use torch.compile(module, backend="lanewise")'
            ) from error


def placement(tensor: Any) -> tuple[Any, ...]:
    """What must stay the same for a view of the tensor to stand for it."""
    layout = tensor.shape, tensor.stride(), tensor.dtype
    return tensor.data_ptr(), tensor.untyped_storage().nbytes(), layout, _has_tangent(tensor)


def view_of(tensor: Any, name: str) -> Array:
    """Unlike `tensor.numpy()`, this does not forbid resizing the tensor for ever after."""
    check_no_derivative(tensor, name)
    try:
        return _view_of(tensor)
    except (TypeError, RuntimeError) as error:
        raise DTypeError(
            f"{name} is a tensor of {tensor.dtype} with layout {tensor.layout} ({error}); "
            "expected a dense tensor of floats, integers or bools"
        ) from None


def to_tensor(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":  # bfloat16, which NumPy knows only by its size
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def mark_written(values: Iterable[Any]) -> None:
    """Tells autograd of the tensors among them, so that it refuses a gradient that needs their old
    contents."""
    for value in values:
        if is_tensor(value):
            sys.modules["torch"].autograd.graph.increment_version(value)


def _has_tangent(tensor: Any) -> bool:
    forward = sys.modules["torch"].autograd.forward_ad
    # Asking is slow, and there are no tangents outside a `dual_level`.
    is_possible = getattr(forward, "_current_level", 0) >= 0
    return is_possible and forward.unpack_dual(tensor).tangent is not None


def _element_type(dtype: Any) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if name != "bfloat16" and not (name in np.sctypeDict and np.dtype(name).isbuiltin == 1):
        raise TypeError("NumPy has no such type")
    return bfloat16() if name == "bfloat16" else np.dtype(name)


def checked_placement(tensor: Any) -> tuple[Layout, int, Any]:
    """The layout, address and storage of a tensor on any device."""
    _check_plain(tensor)
    layout, span = _layout(tensor.shape, tensor.stride(), tensor.dtype)
    address, storage = tensor.data_ptr(), tensor.untyped_storage()
    end = tensor.storage_offset() * layout.dtype.itemsize + span
    if span and (not address or end > storage.nbytes()):
        raise TypeError("its storage does not hold its elements")
    return layout, address, storage


@lru_cache(maxsize=1024)
def _layout(shape: Shape, steps: Shape, kind: Any) -> tuple[Layout, int]:
    dtype, span, interface = _described(shape, steps, kind)
    return Layout(interface["shape"], interface["strides"], dtype), span


def _check_plain(tensor: Any) -> None:
    plain = sys.modules["torch"].Tensor
    if type(tensor) is not plain and type(tensor).__torch_dispatch__ != plain.__torch_dispatch__:
        raise TypeError(f"a {type(tensor).__name__} has operations of its own")
    if tensor.is_neg() or tensor.is_conj():
        raise TypeError("its negation or conjugation is pending")


def _view_of(tensor: Any) -> Array:
    _check_plain(tensor)
    loan = Loan(tensor, placement, tensor.untyped_storage())
    address, size, layout, _ = loan.placed
    dtype, span, interface = _described(*layout)
    if not span:
        return np.empty(layout[0], dtype)
    if not address or tensor.storage_offset() * dtype.itemsize + span > size:
        raise TypeError("its storage does not hold its elements")
    loan.__array_interface__ = {**interface, "data": (address, False)}
    array = np.asarray(loan)
    return array.view(dtype) if dtype.kind == "V" else array


@lru_cache(maxsize=1024)
def _described(shape: Shape, steps: Shape, kind: Any) -> tuple[np.dtype[Any], int, dict[str, Any]]:
    """The element type, the bytes that the elements span, and NumPy's array interface."""
    dtype = _element_type(kind)
    strides = tuple(step * dtype.itemsize for step in steps)
    last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    interface = {"version": 3, "shape": tuple(shape), "strides": strides, "typestr": dtype.str}
    return dtype, 0 if 0 in shape else last + dtype.itemsize, interface
