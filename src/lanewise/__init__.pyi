# Written by scripts/reference.py. Operations' sources take traced values; callers see these.
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from lanewise import llm as llm
from lanewise import onnx as onnx
from lanewise.dispatch.reports import Explanation
from lanewise.base.counters import stats as stats
from lanewise.base.errors import ArgumentError as ArgumentError
from lanewise.base.errors import CompileError as CompileError
from lanewise.base.errors import DTypeError as DTypeError
from lanewise.base.errors import Error as Error
from lanewise.base.errors import FallbackWarning as FallbackWarning
from lanewise.base.errors import IndexRangeError as IndexRangeError
from lanewise.base.errors import OutOfMemoryError as OutOfMemoryError
from lanewise.base.errors import PerformanceWarning as PerformanceWarning
from lanewise.base.errors import ShapeError as ShapeError
from lanewise.base.errors import TraceError as TraceError
from lanewise.base.errors import UnsupportedError as UnsupportedError
from lanewise.dispatch.jit import jit as jit
from lanewise.dispatch.primitive import Primitive as Primitive
from lanewise.dispatch.vjp import grad as grad
from lanewise.dispatch.vjp import value_and_grad as value_and_grad
from lanewise.dispatch.vjp import vjp as vjp
from lanewise.ops.constant import constant as constant
from lanewise.ops.quantized import quantize_weights as quantize_weights
from lanewise.ops.quantized import quantized as quantized
from lanewise.targets.options import configure as configure
from lanewise.targets.options import options as options

__version__: str

# A number, a `constant`, a traced value, or an array of any library. A result is of the same kind.
Array: TypeAlias = Any
_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)

class _Operation(Protocol[_P, _R]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
    def prepare(self, *args: _P.args, **kwargs: _P.kwargs) -> Primitive:
        """Plans and compiles this call."""
    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> Explanation:
        """How this call is compiled."""

def _operation(function: Callable[_P, _R]) -> _Operation[_P, _R]: ...

__all__ = ['ArgumentError', 'CompileError', 'DTypeError', 'Error', 'FallbackWarning', 'IndexRangeError', 'OutOfMemoryError', 'PerformanceWarning', 'Primitive', 'ShapeError', 'TraceError', 'UnsupportedError', 'abs', 'absd', 'attention', 'avg_pool', 'clip', 'cond', 'configure', 'constant', 'conv', 'conv_backward_data', 'conv_backward_weights', 'elu', 'erf', 'exp', 'fori_loop', 'gelu', 'gelu_tanh', 'grad', 'group_norm', 'hardsigmoid', 'hardswish', 'jit', 'layer_norm', 'log', 'log_softmax', 'matmul', 'max', 'max_pool', 'maximum', 'mean', 'min', 'minimum', 'mish', 'options', 'quantize', 'quantize_weights', 'quantized', 'relu', 'resize', 'rms_norm', 'round', 'rounding_average', 'saturating_add', 'saturating_cast', 'saturating_sub', 'sigmoid', 'silu', 'softmax', 'softplus', 'sqrt', 'square', 'stats', 'stop_gradient', 'sum', 'take', 'tanh', 'top_k', 'value_and_grad', 'vjp', 'where', 'while_loop']

@_operation
def abs(x: Array, *, out: Array=None) -> Array:
    """The absolute value.

    >>> lw.abs(np.array([-2.0, 0.5, 3.0]))
    array([2. , 0.5, 3. ])
    """

@_operation
def absd(a: Array, b: Array, *, out: Array=None) -> Array:
    """The absolute difference. For integers it is unsigned, so it cannot wrap.

    >>> lw.absd(np.int8([-100, 3]), np.int8([100, 5]))
    array([200,   2], dtype=uint8)
    """

@_operation
def attention(q: Array, k: Array, v: Array, *, mask: Array=None, scale: Array=None, causal: bool=False, key_lengths: Array=None, out: Array=None) -> Array:
    """`softmax(q @ k.mT * scale + mask) @ v`, without ever holding all the scores.

    The shapes are `q[..., L, D]`, `k[..., S, D]` and `v[..., S, E]`, and `scale` defaults to
    `1 / sqrt(D)`. A boolean mask is true where a query may attend. With `causal`, query `i`
    attends to the keys up to `i`. A query that may attend to nothing gives zeros.

    `key_lengths` are integers that broadcast to the leading axes. Only that many keys are read,
    and with `causal` the last query lines up with the last of them.

    >>> q = k = np.zeros((3, 8))  # equal scores, so each query averages what it sees
    >>> lw.attention(q, k, np.array([[2.0], [4.0], [9.0]]), causal=True).ravel().round(3)
    array([2., 3., 5.])
    """

@_operation
def avg_pool(x: Array, window: SupportsIndex | Sequence[SupportsIndex], *, stride: SupportsIndex | Sequence[SupportsIndex] | None=None, padding: str | SupportsIndex | Sequence[SupportsIndex | Sequence[SupportsIndex]]=0, dilation: SupportsIndex | Sequence[SupportsIndex]=1, ceil_mode: bool=False, layout: str='channels_last', count_padding: bool=True, out: Array=None) -> Array:
    """The mean of each window of a 1-D to 3-D image. That of integers is rounded half to even.

    The options are those of `max_pool`. With `count_padding`, the padding counts as zeros.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.avg_pool(x, 2).ravel()
    array([0.5, 2.5])
    """

@_operation
def clip(x: Array, low: Array, high: Array, *, out: Array=None) -> Array:
    """`minimum(maximum(x, low), high)`. A bound of None does not apply.

    >>> lw.clip(np.array([-2.0, 0.5, 3.0]), 0, 1)
    array([0. , 0.5, 1. ])
    """

@_operation
def cond(predicate: Array, then: Callable[..., Any], otherwise: Callable[..., Any], *operands: Any, out: Array=None) -> Any:
    """`then(*operands) if predicate else otherwise(*operands)`. Only that one runs.

    Both return the same shapes and types. They may change their operands in place; the arrays that
    were passed in stay as they are.

    >>> lw.cond(np.array(False), lambda x: x + 1, lambda x: -x, np.array([1, 2]))
    array([-1, -2])
    """

@_operation
def conv(x: Array, w: Array, *, bias: Array=None, stride: SupportsIndex | Sequence[SupportsIndex]=1, padding: str | SupportsIndex | Sequence[SupportsIndex | Sequence[SupportsIndex]]=0, dilation: SupportsIndex | Sequence[SupportsIndex]=1, groups: SupportsIndex=1, layout: str='channels_last', algorithm: str='auto', post: Callable[..., Any] | None=None, post_args: Sequence[Any]=(), dtype: DTypeLike | None=None, out: Array=None) -> Any:
    """`post(cross-correlation of x with w + bias, *post_args)`, in one to three dimensions.

    `channels_last` takes `x[N, *spatial, C]` and `w[*kernel, C/groups, O]`; `channels_first` takes
    `x[N, C, *spatial]` and `w[O, C/groups, *kernel]`. `padding` is "same", "valid", an integer, or
    for each spatial axis an integer or `(before, after)`. `algorithm` is "auto", "direct" or
    "winograd". Weights that do not change are faster as a `constant`.

    `stride` and `dilation` are an int, or one for each spatial axis; a dilation of 1 is dense.
    "same" gives ceil(size / stride) outputs, with the odd pixel after. "winograd" raises where it
    does not apply. `bias` has an entry for each output channel.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.conv(x, np.ones((3, 1, 1)), padding=1).ravel()
    array([1., 3., 6., 5.])
    """

@_operation
def conv_backward_data(dy: Array, w: Array, x_shape: Sequence[SupportsIndex], *, bias: Array=None, stride: SupportsIndex | Sequence[SupportsIndex]=1, padding: str | SupportsIndex | Sequence[SupportsIndex | Sequence[SupportsIndex]]=0, dilation: SupportsIndex | Sequence[SupportsIndex]=1, groups: SupportsIndex=1, layout: str='channels_last', algorithm: str='auto', post: Callable[..., Any] | None=None, post_args: Sequence[Any]=(), dtype: DTypeLike | None=None, out: Array=None) -> Any:
    """The gradient of `conv(x, w)` with respect to an `x` of shape `x_shape`, given that of its
    result. The options are `conv`'s.

    This is also the transposed convolution, for which `bias` has a value for each channel of `x`,
    and both operands may be `quantized`.

    >>> dy = np.array([1.0, 2.0]).reshape(1, 2, 1)
    >>> lw.conv_backward_data(dy, np.ones((2, 1, 1)), (1, 4, 1), stride=2).ravel()
    array([1., 1., 2., 2.])
    """

@_operation
def conv_backward_weights(x: Array, dy: Array, w_shape: Sequence[SupportsIndex], *, stride: SupportsIndex | Sequence[SupportsIndex]=1, padding: str | SupportsIndex | Sequence[SupportsIndex | Sequence[SupportsIndex]]=0, dilation: SupportsIndex | Sequence[SupportsIndex]=1, groups: SupportsIndex=1, layout: str='channels_last', algorithm: str='auto', dtype: DTypeLike | None=None, out: Array=None) -> Any:
    """The gradient of `conv(x, w)` with respect to a `w` of shape `w_shape`, given that of its
    result. The options are `conv`'s. The gradient of the bias is a `sum` of `dy`.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.conv_backward_weights(x, np.ones((1, 3, 1)), (2, 1, 1)).ravel()
    array([3., 6.])
    """

@_operation
def elu(x: Array, alpha: Array=1, *, out: Array=None) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    >>> lw.elu(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.865,  0.5  ,  3.   ])
    """

@_operation
def erf(x: Array, *, out: Array=None) -> Array:
    """The error function.

    >>> lw.erf(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.995,  0.52 ,  1.   ])
    """

@_operation
def exp(x: Array, *, out: Array=None) -> Array:
    """e to the power of `x`.

    >>> lw.exp(np.array([-2.0, 0.5, 3.0])).round(3)
    array([ 0.135,  1.649, 20.086])
    """

@_operation
def fori_loop(start: Array, stop: Array, body: Callable[[Any, Any], Any], state: Any, *, out: Array=None) -> Any:
    """`for i in range(start, stop): state = body(i, state)`, and then the state.

    `i` is a traced int64, and the bounds may be traced too. `state` is as for `while_loop`.

    >>> lw.fori_loop(0, 4, lambda i, x: x + i, np.array([0, 10]))
    array([ 6, 16])
    """

@_operation
def gelu(x: Array, *, out: Array=None) -> Array:
    """`x * (1 + erf(x / sqrt(2))) / 2`.

    >>> lw.gelu(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.046,  0.346,  2.996])
    """

@_operation
def gelu_tanh(x: Array, *, out: Array=None) -> Array:
    """The approximation of `gelu` by `tanh`, as in GPT-2.

    >>> lw.gelu_tanh(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.045,  0.346,  2.996])
    """

@_operation
def group_norm(x: Array, groups: SupportsIndex, scale: Array=None, shift: Array=None, eps: float=1e-05, *, layout: str='channels_last', out: Array=None) -> Array:
    """A layer norm over all pixels of each group of neighbouring channels. `scale` and `shift`
    have a value for each channel.

    >>> x = np.array([[[1.0, 3.0, 50.0, 10.0]]])  # one pixel with four channels
    >>> lw.group_norm(x, groups=2).round(3)
    array([[[-1.,  1.,  1., -1.]]])
    """

@_operation
def hardsigmoid(x: Array, alpha: Array=1 / 6, beta: Array=0.5, *, out: Array=None) -> Array:
    """`clip(alpha * x + beta, 0, 1)`.

    >>> lw.hardsigmoid(np.array([-2.0, 0.5, 3.0])).round(3)
    array([0.167, 0.583, 1.   ])
    """

@_operation
def hardswish(x: Array, alpha: Array=1 / 6, beta: Array=0.5, *, out: Array=None) -> Array:
    """`x * hardsigmoid(x, alpha, beta)`.

    >>> lw.hardswish(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.333,  0.292,  3.   ])
    """

@_operation
def layer_norm(x: Array, scale: Array=None, shift: Array=None, eps: float=1e-05, *, out: Array=None) -> Array:
    """`(x - mean) / sqrt(variance + eps) * scale + shift`, over the last axis.

    >>> lw.layer_norm(np.array([1.0, 2.0, 6.0])).round(3)
    array([-0.926, -0.463,  1.389])
    """

@_operation
def log(x: Array, *, out: Array=None) -> Array:
    """The natural logarithm.

    >>> lw.log(np.array([1.0, 10.0])).round(3)
    array([0.   , 2.303])
    """

@_operation
def log_softmax(x: Array, axis: SupportsIndex=-1, *, out: Array=None) -> Array:
    """`x - log(sum(exp(x)))` along `axis`, without overflow.

    >>> lw.log_softmax(np.array([1000.0, 1001.0])).round(3)
    array([-1.313, -0.313])
    """

@_operation
def matmul(a: Array, b: Array, *, bias: Array=None, post: Callable[..., Any] | None=None, post_args: Sequence[Any]=(), dtype: DTypeLike | None=None, out: Array=None) -> Any:
    """`post(a @ b + bias, *post_args)`, with the ranks and broadcasting of `np.matmul`.

    `post` is an element-wise function, which runs on each tile while it is in cache. Weights that
    do not change are faster as a `constant`. Floats accumulate in f32 or f64, and 8-bit integers
    exactly in int32. `dtype` or `out` sets the result's type. Wider integers and bool have
    NumPy's result types, and take no `bias` or `post`.

    `bias` and the arrays in `post_args` broadcast against the result.

    >>> w = lw.constant(np.array([[1.0, -1.0], [2.0, -2.0]]))
    >>> lw.matmul(np.ones((1, 2)), w, bias=np.array([0.5, 0.5]), post=lw.relu)
    array([[3.5, 0. ]])
    """

@_operation
def max(x: Array, axis: SupportsIndex | Sequence[SupportsIndex] | None=None, keepdims: bool=False, *, out: Array=None) -> Array:
    """The greatest element over `axis`, by default over all. NaN propagates.

    >>> lw.max(np.array([[1, 2], [3, 4]]), axis=1)
    array([2, 4])
    """

@_operation
def max_pool(x: Array, window: SupportsIndex | Sequence[SupportsIndex], *, stride: SupportsIndex | Sequence[SupportsIndex] | None=None, padding: str | SupportsIndex | Sequence[SupportsIndex | Sequence[SupportsIndex]]=0, dilation: SupportsIndex | Sequence[SupportsIndex]=1, ceil_mode: bool=False, layout: str='channels_last', out: Array=None) -> Array:
    """The greatest element of each window of a 1-D to 3-D image. Padding never wins.

    The stride defaults to the window. The other options are as in `conv`.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.max_pool(x, 2).ravel()
    array([1., 3.])
    """

@_operation
def maximum(a: Array, b: Array, *, out: Array=None) -> Array:
    """The greater of the two. NaN propagates.

    >>> lw.maximum(np.array([-2.0, 0.5, 3.0]), 1)
    array([1., 1., 3.])
    """

@_operation
def mean(x: Array, axis: SupportsIndex | Sequence[SupportsIndex] | None=None, keepdims: bool=False, *, dtype: DTypeLike | None=None, out: Array=None) -> Array:
    """The mean over `axis`, by default over all. That of integers is float64.

    >>> lw.mean(np.array([[1, 2], [3, 4]]), axis=1)
    array([1.5, 3.5])
    """

@_operation
def min(x: Array, axis: SupportsIndex | Sequence[SupportsIndex] | None=None, keepdims: bool=False, *, out: Array=None) -> Array:
    """The least element over `axis`, by default over all. NaN propagates.

    >>> lw.min(np.array([[1, 2], [3, 4]]), axis=1)
    array([1, 3])
    """

@_operation
def minimum(a: Array, b: Array, *, out: Array=None) -> Array:
    """The lesser of the two. NaN propagates.

    >>> lw.minimum(np.array([-2.0, 0.5, 3.0]), 1)
    array([-2. ,  0.5,  1. ])
    """

@_operation
def mish(x: Array, *, out: Array=None) -> Array:
    """`x * tanh(softplus(x))`.

    >>> lw.mish(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.253,  0.375,  2.987])
    """

@_operation
def quantize(x: Array, scale: Array, zero_point: Array=0, dtype: DTypeLike=np.int8, *, out: Array=None) -> Array:
    """`x / scale`, rounded half to even, plus the zero point, and held within `dtype`.

    The zero point must fit `dtype`.

    >>> lw.quantize(np.array([-1.0, 0.26, 50.0]), 0.25)
    array([ -4,   1, 127], dtype=int8)
    """

@_operation
def relu(x: Array, slope: Array=0, *, out: Array=None) -> Array:
    """`x` where it is positive, and `slope * x` elsewhere.

    >>> lw.relu(np.array([-2.0, 0.5, 3.0]), slope=0.25)
    array([-0.5,  0.5,  3. ])
    """

@_operation
def resize(x: Array, size: SupportsIndex | Sequence[SupportsIndex], *, mode: str='linear', antialias: bool=False, layout: str='channels_last', out: Array=None) -> Array:
    """A batch of 1-D to 3-D images at another `size`, with half-pixel centres.

    `mode` is "nearest", "linear" or "cubic". With `antialias`, the filter widens as the image
    shrinks. Integers are rounded to the nearest, and saturate.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.resize(x, (2,)).ravel()
    array([0.5, 2.5])
    """

@_operation
def rms_norm(x: Array, scale: Array=None, eps: float=1e-05, *, out: Array=None) -> Array:
    """`x / sqrt(mean(x**2) + eps) * scale`, over the last axis.

    >>> lw.rms_norm(np.array([3.0, 4.0])).round(3)
    array([0.849, 1.131])
    """

@_operation
def round(x: Array, *, out: Array=None) -> Array:
    """The nearest whole number, with halves going to the even one. The type stays.

    >>> lw.round(np.array([0.5, 1.5, 2.6]))
    array([0., 2., 3.])
    """

@_operation
def rounding_average(a: Array, b: Array, *, out: Array=None) -> Array:
    """`(a + b + 1) >> 1` of integers, computed without overflow.

    >>> lw.rounding_average(np.uint8([1, 255]), np.uint8([2, 255]))
    array([  2, 255], dtype=uint8)
    """

@_operation
def saturating_add(a: Array, b: Array, *, out: Array=None) -> Array:
    """The sum of integers, held within the range of their type.

    >>> lw.saturating_add(np.uint8([100, 200]), 100)
    array([200, 255], dtype=uint8)
    """

@_operation
def saturating_cast(x: Array, dtype: DTypeLike, *, out: Array=None) -> Array:
    """`x` held within the range of `dtype`. Floats round half to even, and NaN becomes 0.

    >>> lw.saturating_cast(np.array([-5.0, 2.5, 300.0]), np.uint8)
    array([  0,   2, 255], dtype=uint8)
    """

@_operation
def saturating_sub(a: Array, b: Array, *, out: Array=None) -> Array:
    """The difference of integers, held within the range of their type.

    >>> lw.saturating_sub(np.uint8([50, 200]), 100)
    array([  0, 100], dtype=uint8)
    """

@_operation
def sigmoid(x: Array, *, out: Array=None) -> Array:
    """`1 / (1 + exp(-x))`.

    >>> lw.sigmoid(np.array([-2.0, 0.5, 3.0])).round(3)
    array([0.119, 0.622, 0.953])
    """

@_operation
def silu(x: Array, alpha: Array=1, *, out: Array=None) -> Array:
    """`x * sigmoid(alpha * x)`, also called swish.

    >>> lw.silu(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.238,  0.311,  2.858])
    """

@_operation
def softmax(x: Array, axis: SupportsIndex=-1, *, out: Array=None) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow.

    >>> lw.softmax(np.array([1000.0, 1001.0])).round(3)
    array([0.269, 0.731])
    """

@_operation
def softplus(x: Array, beta: Array=1, *, out: Array=None) -> Array:
    """`log(1 + exp(beta * x)) / beta`.

    >>> lw.softplus(np.array([-2.0, 0.5, 3.0])).round(3)
    array([0.127, 0.974, 3.049])
    """

@_operation
def sqrt(x: Array, *, out: Array=None) -> Array:
    """The square root.

    >>> lw.sqrt(np.array([4.0, 9.0]))
    array([2., 3.])
    """

@_operation
def square(x: Array, *, out: Array=None) -> Array:
    """`x * x`.

    >>> lw.square(np.array([-2.0, 0.5, 3.0]))
    array([4.  , 0.25, 9.  ])
    """

@_operation
def stop_gradient(x: Array, *, out: Array=None) -> Any:
    """A copy of an array, or of a tuple, list or dict of them. Gradients take it for a constant.

    >>> lw.grad(lambda x: (x * lw.stop_gradient(x)).sum())(np.array([1.0, 3.0]))
    array([1., 3.])
    """

@_operation
def sum(x: Array, axis: SupportsIndex | Sequence[SupportsIndex] | None=None, keepdims: bool=False, *, dtype: DTypeLike | None=None, out: Array=None) -> Array:
    """The sum over `axis`, by default over all. Small integers are summed in 64 bits.

    >>> lw.sum(np.array([[1, 2], [3, 4]]), axis=0)
    array([4, 6])
    """

@_operation
def take(x: Array, indices: Array, axis: SupportsIndex | None=0, *, out: Array=None) -> Array:
    """The entries of `x` at `indices` along `axis`. Negative indices count from the end.

    >>> lw.take(np.array([10, 20, 30]), [2, -3])
    array([30, 10])
    """

@_operation
def tanh(x: Array, *, out: Array=None) -> Array:
    """The hyperbolic tangent.

    >>> lw.tanh(np.array([-2.0, 0.5, 3.0])).round(3)
    array([-0.964,  0.462,  0.995])
    """

@_operation
def top_k(x: Array, k: SupportsIndex, axis: SupportsIndex=-1, *, largest: bool=True, out: Array=None) -> tuple[Array, Array]:
    """The `k` largest or smallest values along `axis`, the most extreme first, and their indices.

    Of equal values the lower index comes first. NaN counts as the largest value.

    >>> lw.top_k(np.array([3, 9, 1, 7]), 2)
    (array([9, 7]), array([1, 3]))
    """

@_operation
def where(condition: Array, x: Array, y: Array, *, out: Array=None) -> Array:
    """`x` where `condition` is true, and `y` elsewhere.

    >>> x = np.array([-2.0, 0.5, 3.0])
    >>> lw.where(x > 0, x, 9)
    array([9. , 0.5, 3. ])
    """

@_operation
def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any, *, out: Array=None) -> Any:
    """`while condition(state): state = body(state)`, and then the state.

    `state` is an array or a number, or a tuple, list or dict of them. `body` returns the same
    shapes and types, and may change its state in place; the arrays that were passed in stay as
    they are.

    A Python number takes the type that it meets. The loop runs inside the one native call.

    >>> lw.while_loop(lambda x: x.max() < 100, lambda x: 2 * x, np.array([1, 3]))
    array([ 64, 192])
    """
