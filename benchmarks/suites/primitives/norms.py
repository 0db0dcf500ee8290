"""Batch, group and layer norm, each with a scale and a shift, as in real models.

Going backward, oneDNN is given the statistics of its forward pass, and `lw.vjp` finds them again.
"""

from __future__ import annotations

import ctypes as C
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.peers import onednn as dnnl
from benchmarks.suites.primitives import DTYPES, Setup, filled, spelled

_EPSILON = 1e-5
_GIVEN_STATISTICS, _SCALE_AND_SHIFT, _RELU = 1, 6, 8


@dataclass(frozen=True)
class Norm:
    kind: str  # batch, group or layer
    direction: str  # infer, train or backward
    shape: tuple[int, ...]  # an image's has the channels second
    layout: str = ""  # an image's: nchw or nhwc
    dtype: str = "f32"
    relu: bool = False
    groups: int = 32

    @property
    def tolerance(self) -> float:
        return 1e-4 if self.dtype == "f32" else 2e-2

    def __str__(self) -> str:
        words = self.kind, self.direction, self.dtype, spelled(self.shape), self.layout
        return " ".join(filter(None, words)) + " relu" * self.relu

    @property
    def _axis(self) -> int:
        return 1 if self.layout == "nchw" else len(self.shape) - 1

    def _arrays(self) -> list[np.ndarray]:
        """x, dy and the result as they lie; the scale, the shift, and running statistics."""
        shape = self.shape
        if self.layout == "nhwc":
            shape = (shape[0], *shape[2:], shape[1])
        images = [filled(shape, self.dtype, seed) for seed in range(3)]
        vectors = [filled([shape[self._axis]], "f32", seed) for seed in range(3, 7)]
        vectors[3][...] = 1 + vectors[3] ** 2
        if self.relu and self.direction == "backward":  # no rounding may decide which side of 0
            images[0] += np.sign(images[0])
            vectors[1][...] = vectors[0] * 0.1
        return images + vectors

    def _logical(self, image: np.ndarray) -> np.ndarray:
        return np.moveaxis(image, -1, 1) if self.layout == "nhwc" else image

    def _function(self) -> Any:
        import lanewise as lw

        axes = tuple(axis for axis in range(len(self.shape)) if axis != self._axis)
        groups, has_relu, dtype = self.groups, self.relu, DTYPES[self.dtype]
        layout = "channels_first" if self.layout == "nchw" else "channels_last"
        gives_statistics = self.direction == "train"

        def batch_norm(x, *vectors):
            x = x.astype(np.float32)
            scale, shift, *running = (np.expand_dims(each, axes) for each in vectors)
            mean, variance = running or (x.mean(axes, keepdims=True), x.var(axes, keepdims=True))
            y = (x - mean) / np.sqrt(variance + _EPSILON) * scale + shift
            y = (lw.relu(y) if has_relu else y).astype(dtype)
            return (y, mean.ravel(), variance.ravel()) if gives_statistics else y

        def group_norm(x, scale, shift):
            return lw.group_norm(x, groups, scale, shift, _EPSILON, layout=layout)

        return {"batch": batch_norm, "group": group_norm, "layer": lw.layer_norm}[self.kind]

    def lanewise(self) -> Setup:
        import lanewise as lw

        x, dy, out, scale, shift, *statistics = self._arrays()
        function, inputs, others = lw.jit(self._function()), [x, scale, shift], []
        if self.direction == "backward":
            function, inputs, others = lw.vjp(function), [*inputs, dy], statistics
        elif self.kind == "batch":
            (inputs if self.direction == "infer" else others).extend(statistics)
        call = function.prepare(*inputs, out=(out, *others) if others else out)
        return call.run, lambda: [self._logical(out), *others]

    def onednn(self, peer: dnnl.OneDnn) -> Setup:
        *images, scale, shift, mean, variance = self._arrays()
        x, dy, out = map(self._logical, images)
        gradients = {dnnl.DIFF_SCALE: mean.copy(), dnnl.DIFF_SHIFT: mean.copy()}
        if self.kind != "batch":
            kept = self.shape[:-1] if self.kind == "layer" else (self.shape[0], self.groups)
            mean, variance = (dnnl.aligned(kept, np.float32) for _ in range(2))
        statistics = {dnnl.MEAN: mean, dnnl.VARIANCE: variance}
        inputs, outputs = {dnnl.SRC: x, dnnl.SCALE: scale, dnnl.SHIFT: shift}, {dnnl.DST: out}
        flags, is_training = _SCALE_AND_SHIFT | _RELU * self.relu, self.direction != "infer"
        if is_training:
            outputs |= statistics
        elif self.kind == "batch":
            flags, inputs = flags | _GIVEN_STATISTICS, inputs | statistics
        own = {"batch": [], "group": [C.c_int64(self.groups)], "layer": [None]}[self.kind]
        name, md = f"{self.kind}_normalization", peer.md(x)
        parameters = *own, C.c_float(_EPSILON), flags
        prepared = peer.primitive(
            f"{name}_forward",
            *(peer.engine, dnnl.TRAINING if is_training else dnnl.INFERENCE, md, md),
            *(*parameters, None),
            inputs=inputs,
            outputs=outputs,
        )
        if self.direction == "backward":
            prepared = peer.primitive(
                f"{name}_backward",
                *(peer.engine, dnnl.BACKWARD, md, md, md, *parameters, prepared.descriptor, None),
                inputs={dnnl.SRC: x, dnnl.DIFF_DST: dy, dnnl.SCALE: scale, **statistics},
                outputs={dnnl.DIFF_SRC: out, **gradients},
                forward=prepared,
            )
        return prepared.run, prepared.results


SUITES = {
    "bnorm": [
        Norm("batch", "infer", (1, 64, 112, 112), "nhwc", relu=True),  # ResNet-50
        Norm("batch", "infer", (8, 512, 28, 28), "nchw"),
        Norm("batch", "train", (32, 64, 56, 56), "nhwc", relu=True),
        Norm("batch", "train", (32, 64, 56, 56), "nchw", relu=True),
        Norm("batch", "train", (32, 512, 7, 7), "nchw"),
        Norm("batch", "train", (32, 256, 14, 14), "nhwc", "bf16", relu=True),
        Norm("batch", "train", (16, 24, 56, 56), "nhwc"),  # MobileNetV2
        Norm("batch", "train", (16, 384, 14, 14), "nhwc"),
        Norm("batch", "backward", (32, 64, 56, 56), "nhwc"),
        Norm("batch", "backward", (32, 128, 28, 28), "nchw", relu=True),
        Norm("batch", "backward", (32, 256, 14, 14), "nhwc", relu=True),
        Norm("batch", "backward", (16, 384, 14, 14), "nchw"),
    ],
    "gnorm": [
        Norm("group", "infer", (2, 320, 64, 64), "nhwc"),  # Stable Diffusion's U-Net
        Norm("group", "infer", (2, 320, 64, 64), "nchw"),
        Norm("group", "infer", (2, 640, 32, 32), "nhwc", "bf16"),
        Norm("group", "infer", (2, 1280, 16, 16), "nhwc"),
        Norm("group", "infer", (2, 1280, 8, 8), "nchw"),
        Norm("group", "infer", (1, 512, 128, 128), "nhwc"),  # its decoder
        Norm("group", "infer", (8, 256, 56, 56), "nchw"),  # a ResNet with group norms
    ],
    # oneDNN has only scalar code for these, which must not make the mean of the others.
    "gnorm-backward": [
        Norm("group", "backward", (2, 640, 32, 32), "nhwc"),
        Norm("group", "backward", (2, 640, 32, 32), "nchw"),
    ],
    "lnorm": [
        Norm("layer", "infer", (1, 128, 768)),  # BERT
        Norm("layer", "infer", (8, 384, 1024)),
        Norm("layer", "infer", (8, 197, 768), dtype="bf16"),  # ViT
        Norm("layer", "infer", (8, 3136, 96)),  # Swin and ConvNeXt
        Norm("layer", "infer", (2, 4096, 320)),  # Stable Diffusion's U-Net
        Norm("layer", "infer", (1, 512, 4096)),  # GPT-J
        Norm("layer", "backward", (8, 128, 768)),
        Norm("layer", "backward", (32, 197, 768)),
        Norm("layer", "backward", (8, 3136, 96)),
        Norm("layer", "backward", (4, 512, 1024), dtype="bf16"),
    ],
}
