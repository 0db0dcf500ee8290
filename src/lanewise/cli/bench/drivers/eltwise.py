"""`--eltwise`."""

from typing import Any

import numpy as np

from lanewise.cli.bench.form import Computation, tensor
from lanewise.cli.bench.layouts import DType, is_integer
from lanewise.cli.bench.outcome import invalid_case
from lanewise.cli.bench.reference.compare import Expected, rounded
from lanewise.cli.bench.reference.eltwise import FUNCTIONS, SLOPES
from lanewise.cli.bench.reference.post_ops import overflowed
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.attributes import parse_eltwise_algorithm
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import parse_tensor_problem
from lanewise.cli.bench.values import Values, drawn_from
from lanewise.cli.bench.workloads import epilogue
from lanewise.cli.bench.workloads.functions import stage_function

# The errors allowed, relative to the result. They are benchdnn's, but for f64, where the
# reference is no more precise than the kernel.
_TOLERANCES = {"float64": 1e-12, "float32": 4e-6, "float16": 2**-10, "bfloat16": 2**-7}
_TEN_TIMES_LOOSER = ("elu", "gelu_tanh", "log", "mish", "soft_relu", "swish", "tanh")
_NEAR_ZERO = 1e-5
# Where a formula cancels, the tolerance is absolute too.
_CANCEL_FORWARD = ("hardsigmoid", "hardswish", "linear")
# Below -1, 1 + erf cancels too, and benchdnn allows gelu_erf an absolute 4e-6. Lanewise promises
# more, and is held to that.
_GELU_TAIL_ERROR = 5e-8
_CANCEL_BACKWARD = {*_TEN_TIMES_LOOSER, "gelu_erf", "hardswish", "logistic"} - {"log", "soft_relu"}
# At a corner of these, the slope of either side is right.
_CORNERED = ("clip", "clip_v2", "elu", "hardsigmoid", "hardswish", "relu")
_CORNER_WIDTH = 4  # in epsilons of the type that is computed in


def build(case: Case) -> Computation:
    (shape,), algorithm, tag = case.problem.shapes, case.option("alg"), case.option("tag")
    src, dst = (tensor(name, shape, case.option("dt"), tag) for name in ("src", "dst"))
    compute = epilogue.compute_type(src.dtype)
    alpha, beta = case.option("alpha"), case.option("beta")
    stage = kind, parameters = epilogue.checked_eltwise_stage(algorithm, alpha, beta, compute)
    src.values = inputs = _hard_values(stage, with_infinities=kind == "log" and case.is_forward)

    def function(x: Any) -> Any:
        return stage_function(kind)(x, *parameters)  # captured floats are run-time values

    def reference(x: Array) -> Expected:
        values = overflowed(FUNCTIONS[kind](x, *parameters), compute)
        absolute = np.maximum(np.abs(x), 1) if kind in _CANCEL_FORWARD else 0.0
        slack = _slack(values, absolute, kind, src.dtype)
        if kind == "gelu_erf" and src.dtype == np.float32:
            slack = np.where(x < -1, np.maximum(slack, _GELU_TAIL_ERROR), slack)
        return Expected(values, slack)

    def gradient(x: Array, dy: Array) -> list[Expected]:
        step = _CORNER_WIDTH * np.finfo(compute).eps * np.maximum(np.abs(x), 1)
        absolute = np.abs(dy) if kind in _CANCEL_BACKWARD else 0.0
        points = [x, x - step, x + step] if algorithm in _CORNERED else [x]
        slopes = (overflowed(SLOPES[algorithm](point, *parameters), compute) for point in points)
        accepted = (overflowed(slope * dy, compute) for slope in slopes)
        return [Expected(dx, _slack(dx, absolute, kind, src.dtype)) for dx in accepted]

    if case.is_forward:
        return Computation(function, reference, [src], [dst], elementwise=True)
    if algorithm == "round" or is_integer(src.dtype):
        raise invalid_case(f"{algorithm} in {case.option('dt')} has no gradient")
    if from_dst := algorithm.endswith("_dst"):
        src.values = lambda *draw: FUNCTIONS[kind](rounded(inputs(*draw), src.dtype), *parameters)
    # Nothing below 1: that would bring a slope which overflows in f32 back into range.
    dx, dy = src.gradient(), dst.gradient(drawn_from(-2, -1.5, -1, 1, 1.5, 2))
    return Computation(function, gradient, [src], [dx], dy, from_dst, raw=True, elementwise=True)


def _slack(values: Array, absolute: Array | float, kind: str, dtype: DType) -> Array:
    tolerance = _TOLERANCES.get(dtype.name, _TOLERANCES["float32"])
    if kind in _TEN_TIMES_LOOSER and dtype.itemsize >= 4:
        tolerance *= 10
    size = np.abs(values)
    slack: Array = tolerance * np.maximum(np.where(size <= _NEAR_ZERO, 1.0, size), absolute)
    return slack


def _hard_values(stage: EpilogueStage, with_infinities: bool) -> Values:
    """Values of many sizes, those near which exp overflows, and the function's corners."""
    alpha, beta, *_ = *stage.operands, 0.0, 0.0

    def make(random: np.random.Generator, count: int) -> Array:
        whole, fraction = random.integers(0, 11, count), random.random(count)
        magnitudes = [whole, 10 * whole, 0.09 * fraction + 1e-3, 0.9 * fraction + 0.01]
        classes = [*magnitudes, *(-magnitude for magnitude in magnitudes)]
        classes += [88 + fraction / 2, 22 + fraction, 44 + fraction]
        classes += [np.full(count, corner) for corner in (alpha, beta) if np.isfinite(corner)]
        if stage.kind in ("hardsigmoid", "hardswish") and alpha:
            classes += [(fraction - beta) / alpha] * 2  # on the ramp
        if with_infinities:
            classes.append(np.where(whole % 2, np.inf, -np.inf))
        chosen = np.choose(np.arange(count) % len(classes), classes)
        return np.asarray(chosen + 0.0)  # without negative zeros

    return make


_OPTIONS = (
    *(o.DIRECTION, o.dtype("dt"), o.tag("tag", "abx")),
    o.Option("alg", "relu", parse_eltwise_algorithm, str, always_shown=True),
    *(o.real("alpha", 0, always_shown=True), o.real("beta", 0, always_shown=True)),
    *(o.BATCH, *o.ATTRIBUTES, o.INPLACE),
)
DRIVER = o.Driver("eltwise", parse_tensor_problem, _OPTIONS, build, "--alg=gelu_erf,tanh 16x1024")
