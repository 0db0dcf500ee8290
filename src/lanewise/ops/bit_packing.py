"""`np.packbits` and `np.unpackbits`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.base.sizes import most
from lanewise.graph.nodes import users_line
from lanewise.ops.arguments import one_axis, wrong_value
from lanewise.ops.numpy_names import numpy_name


def _lines(a: Any, axis: Any) -> tuple[Any, int]:
    """With the axis last, and where it came from."""
    a = a.reshape(-1) if axis is None or not a.ndim else a
    axis = one_axis(axis or 0, a.ndim)
    return np.moveaxis(a, axis, -1), axis


def _weights(bitorder: str, function: str) -> Any:
    if bitorder not in ("big", "little"):
        raise wrong_value(function, "'big' or 'little'", bitorder=bitorder)
    return (1 << np.arange(8, dtype=np.uint8))[:: -1 if bitorder == "big" else 1]


def _lengthened(x: Any, extra: int) -> Any:
    return np.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, extra)])


@numpy_name("packbits")
def _packbits(a: Any, axis: Any = None, bitorder: str = "big") -> Any:
    if a.dtype.kind not in "biu":
        raise DTypeError(f"np.packbits got {a.dtype}; expected integers or bool{users_line()}")
    bits, axis = _lines(a != 0, axis)
    bits = _lengthened(bits, -bits.shape[-1] % 8)
    bits = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
    packed = (bits * _weights(bitorder, "packbits")).sum(-1, np.uint8)
    return np.moveaxis(packed, -1, axis).copy()


@numpy_name("unpackbits")
def _unpackbits(a: Any, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    if a.dtype != np.uint8:
        raise DTypeError(f"np.unpackbits got {a.dtype}; expected uint8{users_line()}")
    x, axis = _lines(a, axis)
    size = 8 * x.shape[-1]
    bits = ((x[..., None] & _weights(bitorder, "unpackbits")) != 0).astype(np.uint8)
    bits = bits.reshape(*x.shape[:-1], size)
    if count is not None:
        if count < -size:
            raise wrong_value("unpackbits", f"at least {-size}", count=count)
        bits = _lengthened(bits, most(count - size, 0))[..., :count]
    return np.moveaxis(bits, -1, axis).copy()
