"""`--pool`. The backward pass of `max` finds the maxima again, where oneDNN's has a workspace."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.drivers.conv import window_options
from lanewise.cli.bench.form import Computation, Near, tensor
from lanewise.cli.bench.layouts import DType, channels_last_order, is_integer
from lanewise.cli.bench.outcome import invalid_case
from lanewise.cli.bench.reference import windows
from lanewise.cli.bench.reference.sampling import Array, Picks, ScaledArray, product_cost
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.descriptors import parse_pool_problem
from lanewise.cli.bench.values import integers

_AVERAGE_ERROR = 10  # benchdnn's, in epsilons of the type that is computed in


def build(case: Case) -> Computation:
    problem, algorithm, types, tag = case.problem, *map(case.option, ("alg", "dt", "tag"))
    last = channels_last_order(len(problem.source_shape))
    src = tensor("src", problem.source_shape, types[0], tag, like=last, values=integers(-100, 100))
    dst = tensor("dst", problem.result_shape, types[1], tag, like=last)
    order, layout = src.image_order()
    window, options = problem.kernel, window_options(problem, layout)
    if algorithm == "avg_np" and any(map(windows.has_empty_window, problem.axes)):
        raise invalid_case("a window lies wholly in the padding, so it has no average")

    def function(x: Any) -> Any:
        if algorithm == "max":
            return lw.max_pool(x, window, **options)
        return lw.avg_pool(x, window, count_padding=algorithm == "avg_p", **options)

    def reference(picks: Picks, x: ScaledArray) -> Any:
        y = windows.pool_forward(problem, x.values, algorithm, picks)
        return [y, _at_least_lowest(y, src.dtype)] if algorithm == "max" else _average(y, y)

    def gradient(x: Array, dy: Array) -> Any:
        dx = windows.pool_gradient(problem, x, dy, algorithm)
        if algorithm == "max":
            return dx
        return _average(dx, windows.pool_gradient(problem, x, abs(dy), algorithm))

    def cost(counts: Sequence[int]) -> float:
        return product_cost(math.prod(counts), 0, 2 * math.prod(counts), math.prod(window))

    if not case.is_forward:
        dx, dy = src.gradient(), dst.gradient()
        reached = dy.layout.size * (1 if algorithm == "max" else math.prod(window))
        fields: dict[str, Any] = {"zeros_are_normal": 4 * reached < dx.layout.size}
        fields["rounds_once"] = True
        return Computation(
            function, gradient, [src], [dx], dy, order=order, independent=(0, 1), **fields
        )
    raw = algorithm == "max" and src.dtype == dst.dtype and not case.option("attr-post-ops")
    fields = {"raw": raw, "rounds_once": True, "independent": range(len(last)), "cost": cost}
    return Computation(function, reference, [src], [dst], order=order, **fields)


def _average(values: Array, size: Array) -> Near:
    return Near(values, _AVERAGE_ERROR * size)


def _at_least_lowest(values: Array, dtype: DType) -> Any:
    """oneDNN's maximum of an empty window is not -inf but the lowest number of the type."""
    import ml_dtypes  # its limits cover NumPy's types too

    limits = ml_dtypes.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)
    return np.maximum(values, float(limits.min))


_ALGORITHM = o.algorithm(
    "pooling_", "max", "avg_np", "avg_p", avg_exclude_padding="avg_np", avg_include_padding="avg_p"
)
_OPTIONS = (
    *(o.DIRECTION, o.types("SRC", "DST"), o.tag("tag", "abx"), _ALGORITHM, o.BATCH),
    *o.ATTRIBUTES,
)
DRIVER = o.Driver(
    "pool", parse_pool_problem, _OPTIONS, build, "--dir=FWD_D,BWD_D ic16ih28kh3sh2ph1"
)
