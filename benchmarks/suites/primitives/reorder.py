"""Reorders: changes of layout and type, as at the edges of a model and on loading its weights."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from benchmarks.peers.onednn import ATTR_SCALES, DST, SRC, OneDnn, aligned
from benchmarks.suites.primitives import DTYPES, Setup, filled, spelled

_SCALE = 1 / 32  # of the 8-bit side, where the other is a float


@dataclass(frozen=True)
class Reorder:
    shape: tuple[int, ...]
    source: str  # oneDNN's tags, with at most one block for an axis, which divides it
    target: str
    types: tuple[str, str] = ("f32", "f32")
    tolerance = 0.0

    def __str__(self) -> str:
        return f"reorder {':'.join(self.types)} {spelled(self.shape)} {self.source}:{self.target}"

    def _stored(self, tag: str) -> dict[str, int]:
        """The sizes of a layout's axes, in the order of memory. "B" is the blocks, "b" within."""
        sizes = dict(zip("abcde", self.shape, strict=False))
        for block, letter in re.findall(r"(\d+)(\w)", self.source + " " + self.target):
            sizes[letter.upper()], sizes[letter] = sizes[letter] // int(block), int(block)
        letters = re.sub(r"\d", "", tag)
        split = (each if each.upper() in letters else each.upper() + each for each in letters)
        return {letter: sizes[letter] for letter in "".join(split) if letter in sizes}

    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        source, target = (tuple(self._stored(tag).values()) for tag in (self.source, self.target))
        return filled(source, self.types[0]), aligned(target, DTYPES[self.types[1]])

    def lanewise(self) -> Setup:
        import lanewise as lw

        x, out = self._arrays()
        order = tuple(map(list(self._stored(self.source)).index, self._stored(self.target)))
        dtype = out.dtype

        @lw.jit
        def reorder(x):
            y = x.transpose(order)
            if x.dtype.itemsize > dtype.itemsize == 1:
                return lw.quantize(y, _SCALE, dtype=dtype)
            return y.astype(dtype) * _SCALE if 1 == x.itemsize < dtype.itemsize else y.astype(dtype)

        return reorder.prepare(x, out=out).run, lambda: [out]

    def onednn(self, peer: OneDnn) -> Setup:
        x, out = self._arrays()
        source = peer.md(x.reshape(self.shape), self.source)
        target = peer.md(out.reshape(self.shape), self.target)
        attr, scales = peer.attr(), {}
        if (x.itemsize == 1) != (out.itemsize == 1):
            side = SRC if x.itemsize == 1 else DST
            peer.call("primitive_attr_set_scales_mask", attr, side, 0)
            scales = {ATTR_SCALES | side: np.array([_SCALE], np.float32)}
        prepared = peer.primitive(
            "reorder",
            *(source, peer.engine, target, peer.engine, attr),
            inputs={SRC: x, **scales},
            outputs={DST: out},
            as_they_lie=True,
        )
        return prepared.run, prepared.results


SUITES = {
    "reorder": [
        Reorder((8, 3, 224, 224), "abcd", "acdb"),  # images, into a channels-last model
        Reorder((8, 3, 224, 224), "acdb", "abcd", ("u8", "f32")),  # decoded pictures
        Reorder((1, 256, 56, 56), "abcd", "acdb"),  # ResNet-50's activations
        Reorder((32, 256, 56, 56), "abcd", "acdb"),
        Reorder((8, 2048, 7, 7), "acdb", "abcd"),
        Reorder((8, 512, 28, 28), "abcd", "aBcd16b"),
        Reorder((8, 128, 28, 28), "aBcd16b", "acdb"),
        Reorder((8, 64, 56, 56), "abcd", "acdb", ("f32", "s8")),
        Reorder((512, 512, 3, 3), "abcd", "ABcd16b16a"),  # its weights
        Reorder((3072, 768), "ab", "ba"),  # BERT's weights, heads and activations
        Reorder((8, 128, 12, 64), "abcd", "acbd"),
        Reorder((1024, 768), "ab", "ab", ("f32", "bf16")),
        Reorder((1024, 768), "ab", "ab", ("f32", "s8")),
        Reorder((4096, 4096), "ab", "ba", ("bf16", "bf16")),  # a language model's weights
    ]
}
