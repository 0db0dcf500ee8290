"""Recurrent layers: one product for all steps' inputs, and then a fused cell in a native loop.

The caller makes the first product. A cell gets one step's share of it, and a function for the
product with its state, so quantised layers use the same cells.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.graph.dtypes import INT64
from lanewise.ops.checks import require
from lanewise.ops.collecting import RoundResults, collecting_loop
from lanewise.ops.counts import count_operand
from lanewise.ops.take import take
from lanewise.ops.tensor import Tensor

Function: TypeAlias = Callable[[Any], Any]
# From a step's projected input [batch, gates * hidden] and the states to the new states. The first
# state is the step's output.
Cell: TypeAlias = Callable[..., Sequence[Any]]


def rnn_cell(product: Function, activation: Function) -> Cell:
    return lambda x, h: [activation(product(h) + x)]


def lstm_cell(
    product: Function,
    activations: Sequence[Function],
    peepholes: Any = None,
    *,
    couples_gates: bool = False,
) -> Cell:
    """The gates are in the order input, output, forget, candidate, and `peepholes` [3, hidden]
    are those of the first three. The activations: of gates, of the candidate, of the output."""
    gate, candidate, output = activations

    def cell(x: Any, h: Any, c: Any) -> Sequence[Any]:
        i, o, f, new = np.split(product(h) + x, 4, 1)
        if peepholes is not None:
            i, f = i + peepholes[0] * c, f + peepholes[2] * c
        i = gate(i)
        c = (1 - i if couples_gates else gate(f)) * c + i * candidate(new)
        return gate(o if peepholes is None else o + peepholes[1] * c) * output(c), c

    return cell


def gru_cell(
    product: Callable[[Any, slice], Any],
    activations: Sequence[Function],
    candidate_bias: Any,
    *,
    resets_after: bool,
) -> Cell:
    """The gates are in the order update, reset, candidate, and `product` is also told which of
    its columns are wanted. If it `resets_after` the product, the reset gate scales the bias too."""
    gate, candidate = activations

    def cell(x: Any, h: Any) -> Sequence[Any]:
        gates, rest = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
        if resets_after:
            whole = product(h, slice(None))
            z, r = (
                gate(a + b)
                for a, b in zip(*(np.split(y[:, gates], 2, 1) for y in (whole, x)), strict=True)
            )
            new = x[:, rest] + r * (whole[:, rest] + candidate_bias)
        else:
            z, r = np.split(gate(product(h, gates) + x[:, gates]), 2, 1)
            new = product(r * h, rest) + candidate_bias + x[:, rest]
        return [(1 - z) * candidate(new) + z * h]

    return cell


def recur(
    cell: Cell,
    projected: Any,
    states: Sequence[Tensor],
    lengths: Any = None,
    *,
    backwards: bool = False,
) -> tuple[Tensor, list[Any]]:
    """All steps' outputs [steps, batch, hidden] and the last states, for one direction.

    `projected` is [steps, batch, gates * hidden]. Beyond a sequence's length its outputs are zeros
    and its states stay; a sequence of no steps has states of zeros.
    """
    steps = projected.shape[0]
    count: Any = count_operand(steps, INT64)
    if 0 in projected.shape:
        empty: Any = np.zeros_like(states[0], shape=(steps, *states[0].shape))
        return empty, [np.zeros_like(each) for each in states]
    if lengths is not None:
        lengths = lengths.astype(INT64)[:, None]
        message = "a sequence's length is out of range; expected 0 to the number of steps"
        require((lengths >= 0) & (lengths <= count), message)

    def step(number: Any, old: list[Tensor]) -> RoundResults:
        at = count - 1 - number if backwards else number
        new = cell(take(projected, at), *old)
        output = new[0]
        if lengths is not None:
            output = np.where(at < lengths, output, 0)
            new = [np.where(at < lengths, a, b) for a, b in zip(new, old, strict=True)]
        return RoundResults(number + 1 < count, new, [(at, output)])

    _, last, (outputs,) = collecting_loop(count > 0, states, step, lambda _: steps)
    return outputs, last if lengths is None else [np.where(lengths > 0, x, 0) for x in last]
