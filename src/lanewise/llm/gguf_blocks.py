"""GGUF's quantised tensor types, as operands of `lw.quantized`. No weight is rounded again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lanewise as lw

Bytes = NDArray[np.uint8]
_BLOCKS_AT_ONCE = 2048  # so that the temporaries stay in the cache


def _block(**fields: Any) -> np.dtype[Any]:
    """A block's layout. An int stands for that many bytes."""
    return np.dtype([(key, f"V{f}" if type(f) is int else f) for key, f in fields.items()])


ENCODINGS = {
    "Q8_0": _block(scale="<f2", codes=32),
    "Q4_0": _block(scale="<f2", low=16),
    "Q4_1": _block(scale="<f2", least="<f2", low=16),
    "Q5_0": _block(scale="<f2", high=4, low=16),
    "Q5_1": _block(scale="<f2", least="<f2", high=4, low=16),
    "Q4_K": _block(scale="<f2", least="<f2", steps=12, low=128),
    "Q5_K": _block(scale="<f2", least="<f2", steps=12, high=32, low=128),
    "Q6_K": _block(low=128, high=64, steps=16, scale="<f2"),
}


def operand(encoding: str, rows: Bytes) -> Any:
    """The constant `[outputs, inputs]` matrix that rows of blocks stand for."""
    blocks, bits = rows.view(ENCODINGS[encoding]), int(encoding[1])
    scale = np.ascontiguousarray(blocks["scale"])
    if encoding == "Q8_0":
        return lw.quantized(lw.constant(_bytes(blocks["codes"]).view(np.int8)), scale, block=32)
    codes = lw.constant(_in_parts(_codes, blocks, encoding))
    if encoding == "Q6_K":
        steps = lw.quantized(_bytes(blocks["steps"]).view(np.int8), scale, block=16)
        return lw.quantized(codes, steps, 32, block=16, bits=6)
    if encoding.endswith("_0"):
        return lw.quantized(codes, scale, 1 << bits - 1, block=32, bits=bits)
    least = np.ascontiguousarray(blocks["least"])
    if encoding.endswith("_1"):
        return lw.quantized(codes, scale, block=32, bits=bits, offset=least)
    scales, leasts = _six_bit_steps(blocks["steps"])
    offset = lw.quantized(leasts, -least, block=8)
    return lw.quantized(
        codes, lw.quantized(scales, scale, block=8), block=32, bits=bits, offset=offset
    )


def _bytes(field: NDArray[Any]) -> Bytes:
    return np.ascontiguousarray(field).view(np.uint8)


def _in_parts(unpack: Callable[..., Bytes], blocks: NDArray[Any], encoding: str) -> Bytes:
    flat = blocks.reshape(-1)
    codes = np.empty((len(flat), 256 if encoding.endswith("K") else 32), np.uint8)
    for start in range(0, len(flat), _BLOCKS_AT_ONCE):
        part = slice(start, start + _BLOCKS_AT_ONCE)
        codes[part] = unpack(flat[part], encoding).reshape(-1, codes.shape[1])
    return codes.reshape(len(blocks), -1)


def _codes(blocks: NDArray[Any], encoding: str) -> Bytes:
    run = 64 if encoding == "Q6_K" else 32 if encoding.endswith("K") else 16
    low = _bit_fields(blocks["low"], 4, run)
    if encoding.startswith("Q4"):
        return low
    if encoding.endswith("K"):
        high = _bit_fields(blocks["high"], int(encoding[1]) - 4, 32)
    else:
        high = np.unpackbits(_bytes(blocks["high"]), bitorder="little")
    return low | (high.view(np.uint64) << 4).view(np.uint8)


def _bit_fields(field: NDArray[Any], width: int, run: int) -> Bytes:
    """Each run of bytes becomes a run of their lowest `width` bits, then of the next, and so on."""
    words, mask = _bytes(field).view(np.uint64), ((1 << width) - 1) * 0x0101010101010101
    runs = [(words >> shift & mask).view(f"V{run}") for shift in range(0, 8, width)]
    return np.stack(runs, 1).view(np.uint8).reshape(-1)


def _six_bit_steps(field: NDArray[Any]) -> list[Bytes]:
    """Eight scales and eight minima of a block. The last four of each are in two parts."""
    words = _bytes(field).view("<u4").reshape(len(field), -1, 3)
    steps = []
    for first, rest in ((words[..., 0], words[..., 2]), (words[..., 1], words[..., 2] >> 4)):
        halves = first & 0x3F3F3F3F, rest & 0x0F0F0F0F | first >> 2 & 0x30303030
        steps.append(np.stack(halves, -1).view(np.uint8).reshape(len(field), -1))
    return steps
