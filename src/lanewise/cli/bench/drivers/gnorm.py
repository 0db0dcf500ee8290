"""`--gnorm`: group normalization."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Near, tensor
from lanewise.cli.bench.outcome import invalid_arguments
from lanewise.cli.bench.reference.channel_norms import OVER_GROUP, Normalized, in_groups
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.keyed import keyed
from lanewise.cli.bench.values import reals


def build(case: Case) -> Computation:
    shape, groups, eps = case.problem.image(), case.problem["g"], case.problem["eps"]
    types, tags, flags = map(case.option, ("dt", "tag", "flags"))
    (batch, channels), ones = shape[:2], (1,) * (len(shape) - 2)
    if channels % groups:
        raise invalid_arguments(f"ic is {channels}; expected a multiple of g, which is {groups}")
    src = tensor("src", shape, types[0], tags[0], values=reals(-3, 7))
    dst = tensor("dst", shape, types[1], tags[1], like=src)
    scale = tensor("scale", (1, channels, *ones), values=reals(-4, 4)) if "C" in flags else None
    shift = tensor("shift", (1, channels, *ones), values=reals(-2, 2)) if "H" in flags else None
    statistics = [
        tensor("mean", (batch, groups, *ones), values=reals(-1, 3)),
        tensor("variance", (batch, groups, *ones), values=reals(0.25, 4)),
    ]
    inputs = [src, scale, shift, *(statistics if "G" in flags else [None, None])]

    def function(x: Any, scale: Any, shift: Any, mean: Any, var: Any) -> Any:
        if mean is not None:
            mean, var = (np.repeat(each, channels // groups, 1) for each in (mean, var))
            y = (x - mean) * ((1 if scale is None else scale) / np.sqrt(var + eps))
            return y if shift is None else y + shift
        scale, shift = (p if p is None else p.reshape(channels) for p in (scale, shift))
        y = lw.group_norm(x, groups, scale, shift, eps, layout="channels_first")
        grouped = x.reshape(batch, groups, channels // groups, *shape[2:])
        axes = tuple(range(2, grouped.ndim))
        return (y, grouped.mean(axes), grouped.var(axes)) if case.is_forward else y

    def reference(*arrays: Any) -> Any:
        x, scale, shift, mean, variance = in_groups(groups, *arrays)
        norm = Normalized(x, OVER_GROUP, eps, mean, variance, scale)
        return norm.result(shift), *norm.statistics

    def gradient(*arrays: Any) -> Any:
        x, scale, _, mean, variance, dy = in_groups(groups, *arrays)
        return Normalized(x, OVER_GROUP, eps, mean, variance, scale).gradients(Near(dy, 0.0))

    if case.is_forward:
        saved = statistics if case.option("dir") != "FWD_I" and "G" not in flags else []
        scaling: dict[str, Any] = {"quantized": ("src", "dst"), "scales_result": True}
        return Computation(function, reference, inputs, [dst, *saved], independent=[0], **scaling)
    varied = inputs[: 1 if case.option("dir") == "BWD_D" else 3]
    outputs = [each and each.gradient() for each in varied]
    return Computation(function, gradient, inputs, outputs, dy=dst.gradient(), independent=[0])


DRIVER = o.Driver(
    "gnorm",
    keyed(g=None, mb=2, ic=None, eps=1 / 16),
    (
        o.DIRECTION,
        o.types("SRC", "DST"),
        o.tag_pair("tag"),
        o.flags("GCH"),
        o.BATCH,
        *o.ATTRIBUTES,
        o.INPLACE,
    ),
    build,
    example="--dir=FWD_D,BWD_DW --tag=axb --flags=CH g4mb2ic24ih7",
)
