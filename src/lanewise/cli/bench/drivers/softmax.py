"""`--softmax`. The backward pass starts from the source, where oneDNN's starts from the result."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Near, tensor
from lanewise.cli.bench.layouts import check_axis, is_integer
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import parse_tensor_problem
from lanewise.cli.bench.values import Values, drawn_from

# benchdnn's tolerances, in epsilons of the type that is computed in.
_RELATIVE_ERROR = 10
_LOG_FACTOR = 5
_BACKWARD_FACTOR = 4
# So large that exp overflows unless the maximum is taken off first.
_LOGITS = drawn_from(*np.arange(88, 96.25, 0.25))


def build(case: Case) -> Computation:
    (shape,), axis, algorithm = case.problem.shapes, case.option("axis"), case.option("alg")
    check_axis(axis, shape)
    src = tensor("src", shape, case.option("sdt"), case.option("stag"), values=_LOGITS)
    dst = tensor("dst", shape, case.option("ddt"), case.option("dtag"), like=src)
    is_log, clears_nan = algorithm == "LOGSOFTMAX", algorithm == "SOFTMAX_INF_AS_ZERO"
    if clears_nan and case.is_forward:
        src.values = _with_a_masked_line(shape[axis], src.layout.strides[axis])

    def function(x: Any) -> Any:
        y = lw.log_softmax(x, axis) if is_log else lw.softmax(x, axis)
        # Zeros, not NaN, for a row that is all -inf.
        return lw.where(np.isnan(y), 0.0, y) if clears_nan else y

    def logarithm(x: Array) -> Any:
        shifted = x - x.max(axis, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))

    def reference(x: Array) -> Near:
        y, factor = (logarithm(x), _LOG_FACTOR) if is_log else (np.exp(logarithm(x)), 1)
        y = np.where((x == -np.inf).all(axis, keepdims=True), 0.0, y)
        # A logarithm near 0 has the absolute error of the sum that it is taken of.
        return Near(y, factor * np.maximum(_RELATIVE_ERROR * np.abs(y), 1))

    def gradient(x: Array, dy: Array) -> Near:
        y = np.exp(logarithm(x))
        terms = dy if is_log else dy * y
        size = np.abs(terms) + y * np.abs(terms).sum(axis, keepdims=True)
        dx = terms - y * terms.sum(axis, keepdims=True)
        return Near(dx, _BACKWARD_FACTOR * _RELATIVE_ERROR * size)

    shared: dict[str, Any] = {
        "rounds_once": True,
        "independent": [other for other in range(len(shape)) if other != axis],
        "zeros_are_normal": is_integer(dst.dtype) or not (case.is_forward or shape[axis] > 1),
    }
    if not case.is_forward:
        return Computation(function, gradient, [src], [src.gradient()], dst.gradient(), **shared)
    shared |= {"quantized": ("src", "dst"), "scales_result": True}
    return Computation(function, reference, [src], [dst], **shared)


def _with_a_masked_line(length: int, stride: int) -> Values:
    """Logits whose first line is all -inf, if there are other lines."""

    def make(random: np.random.Generator, count: int) -> Array:
        logits = _LOGITS(random, count)
        if 2 * length <= count:
            logits[: length * stride : stride] = -np.inf
        return logits

    return make


_ALGORITHM = o.algorithm(
    "",
    *("SOFTMAX", "LOGSOFTMAX", "SOFTMAX_INF_AS_ZERO"),
    softmax_accurate="SOFTMAX",
    softmax_log="LOGSOFTMAX",
)
_OPTIONS = (
    *(o.DIRECTION, o.dtype("sdt"), o.dtype("ddt"), o.tag("stag", "abx"), o.tag("dtag")),
    *(_ALGORITHM, o.count("axis", 1), o.BATCH, *o.ATTRIBUTES, o.INPLACE),
)
DRIVER = o.Driver(
    "softmax", parse_tensor_problem, _OPTIONS, build, "--dir=FWD_D,BWD_D --axis=1 64x1000"
)
