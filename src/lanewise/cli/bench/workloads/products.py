"""What matmul and conv share: their data, and the way that quantised operands are passed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Function, TensorSpec
from lanewise.cli.bench.layouts import DType, is_integer
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import has_few_bits, is_arithmetic
from lanewise.cli.bench.reference.sampling import Array, ScaledArray
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.tensors import contents
from lanewise.cli.bench.values import Values, integers
from lanewise.cli.bench.workloads.functions import dequantized

# Sums stay below this, so that f32 holds them exactly in any order, with bits to spare for a bias.
_LARGEST_SUM = 1 << 21
# What the sums should spread over, so that an output neither saturates nor hides behind a curve.
_SPREAD_OF_CURVES = 4
_SPREAD_OF_OUTPUT = {"int8": 60, "uint8": 100, "float16": 4000}
# The `precision` that each mode of `--attr-fpmath` permits, but for "strict".
_PRECISIONS = {"tf32": "high", "f16": "high", "bf16": "medium", "any": "medium"}
# The errors allowed, as shares of the largest sum.
_PRECISION_ERRORS = {"highest": 0.0, "high": 2.0**-8, "medium": 2.0**-6}
_INEXACT_SCALE_ERROR = 2e-6
_WINOGRAD_ERROR = 3e-5


def product(
    case: Case,
    function: Function,
    reference: Function,
    left: TensorSpec,
    right: TensorSpec,
    result: TensorSpec,
    terms: int,
    bias: TensorSpec | None = None,
    extra: Sequence[TensorSpec | float | None] = (),
    **fields: Any,
) -> Computation:
    """Sums of `terms` products each. `function` takes `(left, right, *extra, dtype)`."""
    left.values, right.values = _product_values(case, left, right, result, terms)
    fields = {
        "operations": 2 * result.layout.size * terms,
        "zeros_are_normal": not terms,
        "quantized": ("src", "wei", "dst"),
        **fields,
    }
    inputs = [left, right, *extra]
    return Computation(function, reference, inputs, [result], is_product=True, bias=bias, **fields)


def _product_values(
    case: Case, left: TensorSpec, right: TensorSpec, result: TensorSpec, terms: int
) -> tuple[Values, Values]:
    """Integers for two operands: as large as exact sums allow, and sparse if need be."""
    terms = max(terms, 1)
    spread: float = _SPREAD_OF_OUTPUT.get(result.dtype.name, math.inf)
    if not all(is_arithmetic(post_op.kind) for post_op in case.option("attr-post-ops")):
        spread = _SPREAD_OF_CURVES
    # A scale of the output divides, and the others multiply.
    for entry in case.option("attr-scales"):
        scale = abs(entry.value) if entry.mask.bits == 0 else 1 / 8
        if 0 < scale < math.inf:
            spread *= scale if entry.argument == "dst" else 1 / scale

    limits = [_largest_value(left.dtype), _largest_value(right.dtype)]

    def typical_sum() -> float:
        return math.prod(limits) / 3 * math.sqrt(terms)

    while max(limits) > 2 and (math.prod(limits) * terms > _LARGEST_SUM or typical_sum() > spread):
        limits[limits.index(max(limits))] //= 2
    share = min(1.0, spread / typical_sum()) ** 2
    share = min(max(share, 4 / terms), _LARGEST_SUM / (math.prod(limits) * terms))
    return integers(-limits[0], limits[0], share), integers(-limits[1], limits[1])


def _largest_value(dtype: DType) -> int:
    return 255 if dtype == np.uint8 else 128


def split_scale(spec: TensorSpec, operand: ScaledArray) -> tuple[ScaledArray, list[EpilogueStage]]:
    """The scale of a factor of floats is cheaper on the result, unless it varies in a sum."""
    scale = operand.scale
    if is_integer(spec.dtype) or type(scale) is int or _varies_in_sums(scale, spec.kept):
        return operand, []
    if isinstance(scale, np.ndarray):
        scale = scale.reshape([1 if a is None else scale.shape[a] for a in spec.kept or ()])
    return operand._replace(scale=1), [EpilogueStage("mul", (scale,))]


def _varies_in_sums(part: Array | float, kept: Sequence[int | None] | None) -> bool:
    return any(size > 1 and a not in (kept or ()) for a, size in enumerate(np.shape(part)))


def is_quantizable(spec: TensorSpec, operand: ScaledArray) -> bool:
    """Whether `lw.quantized` can stand for a factor."""
    if spec.dtype.itemsize > 1 or any(_varies_in_sums(part, spec.kept) for part in operand[1:]):
        return False
    limits, zero_point = np.iinfo(spec.dtype), np.asarray(operand.zero_point)
    return bool(np.all((limits.min <= zero_point) & (zero_point <= limits.max)))


def factor(operand: Sequence[Any], quantizable: bool, compute: DType) -> Any:
    """A traced factor, in the cheapest form that the library's products take."""
    values, scale, zero_point = operand
    if type(scale) is int and type(zero_point) is int:
        return contents(values)
    if quantizable:
        return lw.quantized(contents(values), scale, zero_point)
    return dequantized(operand, compute)


def sum_type(factors: Sequence[Any], compute: DType) -> DType:
    """Integers without scales are summed exactly."""
    are_codes = [is_integer(x.dtype) and not hasattr(x, "zero_point") for x in factors]
    return np.dtype(np.int32) if all(are_codes) else compute


def precision_of(case: Case) -> str:
    return _PRECISIONS.get(case.option("attr-fpmath").partition(":")[0], "highest")


def precision_error(case: Case) -> float:
    return _PRECISION_ERRORS[precision_of(case)]


def allowed(case: Case, sums: Expected, factors: Sequence[ScaledArray], impl: str) -> Expected:
    """Sums of small integers are exact, but for scales such as 0.3, Winograd and `precision`."""
    scale = math.prod(f.scale for f in factors if isinstance(f.scale, float))
    share, source = 0.0, factors[0].values.dtype
    if impl.startswith(("winograd:", "polyphase:")):  # `winograd_int16` is exact
        share = _WINOGRAD_ERROR
    elif not has_few_bits(scale) or not np.array_equal(sums.values.astype("f4"), sums.values):
        share = _INEXACT_SCALE_ERROR
    if not is_integer(source) and source != np.float64:
        share += precision_error(case)
    return Expected(sums.values, sums.slack + share * float(np.abs(sums.values).max(initial=0)))
