"""Views along one axis, of arrays and Tensors alike. The axis is not negative."""

from __future__ import annotations

from typing import Any


def along(x: Any, axis: int, index: slice | int) -> Any:
    return x[(slice(None),) * axis + (index, ...)]


def on_axis(vector: Any, axis: int, rank: int) -> Any:
    """Shaped to broadcast along this axis."""
    return vector.reshape((-1,) + (1,) * (rank - 1 - axis))
