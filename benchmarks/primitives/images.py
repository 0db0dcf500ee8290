"""What the suites on images share: their data, and the choice of oneDNN's layout."""

from __future__ import annotations

import os
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onednn_peer import Prepared, aligned
from primitives import Setup, filled

SUITES: dict[str, list[Any]] = {}
LAYOUTS = {"nhwc": "channels_last", "nchw": "channels_first"}


def image(shape: Sequence[int], dtype: str, layout: str, seed: int = 0) -> np.ndarray:
    """Random pixels in a layout. `shape` has the channels last."""
    return filled(shape if layout == "nhwc" else (shape[0], shape[-1], *shape[1:-1]), dtype, seed)


def planes(array: np.ndarray, layout: str) -> np.ndarray:
    """A view in oneDNN's order of axes, which has the channels first."""
    return np.moveaxis(array, -1, 1) if layout == "nhwc" else array


def prepared(function: Any, arguments: Sequence[np.ndarray], layout: str) -> Setup:
    """A jit function's prepared call, with an output of its own."""
    first = function(*arguments)
    out = aligned(first.shape, first.dtype)
    return function.prepare(*arguments, out=out).run, lambda: [planes(out, layout)]


def blocked_too(layout: str, rank: int) -> list[str | None]:
    """The tags that oneDNN may choose from. None is the layout that Lanewise has."""
    block = 8 if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2" else 16
    return [None, f"aB{'cde'[: rank - 2]}{block}b"] if layout == "nhwc" else [None]


def fastest(setup: Callable[[str | None], Prepared], tags: Sequence[str | None]) -> Setup:
    made = {tag: setup(tag) for tag in tags}
    tag = min(made, key=lambda tag: min(timeit.repeat(made[tag].run, number=1, repeat=3)))
    print(f"  oneDNN: {made[tag].impl}, {tag or 'the same layout'}", flush=True)
    return made[tag].run, made[tag].results
