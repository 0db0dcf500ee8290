"""Weights that the library may pack."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.nodes import refusal
from lanewise.graph.snapshots import Constant, snapshot
from lanewise.ops.tensor import Tensor
from lanewise.runtime.intake import take_array


def constant(array: Any) -> Constant:
    """An immutable snapshot of `array`, which the library may pack, and then keep only packed.

    It has `shape`, `dtype`, `T`, and `@` on either side. Later changes to `array` do not reach it.
    """
    if isinstance(array, Constant) or (isinstance(array, Tensor) and array.is_constant):
        return array  # type: ignore[return-value]
    if isinstance(array, Tensor):
        raise refusal(
            "lw.constant of a traced value cannot be traced; make it outside the function"
        )
    taken = take_array(array, "array")
    return Constant(snapshot(taken if type(taken) is np.ndarray else taken.to_host(), "array"))
