"""Computes what depends on constants alone, and drops nodes that repeat an earlier one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

import numpy as np

from lanewise.onnx.evaluation import BoundNode
from lanewise.onnx.half_floats import reduces_halves
from lanewise.onnx.limits import check_size
from lanewise.onnx.operators import OPERATORS
from lanewise.onnx.randomness import draws
from lanewise.onnx.structure import OnnxGraph, OnnxNode

_LARGEST_SHARED = 8  # equal constants of up to this many elements become one


def fold_constants(graph: OnnxGraph) -> None:
    constants = graph.constants
    unread = Counter(name for node in graph.nodes for name in node.reads())
    unread.update(graph.outputs.keys())
    aliases: dict[str, str] = {}
    seen: dict[Hashable, list[str]] = {}

    def is_repeated(key: Hashable, names: list[str]) -> bool:
        first = seen.setdefault(key, names)
        if first is names or any(name in graph.outputs for name in names):
            return False
        for name, earlier in zip(names, first, strict=True):
            alias(name, earlier)
        return True

    def alias(name: str, earlier: str) -> None:
        if name:
            aliases[name] = earlier
            unread[earlier] += unread[name]

    def share(name: str) -> None:
        array = constants[name]
        if array.size <= _LARGEST_SHARED:
            is_repeated(_contents(array), [name])

    def is_foldable(node: OnnxNode) -> bool:
        may_fail = bool(node.guards) and node.operator != "Constant"  # in a branch not taken
        if may_fail or OPERATORS[node.operator].is_structural:
            return False
        if not all(name in constants for name in node.inputs if name):
            return False
        return not reduces_halves(node, [*map(constants.get, node.inputs)])  # it would be rounded

    def fold(node: OnnxNode) -> None:
        results = BoundNode(node, graph.opset).compute([*map(constants.get, node.inputs)])
        for name, array in zip(node.outputs, results, strict=False):
            if name:
                check_size(array.shape, f"the output {name!r} of {node.title}")
                constants[name] = array
                share(name)
        for name in node.reads():  # so that a weight and its converted copy do not pile up
            unread[name] -= 1
            if unread[name] == 0 and constants[name].size > _LARGEST_SHARED:
                del constants[name]

    for name in constants:
        share(name)
    kept = []
    for node in graph.nodes:
        node.inputs = [aliases.get(name, name) for name in node.inputs]
        if node.operator == "Identity" and node.outputs[0] not in graph.outputs:
            alias(node.outputs[0], node.inputs[0])
        elif draws(node, graph):
            kept.append(node)
        elif is_foldable(node):
            node.guards = ()
            with np.errstate(all="ignore"):
                fold(node)
        elif not is_repeated(_identity(node), node.outputs):
            kept.append(node)
    graph.nodes = kept


def _contents(value: object) -> Hashable:
    return (value.dtype, value.shape, value.tobytes()) if type(value) is np.ndarray else repr(value)


def _identity(node: OnnxNode) -> Hashable:
    attributes = tuple((key, _contents(value)) for key, value in node.attributes.items())
    return (
        node.operator,
        node.opset,
        tuple(node.inputs),
        attributes,
        node.guards,
        tuple(map(bool, node.outputs)),
    )
