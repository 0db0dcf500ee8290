"""Weighted minimax polynomials whose coefficients are exactly f32 or f64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby

from mpmath import mp, mpf

mp.prec = 160
Real = Callable[[mpf], mpf]
POINTS = 160


def fit(
    function: Real, weight: Real, low: float, high: float, degree: int, precision: int
) -> tuple[list[float], float]:
    """The coefficients, constant term first, and the largest weighted error that they leave.

    Each is rounded to `precision` bits in turn, and those after it are fitted again to make up.
    """
    middle, radius = (mpf(low) + high) / 2, (mpf(high) - low) / 2
    points = [middle - radius * mp.cospi((i + mpf(0.5)) / POINTS) for i in range(POINTS)]
    values, weights = [function(x) for x in points], [abs(weight(x)) for x in points]
    coefficients = []
    for left in range(degree, -1, -1):
        with_rest = _exchange(points, values, weights, left)
        with mp.workprec(precision):
            first = +with_rest[0]
        coefficients.append(float(first))
        values = [(value - first) / x for value, x in zip(values, points, strict=True)]
        weights = [w * abs(x) for w, x in zip(weights, points, strict=True)]
    error = max(abs(value) * w for value, w in zip(values, weights, strict=True))
    return coefficients, float(error)


def _exchange(
    points: Sequence[mpf], values: Sequence[mpf], weights: Sequence[mpf], degree: int
) -> list[mpf]:
    """Remez's algorithm on a grid."""
    size = degree + 2
    reference = [round((i + 0.3) * (len(points) - 1) / (size - 0.5)) for i in range(size)]
    for _ in range(40):
        rows = [
            [*(points[i] ** k for k in range(degree + 1)), (-1) ** turn / weights[i]]
            for turn, i in enumerate(reference)
        ]
        with mp.workprec(1000):  # the rows' sizes differ enormously
            *coefficients, level = mp.lu_solve(rows, [values[i] for i in reference])
        errors = [
            (value - mp.polyval(coefficients[::-1], x)) * w
            for x, value, w in zip(points, values, weights, strict=True)
        ]
        peaks = _alternating_peaks(errors, size)
        if len(peaks) < size or max(map(abs, errors)) < 1.01 * abs(level):
            break
        reference = peaks
    return coefficients


def _alternating_peaks(errors: Sequence[mpf], wanted: int) -> list[int]:
    runs = groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > wanted:
        sizes = [abs(errors[i]) for i in peaks]
        least = sizes.index(min(sizes))
        if len(peaks) == wanted + 1 or least in (0, len(peaks) - 1):
            del peaks[0 if sizes[0] < sizes[-1] else -1]
        else:  # an inner peak goes with its smaller neighbour, so that the signs still alternate
            first = least - (sizes[least - 1] < sizes[least + 1])
            del peaks[first : first + 2]
    return peaks
