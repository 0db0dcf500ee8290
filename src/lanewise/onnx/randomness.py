"""Where the random operators get their keys.

A model that draws has a hidden input: the number of the run, and bits from the system. A node's key
is made of one of those, its seed or its name, and the rounds of the loops around it.
"""

from __future__ import annotations

import itertools
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from lanewise.onnx.structure import OnnxGraph, OnnxNode
from lanewise.onnx.values import Value, traced
from lanewise.ops.random import combined
from lanewise.runtime.memory.views import Array

SEEDS = "\0seeds"
_RANDOM = "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial"
_OPERATORS = frozenset(_RANDOM.split())
sources: ContextVar[Sequence[Value]] = ContextVar("lanewise_random_sources", default=())


def draws(node: OnnxNode, graph: OnnxGraph) -> bool:
    if node.operator == "Dropout" and node.input(2):
        return bool(np.any(graph.constants.get(node.input(2), True)))
    return node.operator in _OPERATORS


def seeds_of_runs() -> Iterator[Array]:
    """Unlike a generator, it may be shared by threads."""
    return map(_seeds, itertools.count())


def _seeds(run: int) -> Array:
    return np.array([run, int.from_bytes(os.urandom(8))], np.uint64)


@contextmanager
def drawing_from(values: Sequence[Value]) -> Iterator[None]:
    """The seeds, and then the numbers of the rounds. There are none if the model does not draw."""
    token = sources.set(values)
    try:
        yield
    finally:
        sources.reset(token)


def key_for(name: str, seed: float | None) -> Value:
    seeds, *rounds = map(traced, sources.get())
    own = zlib.crc32(name.encode()) if seed is None else np.float64(seed).view(np.uint64)
    return combined(seeds[int(seed is None)], traced(np.uint64(own)), *rounds)
