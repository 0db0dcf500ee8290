"""Matmul, convolution and element-wise functions beside oneDNN."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw
from benchmarks.peers.onednn import OneDnn, aligned
from benchmarks.runner.cases import Race, Tolerance, Trial
from benchmarks.workloads.problems import PROBLEMS, Case, typed
from benchmarks.workloads.random_problems import draw

DST = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "int8": np.int32}
peer = cache(OneDnn)


def inputs(case: Case) -> tuple[np.ndarray, Any, Any]:
    """The same seeded source, weights and bias for every contender."""
    rng = np.random.default_rng(0)

    def fill(shape: tuple[int, ...], int_type: Any, scale: float = 1.0) -> np.ndarray:
        if case.dtype == "int8":
            array, info = aligned(shape, int_type), np.iinfo(int_type)
            array[...] = rng.integers(info.min, info.max, shape, int_type, endpoint=True)
        else:
            array = aligned(shape, DST[case.dtype])
            array[...] = rng.standard_normal(shape, np.float32) * scale
        return array

    src = fill(case.src, np.uint8)
    if case.op == "eltwise":
        if case.alg == "log":
            src[...] = abs(src) + 1e-3
        return src, None, None
    depth = case.weights[-2] if case.op == "matmul" else np.prod(case.weights[:-1])
    weights = fill(case.weights, np.int8, float(depth) ** -0.5)
    return src, weights, rng.standard_normal(case.weights[-1], np.float32) if case.alg else None


def exact_sums(case: Case) -> np.ndarray:
    """An int8 case's result by NumPy in f64, which holds every sum exactly."""
    src, weights = (array.astype(np.float64) for array in inputs(case)[:2])
    if case.op == "matmul":
        return src @ weights
    stride, padding, dilation, groups = map(
        case.options.get, ("stride", "padding", "dilation", "groups")
    )
    src = np.pad(src, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    span = dilation * (len(weights) - 1) + 1
    windows = np.lib.stride_tricks.sliding_window_view(src, (span, span), axis=(1, 2))
    windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
    total = np.zeros(())
    for y, x in np.ndindex(weights.shape[:2]):
        pixels = windows[..., y, x].reshape(-1, groups, weights.shape[2]).swapaxes(0, 1)
        total = total + pixels @ weights[y, x].reshape(weights.shape[2], groups, -1).swapaxes(0, 1)
    return total.swapaxes(0, 1).reshape(*windows.shape[:3], -1)


def lanewise(case: Case) -> Trial:
    src, weights, bias = inputs(case)
    name = {"gelu_erf": "gelu", "logistic": "sigmoid"}.get(case.alg, case.alg)
    if case.op == "eltwise":
        op, args, options = getattr(lw, name), (src,), {}
    else:
        if case.op == "conv" or weights.ndim == 2:
            weights = lw.constant(weights)
        op, args = getattr(lw, case.op), (src, weights)
        options = {"dtype": DST[case.dtype], **case.options}
        if name:
            options |= {"bias": bias, "post": getattr(lw, name)}
    first = op(*args, **options)
    out = aligned(first.shape, first.dtype)
    return Trial(op.prepare(*args, out=out, **options).run, lambda: out)


def onednn(case: Case) -> Trial:
    src, weights, bias = inputs(case)
    if case.op == "eltwise":
        prepared = peer().eltwise(src, case.alg)
    else:
        prepared = getattr(peer(), case.op)(
            src,
            weights,
            bias=bias,
            dtype=DST[case.dtype],
            post=[case.alg] if case.alg else [],
            **case.options,
        )
    axis = 1 if case.op == "conv" else -1
    return Trial(prepared.run, lambda: np.moveaxis(prepared.results()[0], axis, -1))


def _race(case: Case) -> Race:
    sides = {"lanewise": partial(lanewise, case), "onednn": partial(onednn, case)}
    # Without VNNI, oneDNN's int8 sums saturate.
    reference = partial(exact_sums, case) if case.dtype == "int8" else None
    return Race(str(case), sides.copy, Tolerance(case.tolerance), reference=reference)


def chosen(name: str) -> Iterator[Race]:
    return map(_race, PROBLEMS[name])


def drawn(operation: str, dtype: str, seed: int) -> Iterator[Race]:
    return map(_race, typed(draw(operation, seed), dtype))
