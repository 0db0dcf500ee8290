"""NumPy's functions and attributes that assign to an array, other than at index arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from lanewise.graph.dtypes import BOOL
from lanewise.graph.nodes import refusal
from lanewise.ops.arguments import as_array, cast, reduction_mask, wrong_shape
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.tensor import Tensor


def _check_traced(destination: Any, function: str) -> None:
    if type(destination) is not Tensor:
        raise refusal(f"np.{function} of a traced value into a plain array cannot be traced")


def _cycled(values: Any, like: Any, function: str) -> Any:
    """The values, repeated as needed, in the shape and type of `like`. Without any, `like`."""
    if isinstance(values, int | float):
        return np.full_like(like, values)
    values = as_array(values, function).astype(like.dtype)
    if values.size == 1:
        return values.reshape(())
    return np.resize(values, like.shape) if values.size else like


@numpy_name("copyto")
def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    _check_traced(dst, "copyto")
    if isinstance(src, int | float):
        src = np.full_like(dst, src, np.result_type(dst, src), shape=())
    new = np.empty_like(dst)
    new[...] = cast(as_array(src, "copyto"), dst.dtype, casting, "copyto")
    dst[...] = new if where is True else np.where(reduction_mask(where, dst), new, dst)


@numpy_name("putmask")
def _putmask(a: Any, mask: Any, values: Any) -> None:
    _check_traced(a, "putmask")
    mask = as_array(mask, "putmask").astype(BOOL)
    if mask.size != a.size:
        raise wrong_shape("putmask", "equal sizes", a=a, mask=mask)
    if isinstance(values, np.ndarray):
        cast(values, a.dtype, "safe", "putmask")
    a[...] = np.where(mask.reshape(a.shape), _cycled(values, a, "putmask"), a)


@numpy_name("ndarray.fill")
def _fill(a: Any, value: Any) -> None:
    if not isinstance(value, int | float) and (value := as_array(value, "ndarray.fill")).ndim:
        raise wrong_shape("ndarray.fill", "a scalar", value=value)
    a[...] = value


@numpy_name("ndarray.flat")
class FlatView:
    """Stands for `array.flat`."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.copy()[key].copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        flat = self.copy()
        flat[key] = _cycled(values, flat[key], "ndarray.flat")
        self.base[...] = flat.reshape(self.base.shape)

    def copy(self) -> Any:
        return self.base.flatten()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal("`.flat` can be traced only where it is indexed or iterated; use ravel()")

    __array__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __next__ = _refuse
