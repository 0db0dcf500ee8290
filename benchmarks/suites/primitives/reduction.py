"""Reductions, as in real models. oneDNN has no backward direction for them."""

from __future__ import annotations

import ctypes as C
from dataclasses import dataclass

import numpy as np

from benchmarks.peers.onednn import DST, SRC, OneDnn, aligned
from benchmarks.suites.primitives import DTYPES, Setup, filled, spelled


@dataclass(frozen=True)
class Reduction:
    alg: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: str = "f32"

    @property
    def tolerance(self) -> float:
        return 1e-3 if self.dtype == "f32" else 2e-2  # oneDNN's long sums drift

    def __str__(self) -> str:
        return f"{self.alg} {self.dtype} {spelled(self.shape)}:{spelled(self._kept())}"

    def _kept(self) -> list[int]:
        return [1 if axis in self.axes else size for axis, size in enumerate(self.shape)]

    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return filled(self.shape, self.dtype), aligned(self._kept(), DTYPES[self.dtype])

    def lanewise(self) -> Setup:
        import lanewise as lw

        x, out = self._arrays()
        norm = lw.jit(lambda x, axis, keepdims: np.sqrt(np.sum(x * x, axis, keepdims=keepdims)))
        function = norm if self.alg == "norm_lp_sum" else getattr(lw, self.alg)
        return function.prepare(x, self.axes, keepdims=True, out=out).run, lambda: [out]

    def onednn(self, peer: OneDnn) -> Setup:
        x, out = self._arrays()
        prepared = peer.primitive(
            "reduction",
            *(peer.engine, peer.algorithm(f"reduction_{self.alg}"), peer.md(x), peer.md(out)),
            *(C.c_float(2), C.c_float(0), None),
            inputs={SRC: x},
            outputs={DST: out},
        )
        return prepared.run, prepared.results


# oneDNN has a vectorised kernel only for the last axes, and not for norms. Those cases are a suite
# of their own, so that its scalar code does not make the mean.
SUITES = {
    "reduction": [
        Reduction("mean", (8, 2048, 7, 7), (2, 3)),  # ResNet-50's head
        Reduction("mean", (8, 144, 56, 56), (2, 3)),  # EfficientNet's squeeze
        Reduction("mean", (8, 128, 768), (2,)),  # BERT's rows
        Reduction("mean", (8, 128, 768), (2,), "bf16"),
        Reduction("max", (8, 12, 128, 128), (3,)),  # its attention scores
        Reduction("max", (16, 50257), (1,)),  # GPT-2's logits
        Reduction("max", (1, 8400, 80), (2,)),  # YOLO's classes
        Reduction("sum", (4096, 4096), (0, 1)),
    ],
    "reduction-other": [
        Reduction("mean", (8, 7, 7, 2048), (1, 2)),  # the same head, channels-last
        Reduction("mean", (8, 128, 384), (1,)),  # a sentence's tokens
        Reduction("sum", (1024, 3072), (0,)),  # the gradients of biases
        Reduction("sum", (8, 64, 56, 56), (0, 2, 3)),
        Reduction("norm_lp_sum", (1024, 384), (1,)),  # embeddings
    ],
}
