"""Softmax and log-softmax, as in real models. Going backward, both sides are given the result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from benchmarks.peers import onednn as dnnl
from benchmarks.suites.primitives import Setup, filled, spelled


@dataclass(frozen=True)
class Softmax:
    function: str  # softmax or log_softmax
    shape: tuple[int, ...]
    axis: int
    dtype: str = "f32"
    is_backward: bool = False

    @property
    def tolerance(self) -> float:
        return 1e-4 if self.dtype == "f32" else 2e-2

    def __str__(self) -> str:
        name = self.function + " backward" * self.is_backward
        return f"{name} {self.dtype} {spelled(self.shape)} axis {self.axis}"

    def _arrays(self) -> list[np.ndarray]:
        """x, or going backward the result; then dy, and the output."""
        first, *others = (filled(self.shape, self.dtype, seed) for seed in range(3))
        if self.is_backward:
            first[...] = getattr(special, self.function)(first.astype(np.float32), self.axis)
        return [first, *others]

    def lanewise(self) -> Setup:
        import lanewise as lw

        (first, dy, out), function = self._arrays(), getattr(lw, self.function)
        if self.is_backward:
            call = lw.vjp(function, use_output=True).prepare(first, dy, axis=self.axis, out=out)
        else:
            call = function.prepare(first, self.axis, out=out)
        return call.run, lambda: [out]

    def onednn(self, peer: dnnl.OneDnn) -> Setup:
        first, dy, out = self._arrays()
        algorithm = "softmax_accurate" if self.function == "softmax" else "softmax_log"
        kind, md = peer.algorithm(algorithm), peer.md(first)
        prepared = peer.primitive(
            "softmax_forward",
            *(peer.engine, dnnl.TRAINING if self.is_backward else dnnl.INFERENCE),
            *(kind, md, md, self.axis, None),
            inputs={dnnl.SRC: first},
            outputs={dnnl.DST: out},
        )
        if self.is_backward:
            prepared = peer.primitive(
                "softmax_backward",
                *(peer.engine, kind, md, md, md, self.axis, prepared.descriptor, None),
                inputs={dnnl.DST: first, dnnl.DIFF_DST: dy},
                outputs={dnnl.DIFF_SRC: out},
            )
        return prepared.run, prepared.results


SUITES = {
    "softmax": [
        Softmax("softmax", (8, 12, 128, 128), 3),  # BERT's attention scores
        Softmax("softmax", (8, 12, 197, 197), 3),  # ViT's
        Softmax("softmax", (1, 12, 1024, 1024), 3, "bf16"),  # GPT-2's
        Softmax("softmax", (2, 8, 4096, 77), 3),  # Stable Diffusion's, over the prompt
        Softmax("softmax", (64, 1000), 1),  # ImageNet's classes
        Softmax("softmax", (8, 50257), 1),  # GPT-2's vocabulary
        Softmax("log_softmax", (128, 32000), 1),  # Llama's
        Softmax("softmax", (1, 21, 256, 256), 1),  # a segmentation's classes, channels-first
        Softmax("softmax", (1, 256, 256, 21), 3),  # and channels-last
        Softmax("softmax", (8, 12, 128, 128), 3, is_backward=True),
        Softmax("softmax", (8, 12, 197, 197), 3, is_backward=True),
        Softmax("log_softmax", (64, 50257), 1, is_backward=True),
    ]
}
