"""ONNX models, each compiled into one native call."""

from lanewise.onnx.model import Model, load
from lanewise.onnx.structure import ModelError, Port

__all__ = ["Model", "ModelError", "Port", "load"]
