"""Constant int8 weights that keep to the range of `SmallWeights`."""

from __future__ import annotations

import numpy as np

from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.small_weights import SmallWeights
from lanewise.kernels.gemm.weights import packed_weights, without_broadcasts
from lanewise.runtime.memory.views import View


def is_small(weights: View) -> bool:
    if not weights.is_constant or weights.dtype != np.int8 or weights.size == 0:
        return False
    distinct = without_broadcasts(weights)

    def measure() -> View:
        values = distinct.array()
        return View.stored(np.array(max(-int(values.min()), int(values.max()))))

    return int(distinct.derived("largest size", measure).array()) <= SmallWeights.LARGEST


def small_panels(weights: View, gemm: Gemm) -> View:
    """The panels, entered under a second key that only small weights have.

    A plan is reused for other constants if the same has been derived from them, and larger weights
    may have panels of this very form for another target.
    """
    panels = packed_weights(weights, gemm)
    without_broadcasts(weights).derived(("small panels", gemm.panel_columns), lambda: panels)
    return panels
