"""Takes expected values through stages, with a bound on the error that f32 may add.

The bound stays 0 for as long as every step is exact, so that most cases are compared exactly.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.eltwise import FUNCTIONS
from lanewise.cli.bench.reference.sampling import Array, Picks, pick
from lanewise.cli.bench.stages import EpilogueStage

BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "sum": lambda z, old, scale, zero_point: z + scale * (old - zero_point),
    "prelu": lambda z, slope: np.where(z > 0, z, z * slope),
    "select": lambda z, other, condition: np.where(condition != 0, z, other),
}
# A library may take these roundings more than once, and divide by multiplying.
_ROUNDINGS = 4
_ARITHMETIC = {*BINARY, "abs", "clip", "clip_v2", "linear", "relu", "round", "square"}
# benchdnn's allowance for an eltwise post-op in f32, in units of f32's epsilon.
_ABSOLUTE_ALLOWANCE = 2e-5 / 2**-23
_RELATIVE_ALLOWANCE = 8e-6 / 2**-23


def is_arithmetic(kind: str) -> bool:
    return kind in _ARITHMETIC


def has_few_bits(number: float | Array) -> bool:
    """Whether products of `number` and small integers are exact in f32."""
    if isinstance(number, np.ndarray):
        return True  # the arrays that the drivers make up are of this kind
    return bool(np.frexp(number)[0] * 256 % 1 == 0)


def overflowed(values: Array, compute: np.dtype[Any]) -> Array:
    """`values` with infinities where the type that is computed in has no room for them."""
    too_large = np.abs(values) > np.finfo(compute).max
    return np.where(too_large, values * np.inf, values) if too_large.any() else values


def apply_stages(
    expected: Expected, stages: Sequence[EpilogueStage], picks: Picks, compute: np.dtype[Any]
) -> Expected:
    for stage in stages:
        expected = _apply(expected, stage, picks, compute)
    return expected


def _apply(
    expected: Expected, stage: EpilogueStage, picks: Picks, compute: np.dtype[Any]
) -> Expected:
    function = BINARY.get(stage.kind) or FUNCTIONS[stage.kind]
    operands = [
        pick(operand, picks) if isinstance(operand, np.ndarray) else operand
        for operand in stage.operands
    ]

    def step(values: Array) -> Array:
        return np.asarray(function(values, *operands), np.float64)

    before, slack = expected
    after = step(before)
    if np.any(slack):
        slack = np.fmax(abs(step(before - slack) - after), abs(step(before + slack) - after))
    slack = slack + _own_error(stage, before, after, compute)
    if isinstance(slack, np.ndarray):
        slack = np.where(np.isnan(slack), 0.0, slack)
    return Expected(overflowed(after, compute), slack)


def _own_error(
    stage: EpilogueStage, before: Array, after: Array, compute: np.dtype[Any]
) -> Array | float:
    epsilon = float(np.finfo(compute).eps)
    if not is_arithmetic(stage.kind):
        allowance: Array = np.maximum(_ABSOLUTE_ALLOWANCE, _RELATIVE_ALLOWANCE * np.abs(after))
        return epsilon * allowance
    is_exact = stage.kind != "div" and all(map(has_few_bits, stage.operands))
    inexact = after.astype(np.float32) != after if is_exact else np.True_
    if not inexact.any():
        return 0.0
    size = np.abs(after)
    if stage.kind == "sum":  # its two terms may cancel, as may those of linear
        size = size + np.abs(before)
    elif stage.kind == "linear":
        size = size + np.abs(stage.operands[1])
    return np.where(inexact, _ROUNDINGS * epsilon * size, 0.0)
