"""The operations that only gradients use. Those of convolution are in convolution.py."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.graph.operation import ArrayType, Operation
from lanewise.graph.records import Attention, Normalize, Pool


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


@dataclass(frozen=True)
class AttentionBackward(Operation):
    """Its inputs are those of `forward`, and then dy. Its results are the gradients of q, k and v,
    each with all of the batch axes."""

    name: ClassVar[str] = "attention_backward"

    forward: Attention

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        batch, dtype = self.forward.shape[:-2], self.forward.dtype
        return [ArrayType((*batch, *each.shape[-2:]), dtype) for each in inputs[:3]]

    @property
    def flops(self) -> int:
        forward = self.forward
        widths = forward.depth + forward.shape[-1]
        return (
            forward.flops * (2 * widths + forward.depth) // widths
            if math.prod(forward.shape)
            else 0
        )
