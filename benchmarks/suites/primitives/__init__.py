"""Suites of oneDNN's other primitives: most modules have `SUITES`, lists of cases by name.

A case has a `tolerance`, of its largest output, and the methods `lanewise()` and `onednn(peer)`.
Each gives `(run, results)`, both without arguments; the results have oneDNN's order of axes.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.peers.onednn import aligned
from benchmarks.runner.cases import Contenders, Race, Tolerance, Trial
from benchmarks.suites.kernels import peer

Setup = tuple[Callable[[], Any], Callable[[], list[np.ndarray]]]
DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "s8": np.int8, "u8": np.uint8}


def _contenders(case: Any) -> Contenders:
    return {
        "lanewise": lambda: Trial(*case.lanewise()),
        "onednn": lambda: Trial(*case.onednn(peer())),
    }


def races(module: str, name: str) -> Iterator[Race]:
    for case in importlib.import_module(f"{__name__}.{module}").SUITES[name]:
        yield Race(str(case), partial(_contenders, case), Tolerance(case.tolerance))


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
