"""Attention, softmax, norms, pools, reductions and awkward layouts beside eager PyTorch."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import lanewise as lw
from benchmarks.runner.cases import Contenders, Race, Trial

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def attention(batch, heads, queries, keys, depth, masked=False, causal=False):
    lengths = (queries, keys, keys)
    arrays = [normal(batch, n, heads, depth).transpose(0, 2, 1, 3) for n in lengths]
    mask = normal(batch, 1, 1, keys) if masked else None
    options = {"attn_mask": torch.from_numpy(mask) if masked else None, "is_causal": causal}
    ours = lw.attention.prepare(*arrays, mask=mask, causal=causal)
    return ours, lambda *qkv: F.scaled_dot_product_attention(*qkv, **options), arrays


def softmax(axis, *shape):
    x = normal(*shape)
    return lw.softmax.prepare(x, axis), lambda x: F.softmax(x, axis), [x]


def layer_norm(rows, size):
    arrays = [normal(rows, size), normal(size), normal(size)]
    return lw.layer_norm.prepare(*arrays), lambda x, *p: F.layer_norm(x, (size,), *p), arrays


def pool(kind, channels_last, size, channels, window, stride, padding):
    x = normal(1, channels, size, size)
    if channels_last:
        x = normal(1, size, size, channels).transpose(0, 3, 1, 2)
    ours, theirs = getattr(lw, f"{kind}_pool"), getattr(F, f"{kind}_pool2d")
    prepared = ours.prepare(x, window, stride=stride, padding=padding, layout="channels_first")
    return prepared, lambda x: theirs(x, window, stride, padding), [x]


def take(entries, size, count):
    arrays = [normal(entries, size), RNG.integers(entries, size=count)]
    return lw.take.prepare(*arrays), lambda table, rows: table.index_select(0, rows), arrays


def reduce(kind, axis, *shape):
    x, theirs = normal(*shape), {"sum": torch.sum, "max": torch.amax}[kind]
    return getattr(lw, kind).prepare(x, axis), lambda x: theirs(x, axis), [x]


def multiply(a, b):
    out = np.zeros(np.broadcast_shapes(a.shape, b.shape), a.dtype)
    ours = lw.jit(lambda a, b: a * b).prepare(a, b, out=out)
    return ours, lambda a, b, out: torch.mul(a, b, out=out), [a, b, out]


CASES = {
    "attention MiniLM 1x128": lambda: attention(1, 12, 128, 128, 32, masked=True),
    "attention MiniLM 8x128": lambda: attention(8, 12, 128, 128, 32, masked=True),
    "attention ViT 197": lambda: attention(1, 12, 197, 197, 64),
    "attention one head 2048": lambda: attention(1, 1, 2048, 2048, 64),
    "attention causal 8x512x128": lambda: attention(1, 8, 512, 512, 128, causal=True),
    "attention decoding 1024": lambda: attention(1, 16, 1, 1024, 64),
    "softmax 1536x128": lambda: softmax(-1, 1536, 128),
    "softmax 32x32000": lambda: softmax(-1, 32, 32000),
    "softmax 50000x10": lambda: softmax(-1, 50000, 10),
    "softmax axis 1 of 2x21x128x128": lambda: softmax(1, 2, 21, 128, 128),
    "layer_norm 128x384": lambda: layer_norm(128, 384),
    "layer_norm 1024x384": lambda: layer_norm(1024, 384),
    "layer_norm 2048x4096": lambda: layer_norm(2048, 4096),
    "pool max ResNet, channels last": lambda: pool("max", True, 112, 64, 3, 2, 1),
    "pool max ResNet, channels first": lambda: pool("max", False, 112, 64, 3, 2, 1),
    "pool avg 3x3, channels last": lambda: pool("avg", True, 35, 256, 3, 1, 1),
    "pool avg 2x2, channels first": lambda: pool("avg", False, 56, 128, 2, 2, 0),
    "pool avg global": lambda: pool("avg", True, 7, 2048, 7, 1, 0),
    "take 1024 rows of 384": lambda: take(30522, 384, 1024),
    "reduce sum 65536": lambda: reduce("sum", 0, 1 << 16),
    "reduce sum 16M": lambda: reduce("sum", 0, 1 << 24),
    "reduce sum axis 0 of 4096x4096": lambda: reduce("sum", 0, 4096, 4096),
    "reduce sum axis 0 of 1Mx3": lambda: reduce("sum", 0, 1 << 20, 3),
    "reduce sum axis 1 of 1Mx3": lambda: reduce("sum", 1, 1 << 20, 3),
    "reduce sum axis 1 of 8192x40": lambda: reduce("sum", 1, 8192, 40),
    "reduce max axis 1 of 512x512": lambda: reduce("max", 1, 512, 512),
    "map dense 512x512x3": lambda: multiply(normal(512, 512, 3), normal(512, 512, 3)),
    "map per channel 512x512x3": lambda: multiply(normal(512, 512, 3), normal(3)),
    "map per pixel 512x512x3": lambda: multiply(normal(512, 512, 3), normal(512, 512, 1)),
    "map to planes 512x512x3": lambda: multiply(normal(512, 512, 3).transpose(2, 0, 1), normal()),
    "map from planes 512x512x3": lambda: multiply(normal(3, 512, 512).transpose(1, 2, 0), normal()),
    "map transposed 500x500": lambda: multiply(normal(500, 500).T, normal()),
    "map transposed 4096x4096": lambda: multiply(normal(4096, 4096).T, normal()),
    "map every other of 1M": lambda: multiply(normal(1 << 20)[::2], normal()),
    "map rows of 50": lambda: multiply(normal(4000, 50), normal(4000, 1)),
}


def _contenders(name: str) -> Contenders:
    ours, theirs, arrays = CASES[name]()
    tensors = map(torch.from_numpy, arrays)
    return {"lanewise": Trial(ours.run), "torch": Trial(partial(theirs, *tensors))}


def races() -> Iterator[Race]:
    return (Race(name, partial(_contenders, name)) for name in CASES)
