"""The problems that speed is judged on. Shapes are those of public models."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Case:
    op: str  # matmul, conv or eltwise
    src: tuple[int, ...]
    weights: tuple[int, ...] = ()
    dtype: str = "f32"  # f32; bf16 (in and out); int8 (u8 x s8 -> s32)
    alg: str | None = None  # eltwise's function, or a post-op that follows a bias
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def tolerance(self) -> float:
        """Of the largest output."""
        return {"f32": 1e-4, "bf16": 2e-2, "int8": 0.0}[self.dtype]

    def __str__(self) -> str:
        shapes = ":".join("x".join(map(str, s)) for s in (self.src, self.weights) if s)
        options = [f"{k[0]}{v}" for k, v in self.options.items() if v != (k != "padding")]
        return " ".join([self.op, self.dtype, shapes, *options, self.alg or ""]).strip()


def matmul(m: int, k: int, n: int, batch: int = 0, alg: str | None = None) -> Case:
    lead = (batch,) if batch else ()
    return Case("matmul", (*lead, m, k), (*lead, k, n), alg=alg)


def conv(
    size: int,
    ic: int,
    oc: int,
    k: int,
    stride: int = 1,
    groups: int = 1,
    mb: int = 1,
    dilation: int = 1,
    alg: str | None = None,
) -> Case:
    options = {
        "stride": stride,
        "padding": dilation * (k // 2),
        "dilation": dilation,
        "groups": groups,
    }
    return Case("conv", (mb, size, size, ic), (k, k, ic // groups, oc), alg=alg, options=options)


def typed(cases: list[Case], dtype: str) -> list[Case]:
    return [replace(case, dtype=dtype) for case in cases]


MATMUL = [
    matmul(128, 768, 768),
    matmul(128, 768, 3072),
    matmul(128, 3072, 768),
    matmul(384, 1024, 4096),
    matmul(1024, 1024, 1024),
    matmul(128, 64, 128, batch=12),
    matmul(128, 128, 64, batch=12),
    matmul(1, 4096, 4096),
    matmul(8, 4096, 4096),
    matmul(97, 301, 211),
    matmul(32, 32, 32),
    Case("matmul", (2, 1, 40, 20), (1, 1, 20, 40)),
]
CONV = [  # ResNet-50, then depthwise (MobileNet) and grouped (ResNeXt) layers
    conv(224, 3, 64, 7, 2),
    conv(56, 64, 64, 3),
    conv(56, 64, 256, 1),
    conv(56, 256, 64, 1),
    conv(56, 128, 128, 3, 2),
    conv(56, 256, 512, 1, 2),
    conv(28, 128, 128, 3),
    conv(28, 512, 128, 1),
    conv(14, 256, 256, 3),
    conv(14, 256, 1024, 1),
    conv(7, 512, 512, 3),
    conv(7, 2048, 512, 1),
    conv(28, 128, 128, 3, mb=16),
    conv(112, 32, 32, 3, groups=32),
    conv(14, 512, 512, 3, groups=512),
    conv(56, 128, 128, 3, groups=32),
]
ELTWISE = [
    Case("eltwise", (size,), alg=alg)
    for size in (1 << 16, 1 << 24)
    for alg in ("relu", "exp", "log", "tanh", "logistic", "gelu_tanh", "gelu_erf", "mish")
]
FUSED = [
    matmul(128, 768, 3072, alg="gelu_erf"),
    matmul(512, 384, 1536, alg="gelu_erf"),
    matmul(4096, 64, 64, alg="tanh"),
    matmul(256, 128, 512, alg="gelu_tanh"),
    conv(56, 64, 256, 1, alg="relu"),
    conv(28, 128, 128, 3, alg="relu"),
    conv(56, 24, 144, 1, alg="mish"),
    conv(56, 144, 144, 3, groups=144, alg="gelu_erf"),
]

RESNET = [  # all its layers, at batch 8
    conv(size, inputs, outputs, kernel, stride, mb=8)
    for size, inputs, outputs, kernel, stride in [
        (224, 3, 64, 7, 2),
        *[(56, 64, 64, 1, 1), (56, 64, 64, 3, 1), (56, 64, 256, 1, 1), (56, 256, 64, 1, 1)],
        *[(56, 256, 128, 1, 1), (56, 128, 128, 3, 2), (56, 256, 512, 1, 2)],
        *[(28, 128, 512, 1, 1), (28, 512, 128, 1, 1), (28, 128, 128, 3, 1)],
        *[(28, 512, 256, 1, 1), (28, 256, 256, 3, 2), (28, 512, 1024, 1, 2)],
        *[(14, 256, 1024, 1, 1), (14, 1024, 256, 1, 1), (14, 256, 256, 3, 1)],
        *[(14, 1024, 512, 1, 1), (14, 512, 512, 3, 2), (14, 1024, 2048, 1, 2)],
        *[(7, 512, 2048, 1, 1), (7, 2048, 512, 1, 1), (7, 512, 512, 3, 1)],
    ]
]

PROBLEMS = {
    "matmul-f32": MATMUL,
    "matmul-bf16": typed(MATMUL, "bf16"),
    "matmul-int8": typed(MATMUL, "int8"),
    "conv-f32": CONV,
    "conv-bf16": typed(CONV, "bf16"),
    "conv-int8": typed(CONV, "int8"),
    "eltwise": ELTWISE,
    "fused": FUSED,
}
