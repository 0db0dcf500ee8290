"""The matrix product as an operation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise.base.frozen import dataclass
from lanewise.kernels.problem import Implementation, Operation


@dataclass(frozen=True)
class Matmul(Operation):
    """`a[*batch, rows, depth] @ b[*batch, depth, columns]`, both already broadcast to the batch.

    The inputs are floats or 8-bit integers, in any pairing; `dtype` is the accumulator's.
    """

    name = "matmul"
    depth: int

    def implementations(self) -> Sequence[Implementation[Any]]:
        from lanewise.kernels.matmul.plan import IMPLEMENTATIONS

        return IMPLEMENTATIONS

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape) * self.depth
