"""Whether the models give ONNX Runtime's results, from each exporter and in each form.

A row has our error, and ONNX Runtime's own between its optimisations on and off. Each is the worst
output's root mean square difference over its root mean square. Ours is to the nearer of the two.
Where both run the same kernels its own is 0, though quantisation makes whole steps of last bits.
A model is then "close" if its error is like that which the last bit of each weight makes there.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime

import lanewise as lw
from benchmarks.runner.cases import Measure
from benchmarks.workloads import onnx_models as models

# An error passes below a few times theirs, or below what the rounding of f32 explains.
FACTOR = 3
FLOOR = 2e-5


def all_names():
    bases = [*models.PUBLISHED, *models.EXPORTED, *[f"{name}.dynamo" for name in models.EXPORTED]]
    return bases + [f"{base}.{form}" for base in bases for form in models.DERIVED]


def theirs(path, feeds, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def nudged(path):
    """The model with each float weight moved by one unit in the last place, up or down."""
    model, rng = onnx.load(path), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
            array = onnx.numpy_helper.to_array(tensor)
            is_exact = array == np.rint(array)  # such as an exponent, or the scales of a Resize
            moved = np.nextafter(array, array * rng.choice([0, 2], array.shape).astype(array.dtype))
            kept = np.where(is_exact, array, moved)
            tensor.CopyFrom(onnx.numpy_helper.from_array(kept, tensor.name))
    return model.SerializeToString()


def error(results, expected):
    worst = 0.0
    for got, want in zip(results, expected, strict=True):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return np.inf
        got, want = got.astype(np.float64), want.astype(np.float64)
        if not np.array_equal(np.isfinite(got), np.isfinite(want)):
            return np.inf
        got, want = got[np.isfinite(want)], want[np.isfinite(want)]
        worst = max(worst, np.linalg.norm(got - want) / (np.linalg.norm(want) or 1))
    return worst


def brief(exception):
    return " ".join(str(exception).split())[:300] or type(exception).__name__


def verdict(name):
    levels = onnxruntime.GraphOptimizationLevel
    try:
        path, feeds = models.make(name)
        plain = theirs(path, feeds, levels.ORT_DISABLE_ALL)
        optimised = theirs(path, feeds, levels.ORT_ENABLE_ALL)
    except Exception as exception:
        return f"skipped  it cannot be made, or ONNX Runtime does not run it: {brief(exception)}"
    try:
        results = list(lw.onnx.load(path, threads=1).run(feeds).values())
    except lw.Error as exception:
        return f"FAILS    {brief(exception)}"
    ours, own = min(error(results, plain), error(results, optimised)), error(optimised, plain)
    figures = f"{ours:.1e}, and its own {own:.1e}"
    if ours < np.inf and ours <= max(FACTOR * own, FLOOR):
        return f"agrees   {figures}"
    noise = error(theirs(nudged(path), feeds, levels.ORT_DISABLE_ALL), plain)
    word = "close" if ours <= FACTOR * noise < np.inf else "DIFFERS"
    return f"{word:9}{figures}; from last bits {noise:.1e}"


def _figures(name: str) -> dict[str, str]:
    words = verdict(name)
    if words[0].isupper():
        raise RuntimeError(words)
    return {"Verdict": " ".join(words.split())}


def measures() -> Iterator[Measure]:
    return (Measure(name, partial(_figures, name)) for name in all_names())
