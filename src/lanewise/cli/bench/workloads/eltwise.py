"""`--eltwise`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import DType, TensorLayout, is_integer, tagged_layout
from lanewise.cli.bench.outcome import invalid_case
from lanewise.cli.bench.reference.compare import Expected, rounded
from lanewise.cli.bench.reference.eltwise import FUNCTIONS, SLOPES
from lanewise.cli.bench.reference.post_ops import apply_stages, overflowed
from lanewise.cli.bench.reference.sampling import Array, Picks, pick
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Dimensions
from lanewise.cli.bench.tensors import Tensors, Values, drawn_from
from lanewise.cli.bench.workloads import epilogue
from lanewise.cli.bench.workloads.functions import fuse, operands_of, stage_function, stored_as
from lanewise.cli.bench.workloads.quantization import refuse_quantization
from lanewise.cli.bench.workloads.workload import CheckedCall, Prepared, Workload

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
_CANCEL_BACKWARD = (
    "elu",
    "gelu_erf",
    "gelu_tanh",
    "hardswish",
    "logistic",
    "mish",
    "swish",
    "tanh",
)
# At a corner of these, the slope of either side is right.
_CORNERED = ("clip", "clip_v2", "elu", "hardsigmoid", "hardswish", "relu")
_CORNER_WIDTH = 4  # in epsilons of the type that is computed in


def build(case: Case, tensors: Tensors) -> Workload:
    assert isinstance(case.problem, Dimensions)
    layout = tagged_layout("src", case.problem.shapes[0], case.option("dt"), case.option("tag"))
    compute = epilogue.compute_type(layout.dtype)
    algorithm, alpha, beta = map(case.option, ("alg", "alpha", "beta"))
    stage = epilogue.checked_eltwise_stage(algorithm, alpha, beta, compute)
    is_forward = case.option("dir").startswith("FWD")
    tensors.require_room(*[layout] * (3 - is_forward - case.option("inplace")))
    make_step = _forward if is_forward else _backward
    return Workload([make_step(case, tensors, layout, stage, compute)])


def _forward(
    case: Case, tensors: Tensors, layout: TensorLayout, stage: EpilogueStage, compute: DType
) -> CheckedCall:
    refuse_quantization(case)
    source = tensors.input(layout, _hard_values(stage, with_infinities=stage.kind == "log"))
    result = source if case.option("inplace") else epilogue.make_result(case, tensors, layout)
    post_ops = epilogue.post_op_stages(case, tensors, result, layout, compute)
    stages = [stage, *post_ops]
    fused, store = fuse(stages, compute), stored_as(layout.dtype)

    def prepare() -> Prepared:
        function = lw.jit(lambda x, *operands: store(fused(x, *operands)))
        prepared: Prepared = function.prepare(source, *operands_of(stages), out=result)
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        x = pick(source, picks)
        values = overflowed(FUNCTIONS[stage.kind](x, *stage.operands), compute)
        absolute = np.maximum(np.abs(x), 1) if stage.kind in _CANCEL_FORWARD else 0.0
        slack = _slack(values, absolute, stage.kind, layout.dtype)
        if stage.kind == "gelu_erf" and layout.dtype == np.float32:
            slack = np.where(x < -1, np.maximum(slack, _GELU_TAIL_ERROR), slack)
        return [apply_stages(Expected(values, slack), post_ops, picks, compute)]

    return CheckedCall("DST", layout.shape, prepare, expect, result)


def _backward(
    case: Case, tensors: Tensors, layout: TensorLayout, stage: EpilogueStage, compute: DType
) -> CheckedCall:
    algorithm = case.option("alg")
    if algorithm == "round" or is_integer(layout.dtype):
        raise invalid_case(f"{algorithm} in {case.option('dt')} has no gradient")
    epilogue.refuse_attributes_in_backward(case)
    uses_output = algorithm.endswith("_dst")
    inputs = _hard_values(stage, with_infinities=False)

    def outputs(random: np.random.Generator, count: int) -> Array:
        return FUNCTIONS[stage.kind](rounded(inputs(random, count), layout.dtype), *stage.operands)

    source = tensors.input(layout, outputs if uses_output else inputs)
    # Nothing below 1: that would bring a slope which overflows in f32 back into range.
    gradient = tensors.input(layout, drawn_from(-2, -1.5, -1, 1, 1.5, 2))
    result = gradient if case.option("inplace") else tensors.output(layout)

    def prepare() -> Prepared:
        backward = lw.vjp(_with_parameters(stage), use_output=uses_output)
        prepared: Prepared = backward.prepare(source, gradient, out=result)
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        x, dy = pick(source, picks), pick(gradient, picks)
        points = [x]
        if algorithm in _CORNERED:
            step = _CORNER_WIDTH * np.finfo(compute).eps * np.maximum(np.abs(x), 1)
            points += [x - step, x + step]
        absolute = np.abs(dy) if stage.kind in _CANCEL_BACKWARD else 0.0
        accepted = []
        for point in points:
            slope = SLOPES[algorithm](point, *stage.operands)
            values = overflowed(overflowed(slope, compute) * dy, compute)
            accepted.append(Expected(values, _slack(values, absolute, stage.kind, layout.dtype)))
        return accepted

    return CheckedCall("SRC", layout.shape, prepare, expect, result)


def _with_parameters(stage: EpilogueStage) -> Callable[[Any], Any]:
    """The stage as a function of x alone. The numbers that it captures are run-time values."""
    function = stage_function(stage.kind)
    if len(stage.operands) == 2:
        alpha, beta = stage.operands
        return lambda x: function(x, alpha, beta)
    if len(stage.operands) == 1:
        (alpha,) = stage.operands
        return lambda x: function(x, alpha)
    return function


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
