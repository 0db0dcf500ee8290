"""Softmax, the norms, attention, take and pooling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError, IndexRangeError, ShapeError
from lanewise.graph.dtypes import BOOL, FLOAT32, FLOAT64, common_type, computed_in, is_float
from lanewise.graph.geometry import Axis, is_channels_first, per_axis, window_axes
from lanewise.graph.nodes import DType, current_graph
from lanewise.graph.shaping import broadcasts_to, checked_axes
from lanewise.kernels.attention.plan import Attention
from lanewise.kernels.normalize.plan import LONGEST_LINE, LayerNorm, LogSoftmax, RmsNorm, Softmax
from lanewise.kernels.pool.plan import AveragePool, MaxPool
from lanewise.kernels.take.plan import Take
from lanewise.ops import reduce
from lanewise.ops.expressions import typed
from lanewise.ops.operands import listed, to_operand
from lanewise.ops.public import operation
from lanewise.ops.tensor import Tensor, apply, as_tensor, elementwise
from lanewise.runtime.memory.views import Shape


@operation
def softmax(x: Any, axis: int = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    x = _floats(x, "x")
    axis = _axis(x, axis)
    if x.shape[axis] <= LONGEST_LINE:
        return apply(Softmax(x.shape, computed_in(x.dtype), axis), x).astype(x.dtype)
    weights = elementwise("exp", _below_highest(x, axis))
    return elementwise("divide", weights, reduce.sum(weights, axis, True), dtype=x.dtype)


@operation
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """`x - log(sum(exp(x)))` along `axis`, without overflow."""
    x = _floats(x, "x")
    axis = _axis(x, axis)
    if x.shape[axis] <= LONGEST_LINE:
        return apply(LogSoftmax(x.shape, computed_in(x.dtype), axis), x).astype(x.dtype)
    gaps = _below_highest(x, axis)
    others = reduce.sum(elementwise("where", gaps == 0, 0, elementwise("exp", gaps)), axis, True)
    ones = reduce.sum(gaps == 0, axis, True, dtype=gaps.dtype)
    log_total = elementwise("log1p", others + (ones - 1))
    return elementwise("subtract", gaps, log_total, dtype=x.dtype)


@operation
def layer_norm(x: Any, scale: Any = None, shift: Any = None, eps: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + shift`, over the last axis."""
    x = _floats(x, "x")
    axis, dtype = _axis(x, -1), computed_in(x.dtype)
    epsilon = _scalar(eps, "eps", dtype)
    if x.shape[axis] <= LONGEST_LINE:
        return _affine(apply(LayerNorm(x.shape, dtype, axis), x, epsilon), scale, shift, x.dtype)
    rough = x.astype(dtype) - reduce.mean(x, axis, True, dtype=dtype)
    centred = rough - reduce.mean(rough, axis, True)
    return _affine(_over_rms(centred, epsilon), scale, shift, x.dtype)


@operation
def rms_norm(x: Any, scale: Any = None, eps: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * scale`, over the last axis."""
    x = _floats(x, "x")
    axis, dtype = _axis(x, -1), computed_in(x.dtype)
    epsilon = _scalar(eps, "eps", dtype)
    if x.shape[axis] <= LONGEST_LINE:
        return _affine(apply(RmsNorm(x.shape, dtype, axis), x, epsilon), scale, None, x.dtype)
    return _affine(_over_rms(x.astype(dtype), epsilon), scale, None, x.dtype)


@operation
def attention(
    q: Any, k: Any, v: Any, *, mask: Any = None, scale: Any = None, causal: bool = False
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v`, without ever holding all the scores.

    The shapes are `q[..., L, D]`, `k[..., S, D]` and `v[..., S, E]`, and `scale` defaults to
    `1 / sqrt(D)`. A boolean mask is true where a query may attend. With `causal`, query `i`
    attends to the keys up to `i`. A query that may attend to nothing gives zeros.
    """
    q, k, v = _matrices(q, "q"), _matrices(k, "k"), _matrices(v, "v")
    (queries, depth), keys = q.shape[-2:], k.shape[-2]
    if k.shape[-1] != depth:
        raise ShapeError(f"k has the shape {k.shape}; expected a last axis of {depth}, as q has")
    if v.shape[-2] != keys:
        raise ShapeError(f"v has the shape {v.shape}; expected {keys} rows, as k has")
    try:
        batch = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    except ValueError:
        raise ShapeError(
            f"q, k and v have the shapes {q.shape}, {k.shape} and {v.shape}; "
            "expected leading axes that broadcast together"
        ) from None
    result = common_type(q.dtype, k.dtype, v.dtype)
    dtype = computed_in(result)
    inputs = [q, k, v, _scalar(max(depth, 1) ** -0.5 if scale is None else scale, "scale", dtype)]
    if mask is not None:
        mask = as_tensor(mask, "mask")
        if mask.dtype != BOOL and not is_float(mask.dtype):
            raise DTypeError(f"mask has the element type {mask.dtype}; expected bool or a float")
        _check_broadcast(mask, "mask", (*batch, queries, keys))
        inputs.append(mask)
    shape = (*batch, queries, v.shape[-1])
    return apply(Attention(shape, dtype, depth, keys, bool(causal)), *inputs).astype(result)


@operation
def take(x: Any, indices: Any, axis: int | None = 0) -> Tensor:
    """The entries of `x` at `indices` along `axis`. Negative indices count from the end."""
    if isinstance(indices, list | tuple | range):
        indices = listed(indices, "indices")
    x, indices = as_tensor(x, "x"), as_tensor(indices, "indices")
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = _axis(x, axis)
    if indices.dtype.kind not in "iu" and indices.size:
        raise DTypeError(f"indices has the element type {indices.dtype}; expected integers")
    if x.shape[axis] == 0 and indices.size:
        raise IndexRangeError(f"x has the shape {x.shape}; expected entries along axis {axis}")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if 0 in shape and indices.size:  # an empty result is not computed, so this checks the indices
        entries: Any = np.broadcast_to(elementwise("astype", 0, dtype=BOOL), (x.shape[axis],))
        current_graph().checks.append(apply(Take(indices.shape, BOOL, 0), entries, indices).node)
    return apply(Take(shape, x.dtype, axis), x, indices)


@operation
def max_pool(
    x: Any,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "channels_last",
) -> Tensor:
    """The greatest element of each window of a 1-D to 3-D image. Padding never wins."""
    x, channels_first = as_tensor(x, "x"), is_channels_first(layout)
    shape, axes = _windows(x, window, stride, padding, dilation, ceil_mode, channels_first)
    if _is_whole_image(axes):
        return as_tensor(reduce.max(x, _spatial_axes(x, channels_first), True), "x")
    return apply(MaxPool(shape, x.dtype, axes, channels_first), x)


@operation
def avg_pool(
    x: Any,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "channels_last",
    count_padding: bool = True,
) -> Tensor:
    """The mean of each window of a 1-D to 3-D image. That of integers is rounded half to even."""
    x, channels_first = as_tensor(x, "x"), is_channels_first(layout)
    if x.dtype == BOOL:
        raise DTypeError("x has the element type bool; expected floats or integers")
    shape, axes = _windows(x, window, stride, padding, dilation, ceil_mode, channels_first)
    dtype = computed_in(x.dtype)
    if not is_float(dtype):
        # Where sums stay well within 24 bits, even the quotient's ties come out right in f32.
        is_small = math.prod(axis.kernel for axis in axes) << 8 * dtype.itemsize < 1 << 22
        dtype = FLOAT32 if is_small else FLOAT64
    if _is_whole_image(axes):
        mean = reduce.mean(x, _spatial_axes(x, channels_first), True, dtype=dtype)
    else:
        mean = apply(AveragePool(shape, dtype, axes, channels_first, bool(count_padding)), x)
    return elementwise("astype" if is_float(x.dtype) else "saturating_cast", mean, dtype=x.dtype)


def _floats(value: Any, name: str) -> Tensor:
    x = as_tensor(value, name)
    if not is_float(x.dtype):
        raise DTypeError(f"{name} has the element type {x.dtype}; expected a float type")
    return x


def _matrices(value: Any, name: str) -> Tensor:
    x = _floats(value, name)
    if x.ndim < 2:
        raise ShapeError(f"{name} has the shape {x.shape}; expected at least two axes")
    return x


def _scalar(value: Any, name: str, dtype: DType) -> Tensor:
    x = Tensor(typed(to_operand(value, name), dtype))
    if x.size != 1:
        raise ShapeError(f"{name} has the shape {x.shape}; expected a single number")
    return x.reshape(())


def _axis(x: Tensor, axis: Any) -> int:
    if x.ndim == 0:
        raise ShapeError("x has the shape (); expected at least one axis")
    if isinstance(axis, tuple | list):
        raise DTypeError(f"axis is {axis!r}; expected one integer")
    return checked_axes(axis, x.ndim)[0]


def _check_broadcast(x: Tensor, name: str, shape: Shape) -> None:
    if not broadcasts_to(x.shape, shape):
        raise ShapeError(f"{name} has the shape {x.shape}; expected one that broadcasts to {shape}")


def _below_highest(x: Tensor, axis: int) -> Tensor:
    return elementwise("subtract", x.astype(computed_in(x.dtype)), reduce.max(x, axis, True))


def _over_rms(x: Tensor, epsilon: Tensor) -> Tensor:
    return elementwise("divide", x, elementwise("sqrt", reduce.mean(x * x, -1, True) + epsilon))


def _affine(y: Tensor, scale: Any, shift: Any, dtype: DType) -> Tensor:
    for function, value, name in (("multiply", scale, "scale"), ("add", shift, "shift")):
        if value is not None:
            operand = Tensor(typed(to_operand(value, name), y.dtype))
            _check_broadcast(operand, name, y.shape)
            y = elementwise(function, y, operand)
    return y.astype(dtype)


def _spatial_axes(x: Tensor, channels_first: bool) -> tuple[int, ...]:
    return tuple(range(2, x.ndim) if channels_first else range(1, x.ndim - 1))


def _is_whole_image(axes: tuple[Axis, ...]) -> bool:
    return all(a.kernel == a.span == a.size and a.outputs == 1 and not a.before for a in axes)


def _windows(
    x: Tensor,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    channels_first: bool,
) -> tuple[Shape, tuple[Axis, ...]]:
    """The shape of a pool's result, and its geometry."""
    if not 3 <= x.ndim <= 5:
        raise ShapeError(
            f"x has the shape {x.shape}; expected a batch, channels and 1 to 3 spatial axes"
        )
    image = [x.shape[axis] for axis in _spatial_axes(x, channels_first)]
    kernel = per_axis(window, "window", len(image))
    stride = kernel if stride is None else stride
    axes = window_axes(
        image, kernel, stride, padding, dilation, ceil_mode=bool(ceil_mode), kernel_name="window"
    )
    outputs = tuple(axis.outputs for axis in axes)
    return (*x.shape[:2], *outputs) if channels_first else (x.shape[0], *outputs, x.shape[-1]), axes
