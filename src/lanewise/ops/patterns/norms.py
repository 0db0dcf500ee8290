"""Layer norm and RMS norm. Their scale and shift stay element-wise nodes, which fuse."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.ops.normalize import layer_norm, over_axes, rms_norm
from lanewise.ops.patterns.matching import pattern
from lanewise.ops.tensor import Tensor

mean = partial(np.mean, axis=-1, keepdims=True)


@pattern(lambda x, eps: (x - mean(x)) / np.sqrt(mean((x - mean(x)) ** 2) + eps))
def _layer_norm(x: Tensor, eps: float, axes: tuple[int, ...]) -> Any:
    return over_axes(partial(layer_norm, eps=eps), x, axes)


@pattern(lambda x, eps: x / np.sqrt(mean(x**2) + eps))
def _rms_norm(x: Tensor, eps: float, axes: tuple[int, ...]) -> Any:
    return over_axes(partial(rms_norm, eps=eps), x, axes)
