"""Differences, integrals, polynomials and convolutions of samples."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.base.sizes import most
from lanewise.graph.dtypes import FLOAT64
from lanewise.graph.nodes import refusal, users_line
from lanewise.graph.shaping import checked_axes
from lanewise.ops.arguments import (
    along,
    as_array,
    cast,
    inexact,
    one_axis,
    promoted,
    wrong_shape,
    wrong_value,
)
from lanewise.ops.creation import positions
from lanewise.ops.diagonals import sliding_windows
from lanewise.ops.matmul import numpy_product
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.promotion import common_type

_LEAST_TAPS_FOR_DOTS = 64


def _is_number(value: Any) -> bool:
    """Such a number keeps its weak type, and may be a run-time float."""
    return isinstance(value, int | float)


def _on_even_grid(f: Any, axis: int, h: Any, edge_order: int) -> list[Any]:
    def at(i: int) -> Any:
        return along(f, axis, i, i + 1 or None)

    inner = (along(f, axis, 2) - along(f, axis, None, -2)) / (2.0 * h)
    if edge_order == 1:
        return [(at(1) - at(0)) / h, inner, (at(-1) - at(-2)) / h]
    first = -1.5 / h * at(0) + 2.0 / h * at(1) + -0.5 / h * at(2)
    return [first, inner, 0.5 / h * at(-3) + -2.0 / h * at(-2) + 1.5 / h * at(-1)]


def _on_any_grid(f: Any, axis: int, places: Any, edge_order: int) -> list[Any]:
    """The slopes of parabolas through three neighbours, from those of the chords between them."""
    if places.shape != (f.shape[axis],):
        raise wrong_shape("gradient", f"{f.shape[axis]} coordinates", spacing=places)
    steps = np.diff(inexact(places)).reshape(-1, *(1,) * (f.ndim - 1 - axis))
    left, right = steps[:-1], steps[1:]
    chords = np.diff(f, axis=axis) / steps
    before, after = along(chords, axis, None, -1), along(chords, axis, 1)
    across = (along(f, axis, 2) - along(f, axis, None, -2)) / (left + right)
    # On an even grid NumPy does not read the middle element, which may be a NaN.
    inner = np.where(
        np.all(steps == steps[0]), across, (right * before + left * after) / (left + right)
    )
    first, last = along(chords, axis, 0, 1), along(chords, axis, -1)
    if edge_order == 2:
        first = first - steps[0] * (along(chords, axis, 1, 2) - first) / (steps[0] + steps[1])
        last = last + steps[-1] * (last - along(chords, axis, -2, -1)) / (steps[-1] + steps[-2])
    return [first, inner, last]


@numpy_name("gradient")
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f, "gradient")
    f = f.astype(FLOAT64) if f.dtype.kind in "iu" else f
    axes = range(f.ndim) if axis is None else checked_axes(axis, f.ndim)
    given: list[Any] = [h if _is_number(h) else as_array(h, "gradient") for h in spacings or [1.0]]
    if len(given) == 1 and (_is_number(given[0]) or not given[0].ndim):
        given *= len(axes)
    if len(given) != len(axes):
        raise DTypeError(
            f"np.gradient got {len(given)} spacings; expected {len(axes)}{users_line()}"
        )
    if edge_order not in (1, 2):
        raise wrong_value("gradient", "1 or 2", edge_order=edge_order)
    results = []
    for each, h in zip(axes, given, strict=True):
        if f.shape[each] <= edge_order:
            raise wrong_shape("gradient", f"more than {edge_order} along axis {each}", f=f)
        scheme = _on_even_grid if _is_number(h) or not h.ndim else _on_any_grid
        parts = scheme(f, each, h, edge_order)
        results.append(np.concatenate([part.astype(f.dtype) for part in parts], each))
    return results[0] if len(results) == 1 else tuple(results)


@numpy_name("trapezoid", "trapz")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_array(y, "trapezoid")
    after = y.ndim - 1 - one_axis(axis, y.ndim)
    if x is not None:
        x = as_array(x, "trapezoid")
        dx = np.diff(x).reshape(-1, *(1,) * after) if x.ndim == 1 else np.diff(x, axis=axis)
    return (dx * (along(y, axis, 1) + along(y, axis, None, -1)) / 2.0).sum(axis)


@numpy_name("ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = as_array(ary, "ediff1d").reshape(-1)
    parts = [as_array(p, "ediff1d") for p in (to_begin, x[1:] - x[:-1], to_end) if p is not None]
    return np.concatenate([cast(p, x.dtype, "same_kind", "ediff1d") for p in parts], None)


@numpy_name("unwrap")
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    jumps, dtype = np.diff(p, axis=axis), np.result_type(p, period)
    half, is_ambiguous = (
        (period // 2, period % 2 == 0) if dtype.kind in "iu" else (period / 2, True)
    )
    wrapped = (jumps + half) % period - half
    if is_ambiguous:
        wrapped = np.where((wrapped == -half) & (jumps > 0), half, wrapped)
    is_small = np.abs(jumps) < (period / 2 if discont is None else discont)
    later = along(p, axis, 1) + np.where(is_small, 0, wrapped - jumps).cumsum(axis)
    return np.concatenate([along(p, axis, 0, 1).astype(dtype), later.astype(dtype)], axis)


@numpy_name("polyval")
def _polyval(p: Any, x: Any) -> Any:
    x = as_array(x, "polyval")
    if type(p) in (list, tuple) and p:  # as one array, run-time floats would have to be fixed
        terms = promoted("polyval", *p)
    else:
        terms = list(as_array(p.coeffs if type(p) is np.poly1d else p, "polyval"))
    y = np.zeros_like(x)
    for term in terms:
        y = y * x + term
    return y


@numpy_name("polyder")
def _polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise wrong_value("polyder", "0 or more", m=m)
    for _ in range(m):
        p = p[:-1] * (positions(len(p[:-1]))[::-1] + 1)
    return p


def _by_power(combine: Any, a1: Any, a2: Any) -> Any:
    """Two polynomials, whose constant terms come last."""
    if np.poly1d in (type(a1), type(a2)):
        raise refusal("a sum of a traced array and an np.poly1d cannot be traced")
    terms = [np.atleast_1d(as_array(x, "polyadd")) for x in (a1, a2)]
    length = most(*(x.shape[0] for x in terms))
    return combine(*(np.pad(x, (length - x.shape[0], 0)) for x in terms))


numpy_name("polyadd")(partial(_by_power, np.add))
numpy_name("polysub")(partial(_by_power, np.subtract))


@numpy_name("vander")
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise wrong_shape("vander", "a vector", x=x)
    x, count = (
        x.astype(common_type(x.dtype, np.dtype(int)))[:, None],
        x.shape[0] if N is None else N,
    )
    if count < 0:
        raise wrong_value("vander", "0 or more", N=N)
    factors = np.concatenate([np.ones_like(x), np.broadcast_to(x, (x.shape[0], count))], 1)
    return factors[:, :count].cumprod(1)[:, :: 1 if increasing else -1].copy()


def _overhanging(end: Any, taps: Any, widths: tuple[int, int]) -> Any:
    """The sums for which the taps reach past an end. Zeros there would make NaNs of infinities."""
    padded, present = (np.pad(x, widths) for x in (end, np.ones_like(end, bool)))
    products = sliding_windows(padded, taps.size) * taps
    nothing = np.zeros((), taps.dtype)[()]
    return np.where(sliding_windows(present, taps.size), products, nothing).sum(-1, taps.dtype)


def _correlated(a: Any, taps: Any, mode: str) -> Any:
    """`a` is at least as long as `taps`."""
    width = taps.size
    before = {"valid": 0, "same": width // 2, "full": width - 1}[mode]
    after = width - 1 - before if mode == "same" else before
    windows = sliding_windows(a, width)
    if width >= _LEAST_TAPS_FOR_DOTS:
        parts = [numpy_product(windows, taps)]
    else:
        parts = [(windows * taps).sum(-1, taps.dtype)]
    if before:
        parts.insert(0, _overhanging(a[: width - 1], taps, (before, 0)))
    if after:
        parts.append(_overhanging(a[a.size - width + 1 :], taps, (0, after)))
    return np.concatenate(parts)


def _signals(function: str, a: Any, v: Any, mode: Any) -> list[Any]:
    a, v = promoted(function, a, v)
    if function == "convolve":
        a, v = np.atleast_1d(a), np.atleast_1d(v)
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size):
        raise wrong_shape(function, "two vectors that are not empty", a=a, v=v)
    if mode not in ("valid", "same", "full"):
        raise wrong_value(function, "'valid', 'same' or 'full'", mode=mode)
    return [a, v]


@numpy_name("convolve")
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = _signals("convolve", a, v, mode)
    return _correlated(v, a[::-1], mode) if v.size > a.size else _correlated(a, v[::-1], mode)


@numpy_name("correlate")
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _signals("correlate", a, v, mode)
    v = np.conjugate(v) if v.dtype.kind == "c" else v
    return _correlated(v, a, mode)[::-1].copy() if v.size > a.size else _correlated(a, v, mode)
