"""Immutable snapshots of arrays, which plans may pack."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.graph.dtypes import checked_dtype
from lanewise.graph.nodes import DType, active_graph
from lanewise.ops.hooks import public
from lanewise.runtime.memory.views import Array, Shape, View, aligned_empty

_serials = itertools.count()


class Lifetime:
    """Dies with the object that holds it, so that caches can drop what they keep for it."""

    __slots__ = ("__weakref__", "_is_watched", "serial")

    def __init__(self) -> None:
        self.serial, self._is_watched = next(_serials), False

    def watch(self, on_end: Callable[[int], object]) -> None:
        """Calls `on_end(serial)` when this dies. Only the first watcher counts."""
        if not self._is_watched:
            self._is_watched = True
            weakref.finalize(self, on_end, self.serial).atexit = False


def snapshot(array: Array, name: str) -> View:
    """A C-contiguous copy in the machine's byte order."""
    copy = aligned_empty(array.shape, checked_dtype(array.dtype, name))
    copy[...] = array
    return View.stored(copy)


class Constant:
    """What `lanewise.constant` returns. Inside `jit` it can do all that an array can."""

    __slots__ = ("__weakref__", "_transposed", "key", "lifetime", "view")

    def __init__(self, view: View, lifetime: Lifetime | None = None) -> None:
        self.view, self.lifetime = view, lifetime or Lifetime()
        self.key = (self.lifetime.serial, view.shape, view.strides)
        self._transposed: Constant | None = None

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> DType:
        return self.view.dtype

    @property
    def ndim(self) -> int:
        return self.view.ndim

    @property
    def size(self) -> int:
        return self.view.size

    @property
    def T(self) -> Constant:
        """With the axes reversed, on the same memory."""
        if self._transposed is None:
            self._transposed = Constant(self.view.transposed(range(self.ndim)[::-1]), self.lifetime)
        return self._transposed

    def __repr__(self) -> str:
        return f"constant(shape={self.shape}, dtype={self.dtype})"

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("len() got a constant of rank 0; expected an axis")
        return self.shape[0]

    def __bool__(self) -> bool:
        """Outside a trace it is a handle, and inside it is an array."""
        return active_graph() is None or bool(self._traced())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (np.ascontiguousarray(self.view.array()).reshape(self.shape),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("copy is False; a constant becomes an array only as a copy")
        return np.array(self.view.array(), dtype)

    def __matmul__(self, other: Any) -> Any:
        return public("matmul")(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return public("matmul")(other, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if active_graph() is not None:
            return self._traced().__array_ufunc__(ufunc, method, *inputs, **kwargs)
        if is_product(ufunc, method, kwargs):
            return product_of(inputs, kwargs)
        raise DTypeError(
            f"np.{ufunc.__name__} got a constant; expected an array, such as np.asarray(constant), "
            "or a call inside lw.jit"
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or active_graph() is None:
            raise AttributeError(f"a constant has no attribute {name!r} outside lw.jit")
        return getattr(self._traced(), name)

    def _traced(self) -> Any:
        from lanewise.ops.tensor import as_tensor

        return as_tensor(self, "a constant")


def is_product(ufunc: np.ufunc, method: str, kwargs: dict[str, Any]) -> bool:
    """Whether NumPy is handing us `array @ operand`, or the same by `np.matmul`."""
    return ufunc is np.matmul and method == "__call__" and set(kwargs) <= {"out", "dtype"}


def product_of(inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    (out,) = kwargs.get("out", (None,))
    return public("matmul")(*inputs, dtype=kwargs.get("dtype"), out=out)


def _restored(array: Array) -> Constant:
    return Constant(snapshot(array, "array"))


def _while_traced(name: str) -> Callable[..., Any]:
    def method(self: Constant, *others: Any) -> Any:
        if active_graph() is None:
            if name in ("__eq__", "__ne__"):
                return NotImplemented
            raise DTypeError(
                f"{name.strip('_')} got a constant; expected an array, such as "
                "np.asarray(constant), or a call inside lw.jit"
            )
        return getattr(self._traced(), name)(*others)

    return method


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_OTHERS = "getitem neg pos abs invert lt le gt ge eq ne"
for _name in [*_OTHERS.split(), *(side + name for name in _BINARY.split() for side in ("", "r"))]:
    setattr(Constant, f"__{_name}__", _while_traced(f"__{_name}__"))
