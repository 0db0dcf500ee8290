"""Under `fallback`: NumPy computes what cannot be traced, between two pieces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dispatch.pieces.recorder import PathRecorder
from lanewise.dispatch.pieces.steps import Made, NumPyCall, TracedArgument
from lanewise.graph.nodes import NodeKind, users_line
from lanewise.graph.numbers import concrete
from lanewise.ops.calls import plain_written
from lanewise.ops.likeness import has_c_order, has_no_gaps
from lanewise.ops.pytrees import TreeDef
from lanewise.ops.tensor import Tensor
from lanewise.ops.values import node_of

_PLAIN = (type(None), bool, int, str)
_IMMUTABLE = (*_PLAIN, float, complex, type, slice, range, type(...), np.generic, np.dtype)


def recorded_call(
    recorder: PathRecorder, function: Any, title: str, tree: TreeDef, leaves: Sequence[Any]
) -> Any:
    """Calls the function on the contents of its traced arguments. Its arrays come back traced.

    `tree` and `leaves` are those of `(args, kwargs)`.
    """
    traced = {i: each for i, each in enumerate(leaves) if type(each) is Tensor}
    nodes = [node_of(each) for each in traced.values()]
    recorder.check_gradient(nodes, title)
    recorder.causes.setdefault(title, users_line())
    others = {i: _plain(recorder, each) for i, each in enumerate(leaves) if i not in traced}

    def action(at: Sequence[int], *, writes: bool) -> NumPyCall:
        pairs = zip(traced.items(), at, strict=True)
        operands = {i: TracedArgument(position, x.is_surely_scalar) for (i, x), position in pairs}
        template = [(others | operands)[i] for i in range(len(leaves))]
        return NumPyCall(function, tree, template, writes)

    escape = recorder.escape
    try:
        outcome = recorder.step(nodes, lambda at: action(at, writes=False), title)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        recorder.escape = escape
        args, kwargs = tree.unflatten(iter(leaves))
        if type(written := kwargs.get("out", args[0] if args else None)) is np.ndarray:
            plain_written(written, title)
            recorder.note_escape(f"{title} on a plain array")
            others |= {i: written for i in others if leaves[i] is written}
        outcome = recorder.step(nodes, lambda at: action(at, writes=True), title)
    return _results(recorder, outcome, traced, title)


def _plain(recorder: PathRecorder, value: Any) -> Any:
    """An argument of a NumPyCall, as it is at this moment."""
    value = concrete(value)
    if type(value) is np.ndarray:
        value = value.copy("K")
        value.flags.writeable = False
    elif not isinstance(value, _IMMUTABLE):
        recorder.escape = recorder.escape or f"NumPy is passed a {type(value).__name__}"
    return value


def _results(recorder: PathRecorder, outcome: Any, traced: dict[int, Tensor], title: str) -> Any:
    tree, described = outcome
    position = len(recorder.values.arrays) - sum(type(each) is Made for each in described)
    results = []
    for each in described:
        if type(each) is not Made:
            if not isinstance(each[0], _PLAIN):
                recorder.note_escape(f"the {type(each[0]).__name__} from {title}")
            results.append(each[0])
            continue
        node = recorder.graph.add(NodeKind.ARRAY, (), each.shape, each.dtype, position)
        if each.viewed is None or each.is_scalar:
            result = Tensor(node)
        else:
            result = traced[each.viewed].viewed(lambda _, node=node: node)  # type: ignore[misc]
        result.is_ordered, result.is_dense = has_c_order(each), has_no_gaps(each)
        result.is_scalar = result.is_surely_scalar = each.is_scalar
        results.append(result)
        position += 1
    action = recorder.path[-1][0].action
    if type(action) is NumPyCall and action.writes:
        for tensor, new in zip(traced.values(), results[-len(traced) :], strict=True):
            if _differs(recorder, tensor, new):
                tensor[...] = new
    return tree.unflatten(iter(results))


def _differs(recorder: PathRecorder, old: Tensor, new: Tensor) -> bool:
    """Only contents tell which of its arguments NumPy wrote to, so no later call can know."""
    recorder.escape = recorder.escape or "NumPy writes to an array"
    before, after = (recorder.values.read(recorder.position(x.node)) for x in (old, new))
    return bool(before.tobytes() != after.tobytes())
