"""ONNX models, each compiled into one native call."""

from lanewise import __version__ as __version__
from lanewise.onnx.bindings import IOBinding, OrtValue
from lanewise.onnx.custom import operator
from lanewise.onnx.model import Model, load
from lanewise.onnx.providers import get_available_providers, get_device
from lanewise.onnx.session import InferenceSession, NodeArg
from lanewise.onnx.session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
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
