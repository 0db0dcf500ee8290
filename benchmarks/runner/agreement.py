"""Whether two contenders gave the same results."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from benchmarks.runner.cases import Tolerance

_MOST_ELEMENTS = 1 << 20  # of an array, that are sent to be compared


class Sample(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    values: np.ndarray


def sampled(results: Any) -> list[Sample]:
    if results is None:
        return []
    if isinstance(results, list | tuple):
        return [sample for each in results for sample in sampled(each)]
    array = np.asarray(results)
    values = array.ravel()[:: array.size // _MOST_ELEMENTS | 1]
    return [Sample(array.shape, array.dtype.name, values.astype(_wide(array)))]


def _wide(array: np.ndarray) -> type:
    return complex if array.dtype.kind == "c" else float


def _differences(ours: Sample, theirs: Sample) -> tuple[np.ndarray, float]:
    """And the largest finite result. Equal infinities and NaNs do not differ."""
    a, b = ours.values, theirs.values
    is_equal = (a == b) | (np.isnan(a) & np.isnan(b))
    with np.errstate(invalid="ignore"):
        return np.where(is_equal, 0, abs(a - b)), abs(b[np.isfinite(b)]).max(initial=0)


def disagreement(ours: list[Sample], theirs: list[Sample], tolerance: Tolerance) -> str:
    """What differs, or nothing."""
    if tolerance.share is None:
        return ""
    if not ours:
        return "there are no results to compare"
    if not any(np.isfinite(each.values).any() for each in ours):
        return "no result is finite"
    forms = [[each[: 1 + tolerance.same_types] for each in side] for side in (ours, theirs)]
    if forms[0] != forms[1]:
        return f"the results are {forms[0]} and {forms[1]}"
    for differences, largest in map(_differences, ours, theirs):
        misses = ~(differences <= max(tolerance.share * largest, tolerance.step))
        if misses.sum() > tolerance.outliers * misses.size:
            return f"results of up to {largest:g} differ by {differences.max():g}"
    return ""


def error(ours: list[Sample], theirs: list[Sample]) -> float:
    """The first result's largest, over its largest value."""
    differences, largest = _differences(ours[0], theirs[0])
    return float(differences.max() / largest)


def cosine(ours: list[Sample], theirs: list[Sample]) -> float:
    a, b = ours[0].values, theirs[0].values
    return float(abs(np.vdot(a, b)) / np.linalg.norm(a) / np.linalg.norm(b))
