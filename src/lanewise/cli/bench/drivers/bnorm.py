"""`--bnorm`: batch normalization, written in NumPy."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Near, strided, tensor
from lanewise.cli.bench.reference.channel_norms import OVER_BATCH, Normalized, in_groups
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.keyed import keyed
from lanewise.cli.bench.values import reals

_EPSILON = float(np.finfo(np.float32).eps)


def build(case: Case) -> Computation:
    shape, eps, flags = case.problem.image(), case.problem["eps"], case.option("flags")
    dtype, tag, strides = map(case.option, ("dt", "tag", "strides"))
    axes, has_relu = (0, *range(2, len(shape))), "R" in flags or "A" in flags

    def per_channel(name: str, low: float, high: float) -> Any:
        return tensor(name, (1, shape[1], *[1] * len(axes[1:])), values=reals(low, high))

    src = tensor("src", shape, dtype, *strided(tag, strides[0]), values=reals(-3, 7))
    dst = tensor("dst", shape, dtype, *strided(tag, strides[1]), like=src)
    added = tensor("src1", shape, dtype, like=src, values=reals(-2, 2)) if "A" in flags else None
    scale = per_channel("scale", -4, 4) if "C" in flags else None
    shift = per_channel("shift", -2, 2) if "H" in flags else None
    statistics = [per_channel("mean", -1, 3), per_channel("variance", 0.25, 4)]
    inputs = [src, added, scale, shift, *(statistics if "G" in flags else [None, None])]

    def function(x: Any, added: Any, scale: Any, shift: Any, mean: Any, var: Any) -> Any:
        if mean is None:
            mean, var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        y = (x - mean) / np.sqrt(var + eps)
        y = y if scale is None else y * scale
        y = sum((term for term in (shift, added) if term is not None), y)
        y = lw.relu(y) if has_relu else y
        return (y, mean, var) if case.is_forward else y

    def normalized(*arrays: Any) -> tuple[Normalized, Near]:
        x, added, scale, shift, mean, variance = in_groups(arrays[0].shape[1], *arrays)
        norm = Normalized(x, OVER_BATCH, eps, mean, variance, scale)
        return norm, norm.result(shift, added)

    def reference(*arrays: Any) -> Any:
        norm, y = normalized(*arrays)
        return Near(np.maximum(y.values, 0), y.size) if has_relu else y, *norm.statistics

    def gradient(*arrays: Any) -> Any:
        norm, y = normalized(*arrays[:-1])
        dy = arrays[-1].reshape(np.shape(y.values))
        passed = Near(dy, 0.0)
        if has_relu:  # where rounding decides the sign, all of dy is in doubt
            is_doubtful = np.abs(y.values) <= y.size * _EPSILON
            passed = Near(dy * (y.values > 0), is_doubtful * np.abs(dy) / _EPSILON)
        dx, *of_parameters = norm.gradients(passed)
        return dx, passed, *of_parameters

    if case.is_forward:
        saved = statistics if case.option("dir") != "FWD_I" and "G" not in flags else []
        return Computation(function, reference, inputs, [dst, *saved], independent=[1])
    varied = inputs[: 2 if case.option("dir") == "BWD_D" else 4]
    outputs = [each and each.gradient() for each in varied]
    return Computation(function, gradient, inputs, outputs, dy=dst.gradient(), independent=[1])


DRIVER = o.Driver(
    "bnorm",
    keyed(mb=2, ic=None, eps=1 / 16),
    (
        o.DIRECTION,
        o.dtype("dt"),
        o.tag("tag", "abx"),
        o.strides("SRC", "DST"),
        o.flags("GCHRA"),
        o.BATCH,
        *o.ATTRIBUTES,
        o.INPLACE,
        # These two steer how benchdnn itself fills and checks.
        o.keyword("check-alg", "auto", "alg_0", "alg_1", "alg_2", "alg_auto"),
        o.boolean("debug-check-ws"),
    ),
    build,
    example="--dir=FWD_D,BWD_DW --tag=axb --flags=CHR mb4ic24ih7",
)
