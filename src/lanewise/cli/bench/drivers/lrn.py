"""`--lrn`: local response normalization, written in NumPy."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.cli.bench.form import Computation, Near, tensor
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.keyed import keyed
from lanewise.cli.bench.values import reals


def build(case: Case) -> Computation:
    problem, shape = case.problem, case.problem.image()
    axes = [1] if case.option("alg") == "ACROSS" else range(2, len(shape))
    reaches = {axis: min((problem["ls"] - 1) // 2, shape[axis] - 1) for axis in axes}
    factor, beta, k = problem["alpha"] / problem["ls"] ** len(axes), problem["beta"], problem["k"]
    roundings = 8 + abs(beta) * (4 + sum(reaches.values()))
    src = tensor("src", shape, case.option("dt"), case.option("tag"), values=reals(-64, 64))
    dst = tensor("dst", shape, case.option("dt"), like=src)

    def function(x: Any) -> Any:
        total = x * x
        for axis, reach in reaches.items():
            widths = [(reach, reach) if each == axis else (0, 0) for each in range(x.ndim)]
            total = sliding_window_view(np.pad(total, widths), 2 * reach + 1, axis).sum(-1)
        return x * (k + factor * total) ** -beta

    def around(x: Array) -> Array:
        for axis, reach in reaches.items():
            lines = np.moveaxis(x, axis, 0)
            total = lines.copy()
            for step in range(1, reach + 1):
                total[step:] += lines[:-step]
                total[:-step] += lines[step:]
            x = np.moveaxis(total, 0, axis)
        return x

    def reference(x: Array) -> Near:
        y = x / (k + factor * around(x**2)) ** beta
        return Near(y, roundings * np.abs(y))

    def gradient(x: Array, dy: Array) -> Near:
        base = k + factor * around(x**2)
        own = dy / base**beta
        slope, shares = 2 * factor * beta * x, own * x / base
        size = np.abs(own) + 2 * np.abs(slope) * around(np.abs(shares))
        return Near(own - slope * around(shares), roundings * size)

    others = [axis for axis in range(len(shape)) if axis not in axes]
    if case.is_forward:
        return Computation(function, reference, [src], [dst], independent=others)
    return Computation(
        function, gradient, [src], [src.gradient()], dy=dst.gradient(), independent=others
    )


DRIVER = o.Driver(
    "lrn",
    keyed(mb=2, ic=None, ls=5, alpha=1 / 8192, beta=0.75, k=1.0),
    (
        o.DIRECTION,
        o.dtype("dt"),
        o.tag("tag", "abx"),
        o.keyword("alg", "ACROSS", "WITHIN"),
        o.BATCH,
        *o.ATTRIBUTES,
    ),
    build,
    example="--dir=FWD_D,BWD_D --tag=axb mb2ic24ih7ls5",
)
