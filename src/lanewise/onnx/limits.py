"""The sizes past which a model is refused."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.errors import UnsupportedError
from lanewise.base.sizes import present

MOST_ELEMENTS = (1 << 32) - 1  # of a value that is computed at load, or whose size a node declares
DEEPEST_GRAPH = 32  # of branches and bodies within each other
MOST_ITEMS = 10_000  # of a sequence that is traced item by item
MOST_UNROLLED = 10_000  # rounds of loops, in one trace


class TooLargeError(UnsupportedError):
    """No other way to run the node would help."""


def check_size(shape: Sequence[int], subject: str = "the result") -> None:
    if (count := math.prod([present(size) or 1 for size in shape])) > MOST_ELEMENTS:
        raise TooLargeError(
            f"{subject} has the shape {tuple(shape)}, or {count:,} elements; "
            f"expected at most {MOST_ELEMENTS:,}"
        )
