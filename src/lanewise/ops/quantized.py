"""Makes operands of integer codes that stand for floats."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.base.integers import ceil_div
from lanewise.graph.blocks import BITS
from lanewise.graph.dtypes import check_zero_point, checked_dtype, is_float
from lanewise.graph.nodes import DType, refusal
from lanewise.graph.shaping import broadcasts_to
from lanewise.ops.constant import Constant
from lanewise.ops.operands import listed
from lanewise.ops.quantized_operands import BlockQuantized, QuantizedOperand, transposed_part
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.arrays import as_ndarray
from lanewise.runtime.memory.loans import loan_of
from lanewise.runtime.memory.views import Shape

__all__ = ["quantize_weights", "quantized"]


class Quantized(QuantizedOperand):
    """Bytes without blocks. It refers to its arrays, and does not copy them."""

    __slots__ = ("scale", "values", "zero_point")
    traced_parts = ("values", "scale", "zero_point")

    def __init__(self, values: Any, scale: Any, zero_point: Any) -> None:
        self.values, self.scale, self.zero_point = values, scale, zero_point

    @property
    def is_symmetric(self) -> bool:
        """Whether the zero point is 0 for good, so that no kernel need take it off."""
        return type(self.zero_point) is int

    @property
    def T(self) -> Quantized:
        parts = self.values, self.scale, self.zero_point
        return Quantized(*(transposed_part(part, self.ndim) for part in parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return quantized, (self.values, self.scale, self.zero_point)

    def __repr__(self) -> str:
        zero_point = "0" if self.is_symmetric else "..."
        return f"quantized(shape={self.shape}, dtype={self.dtype}, zero_point={zero_point})"


def _part(value: Any, name: str) -> Any:
    if isinstance(value, Constant | Tensor | float):
        return value
    return listed(value, name) if isinstance(value, list | tuple | int) else as_ndarray(value, name)


def _kept(part: Any) -> Any:
    """A tensor itself in place of its view, which does not follow its memory when that moves."""
    loan = loan_of(part)
    return part if loan is None or loan.is_copy else loan.owner


def _check_shape(part: Any, name: str, shape: Shape) -> None:
    own = tuple(getattr(part, "shape", ()))
    if not broadcasts_to(own, shape):
        raise ShapeError(
            f"{name} has shape {own}; expected one that broadcasts against the values' {shape}"
        )


def _checked_zero_point(zero_point: Any, dtype: DType) -> Any:
    part = _part(zero_point, "zero_point")
    is_huge = isinstance(zero_point, int) and part.dtype == object
    if not is_huge and (isinstance(part, float) or part.dtype.kind not in "iu"):
        what = repr(part) if isinstance(part, float) else f"of type {part.dtype}"
        raise DTypeError(f"zero_point is {what}; expected an integer or an array of them")
    if isinstance(part, Tensor):
        return part
    numbers = np.asarray(part)
    if numbers.dtype != dtype and numbers.size:
        for extreme in (int(numbers.min()), int(numbers.max())):
            check_zero_point(extreme, dtype)
    if isinstance(zero_point, int | np.integer):
        # As an array it is a run-time argument, so another zero point compiles nothing.
        return np.array(zero_point, dtype) if zero_point else 0
    return part


def _float_part(value: Any, name: str, rank: int) -> Any:
    if isinstance(value, QuantizedOperand):
        if value.ndim != rank:
            raise ShapeError(f"{name} is quantized, of shape {value.shape}; expected {rank} axes")
        if isinstance(value, Quantized):
            return BlockQuantized(value.values, value.scale, value.zero_point, None, 1, -1)
        return value
    part = _part(float(value) if isinstance(value, int) else value, name)
    if not isinstance(part, float) and not is_float(checked_dtype(part.dtype, name)):
        raise DTypeError(f"{name} is {part.dtype}; expected a float or an array of them")
    return part


def _check_blocks(block: Any, bits: Any) -> None:
    for name, number in (("block", block), ("bits", bits)):
        if isinstance(number, bool) or not isinstance(number, Integral):
            raise DTypeError(f"{name} is {number!r}; expected an integer")
    if block < 1:
        raise ArgumentError(f"block is {block}; expected at least 1")
    if bits not in BITS:
        raise ArgumentError(f"bits is {bits}; expected one of {', '.join(map(str, BITS))}")


def _blocked_axis(shape: Shape, block: int, parts: dict[str, Any]) -> int | None:
    """The summed axis of a right operand if the parts fit that, or else of its transpose."""
    shapes = [tuple(getattr(part, "shape", ())) for part in parts.values()]
    for axis in (-2, -1)[-len(shape) :] if shape else ():
        if all(broadcasts_to(each, _in_blocks(shape, block, axis)) for each in shapes):
            return axis
    return None


def _in_blocks(shape: Shape, block: int, axis: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = ceil_div(sizes[axis], block)
    return tuple(sizes)


def quantized(
    values: Any,
    scale: Any,
    zero_point: Any = 0,
    *,
    block: int | None = None,
    bits: int = 8,
    offset: Any = None,
) -> Any:
    """An operand of `matmul`, `conv` or `take` for `(values - zero_point) * scale + offset`.

    `values` is int8 or uint8, fits in `bits` (4, 5, 6 or 8), and may be a `constant`. The other
    parts broadcast against it, and must not vary along an axis that the operation sums over. With
    `block`, they do have an entry for each so many values along the summed axis of a right operand
    or of its transpose, and `scale` and `offset` may be quantized in turn. A constant matrix is
    then packed at once, with a copy of those parts, and kept only in so many bits.

    >>> w = lw.quantized(np.int8([[2, -4], [6, 8]]), scale=0.5)
    >>> np.ones(2, np.float32) @ w
    array([4., 2.], dtype=float32)
    """
    _check_blocks(1 if block is None else block, bits)
    stored = values if isinstance(values, Constant | Tensor) else as_ndarray(values, "values")
    if stored.dtype.kind not in "iu" or stored.dtype.itemsize != 1:
        raise DTypeError(f"values is {stored.dtype}; expected int8 or uint8")
    shape = stored.shape
    parts = {
        "scale": _float_part(scale, "scale", len(shape)),
        "zero_point": _checked_zero_point(zero_point, stored.dtype),
        "offset": None if offset is None else _float_part(offset, "offset", len(shape)),
    }
    # A PyTorch tensor stays one, since the result is of the first array's kind.
    values = values if hasattr(values, "dtype") else stored
    scale, zero_point, offset = map(_kept, parts.values())
    if block is None:
        for name, part in parts.items():
            _check_shape(part, name, shape)
        is_narrow = bits < 8 and isinstance(values, Constant) and len(shape) == 2
        if not is_narrow and offset is None and not isinstance(scale, QuantizedOperand):
            return Quantized(values, scale, zero_point)
        block = max((1, *shape))
        if _blocked_axis(shape, block, parts) is None:
            return BlockQuantized(values, scale, zero_point, offset, 1, -1)
    axis = _blocked_axis(shape, int(block), parts)
    if axis is None:
        given = (f"{n} has shape {p.shape}" for n, p in parts.items() if getattr(p, "shape", ()))
        expected = _in_blocks(shape, block, -min(len(shape), 2)) if shape else "an axis to cut"
        raise ShapeError(
            f"{', '.join([f'values has shape {shape}', *given])}; expected {expected} "
            f"for blocks of {block}"
        )
    from lanewise.ops.block_weights import pack  # few programs need it

    return pack(BlockQuantized(values, scale, zero_point, offset, int(block), axis), int(bits))


def quantize_weights(w: Any, *, bits: int = 4, block: int = 32) -> Any:
    """Float weights `w[K, N]` as a constant `quantized` operand, with a scale for each `block`
    neighbours along K. Each weight gets the nearest code.

    >>> w = lw.quantize_weights(np.full((64, 2), 0.5, np.float32), bits=4)
    >>> (np.ones(64, np.float32) @ w).round(1)
    array([32., 32.], dtype=float32)
    """
    from lanewise.ops.block_weights import pack, rounded

    _check_blocks(block, bits)
    if isinstance(w, Tensor):
        raise refusal("lw.quantize_weights cannot be traced; call it outside the function")
    weights = w.view.array() if isinstance(w, Constant) else as_ndarray(w, "w")
    if not is_float(checked_dtype(weights.dtype, "w")):
        raise DTypeError(f"w is {weights.dtype}; expected a float type")
    if weights.ndim != 2:
        raise ShapeError(f"w has shape {weights.shape}; expected a matrix")
    return pack(rounded(weights.T, int(bits), int(block)), int(bits)).T
