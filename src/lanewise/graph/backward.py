"""The operations that only training uses. Those of convolution are in convolution.py,
and that of attention is beside its forward one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.graph.operation import ArrayType, Operation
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


@dataclass(frozen=True)
class NormGradients(Operation):
    """`post` of the result of `backward`, and the gradients of a scale and a shift along the last
    axis. Its inputs are those of `backward`, and then the others of `post`."""

    name: ClassVar[str] = "norm_gradients"

    backward: LayerNormBackward | RmsNormBackward
    keeps_zeros: bool  # whether a dy of 0 adds 0 beside a NaN or an infinity
    post: Formula  # a trace has no terms here; schedule/endings.py adds them

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        shape, dtype = self.backward.shape, self.backward.dtype
        vector = ArrayType(shape[-1:], dtype)
        return ArrayType(shape, self.post.dtypes[self.post.outputs[0]]), vector, vector


class MaxPoolWinners(Pool):
    """For each window, the number in the flattened image of its first greatest pixel or its last
    NaN, or -1 if it is all padding. `dtype` is int32 or int64."""

    name: ClassVar[str] = "max_pool_winners"


class MaxPoolBackward(Pool):
    """Its inputs are dy and the winners. Each pixel sums the dy of the windows that it won."""

    name: ClassVar[str] = "max_pool_backward"


class MaxPoolGradient(Pool):
    """Its inputs are dy and x. It is `MaxPoolBackward` of x's `MaxPoolWinners`."""

    name: ClassVar[str] = "max_pool_gradient"


class EnlargeBackward(Pool):
    """The sums of windows that tile the image."""

    name: ClassVar[str] = "enlarge_backward"


class SumPoolBackward(Pool):
    """Its input is dy. Each pixel sums the dy of the windows that hold it."""

    name: ClassVar[str] = "sum_pool_backward"
