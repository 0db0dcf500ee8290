"""The operations that only gradients use. Those of convolution are in convolution.py,
and that of attention is beside its forward one."""

from __future__ import annotations

from typing import ClassVar

from lanewise.graph.records import Normalize, Pool


class SoftmaxBackward(Normalize):
    """Its inputs are dy and the softmax's result."""

    name: ClassVar[str] = "softmax_backward"


class LogSoftmaxBackward(Normalize):
    """Its inputs are dy and the log-softmax's result."""

    name: ClassVar[str] = "log_softmax_backward"


class LayerNormBackward(Normalize):
    """Its inputs are dy, x and the scale, and then either a scalar epsilon, or each line's mean
    and reciprocal standard deviation. All broadcast to `shape`."""

    name: ClassVar[str] = "layer_norm_backward"


class RmsNormBackward(Normalize):
    """Its inputs are dy, x, the scale and a scalar epsilon. All broadcast to `shape`."""

    name: ClassVar[str] = "rms_norm_backward"


class MaxPoolBackward(Pool):
    """Its inputs are dy and x. The first of a window's greatest elements, or its last NaN, takes
    the window's gradient."""

    name: ClassVar[str] = "max_pool_backward"


class AveragePoolBackward(Pool):
    """Its input is dy. `shape` is the image's."""

    name: ClassVar[str] = "avg_pool_backward"
