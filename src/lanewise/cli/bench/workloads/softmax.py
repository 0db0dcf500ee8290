"""`--softmax`."""

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import is_integer, tagged_layout
from lanewise.cli.bench.outcome import invalid_arguments
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import apply_stages
from lanewise.cli.bench.reference.sampling import Array, Picks, pick
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Dimensions
from lanewise.cli.bench.tensors import Tensors
from lanewise.cli.bench.workloads import epilogue, unary
from lanewise.cli.bench.workloads.workload import CheckedCall, Prepared, Workload

# benchdnn's tolerances, in epsilons of the type that is computed in.
_RELATIVE_ERROR = 10
_LOG_FACTOR = 5


def build(case: Case, tensors: Tensors) -> Workload:
    assert isinstance(case.problem, Dimensions)
    unary.require_forward(case)
    (shape,), axis = case.problem.shapes, case.option("axis")
    if axis >= len(shape):
        raise invalid_arguments(f"the axis is {axis}; expected less than {len(shape)}")
    source_layout = tagged_layout("src", shape, case.option("sdt"), case.option("stag"))
    layout = tagged_layout(
        "dst", shape, case.option("ddt"), case.option("dtag"), preferred=source_layout.order
    )
    tensors.require_room(source_layout, layout)
    compute = epilogue.compute_type(source_layout.dtype, layout.dtype)
    source = tensors.input(source_layout, _logits)
    result = unary.result_or_source(case, tensors, source, source_layout, layout)
    stages = unary.scaled_stages(case, tensors, result, layout, compute)
    is_log = case.option("alg") == "LOGSOFTMAX"
    operation = lw.log_softmax if is_log else lw.softmax
    # SOFTMAX_INF_AS_ZERO gives zeros, not NaN, for a row that is all -inf.
    clears_nan = case.option("alg") == "SOFTMAX_INF_AS_ZERO"

    def normalized(x: Array) -> Array:
        y: Array = operation(x, axis)
        return lw.where(np.isnan(y), 0.0, y) if clears_nan else y

    def prepare() -> Prepared:
        if stages or clears_nan or source.dtype != result.dtype or is_integer(source.dtype):
            return unary.prepare_fused(normalized, [source], stages, result, compute)
        prepared: Prepared = operation.prepare(source, axis, out=result)
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        x = pick(source, picks)
        shifted = x - x.max(axis, keepdims=True)
        logarithm = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
        values = logarithm if is_log else np.exp(logarithm)
        relative = _RELATIVE_ERROR * (_LOG_FACTOR if is_log else 1) * np.abs(values)
        # A logarithm near 0 has the absolute error of the sum that it is taken of.
        slack = np.finfo(compute).eps * np.maximum(relative, _LOG_FACTOR if is_log else 1)
        return [apply_stages(Expected(values, slack), stages, picks, compute)]

    rounds_to_zero = is_integer(layout.dtype)
    step = CheckedCall(
        "DST", shape, prepare, expect, result, (axis,), zeros_are_normal=rounds_to_zero
    )
    return Workload([step])


def _logits(random: np.random.Generator, count: int) -> Array:
    """So large that exp overflows unless the maximum is taken off first."""
    return 92 + random.integers(-16, 17, count) / 4
