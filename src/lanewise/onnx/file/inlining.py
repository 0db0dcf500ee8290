"""Functions and the branches of If become ordinary nodes of the main graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, replace
from typing import Any

from lanewise.base.frozen import dataclass
from lanewise.onnx.structure import Function, ModelError, OnnxGraph, OnnxNode, Reference

_DEEPEST_CALL = 64
_MOST_NODES = 1_000_000
# Each is read when it is called, since one that is not may hold what we lack.
_Functions = Mapping[str, Callable[[], Function]]


@dataclass(frozen=True)
class _Scope:
    names: dict[str, str] = field(default_factory=dict)  # what local names are called outside
    attributes: dict[str, Any] = field(default_factory=dict)  # of the call that is being inlined
    guards: tuple[tuple[str, bool], ...] = ()
    prefix: str = ""
    depth: int = 0
    opset: int = 0

    def outer(self, names: Iterable[str]) -> list[str]:
        return [self.names.get(name, name) for name in names]

    def define(self, names: Iterable[str]) -> list[str]:
        local = list(names)
        self.names.update((name, self.prefix + name) for name in local if name)
        return self.outer(local)


def flatten(graph: OnnxGraph, functions: _Functions) -> None:
    """The nodes of an If's branches get guards, which say when they run. The If itself stays, with
    the inputs: its condition, the outputs of the first branch, and those of the second."""
    if functions or any(node.operator == "If" for node in graph.nodes):
        nodes, graph.nodes = graph.nodes, []
        _Inliner(graph, functions).add(nodes, _Scope())


class _Inliner:
    def __init__(self, graph: OnnxGraph, functions: _Functions) -> None:
        self._graph, self._functions, self._serials = graph, functions, itertools.count()

    def add(self, nodes: list[OnnxNode], scope: _Scope) -> None:
        if scope.depth > _DEEPEST_CALL or len(self._graph.nodes) > _MOST_NODES:
            raise ModelError("the model's functions call themselves, or expand without measure")
        for node in nodes:
            inputs, attributes = scope.outer(node.inputs), _resolved(node, scope)
            if node.operator in self._functions:
                results = self._call(node, inputs, attributes, scope)
                for result, output in zip(results, scope.define(node.outputs), strict=False):
                    if output:
                        self._append(OnnxNode("Identity", [result], [output], opset=1), scope)
                continue
            if node.operator == "If":
                inputs, attributes = self._branches(node, inputs, scope), {}
            outputs = scope.define(node.outputs)
            self._append(OnnxNode(node.operator, inputs, outputs, attributes, node.name), scope)

    def _append(self, node: OnnxNode, scope: _Scope) -> None:
        node.guards, node.opset = scope.guards, node.opset or scope.opset
        self._graph.nodes.append(node)

    def _inner(self, scope: _Scope, **changes: Any) -> _Scope:
        return replace(scope, prefix=f"<{next(self._serials)}>", depth=scope.depth + 1, **changes)

    def _call(
        self, node: OnnxNode, inputs: list[str], attributes: dict[str, Any], scope: _Scope
    ) -> list[str]:
        function = self._functions[node.operator]()
        names = dict(
            zip(function.inputs, itertools.chain(inputs, itertools.repeat("")), strict=False)
        )
        # The two may not disagree. Where they do, ONNX Runtime follows the model.
        opset = self._graph.opset or function.opset or scope.opset
        inner = self._inner(
            scope, names=names, attributes=function.defaults | attributes, opset=opset
        )
        self.add(function.nodes, inner)
        return inner.outer(function.outputs)

    def _branches(self, node: OnnxNode, inputs: list[str], scope: _Scope) -> list[str]:
        results = []
        for key, wanted in (("then_branch", True), ("else_branch", False)):
            branch = node.attributes.get(key)
            fits = isinstance(branch, OnnxGraph) and len(branch.outputs) == len(node.outputs)
            if branch is None or not fits or len(inputs) != 1:
                raise ModelError(f"{node.title} lacks its condition, or a {key} with its outputs")
            guards = (*scope.guards, (inputs[0], wanted))
            inner = self._inner(scope, names=dict(scope.names), guards=guards)
            constants = zip(inner.define(branch.constants), branch.constants.values(), strict=True)
            self._graph.constants.update(constants)
            self.add(branch.nodes, inner)
            results += inner.outer(branch.outputs)
        return inputs + results


def _resolved(node: OnnxNode, scope: _Scope) -> dict[str, Any]:
    return {
        key: scope.attributes[value.name] if isinstance(value, Reference) else value
        for key, value in node.attributes.items()
        if not isinstance(value, Reference) or value.name in scope.attributes
    }
