"""Compares results with what is expected of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.cli.bench.reference.sampling import Array, Picks, pick


@dataclass
class Near:
    """Values that may be off by `size` epsilons of the type that is computed in."""

    values: Any  # an array, or a number
    size: Any  # an array, or a number


class Expected(NamedTuple):
    """Values before they are rounded to the output's type, and how far off each may be."""

    values: Array
    slack: Array | float = 0.0


class Comparison(NamedTuple):
    checked: int
    errors: int
    zeros: int
    mismatches: list[str]


def rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    """`values` as `dtype` would hold them, in f64: to nearest even, saturated, NaN as 0."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        whole: Array = np.clip(np.rint(values), limits.min, limits.max)
        return np.where(np.isnan(whole), 0.0, whole)
    return values.astype(dtype).astype(np.float64)


def compare(
    name: str, result: Array, picks: Picks, accepted: list[Expected], most_shown: int
) -> Comparison:
    """Checks the picked elements of `result`. Each must agree with one of `accepted`."""
    got = pick(result, picks)
    wanted = rounded(accepted[0].values, result.dtype)
    wrong = got != wanted
    if wrong.any():
        for expected in accepted:
            wrong &= ~_agrees(got, expected, result.dtype)
    mismatches = []
    for flat_index in np.flatnonzero(wrong)[:most_shown]:
        at = np.unravel_index(flat_index, got.shape)
        position = ":".join(str(chosen[index]) for chosen, index in zip(picks, at, strict=True))
        mismatches.append(
            f"[{name}][{position}] exp_f64:{accepted[0].values[at]:.9g} exp:{wanted[at]:.9g} "
            f"got:{got[at]:.9g} diff:{abs(got[at] - wanted[at]):.3g}"
        )
    zeros = wanted.size - np.count_nonzero(wanted)
    return Comparison(got.size, int(np.count_nonzero(wrong)), int(zeros), mismatches)


def _agrees(got: Array, expected: Expected, dtype: np.dtype[Any]) -> Array:
    slack = np.where(np.isfinite(expected.values), expected.slack, 0.0)
    low = rounded(expected.values - slack, dtype)
    high = rounded(expected.values + slack, dtype)
    agrees: Array = ((low <= got) & (got <= high)) | (np.isnan(got) & np.isnan(low))
    return agrees
