"""`--reduction`."""

import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Near, TensorSpec, strided, tensor
from lanewise.cli.bench.layouts import is_integer, reduced_axes
from lanewise.cli.bench.outcome import invalid_case
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import tensors_parser
from lanewise.cli.bench.values import Values, integers, quarters

_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_NORM_ERROR = 5  # benchdnn's, in epsilons of the type that is computed in


def build(case: Case) -> Computation:
    shapes, strides = case.problem.shapes, case.option("strides")
    algorithm, p, eps = map(case.option, ("alg", "p", "eps"))
    axes = reduced_axes(shapes[0], "dst", shapes[1])
    if algorithm in _NORMS and not 1 <= p < math.inf:
        raise invalid_case(f"{algorithm} needs a finite p of 1 or more")
    src = tensor("src", shapes[0], case.option("sdt"), *strided(case.option("stag"), strides[0]))
    dst = tensor("dst", shapes[1], case.option("ddt"), case.option("dtag"), strides[1], like=src)
    src.values = _values(algorithm, src, dst)
    method, has_root = algorithm.replace("mul", "prod"), "power" not in algorithm

    def function(x: Any) -> Any:
        if algorithm not in _NORMS:
            return getattr(x, method)(axes, keepdims=True)
        total = lw.sum(abs(x) if p == 1 else x * x if p == 2 else abs(x) ** p, axes, keepdims=True)
        total = lw.maximum(total, eps) if algorithm.endswith("max") else total + eps
        return total if p == 1 or not has_root else lw.sqrt(total) if p == 2 else total ** (1 / p)

    def reference(x: Array) -> Any:
        if algorithm in ("sum", "mean"):
            count = math.prod(x.shape[axis] for axis in axes) if algorithm == "mean" else 1
            return Near(x.sum(axes) / count, abs(x).sum(axes) / count)
        if algorithm not in _NORMS:
            return getattr(np, method)(x, axes)
        total = np.power(np.abs(x), p).sum(axes)
        total = np.maximum(total, eps) if algorithm.endswith("max") else total + eps
        y = np.power(total, 1 / p) if has_root else total
        # A root's exponent is rounded, which counts as often as the logarithm of the result.
        return Near(y, y * (_NORM_ERROR + has_root * (p not in (1, 2)) * np.log1p(y)))

    kept = [axis for axis in range(len(src.shape)) if axis not in axes]
    rounds_once = algorithm in ("min", "max", "sum", "mean")
    return Computation(function, reference, [src], [dst], independent=kept, rounds_once=rounds_once)


def _values(algorithm: str, src: TensorSpec, dst: TensorSpec) -> Values:
    """Such that results differ from each other, and neither overflow nor all saturate."""
    terms = max(src.layout.size // max(dst.layout.size, 1), 1)

    def factors(random: np.random.Generator, count: int) -> Any:
        powers = random.choice((1, 2) if is_integer(src.dtype) else (0.5, 2, 2), count)
        return random.choice((-1, 1), count) * np.where(random.random(count) < 4 / terms, powers, 1)

    if algorithm == "mul":
        return factors
    if algorithm in ("min", "max"):
        return lambda random, count: random.normal(100 * (src.dtype.kind == "u"), 20, count)
    if algorithm != "mean" and dst.dtype.itemsize == 1:
        return integers(-4, 8, share=16 / terms)
    return quarters(-4, 8)


_OPTIONS = (
    *(o.dtype("sdt"), o.dtype("ddt"), o.tag("stag", "abx"), o.tag("dtag"), o.strides("SRC", "DST")),
    o.algorithm("reduction_", "sum", "min", "max", "mul", "mean", *_NORMS),
    *(o.real("p", 1), o.real("eps", 0), *o.ATTRIBUTES),
)
_EXAMPLE = "--alg=sum,max 8x32x7x7:8x32x1x1"
DRIVER = o.Driver("reduction", tensors_parser((2,), "SRC:DST"), _OPTIONS, build, _EXAMPLE)
