"""Loads an ONNX file in each runtime. A runtime is imported only then, since that is timed too."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.runner.cases import threads

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]


def lanewise(path: Path, precision: str | None = None) -> Run:
    import lanewise as lw

    return lw.onnx.load(path, **({"precision": precision} if precision else {})).run


def onnxruntime(path: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads(), 3
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def openvino(path: Path) -> Run:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_dict()
