"""Transposed convolution, in generators, decoders and vocoders.

The forward pass has a bias and constant weights, as in inference. In training the weights change,
so Lanewise's backward passes pack them within the timed call, while oneDNN's come packed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.peers.onednn import (
    BIAS,
    DIFF_DST,
    DIFF_SRC,
    DIFF_WEIGHTS,
    DST,
    INFERENCE,
    SRC,
    TRAINING,
    WEIGHTS,
    OneDnn,
    Prepared,
    dims,
)
from benchmarks.suites.primitives import Setup, images, spelled


@dataclass(frozen=True)
class Deconv:
    model: str
    shape: tuple[int, ...]  # with the channels last
    outputs: int
    kernel: int
    stride: int
    padding: int = 0
    direction: str = "forward"  # or the gradient of the data, or of the weights
    dtype: str = "f32"

    def __str__(self) -> str:
        shape, window = spelled(self.shape), f"k{self.kernel}s{self.stride}"
        return f"{self.direction} {self.model} {shape} to {self.outputs} {window} {self.dtype}"

    @property
    def tolerance(self) -> float:
        return {"f32": 1e-4, "bf16": 2e-2}[self.dtype]

    def _arrays(self) -> tuple[Any, ...]:
        """x, the weights as `[*kernel, outputs, inputs]`, an array like the result, the bias."""
        batch, *image, inputs = self.shape
        grown = [(size - 1) * self.stride + self.kernel - 2 * self.padding for size in image]
        taps = (*[self.kernel] * len(image), self.outputs, inputs)
        shapes = self.shape, taps, (batch, *grown, self.outputs)
        x, w, y = (images.image(s, self.dtype, "nhwc", seed) for seed, s in enumerate(shapes))
        w[...] = w / math.sqrt(inputs)
        return x, w, y, images.image((self.outputs,), "f32", "nhwc", 3)

    def lanewise(self) -> Setup:
        import lanewise as lw

        x, w, y, bias = self._arrays()
        options = {"stride": self.stride, "padding": self.padding, "dtype": y.dtype}

        def deconv(x: Any, w: Any) -> Any:
            return lw.conv_backward_data(x, w, y.shape, bias=bias, **options)

        if self.direction == "forward":
            weights = lw.constant(w)
            return images.prepared(lw.jit(lambda x: deconv(x, weights)), [x], "nhwc")
        wanted = self.direction == "weights"
        gradient = lw.jit(lambda x, w, dy: lw.vjp(deconv)(x, w, dy)[wanted])
        run, results = images.prepared(gradient, [x, w, y], "nchw" if wanted else "nhwc")
        return run, (lambda: [_filters(results()[0])]) if wanted else results

    def onednn(self, peer: OneDnn) -> Setup:
        return images.fastest(partial(self._onednn, peer), [None, "any"])

    def _onednn(self, peer: OneDnn, tag: str | None) -> Prepared:
        x, w, y, bias = self._arrays()
        x, w, y = images.planes(x, "nhwc"), _filters(w), images.planes(y, "nhwc")
        src, weights, dst = peer.md(x, tag), peer.md(w, "any"), peer.md(y, tag)
        options = self.stride, 0, self.padding, self.padding
        geometry = [dims([option] * (x.ndim - 2)) for option in options]
        direct = peer.algorithm("deconvolution_direct")
        purpose = INFERENCE if self.direction == "forward" else TRAINING
        made = peer.primitive(
            "deconvolution_forward",
            *(peer.engine, purpose, direct, src, weights, peer.md(bias), dst, *geometry, None),
            inputs={SRC: x, WEIGHTS: w, BIAS: bias},
            outputs={DST: images.planes(self._arrays()[2], "nhwc")},
        )
        if self.direction == "data":
            made = peer.primitive(
                "deconvolution_backward_data",
                *(peer.engine, direct, src, weights, dst, *geometry, made.descriptor, None),
                inputs={WEIGHTS: w, DIFF_DST: y},
                outputs={DIFF_SRC: x},
            )
        elif self.direction == "weights":
            made = peer.primitive(
                "deconvolution_backward_weights",
                *(peer.engine, direct, src, weights, None, dst, *geometry, made.descriptor, None),
                inputs={SRC: x, DIFF_DST: y},
                outputs={DIFF_WEIGHTS: w},
            )
        return made


def _filters(w: np.ndarray) -> np.ndarray:
    """As `[outputs, inputs, *kernel]`."""
    return np.moveaxis(w, (-2, -1), (0, 1))


_TRAINED = [
    Deconv("U-Net", (2, 32, 32, 512), 256, 2, 2),
    Deconv("DCGAN", (32, 8, 8, 256), 128, 4, 2, 1),
    Deconv("DCGAN", (32, 32, 32, 64), 3, 4, 2, 1),
    Deconv("HiFi-GAN", (8, 256, 256), 128, 16, 8, 4),
    Deconv("U-Net-3D", (1, 16, 16, 16, 128), 64, 2, 2),
]
SUITES = {
    "deconv": [
        Deconv("U-Net", (1, 28, 28, 1024), 512, 2, 2),
        Deconv("U-Net", (1, 128, 128, 128), 64, 2, 2),
        Deconv("DCGAN", (16, 4, 4, 512), 256, 4, 2, 1),
        Deconv("DCGAN", (16, 16, 16, 128), 64, 4, 2, 1),
        Deconv("DCGAN", (16, 32, 32, 64), 3, 4, 2, 1),
        Deconv("CenterNet", (1, 32, 32, 256), 128, 4, 2, 1),
        Deconv("CenterNet", (1, 32, 32, 256), 128, 4, 2, 1, dtype="bf16"),
        Deconv("FCN", (1, 34, 34, 21), 21, 16, 8, 4),
        Deconv("HiFi-GAN", (1, 200, 512), 256, 16, 8, 4),
        Deconv("HiFi-GAN", (1, 12800, 128), 64, 4, 2, 1),
        Deconv("U-Net-3D", (1, 16, 16, 16, 128), 64, 2, 2),
        *(replace(case, direction=each) for each in ("data", "weights") for case in _TRAINED),
    ]
}
