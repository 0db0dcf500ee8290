"""What matmul and conv share: their data, and the way that quantised operands are passed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import DType, TensorLayout, is_integer
from lanewise.cli.bench.outcome import not_supported
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import has_few_bits, is_arithmetic
from lanewise.cli.bench.reference.sampling import Array, ScaledArray
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.tensors import Values, integers

# Sums stay below this, so that f32 holds them exactly in any order, with bits to spare for a bias.
_LARGEST_SUM = 1 << 21
# What the sums should spread over, so that an output neither saturates nor hides behind a curve.
_SPREAD_OF_CURVES = 4
_SPREAD_OF_OUTPUT = {"int8": 60, "uint8": 100, "float16": 4000}
_INEXACT_SCALE_ERROR = 2e-6


def product_values(
    case: Case, left: TensorLayout, right: TensorLayout, result: TensorLayout, terms: int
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


def split_float_scales(
    operand: ScaledArray, reduced: Sequence[int]
) -> tuple[ScaledArray, Array | float]:
    """An operand that `lw.quantized` can stand for, and the scale that is left for a post-op."""
    for name, values in (("zero points", operand.zero_point), ("scales", operand.scale)):
        if isinstance(values, np.ndarray) and any(values.shape[axis] > 1 for axis in reduced):
            raise not_supported(f"{name} per input channel, or along another summed dimension")
    if is_integer(operand.values.dtype):
        return operand, 1.0
    if isinstance(operand.zero_point, np.ndarray) or operand.zero_point:
        raise not_supported("zero points of a floating-point operand")
    return ScaledArray(operand.values), operand.scale


def is_one(scale: Array | float) -> bool:
    return isinstance(scale, float) and scale == 1


def rearranged(operand: ScaledArray, change: Callable[[Array], Array]) -> ScaledArray:
    """`operand` with `change` applied to each of its arrays."""
    values, scale, zero_point = operand
    return ScaledArray(
        change(values),
        change(scale) if isinstance(scale, np.ndarray) else scale,
        change(zero_point) if isinstance(zero_point, np.ndarray) else zero_point,
    )


def library_operand(operand: ScaledArray, is_constant: bool = False) -> Any:
    values = lw.constant(operand.values) if is_constant else operand.values
    has_zero_point = isinstance(operand.zero_point, np.ndarray) or operand.zero_point != 0
    if has_zero_point or not is_one(operand.scale):
        return lw.quantized(values, operand.scale, operand.zero_point)
    return values


def expected_sums(sums: Array, *operands: ScaledArray) -> Expected:
    """Sums of small integers are exact, unless they are scaled by a number such as 0.3."""
    scales = [operand.scale for operand in operands]
    scaled = math.prod(scale for scale in scales if isinstance(scale, float))
    if has_few_bits(scaled) and np.array_equal(sums.astype(np.float32), sums):
        return Expected(sums)
    return Expected(sums, _INEXACT_SCALE_ERROR * float(np.abs(sums).max(initial=0)))
