"""Array kernels, fused with your functions and compiled at run time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lanewise.base.version import VERSION as _VERSION
from lanewise.runtime.locks import compile_lock as _compile_lock

if TYPE_CHECKING:
    from lanewise.api.constant import constant
    from lanewise.api.control import configure, options
    from lanewise.api.conv import conv, conv_backward_data, conv_backward_weights
    from lanewise.api.elementwise import (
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
    from lanewise.api.jit import jit
    from lanewise.api.matmul import matmul
    from lanewise.api.nn import (
        attention,
        avg_pool,
        layer_norm,
        log_softmax,
        max_pool,
        rms_norm,
        softmax,
        take,
    )
    from lanewise.api.primitive import Primitive
    from lanewise.api.quantized import quantized
    from lanewise.api.reduce import max, mean, min, sum
    from lanewise.api.vjp import vjp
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

__version__ = _VERSION

# Each module is imported when one of its names is first used.
_NAMES = {
    "api.constant": "constant",
    "api.control": "configure options",
    "api.conv": "conv conv_backward_data conv_backward_weights",
    "api.elementwise": (
        "abs absd clip elu erf exp gelu gelu_tanh hardsigmoid hardswish log maximum minimum "
        "mish quantize relu round rounding_average saturating_add saturating_cast "
        "saturating_sub sigmoid silu softplus sqrt square tanh where"
    ),
    "api.jit": "jit",
    "api.matmul": "matmul",
    "api.nn": "attention avg_pool layer_norm log_softmax max_pool rms_norm softmax take",
    "api.primitive": "Primitive",
    "api.quantized": "quantized",
    "api.reduce": "max mean min sum",
    "api.vjp": "vjp",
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
