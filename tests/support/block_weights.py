"""Random block-quantised weights, with what they stand for in f64."""

from typing import NamedTuple

import numpy as np

import lanewise as lw

# Bits, block, codes, zero point, scale and offset. An integer type is a first level of two.
FORMATS = {
    "q4_0": (4, 32, "u1", 8, "f2", None),
    "q4_1": (4, 32, "u1", 0, "f2", "f2"),
    "q5_0": (5, 32, "u1", 16, "f2", None),
    "q5_1": (5, 32, "u1", 0, "f2", "f2"),
    "q8_0": (8, 32, "i1", 0, "f2", None),
    "q4_k": (4, 32, "u1", 0, "u1", "u1"),
    "q5_k": (5, 32, "u1", 0, "u1", "u1"),
    "q6_k": (6, 16, "u1", 32, "i1", None),
    "int4": (4, 16, "i1", "each", "f4", None),
    "uint4": (4, 128, "u1", "each", "f4", "f2"),
    "uint8": (8, 96, "u1", "each", "f4", None),
    "mixed": (6, 64, "i1", 0, "f4", "i1"),
}


class Weights(NamedTuple):
    operand: object  # [depth, columns]
    floats: np.ndarray
    sizes: np.ndarray  # of each weight's two terms together


def random_weights(rng, name, depth, columns, constant=lw.constant, extreme=False):
    bits, block, dtype, zero_point, scale_type, offset_type = FORMATS[name]
    low = -(1 << bits - 1) if dtype == "i1" else 0
    blocks = -(-depth // block)

    def spread(numbers, times, length):
        return np.repeat(np.float64(numbers), times, 1)[:, :length]

    def parameter(dtype):
        if dtype[0] == "f":
            numbers = (rng.standard_normal((columns, blocks)) / 8).astype(dtype)
            return numbers, spread(numbers, block, depth)
        first = rng.integers(0, 256, (columns, blocks)).astype(dtype)
        group = 256 // block
        second = np.float16(rng.standard_normal((columns, -(-blocks // group))) / 512)
        product = first * spread(second, group, blocks)
        return lw.quantized(first, second, block=group), spread(product, block, depth)

    codes = rng.integers(low, low + (1 << bits), (columns, depth)).astype(dtype)
    if extreme:
        codes[::2], codes[1::2] = low + (1 << bits) - 1, low
    steps = np.float64(codes)
    if zero_point == "each":
        zero_point = rng.integers(low, low + (1 << bits), (columns, blocks)).astype(dtype)
        steps -= spread(zero_point, block, depth)
    else:
        steps -= zero_point
    scale, scales = parameter(scale_type)
    offset, offsets = parameter(offset_type) if offset_type else (None, 0)
    operand = lw.quantized(
        constant(codes), scale, zero_point, block=block, bits=bits, offset=offset
    )
    return Weights(operand.T, (steps * scales + offsets).T, (abs(steps * scales) + abs(offsets)).T)


def error_bound(x, w, precision):
    """That of docs/numerics.md."""
    x, depth = abs(np.float64(x)), len(w.floats)
    steps = np.zeros_like(x)
    if precision == "low":
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -depth % 32)])
        steps = padded.reshape(*x.shape[:-1], -1, 32).max(-1).repeat(32, -1)[..., :depth] / 253
    return (depth / 8 + 36) * 2.0**-24 * ((x + steps) @ w.sizes) + steps @ abs(w.floats)
