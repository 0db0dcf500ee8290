"""`--lnorm`: layer normalization, and RMS normalization."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Near, TensorSpec, tensor
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import parse_tensor_problem
from lanewise.cli.bench.values import Values, drawn_from, integers

_EPSILON = 1 / 16  # benchdnn's, large enough to be missed if it is left out
# In epsilons of the type that is computed in, and of the size of the terms before they cancel.
_ERROR = 8


def build(case: Case) -> Computation:
    (shape,), flags = case.problem.shapes, case.option("flags")
    types, tags, is_rms = case.option("dt"), case.option("tag"), "M" in flags
    words = {"per_oc": 1 << (len(shape) - 1)}
    src = tensor("src", shape, types[0], tags[0], values=integers(-5, 11), mask_words=words)
    dst = tensor("dst", shape, types[1], tags[1], like=src, mask_words=words, post_op_words=words)

    def row(name: str, values: Values) -> TensorSpec:
        return tensor(name, shape[-1:], case.option("ss_dt"), values=values, whole=True)

    def statistic(name: str, values: Values) -> TensorSpec:
        tag = case.option("stat_tag")
        return tensor(name, shape[:-1], "f32", tag, values=values, reshaped=(*shape[:-1], 1))

    scale = row("scale", drawn_from(-2, -0.5, 0.25, 1, 4)) if "C" in flags else None
    shift = row("shift", integers(-4, 4)) if "H" in flags else None
    statistics = [
        None if is_rms else statistic("mean", integers(-2, 4)),
        statistic("variance", drawn_from(0.5, 1, 4, 10)),
    ]
    mean, variance = statistics if "G" in flags else (None, None)
    saves = case.is_forward and case.option("dir") != "FWD_I" and "G" not in flags
    saves = saves and shape[-1] > 0  # an empty line has no mean

    def function(x: Any, *parameters: Any) -> Any:
        y = norm(x, *parameters)
        if not saves:
            return y
        x = x if x.dtype == np.float64 else x.astype(np.float32)
        if is_rms:
            return y, np.square(x).mean(-1, keepdims=True)
        return y, x.mean(-1, keepdims=True), x.var(-1, keepdims=True)

    def norm(x: Any, scale: Any, shift: Any, mean: Any, variance: Any) -> Any:
        if variance is not None:
            y = (x if mean is None else x - mean) / lw.sqrt(variance + _EPSILON)
            y = y if scale is None else y * scale
        elif is_rms:
            y = lw.rms_norm(x, scale, eps=_EPSILON)
        else:
            return lw.layer_norm(x, scale, shift, eps=_EPSILON)
        return y if shift is None else y + shift

    def normalized(x: Array, mean: Any, variance: Any) -> tuple[Array, Array, Array]:
        """The values, the size of their terms, and the deviation."""
        if mean is None:
            mean = 0.0 if is_rms else x.mean(-1, keepdims=True)
        if variance is None:
            variance = np.square(x - mean).mean(-1, keepdims=True)
        deviation = np.sqrt(variance + _EPSILON)
        return (x - mean) / deviation, (abs(x) + abs(mean) + 1) / deviation, deviation

    def reference(x: Array, scale: Any, shift: Any, mean: Any, variance: Any) -> Any:
        z, size, _ = normalized(x, mean, variance)
        scale, shift = 1 if scale is None else scale, 0 if shift is None else shift
        y = Near(z * scale + shift, _ERROR * size * abs(scale) + abs(shift))
        if not saves:
            return y
        centre = 0.0 if is_rms else x.sum(-1, keepdims=True) / x.shape[-1]
        squares = ((x - centre) ** 2).sum(-1, keepdims=True) / x.shape[-1]
        means = [] if is_rms else [Near(centre, _ERROR * abs(x).mean(-1, keepdims=True))]
        return y, *means, Near(squares, _ERROR * squares)

    def gradient(x: Array, scale: Any, shift: Any, mean: Any, variance: Any, dy: Array) -> Any:
        z, size, deviation = normalized(x, mean, variance)
        dx = dz = dy if scale is None else dy * scale
        dx_size = abs(dz)
        if variance is None:
            dx = dz - z * (dz * z).mean(-1, keepdims=True)
            dx -= 0 if is_rms else dz.mean(-1, keepdims=True)
            dx_size = abs(dz) + (1 + size) * abs(dz * (1 + size)).mean(-1, keepdims=True)
        rows = tuple(range(x.ndim - 1))
        return (
            Near(dx / deviation, _ERROR * dx_size / deviation),
            Near((dy * z).sum(rows), _ERROR * abs(dy * size).sum(rows)),
            dy.sum(rows),
        )

    inputs, rows = [src, scale, shift, mean, variance], range(len(shape) - 1)
    if case.is_forward:
        scaled: dict[str, Any] = {"quantized": ("src", "dst"), "scales_result": True}
        scaled["rounds_once"] = not (variance or (is_rms and shift))
        results = [dst, *[each for each in statistics if each and saves]]
        return Computation(function, reference, inputs, results, independent=rows, **scaled)
    wanted = inputs[: 1 if case.option("dir") == "BWD_D" else 3]
    outputs = [spec and spec.gradient() for spec in wanted]
    fields: dict[str, Any] = {
        "independent": rows,
        "zeros_are_normal": shape[-1] == 1,
        "rounds_once": True,
    }
    return Computation(function, gradient, inputs, outputs, dst.gradient(), **fields)


_OPTIONS = (
    *(o.DIRECTION, o.types("SRC", "DST"), o.tag_pair("tag"), o.tag("stat_tag"), o.dtype("ss_dt")),
    *(o.flags("GCHM"), *o.ATTRIBUTES, o.INPLACE),
)
DRIVER = o.Driver(
    "lnorm", parse_tensor_problem, _OPTIONS, build, "--dir=FWD_D,BWD_DW --flags=CH 128x768"
)
