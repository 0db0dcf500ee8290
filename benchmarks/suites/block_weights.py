"""Products with block-quantised weights in a language model's shapes.

The layers have weights of their own, so that those come from memory.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.runner import timing
from benchmarks.runner.cases import Measure

MODELS = {"135M": (576, 960, 1536, 30), "1B": (2048, 3072, 8192, 6)}  # width, qkv, inner, layers
rng = np.random.default_rng(0)


def weights(kind, depth, columns):
    bits, block = int(kind[1]), 16 if kind == "q6_k" else 32
    codes = lw.constant(np.resize(rng.integers(0, 1 << bits, 9973, np.uint8), (columns, depth)))
    size = 2.0 ** (1 - bits) / depth**0.5
    scale = np.full((columns, depth // block), size, np.float16)
    if kind.endswith("k"):
        second = np.full((columns, -(-depth // 256)), size, np.float16)
        scale = lw.quantized(np.ones(scale.shape, np.uint8), second, block=256 // block)
    if kind in ("q4_k", "q5_k"):
        offset = lw.quantized(scale.values << bits - 1, -second, block=8)
        return lw.quantized(codes, scale, block=block, bits=bits, offset=offset).T
    return lw.quantized(codes, scale, 1 << bits - 1, block=block, bits=bits).T


def forward(x, layers):
    for qkv, output, gate, up, down in layers:
        x = x + 0.1 * ((x @ qkv)[:, : x.shape[1]] @ output)
        x = x + 0.1 * ((lw.silu(x @ gate) * (x @ up)) @ down)
    return x


def _figures(kind: str, model: str) -> dict[str, str]:
    width, qkv, inner, count = MODELS[model]
    shapes = (width, qkv), (width, width), (width, inner), (width, inner), (inner, width)
    layers = [[weights(kind, *shape) for shape in shapes] for _ in range(count)]
    size, layered = sum(w.nbytes for layer in layers for w in layer), lw.jit(forward)
    with lw.options(precision="low"):
        inputs = (rng.standard_normal((rows, width), np.float32) for rows in (1, 128))
        one, many = (timing.median(layered.prepare(x, layers).run, 0.3) for x in inputs)
    reading = timing.median(lw.sum.prepare(np.ones(size // 4, np.float32)).run, 0.3)
    return {
        "One row, GB/s of weights": f"{1e-9 * size / one:.0f}",
        "Share of a sum's": f"{reading / one:.0%}",
        "128 rows, GOP/s": f"{2e-9 * 128 * count * sum(map(np.prod, shapes)) / many:.0f}",
    }


def measures() -> Iterator[Measure]:
    for model in MODELS:
        for kind in "q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k":
            yield Measure(f"{model} {kind}", partial(_figures, kind, model))
