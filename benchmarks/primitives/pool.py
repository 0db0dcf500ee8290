"""Max and average pooling, in the layers of image models.

oneDNN's backward pass of max pooling reads the winners that its forward pass saved. Lanewise's
reads x, and finds them again. With AVX2 alone, oneDNN has only plain loops for "nchw".
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from onednn_peer import DIFF_DST, DIFF_SRC, DST, INFERENCE, SRC, TRAINING, OneDnn, Prepared, dims
from primitives import Setup, images, spelled

_ALGORITHMS = {"max": "pooling_max", "avg": "pooling_avg_exclude_padding"}


@dataclass(frozen=True)
class Pool:
    model: str
    kind: str
    shape: tuple[int, ...]  # with the channels last
    window: int
    stride: int
    padding: int = 0
    direction: str = "forward"
    dtype: str = "f32"
    layout: str = "nhwc"

    def __str__(self) -> str:
        shape, window = spelled(self.shape), f"k{self.window}s{self.stride}"
        return (
            f"{self.direction} {self.kind} {self.model} {shape} {window} {self.dtype} {self.layout}"
        )

    @property
    def tolerance(self) -> float:
        return {"f32": 1e-5, "bf16": 2e-2, "u8": 0.0}[self.dtype]

    def _arrays(self) -> tuple[Any, Any]:
        """x, and an array in the shape of the result."""
        reach = 2 * self.padding - self.window
        outputs = [(size + reach) // self.stride + 1 for size in self.shape[1:-1]]
        shapes = self.shape, (self.shape[0], *outputs, self.shape[-1])
        x, y = (images.image(s, self.dtype, self.layout, seed) for seed, s in enumerate(shapes))
        return x, y

    def lanewise(self) -> Setup:
        import lanewise as lw

        pool = partial(
            lw.max_pool if self.kind == "max" else partial(lw.avg_pool, count_padding=False),
            window=self.window,
            stride=self.stride,
            padding=self.padding,
            layout=images.LAYOUTS[self.layout],
        )
        x, dy = self._arrays()
        if self.direction == "forward":
            return images.prepared(lw.jit(pool), [x], self.layout)
        return images.prepared(lw.vjp(pool), [x, dy], self.layout)

    def onednn(self, peer: OneDnn) -> Setup:
        tags = images.blocked_too(self.layout, len(self.shape))
        return images.fastest(partial(self._onednn, peer), tags)

    def _onednn(self, peer: OneDnn, tag: str | None) -> Prepared:
        x, dy = (images.planes(array, self.layout) for array in self._arrays())
        options = self.stride, self.window, 0, self.padding, self.padding
        described = [peer.algorithm(_ALGORITHMS[self.kind]), peer.md(x, tag), peer.md(dy, tag)]
        described += [dims([option] * (x.ndim - 2)) for option in options]
        dx, y = (images.planes(array, self.layout) for array in self._arrays())
        forward = peer.primitive(
            "pooling_forward",
            *(
                peer.engine,
                INFERENCE if self.direction == "forward" else TRAINING,
                *described,
                None,
            ),
            inputs={SRC: x},
            outputs={DST: y},
        )
        if self.direction == "forward":
            return forward
        return peer.primitive(
            "pooling_backward",
            *(peer.engine, *described, forward.descriptor, None),
            inputs={DIFF_DST: dy},
            outputs={DIFF_SRC: dx},
            forward=forward,
        )


_back = partial(Pool, direction="backward")
SUITES = {
    "pool": [
        Pool("ResNet", "max", (1, 112, 112, 64), 3, 2, 1),
        Pool("ResNet", "max", (8, 112, 112, 64), 3, 2, 1, dtype="u8"),
        Pool("ResNet", "max", (8, 112, 112, 64), 3, 2, 1, dtype="bf16"),
        Pool("ResNet", "max", (1, 112, 112, 64), 3, 2, 1, layout="nchw"),
        Pool("VGG", "max", (1, 112, 112, 128), 2, 2),
        Pool("GoogLeNet", "max", (1, 28, 28, 256), 3, 1, 1),
        Pool("YOLOv8", "max", (1, 20, 20, 256), 5, 1, 2),
        Pool("YOLOv4", "max", (1, 19, 19, 512), 13, 1, 6),
        Pool("C3D", "max", (1, 16, 56, 56, 128), 2, 2),
        Pool("Inception", "avg", (8, 35, 35, 288), 3, 1, 1),
        Pool("DenseNet", "avg", (1, 56, 56, 128), 2, 2),
        Pool("DenseNet", "avg", (8, 28, 28, 256), 2, 2, layout="nchw"),
        Pool("ResNet", "avg", (8, 7, 7, 2048), 7, 1),
        _back("ResNet", "max", (8, 112, 112, 64), 3, 2, 1),
        _back("ResNet", "max", (8, 112, 112, 64), 3, 2, 1, layout="nchw"),
        _back("VGG", "max", (8, 56, 56, 256), 2, 2),
        _back("GoogLeNet", "max", (8, 28, 28, 256), 3, 1, 1),
        _back("YOLOv8", "max", (8, 20, 20, 256), 5, 1, 2),
        _back("Inception", "avg", (8, 17, 17, 768), 3, 1, 1),
        _back("DenseNet", "avg", (8, 56, 56, 128), 2, 2),
        _back("ResNet", "avg", (32, 7, 7, 2048), 7, 1),
    ]
}
