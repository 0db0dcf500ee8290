#!/usr/bin/env python3
"""Fit the polynomials of lanewise.kernels.math, and write them to its coefficients.py.

    python scripts/fit_coefficients.py [NAME ...]

With names, only those are fitted again. A weight says how much of the polynomial's error reaches
the function's result, relative to that result. Run scripts/sweep_accuracy.py after any change.
"""

from __future__ import annotations

import runpy
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mpmath import mp, mpf
from remez import Real, fit

OUTPUT = Path(__file__).parent.parent / "src/lanewise/kernels/math/coefficients.py"
SINGLE, DOUBLE = 24, 53
HALF_LN2 = 0.3467  # a little more, since the multiple of ln 2 is found in rounded arithmetic
LOG_RANGE = float((3 - 2 * mp.sqrt(2)) ** 2) * 1.001
EIGHTH_TURN = float(mp.pi / 4) * 1.11  # in f32, 2**21 * 2 / pi is that far out


def single(function: Real, weight: Real, low: float, high: float, degree: int) -> tuple[float, ...]:
    return _reported(function, weight, low, high, degree, SINGLE)


def double(function: Real, weight: Real, low: float, high: float, degree: int) -> tuple[float, ...]:
    return _reported(function, weight, low, high, degree, DOUBLE)


def _reported(*problem: Any) -> tuple[float, ...]:
    coefficients, error = fit(*problem)
    *_, degree, precision = problem
    print(f"  degree {degree}: {error * 2**precision:.3f} x 2^-{precision}", flush=True)
    return tuple(coefficients)


def both(
    function: Real, weight: Real, low: float, high: float, degrees: tuple[int, int]
) -> dict[int, tuple[float, ...]]:
    problem = function, weight, low, high
    return {32: single(*problem, degrees[0]), 64: double(*problem, degrees[1])}


def odd(function: Real, high: float, degrees: tuple[int, int]) -> dict[int, tuple[float, ...]]:
    """p, for function(x) = x + x**3 p(x**2)."""

    def ratio(z: mpf) -> mpf:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return both(lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), 0, high**2, degrees)


def log_series(z: mpf) -> mpf:
    return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def normal_tail(a: mpf) -> mpf:
    return mp.ncdf(-a)


def gelu_exponent() -> tuple[float, ...]:
    def weight(a: mpf) -> mpf:
        # Near 0 the ULPs of the result are smallest. Beyond 1 the error may be absolute.
        tail = a * normal_tail(a) / (7 * normal_tail(1.4))
        return a * mp.ln2 * (1 if a < 0.33 else 0.8 if a < 1.4 else tail)

    return single(lambda a: mp.log(2 * normal_tail(a), 2) / a, weight, 0, 5.7, 7)


def gelu_exp2() -> tuple[float, ...]:
    return single(
        lambda f: (2**f - 1) / f, lambda f: f / 2**f * (1 if f < 0 else 0.65), -0.5, 0.5, 4
    )


def gelu_limit() -> float:
    """Where the fitted exponent reaches that of zero."""
    coefficients = gelu_exponent()[::-1]
    steps = (mpf(i) / 1024 for i in range(6 * 1024, 20 * 1024))
    return float(next(a for a in steps if a * mp.polyval(coefficients, a) < -126))


def scaled_erfc(t: mpf) -> mpf:
    a = (1 + 3 * t) / (1 - t)
    return mp.erfc(a) * mp.exp(a * a)


def scaled_erfc_weight(t: mpf) -> mpf:
    a = (1 + 3 * t) / (1 - t)
    return max(4 * a * mp.exp(-a * a), 1e-4)


def erfcx_times_divisor(t: mpf) -> mpf:
    a = 4 * (1 + t) / (1 - t)
    return mp.erfc(a) * mp.exp(a * a) * (a + 4)


def stirling_series(z: mpf) -> mpf:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def by_power(pieces: list[tuple[float, ...]]) -> tuple[tuple[float, ...], ...]:
    return tuple(zip(*pieces, strict=True))


def piece(function: Real, centre: float, width: float, degree: int) -> tuple[float, ...]:
    low = -width / 2 if centre else 0
    shifted = lambda d: function(centre + d)  # noqa: E731
    return single(shifted, lambda d: 1 / max(shifted(d), 0.05), low, width / 2, degree)


def gelu_pieces() -> tuple[tuple[float, ...], ...]:
    pieces = [piece(normal_tail, i * 3 / 16, 3 / 16, 4) for i in range(31)]
    return by_power([*pieces, (0.0,) * 5])


def erf_pieces() -> tuple[tuple[float, ...], ...]:
    first = (0.0, *single(lambda d: mp.erf(d) / d, lambda d: 1, 0, 1 / 16, 4))
    return by_power([first, *(piece(mp.erf, i / 8, 1 / 8, 5) for i in range(1, 32))])


FITS: dict[str, tuple[str, Callable[[], Any]]] = {
    "EXP": (
        "exp(r) = 1 + r p(r), for |r| <= ln(2) / 2",
        partial(
            both, lambda r: mp.expm1(r) / r, lambda r: r / mp.exp(r), -HALF_LN2, HALF_LN2, (4, 10)
        ),
    ),
    "EXP2": (
        "2**f = 1 + f p(f), for |f| <= 1/2",
        partial(both, lambda f: (2**f - 1) / f, lambda f: f / 2**f, -0.5, 0.5, (4, 10)),
    ),
    "EXPM1": (
        "exp(r) - 1 = r + r**2 p(r), for |r| <= ln(2) / 2",
        partial(
            both,
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
            *(-HALF_LN2, HALF_LN2, (4, 9)),
        ),
    ),
    "LOG": (
        "log((1 + s) / (1 - s)) = 2 s + s**3 p(s**2), for |s| <= 3 - 2 sqrt(2)",
        partial(both, log_series, lambda z: z / 2, 0, LOG_RANGE, (2, 6)),
    ),
    "LOG_PRECISE": (
        "The same is 2 s + 2/3 s**3 + s**5 p(s**2)",
        partial(
            both,
            lambda z: (log_series(z) - mpf(2) / 3) / z,
            lambda z: z * z / 2,
            *(0, LOG_RANGE, (2, 6)),
        ),
    ),
    "TANH": (
        "tanh(x) = x + x**3 p(x**2), for |x| <= ln(2) / 4",
        partial(odd, mp.tanh, HALF_LN2 / 2, (1, 5)),
    ),
    "SIN": (
        "sin(x) = x + x**3 p(x**2), for |x| <= pi / 4",
        partial(odd, mp.sin, EIGHTH_TURN, (2, 5)),
    ),
    "COS": (
        "cos(x) = 1 + x**2 p(x**2), for |x| <= pi / 4",
        partial(
            both,
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
            *(0, EIGHTH_TURN**2, (3, 6)),
        ),
    ),
    "ARCTAN": ("arctan(x) = x + x**3 p(x**2), for |x| <= 1", partial(odd, mp.atan, 1, (7, 18))),
    "ARCSIN": ("arcsin(x) = x + x**3 p(x**2), for |x| <= 1/2", partial(odd, mp.asin, 0.5, (4, 11))),
    "ERF": (
        "erf(x) = x + x p(x**2), for |x| <= 1",
        partial(both, lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1, 0, 1, (5, 11)),
    ),
    "ERFC_EXPONENT": (
        "In f32, erfc(a) = 2**(a p(a)), for 1 <= a <= 4",
        partial(single, lambda a: mp.log(mp.erfc(a), 2) / a, lambda a: a * mp.erfc(a), 1, 4, 5),
    ),
    "ERFC_SCALED": (
        "In f64, erfc(a) = exp(-a**2) p((a - 1) / (a + 3)), for 1 <= a <= 28",
        partial(double, scaled_erfc, scaled_erfc_weight, 0, 27 / 31, 15),
    ),
    "ERFCX": (
        "erfc(a) = exp(-a**2) p((a - 4) / (a + 4)) / (a + 4), for a >= 0",
        partial(both, erfcx_times_divisor, lambda t: 1 / erfcx_times_divisor(t), -1, 1, (11, 23)),
    ),
    "LOG_GAMMA": (
        "log(gamma(2 + z)) = z p(z), for |z| <= 1/2",
        partial(both, lambda z: mp.loggamma(2 + z) / z, lambda z: 3, -0.5, 0.5, (8, 18)),
    ),
    "STIRLING": (
        "log(gamma(x)) = (x - 1/2) log(x) - x + log(2 pi) / 2 + p(1 / x**2) / x, for x >= 7.5",
        partial(both, stirling_series, lambda z: mp.sqrt(z) / 7, 0, 1 / 7.5**2, (1, 5)),
    ),
    "SIN_PI": (
        "sin(pi x) / pi = x + x**3 p(x**2), for |x| <= 1/2",
        partial(odd, lambda x: mp.sinpi(x) / mp.pi, 0.5, (3, 7)),
    ),
    "GELU_EXPONENT": ("In f32, erfc(a / sqrt(2)) = 2**(a p(a)), for a >= 0", gelu_exponent),
    "GELU_LIMIT": ("There a p(a) is -126", gelu_limit),
    "GELU_EXP2": ("As EXP2, but closer where gelu's smallest arguments lead", gelu_exp2),
    "GELU_PIECES": (
        "erfc((3 i / 16 + d) / sqrt(2)) / 2 = the sum of [k][i] d**k, in f32",
        gelu_pieces,
    ),
    "ERF_PIECES": ("erf(i / 8 + d) = the sum of [k][i] d**k, in f32", erf_pieces),
}


def _scaled(number: Callable[[], mpf], bits: int) -> int:
    with mp.workprec(bits + 64):
        return int(mp.floor(mp.ldexp(number(), bits)))


def _exact_constants() -> list[str]:
    lines = []
    for name, number in {
        "PI": lambda: +mp.pi,
        "LN2": lambda: +mp.ln2,
        "LN10": lambda: +mp.ln10,
    }.items():
        lines.append(f"{name} = {_scaled(number, 240):#x}, 1 << 240")
    digits = f"{_scaled(lambda: 2 / mp.pi, 1536):x}"
    rows = "\n".join(f'"{digits[i : i + 64]}"' for i in range(0, len(digits), 64))
    return ["# As numerator and denominator", *lines, "", f"TWO_OVER_PI_DIGITS = (\n{rows}\n)"]


def _rows(value: Any, indent: str = "") -> str:
    """Python source, with a few numbers to a line."""
    inner = indent + "    "
    if isinstance(value, dict):
        items = [f"{inner}{key}: {_rows(item, inner)},\n" for key, item in value.items()]
        return f"{{\n{''.join(items)}{indent}}}"
    if not isinstance(value, tuple):
        return repr(value)
    step = 1 if isinstance(value[0], tuple) else 3
    groups = [value[i : i + step] for i in range(0, len(value), step)]
    lines = [f"{inner}{', '.join(_rows(item, inner) for item in group)},\n" for group in groups]
    return f"(\n{''.join(lines)}{indent})"


def main(names: list[str]) -> None:
    known = runpy.run_path(str(OUTPUT)) if names else {}
    lines = ['"""Written by scripts/fit_coefficients.py. Constant terms come first."""', ""]
    lines += [*_exact_constants(), "", "# fmt: off"]
    for name, (meaning, compute) in FITS.items():
        if name in names or name not in known:
            print(name)
            known[name] = compute()
        lines += [f"# {meaning}", f"{name} = {_rows(known[name])}", ""]
    OUTPUT.write_text("\n".join([*lines[:-1], "# fmt: on", ""]))
    subprocess.run(["ruff", "format", "--quiet", str(OUTPUT)], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
