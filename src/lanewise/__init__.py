"""Array kernels, fused with your functions and compiled at run time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lanewise.base.version import VERSION as _VERSION
from lanewise.runtime.system.locks import compile_lock as _compile_lock

if TYPE_CHECKING:
    from lanewise.base.counters import stats
    from lanewise.base.errors import (
        ArgumentError,
        CompileError,
        DTypeError,
        Error,
        FallbackWarning,
        IndexRangeError,
        OutOfMemoryError,
        ShapeError,
        TraceError,
        UnsupportedError,
    )
    from lanewise.dispatch.jit import jit
    from lanewise.dispatch.primitive import Primitive
    from lanewise.dispatch.vjp import vjp
    from lanewise.ops.constant import constant
    from lanewise.ops.conv import conv, conv_backward_data, conv_backward_weights
    from lanewise.ops.elementwise import (
        abs,
        absd,
        clip,
        elu,
        erf,
        exp,
        gelu,
        gelu_tanh,
        hardsigmoid,
        hardswish,
        log,
        maximum,
        minimum,
        mish,
        quantize,
        relu,
        round,
        rounding_average,
        saturating_add,
        saturating_cast,
        saturating_sub,
        sigmoid,
        silu,
        softplus,
        sqrt,
        square,
        tanh,
        where,
    )
    from lanewise.ops.matmul import matmul
    from lanewise.ops.nn import (
        attention,
        avg_pool,
        layer_norm,
        log_softmax,
        max_pool,
        rms_norm,
        softmax,
        take,
    )
    from lanewise.ops.quantized import quantized
    from lanewise.ops.reduce import max, mean, min, sum
    from lanewise.targets.control import configure, options

__version__ = _VERSION

# Each module is imported when one of its names is first used.
_NAMES = {
    "ops.constant": "constant",
    "targets.control": "configure options",
    "ops.conv": "conv conv_backward_data conv_backward_weights",
    "ops.elementwise": (
        "abs absd clip elu erf exp gelu gelu_tanh hardsigmoid hardswish log maximum minimum "
        "mish quantize relu round rounding_average saturating_add saturating_cast "
        "saturating_sub sigmoid silu softplus sqrt square tanh where"
    ),
    "dispatch.jit": "jit",
    "ops.matmul": "matmul",
    "ops.nn": "attention avg_pool layer_norm log_softmax max_pool rms_norm softmax take",
    "dispatch.primitive": "Primitive",
    "ops.quantized": "quantized",
    "ops.reduce": "max mean min sum",
    "dispatch.vjp": "vjp",
    "base.counters": "stats",
    "base.errors": (
        "ArgumentError CompileError DTypeError Error FallbackWarning IndexRangeError "
        "OutOfMemoryError ShapeError TraceError UnsupportedError"
    ),
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = [
    "ArgumentError",
    "CompileError",
    "DTypeError",
    "Error",
    "FallbackWarning",
    "IndexRangeError",
    "OutOfMemoryError",
    "Primitive",
    "ShapeError",
    "TraceError",
    "UnsupportedError",
    "abs",
    "absd",
    "attention",
    "avg_pool",
    "clip",
    "configure",
    "constant",
    "conv",
    "conv_backward_data",
    "conv_backward_weights",
    "elu",
    "erf",
    "exp",
    "gelu",
    "gelu_tanh",
    "hardsigmoid",
    "hardswish",
    "jit",
    "layer_norm",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mish",
    "options",
    "quantize",
    "quantized",
    "relu",
    "rms_norm",
    "round",
    "rounding_average",
    "saturating_add",
    "saturating_cast",
    "saturating_sub",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "stats",
    "sum",
    "take",
    "tanh",
    "vjp",
    "where",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__", "onnx"]


def _load(name: str) -> Any:
    if name != "onnx" and name not in _MODULE_OF:
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
    with _compile_lock:  # a fork in the middle of an import would hang the child
        if name == "onnx":
            return import_module("lanewise.onnx")
        value = globals()[name] = getattr(import_module(f"lanewise.{_MODULE_OF[name]}"), name)
    return value


if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name
    __getattr__ = _load
