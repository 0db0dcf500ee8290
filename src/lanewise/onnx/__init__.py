"""ONNX models, each compiled into one native call."""

import lanewise
from lanewise.onnx.bindings import IOBinding, OrtValue
from lanewise.onnx.custom import operator
from lanewise.onnx.model import Model, load
from lanewise.onnx.session import InferenceSession, NodeArg
from lanewise.onnx.session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from lanewise.onnx.structure import ModelError, ModelMetadata, Port

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Model",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "Port",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "load",
    "operator",
    "set_default_logger_severity",
]


def __getattr__(name: str) -> str:
    if name == "__version__":  # which scripts for ONNX Runtime print
        return str(lanewise.__version__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
