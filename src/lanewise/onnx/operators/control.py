"""If, Loop and Scan. Their graphs arrive as Subgraphs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.onnx.data_values import known
from lanewise.onnx.looping import ModelLoop, run
from lanewise.onnx.operators.indexing import gather
from lanewise.onnx.operators.table import operator
from lanewise.onnx.size_arrays import pinned, size_array
from lanewise.onnx.structure import ModelError
from lanewise.onnx.values import Value, axis_of, integers, traced
from lanewise.ops.control import cond
from lanewise.ops.tensor import Tensor

_TRUE = np.array(True)


@operator("If", is_structural=True)
def choose(condition: Value, /, *, then_branch: Any, else_branch: Any) -> tuple[Value, ...]:
    if type(condition) is Tensor and not condition.node.is_constant:
        branches = [partial(_as_tensors, each) for each in (then_branch, else_branch)]
        results = then_branch.attempt(lambda: cond(condition, *branches))
        if results is not None:
            return tuple(results)
    return tuple(then_branch() if pinned(known(condition)).item() else else_branch())


def _as_tensors(branch: Any) -> list[Tensor]:
    return list(map(traced, branch()))


@operator("Loop", is_structural=True)
def loop(
    limit: Value = None, condition: Value = None, /, *state: Value, body: Any
) -> tuple[Value, ...]:
    if len(body.outputs) <= len(state):
        raise ModelError(f"its body has {len(body.outputs)} outputs; expected over {len(state)}")
    starts = _TRUE if condition is None else condition
    return tuple(
        run(ModelLoop(_loop_step, body, limit, starts, state, body.outputs[1 + len(state) :]))
    )


def _loop_step(body: Any, number: Value, state: Sequence[Value], _: Any) -> tuple[Any, ...]:
    ports = body.block.source.inputs[:2]
    first = [
        x.reshape((1,) * len(p.shape or ())) for x, p in zip((number, _TRUE), ports, strict=False)
    ]
    goes_on, *results = body.in_round(number, *first, *state)
    return goes_on, results[: len(state)], results[len(state) :]


@operator("Scan", is_structural=True, since=8)
def scan(
    *inputs: Value,
    body: Any,
    num_scan_inputs: int,
    directions: Any = (),
    scan_input_axes: Any = (),
    scan_input_directions: Any = (),
    scan_output_axes: Any = (),
    scan_output_directions: Any = (),
    opset: int,
) -> tuple[Value, ...]:
    given: list[Value] = list(map(traced, inputs[opset < 9 :]))
    count = len(given) - num_scan_inputs
    if not 0 <= count < len(given) or len(body.outputs) < count:
        raise ModelError(f"num_scan_inputs is {num_scan_inputs}; expected 1 to {len(given)}")
    state, scanned = given[:count], given[count:]
    if opset < 9:
        return _scan_batch(body, inputs[0], state, scanned, directions)
    pairs = zip(scanned, scan_input_axes or [0] * len(scanned), strict=True)
    scanned = [np.moveaxis(x, axis_of(axis, x.ndim), 0) for x, axis in pairs]
    results = _scan(body, state, _directed(scanned, scan_input_directions))
    stacks = _directed(results[count:], scan_output_directions)
    pairs = zip(stacks, scan_output_axes or [0] * len(stacks), strict=True)
    return (*results[:count], *[np.moveaxis(x, 0, axis_of(axis, x.ndim)) for x, axis in pairs])


def _directed(arrays: Sequence[Value], directions: Sequence[int]) -> list[Value]:
    pairs = zip(arrays, directions or [0] * len(arrays), strict=True)
    return [x[::-1] if backwards else x for x, backwards in pairs]


def _scan(body: Any, state: Sequence[Value], scanned: Sequence[Value]) -> list[Value]:
    lengths = [x.shape[0] for x in scanned]
    if any(length != lengths[0] for length in lengths):
        raise ShapeError(f"the scanned axes have the sizes {lengths}; expected one size")
    limit = size_array(lengths[:1], ())
    return run(
        ModelLoop(_scan_step, body, limit, _TRUE, state, body.outputs[len(state) :], scanned)
    )


def _scan_step(body: Any, number: Value, state: Any, scanned: Any) -> tuple[Any, ...]:
    results = body.in_round(number, *state, *[gather(x, traced(number)) for x in scanned])
    return _TRUE, results[: len(state)], results[len(state) :]


def _scan_batch(
    body: Any, lengths: Value, state: Any, scanned: Any, directions: Sequence[int]
) -> tuple[Value, ...]:
    """In opset 8, all inputs have a batch axis first, and each of its items has a length."""
    batch, steps = scanned[0].shape[:2]
    results = []
    for i, length in enumerate([steps] * batch if lengths is None else integers(known(lengths))):
        given = _directed([x[i, :length] for x in scanned], directions)
        found = _scan(body, [x[i, ...] for x in state], given)
        padded = [
            np.pad(traced(x), [(0, steps - length)] + [(0, 0)] * (x.ndim - 1))
            for x in found[len(state) :]
        ]
        results.append([*map(traced, found[: len(state)]), *padded])
    return tuple(map(np.stack, zip(*results, strict=True)))
