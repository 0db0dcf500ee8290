"""Convolution beside itself, in other types, layouts, broadcasts and sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw
from benchmarks.peers.onednn import aligned
from benchmarks.runner.cases import UNCOMPARED, Contenders, Race, Trial
from benchmarks.workloads.problems import CONV, Case, conv

LAYERS = [  # one for each implementation, and the extremes of image size
    conv(112, 3, 32, 3, 2),
    conv(96, 1, 32, 3),
    conv(56, 64, 64, 3),
    conv(56, 64, 128, 3, 2),
    conv(56, 24, 96, 1),
    conv(28, 128, 256, 1, 2),
    conv(7, 256, 256, 3),
    conv(56, 64, 3, 3),
    conv(56, 96, 96, 3, groups=96),
    conv(14, 512, 512, 3, groups=512),
    conv(7, 512, 512, 5, groups=512),
    conv(28, 128, 128, 3, groups=32),
]
Variants = dict[str, Any]  # prepared calls
_NUMBERS = np.random.default_rng(0).standard_normal(100_003, np.float32)


def array(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    values = aligned(shape, dtype)
    values[...] = np.resize(_NUMBERS.astype(dtype), shape)
    return values


def types(case: Case) -> Variants:
    def prepare(dtype: Any) -> Any:
        x, w = array(case.src, dtype), array(case.weights, dtype)
        return lw.conv.prepare(x, lw.constant(w), **case.options)

    named = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
    return {name: prepare(dtype) for name, dtype in named.items()}


def layouts(case: Case) -> Variants:
    x, w = array(case.src), array(case.weights)
    batch, height, width, channels = case.src
    planes = array((batch, channels, height, width))
    torch_w = array(w.transpose(3, 2, 0, 1).shape)
    first = {"layout": "channels_first"}
    calls: dict[str, tuple[Any, Any, dict[str, str]]] = {
        "constant": (x, lw.constant(w), {}),
        "plain w": (x, w, {}),
        "cropped": (array((batch, height + 3, width + 3, channels))[:, 1:-2, 1:-2], None, {}),
        "some channels": (array((batch, height, width, channels + 5))[..., :channels], None, {}),
        "every other": (array((batch, height, width, 2 * channels))[..., ::2], None, {}),
        "transposed": (x.transpose(0, 2, 1, 3), None, {}),
        "first": (planes, lw.constant(torch_w), first),
        "first, plain w": (planes, torch_w, first),
    }
    weights = calls["constant"][1]
    return {
        name: lw.conv.prepare(image, weights if taps is None else taps, **case.options, **layout)
        for name, (image, taps, layout) in calls.items()
    }


def _times_operand(y: Any, operand: Any) -> Any:
    return y * operand


def broadcasts(case: Case, layout: str = "channels_last") -> Variants:
    case = replace(case, src=(2, *case.src[1:]))
    images, taps = (
        ((0, 1, 2, 3),) * 2 if layout == "channels_last" else ((0, 3, 1, 2), (3, 2, 0, 1))
    )
    x = array(tuple(case.src[axis] for axis in images))
    w = lw.constant(array(tuple(case.weights[axis] for axis in taps)))
    options = {**case.options, "layout": layout}
    shape = lw.conv(x, w, **options).shape
    kept = {"channel": [3], "pixel": [0, 1, 2], "row": [1], "column": [2], "image": [0]}

    def prepare(axes: list[int]) -> Any:
        operand = array(tuple(n if a in axes else 1 for a, n in zip(images, shape, strict=True)))
        return lw.conv.prepare(x, w, **options, post=_times_operand, post_args=(operand,))

    return {name: prepare(axes) for name, axes in (kept | {"full": [0, 1, 2, 3]}).items()}


def scale(case: Case) -> Variants:
    batch, height, width, channels = case.src
    shapes = {
        "as it is": case.src,
        "10 x batch": (10 * batch, height, width, channels),
        "10 x area": (batch, 5 * height // 2, 4 * width, channels),
    }
    w = lw.constant(array(case.weights))
    return {name: lw.conv.prepare(array(s), w, **case.options) for name, s in shapes.items()}


_PARTS: dict[str, tuple[Callable[[Case], Variants], list[Case]]] = {
    "types": (types, CONV),
    "layouts": (layouts, LAYERS),
    "broadcasts": (broadcasts, LAYERS),
    "broadcasts-first": (lambda case: broadcasts(case, "channels_first"), LAYERS),
    "scale": (scale, [case for case in CONV if case.src[0] == 1]),
}


def _contenders(part: str, case: Case) -> Contenders:
    """Times are for as many outputs as the first form has."""
    variants = _PARTS[part][0](case)
    sizes = [primitive.run().size for primitive in variants.values()]
    pairs = zip(variants.items(), sizes, strict=True)
    return {name: Trial(primitive.run, work=size / sizes[0]) for (name, primitive), size in pairs}


def races(part: str) -> Iterator[Race]:
    for case in _PARTS[part][1]:
        yield Race(
            str(case).removeprefix("conv f32 "), partial(_contenders, part, case), UNCOMPARED
        )
