"""A native loop whose rounds each add a row to some results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.frozen import NamedTuple
from lanewise.graph.control import Loop
from lanewise.graph.dataflow import NestedGraph
from lanewise.graph.dtypes import BOOL, INT64
from lanewise.graph.nodes import current_graph
from lanewise.ops.counts import count_operand
from lanewise.ops.rules import result_nodes
from lanewise.ops.take import scatter
from lanewise.ops.tensor import Tensor


class RoundResults(NamedTuple):
    """What one round gives."""

    goes_on: Any  # a scalar bool
    state: Sequence[Tensor]
    rows: Sequence[tuple[Any, Tensor]]  # each with its position


class Collected(NamedTuple):
    rounds: Tensor
    state: list[Tensor]
    stacks: list[Tensor]  # with zeros where no round wrote


def collecting_loop(
    starts: Any,
    state: Sequence[Tensor],
    body: Callable[[Tensor, list[Tensor]], RoundResults],
    room: Callable[[list[Tensor]], int | None],
) -> Collected:
    """Runs `body(number, state)`, which is traced once, if `starts` and then while it goes on.

    From a round's rows, `room` tells how many each stack holds, or with None that none is wanted.
    """
    first = [count_operand(0, INT64), *state]
    with NestedGraph(current_graph()) as inner:
        inner.parameter((), BOOL)
        number, *old = [Tensor(inner.parameter(x.shape, x.dtype)) for x in first]
        goes_on, new, rows = body(number, list(old))
        for before, after in zip(old, new, strict=True):
            if before.shape != after.shape or before.dtype != after.dtype:
                raise ShapeError(
                    f"a round turns {before.dtype}{list(before.shape)} into "
                    f"{after.dtype}{list(after.shape)}; expected the same shape and type"
                )
        length, stacks = room([row for _, row in rows]), []
        for position, row in rows if length is not None else ():
            stack = Tensor(inner.parameter((length, *row.shape), row.dtype))  # type: ignore[arg-type]
            stacks.append(scatter(stack, position, row, 0) if stack.size else stack)
        types = [(stack.shape, stack.dtype) for stack in stacks]
        block, captured = inner.finish([x.node for x in (goes_on, number + 1, *new, *stacks)])
    zeros: list[Any] = [np.zeros_like(first[0], dtype, shape=shape) for shape, dtype in types]
    inputs = [x.node for x in (starts, *first, *zeros)]
    _, rounds, *results = map(Tensor, result_nodes(Loop((block,)), (*inputs, *captured)))
    return Collected(rounds, results[: len(state)], results[len(state) :])
