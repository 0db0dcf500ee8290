"""Suites of oneDNN's other primitives: each module has `SUITES`, lists of cases by name.

A case has a `tolerance`, of its largest output, and the methods `lanewise()` and `onednn(peer)`.
Each gives `(run, results)`, both without arguments; the results have oneDNN's order of axes.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from onednn_peer import aligned

Setup = tuple[Callable[[], Any], Callable[[], list[np.ndarray]]]
DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "s8": np.int8, "u8": np.uint8}


def suites() -> dict[str, list[Any]]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    modules = map(importlib.import_module, names)
    return {name: cases for module in modules for name, cases in module.SUITES.items()}


def filled(shape: Sequence[int], dtype: str, seed: int = 0) -> np.ndarray:
    """The same aligned array for every contender."""
    array, rng = aligned(shape, DTYPES[dtype]), np.random.default_rng(seed)
    if array.dtype.kind in "iu":
        array[...] = rng.integers(0, 256, shape, np.uint8).view(array.dtype)
    else:
        array[...] = rng.standard_normal(shape, np.float32)
    return array


def spelled(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
