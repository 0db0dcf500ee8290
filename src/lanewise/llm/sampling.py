"""Chooses the next token from the logits."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lanewise as lw

_NEGLIGIBLE = 1e-6  # the most probability that all the tokens which are left out have together


def whole_number(value: Any, name: str, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise lw.ArgumentError(f"{name} is {value!r}; expected a whole number from {least} up")
    return int(value)


def sampler(
    temperature: float, top_k: int | None, top_p: float, seed: int | None
) -> Callable[[NDArray[np.float32]], int]:
    if not isinstance(temperature, Real) or not 0 <= temperature < math.inf:
        raise lw.ArgumentError(f"temperature is {temperature!r}; expected a number from 0 up")
    if not isinstance(top_p, Real) or not 0 < top_p <= 1:
        raise lw.ArgumentError(f"top_p is {top_p!r}; expected a number above 0, up to 1")
    most = math.inf if top_k is None else whole_number(top_k, "top_k", 1)
    seed = None if seed is None else whole_number(seed, "seed", 0)
    if temperature == 0:
        return lambda logits: int(logits.argmax())
    rng = np.random.default_rng(seed)

    def sample(logits: NDArray[np.float32]) -> int:
        highest = float(logits.max())
        if not math.isfinite(highest):
            raise lw.ArgumentError(f"the model gave a logit of {highest}; expected finite ones")
        lowest = max(highest + temperature * math.log(_NEGLIGIBLE / len(logits)), -1e38)
        tokens = np.flatnonzero(logits >= lowest)
        if most < len(tokens):
            tokens = tokens[np.argpartition(logits[tokens], -int(most))[-int(most) :]]
        weights = np.exp((logits[tokens].astype(np.float64) - highest) / temperature)
        if top_p < 1:
            # Only these can be among the likeliest that reach top_p, which spares most sorting.
            total = weights.sum()
            kept = np.flatnonzero(weights >= (1 - top_p) * total / len(weights))
            kept = kept[np.argsort(-weights[kept])]
            kept = kept[: np.searchsorted(np.cumsum(weights[kept]), top_p * total) + 1]
            tokens, weights = tokens[kept], weights[kept]
        sums = np.cumsum(weights)
        return int(tokens[np.searchsorted(sums, rng.random() * sums[-1])])

    return sample
