"""Recurrent cells and stacks of them, a gate and a step at a time.

Weights are [input, gate, output], and the gates are in oneDNN's order.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lanewise.cli.bench.reference.eltwise import logistic
from lanewise.cli.bench.reference.sampling import Array


class Weights(NamedTuple):
    """Of one cell, or with two more leading axes of all layers and directions."""

    layer: Any
    iter: Any
    bias: Any
    peephole: Any
    projection: Any


# From the weights, the input, the states and the attention to the new states.
Cell = Callable[[Weights, Array, Any, Any, Any], tuple[Array, Any]]


def _gate(w: Weights, number: int, x: Array, h: Array) -> Any:
    return x @ w.layer[:, number] + h @ w.iter[:, number] + w.bias[number]


def plain_cell(activation: Callable[[Array], Array]) -> Cell:
    return lambda w, x, h, c, attention: (activation(_gate(w, 0, x, h)), None)


def lstm_cell(w: Weights, x: Array, h: Array, c: Any, attention: Any) -> tuple[Array, Any]:
    peephole = np.zeros(3) if w.peephole is None else w.peephole
    admit = logistic(_gate(w, 0, x, h) + peephole[0] * c)
    keep = logistic(_gate(w, 1, x, h) + peephole[1] * c)
    c = keep * c + admit * np.tanh(_gate(w, 2, x, h))
    h = np.tanh(c) * logistic(_gate(w, 3, x, h) + peephole[2] * c)
    return h if w.projection is None else h @ w.projection, c


def gru_cell(w: Weights, x: Array, h: Array, c: Any, attention: Any) -> tuple[Array, Any]:
    """With a fourth bias, the product comes before the reset gate."""
    update, reset = logistic(_gate(w, 0, x, h)), logistic(_gate(w, 1, x, h))
    if len(w.bias) == 4:
        candidate = x @ w.layer[:, 2] + reset * (h @ w.iter[:, 2] + w.bias[3]) + w.bias[2]
    else:
        candidate = _gate(w, 2, x, reset * h)
    if attention is not None:
        update = update * (1 - attention)
    return update * h + (1 - update) * np.tanh(candidate), None


def stack(
    cell: Cell, direction: str, weights: Weights, x: Array, h: Array, c: Any, attention: Any
) -> tuple[Array, Array, Array | None]:
    """All outputs of the last layer, and the last states. The directions meet only at the end.

    States are [layer and direction, batch, channel].
    """
    layers, directions = weights.layer.shape[:2]
    outputs, last = [list(x) for _ in range(directions)], []
    for number, at in enumerate(np.ndindex(layers, directions)):
        w = Weights(*(None if each is None else each[at] for each in weights))
        sequence, states = outputs[at[1]], (h[number], None if c is None else c[number])
        backwards = direction == "right2left" or at[1] == 1
        for t in sorted(range(len(x)), reverse=backwards):
            states = cell(w, sequence[t], *states, None if attention is None else attention[t])
            sequence[t] = states[0]
        last.append(states)
    y = np.sum(outputs, 0) if direction == "sum" else np.concatenate(outputs, 2)
    last_h, last_c = zip(*last, strict=True)
    return y, np.array(last_h), None if c is None else np.array(last_c)
