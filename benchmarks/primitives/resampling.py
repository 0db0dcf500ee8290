"""Nearest and linear resizing, in the decoders of detection and segmentation models.

No backward case has its channels first, as oneDNN has only a plain loop for that.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from onednn_peer import DIFF_DST, DIFF_SRC, DST, INFERENCE, SRC, TRAINING, OneDnn, Prepared
from primitives import Setup, images, spelled


@dataclass(frozen=True)
class Resampling:
    model: str
    mode: str
    shape: tuple[int, ...]  # with the channels last
    size: tuple[int, ...]
    direction: str = "forward"
    dtype: str = "f32"
    layout: str = "nhwc"

    def __str__(self) -> str:
        sizes = f"{spelled(self.shape)} to {spelled(self.size)}"
        return f"{self.direction} {self.mode} {self.model} {sizes} {self.dtype} {self.layout}"

    @property
    def tolerance(self) -> float:
        return {"f32": 1e-4, "bf16": 2e-2, "u8": 0.0}[self.dtype]

    def _arrays(self) -> tuple[Any, Any]:
        """x, and an array in the shape of the result."""
        shapes = self.shape, (self.shape[0], *self.size, self.shape[-1])
        x, y = (images.image(s, self.dtype, self.layout, seed) for seed, s in enumerate(shapes))
        return x, y

    def lanewise(self) -> Setup:
        import lanewise as lw

        layout = images.LAYOUTS[self.layout]
        resize = partial(lw.resize, size=self.size, mode=self.mode, layout=layout)
        x, dy = self._arrays()
        if self.direction == "forward":
            return images.prepared(lw.jit(resize), [x], self.layout)
        return images.prepared(lw.vjp(resize), [x, dy], self.layout)

    def onednn(self, peer: OneDnn) -> Setup:
        tags = images.blocked_too(self.layout, len(self.shape))
        return images.fastest(partial(self._onednn, peer), tags)

    def _onednn(self, peer: OneDnn, tag: str | None) -> Prepared:
        x, y = (images.planes(array, self.layout) for array in self._arrays())
        described = (
            peer.algorithm(f"resampling_{self.mode}"),
            None,
            peer.md(x, tag),
            peer.md(y, tag),
        )
        forward = peer.primitive(
            "resampling_forward",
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
        x, y = (images.planes(array, self.layout) for array in self._arrays())
        return peer.primitive(
            "resampling_backward",
            *(peer.engine, *described, forward.descriptor, None),
            inputs={DIFF_DST: y},
            outputs={DIFF_SRC: x},
        )


_back = partial(Resampling, direction="backward")
SUITES = {
    "resampling": [
        Resampling("YOLOv8", "nearest", (1, 40, 40, 256), (80, 80)),
        Resampling("YOLOv8", "nearest", (1, 40, 40, 256), (80, 80), dtype="u8"),
        Resampling("FPN", "nearest", (1, 25, 34, 256), (50, 67)),
        Resampling("FPN", "nearest", (1, 50, 68, 256), (100, 136), layout="nchw"),
        Resampling("U-Net", "linear", (1, 64, 64, 256), (128, 128)),
        Resampling("U-Net", "linear", (1, 64, 64, 256), (128, 128), dtype="bf16"),
        Resampling("U-Net", "linear", (1, 32, 32, 512), (64, 64), layout="nchw"),
        Resampling("DeepLab", "linear", (1, 33, 33, 256), (129, 129)),
        Resampling("DeepLab", "linear", (1, 65, 65, 21), (513, 513)),
        Resampling("DeepLab", "linear", (1, 65, 65, 21), (513, 513), layout="nchw"),
        Resampling("BiFPN", "linear", (1, 128, 128, 64), (64, 64)),
        Resampling("U-Net-3D", "linear", (1, 16, 16, 16, 128), (32, 32, 32)),
        _back("YOLOv8", "nearest", (8, 20, 20, 512), (40, 40)),
        _back("FPN", "nearest", (2, 25, 34, 256), (50, 67)),
        _back("U-Net", "linear", (4, 32, 32, 256), (64, 64)),
        _back("DeepLab", "linear", (2, 33, 33, 256), (129, 129)),
        _back("DeepLab", "linear", (2, 65, 65, 21), (513, 513)),
    ]
}
