"""Weights that the library may pack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.graph.nodes import DType, active_graph, refusal
from lanewise.graph.snapshots import Lifetime, Snapshot, snapshot
from lanewise.ops.numpy_names import numpy_function
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.intake import take_array
from lanewise.runtime.memory.tensors import is_tensor
from lanewise.runtime.memory.views import Array, Shape, View

__all__ = ["constant"]


def constant(array: Any) -> Constant:
    """An immutable snapshot of `array`, which the library may pack, and then keep only packed.

    It has `shape`, `dtype`, `T`, and `@` on either side. Later changes to `array` do not reach it.

    `np.asarray` gives a copy of it. Inside `jit` it can do all that an array can.

    >>> w = lw.constant(2 * np.eye(2))
    >>> np.array([1.0, 3.0]) @ w
    array([2., 6.])
    """
    if isinstance(array, Constant) or (isinstance(array, Tensor) and array.is_constant):
        return array  # type: ignore[return-value]
    if isinstance(array, Tensor):
        raise refusal(
            "lw.constant of a traced value cannot be traced; make it outside the function"
        )
    is_parameter = is_tensor(array) and array.requires_grad
    taken = take_array(array.detach() if is_parameter else array, "array")
    return Constant(snapshot(taken if type(taken) is np.ndarray else taken.to_host(), "array"))


class Constant(Snapshot):
    """What `lanewise.constant` returns. Inside `jit` it can do all that an array can."""

    __slots__ = ("_transposed",)

    def __init__(self, view: View, lifetime: Lifetime | None = None) -> None:
        super().__init__(view, lifetime)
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
        return numpy_function("matmul")(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return numpy_function("matmul")(other, self)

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
        return as_tensor(self, "a constant")


def is_product(ufunc: np.ufunc, method: str, kwargs: dict[str, Any]) -> bool:
    """Whether NumPy is handing us `array @ operand`, or the same by `np.matmul`."""
    return ufunc is np.matmul and method == "__call__" and set(kwargs) <= {"out", "dtype"}


def product_of(inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    (out,) = kwargs.get("out", (None,))
    return numpy_function("matmul")(*inputs, dtype=kwargs.get("dtype"), out=out)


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
