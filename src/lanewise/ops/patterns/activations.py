"""GELU, its tanh form and SiLU."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from lanewise.ops.patterns.matching import pattern
from lanewise.ops.tensor import Tensor, elementwise

erf, sigmoid = partial(elementwise, "erf"), partial(elementwise, "sigmoid")


@pattern(lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))))
def _gelu(x: Tensor) -> Tensor:
    return elementwise("gelu", x)


@pattern(lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
def _gelu_tanh(x: Tensor) -> Tensor:
    return elementwise("gelu_tanh", x)


@pattern(lambda x, alpha: x * sigmoid(alpha * x))
def _silu(x: Tensor, alpha: float) -> Tensor:
    return elementwise("silu", x, alpha)
