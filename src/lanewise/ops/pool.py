"""Max and average pooling."""

from __future__ import annotations

import math
from typing import Any

from lanewise.base.errors import DTypeError
from lanewise.graph.dtypes import BOOL, FLOAT32, FLOAT64, computed_in, is_float
from lanewise.graph.geometry import Axis, is_channels_first, pool_windows, spatial_axes
from lanewise.graph.nodes import current_graph
from lanewise.graph.records import AveragePool, MaxPool, Pool
from lanewise.ops import reduce
from lanewise.ops.public import operation
from lanewise.ops.rules import apply, gradient
from lanewise.ops.tensor import Tensor, as_tensor, elementwise

__all__ = ["avg_pool", "max_pool"]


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
    """The greatest element of each window of a 1-D to 3-D image. Padding never wins.

    The stride defaults to the window. The other options are as in `conv`.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.max_pool(x, 2).ravel()
    array([1., 3.])
    """
    x, channels_first = as_tensor(x, "x"), is_channels_first(layout)
    shape, axes = pool_windows(
        x.shape, window, stride, padding, dilation, ceil_mode, channels_first
    )
    # The gradient of `max` would be shared among equal elements, where a pool's goes to the first.
    if _is_whole_image(axes) and not current_graph().state.differentiates:
        return as_tensor(reduce.max(x, spatial_axes(x.ndim, channels_first), True), "x")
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
    """The mean of each window of a 1-D to 3-D image. That of integers is rounded half to even.

    The options are those of `max_pool`. With `count_padding`, the padding counts as zeros.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.avg_pool(x, 2).ravel()
    array([0.5, 2.5])
    """
    x, channels_first = as_tensor(x, "x"), is_channels_first(layout)
    if x.dtype == BOOL:
        raise DTypeError("x has the element type bool; expected floats or integers")
    shape, axes = pool_windows(
        x.shape, window, stride, padding, dilation, ceil_mode, channels_first
    )
    dtype = computed_in(x.dtype)
    if not is_float(dtype):
        # Where sums stay well within 24 bits, even the quotient's ties come out right in f32.
        is_small = math.prod(axis.kernel for axis in axes) << 8 * dtype.itemsize < 1 << 22
        dtype = FLOAT32 if is_small else FLOAT64
    if _is_whole_image(axes):
        mean = reduce.mean(x, spatial_axes(x.ndim, channels_first), True, dtype=dtype)
    else:
        mean = apply(AveragePool(shape, dtype, axes, channels_first, bool(count_padding)), x)
    return elementwise("astype" if is_float(x.dtype) else "saturating_cast", mean, dtype=x.dtype)


@gradient(MaxPool)
def _max_pool_gradient(pool: Pool, g: Tensor, y: Tensor, x: Tensor) -> Any:
    from lanewise.ops.backward.pools import max_pool_gradient  # which only gradients need

    return [max_pool_gradient(g, x, pool.axes, pool.channels_first)]


@gradient(AveragePool)
def _avg_pool_gradient(pool: Pool, g: Tensor, y: Tensor, x: Tensor) -> Any:
    from lanewise.ops.backward.pools import avg_pool_gradient  # which only gradients need

    return [avg_pool_gradient(g, x.shape, pool.axes, pool.channels_first, pool.counts_padding)]


def _is_whole_image(axes: tuple[Axis, ...]) -> bool:
    return all(a.kernel == a.span == a.size and a.outputs == 1 and not a.before for a in axes)
