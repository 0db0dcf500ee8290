"""Functions, branches and the bodies of loops become ordinary nodes of the main graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, replace
from typing import Any

from lanewise.base.frozen import dataclass
from lanewise.onnx.limits import DEEPEST_GRAPH
from lanewise.onnx.structure import Function, Inlined, ModelError, OnnxGraph, OnnxNode, Reference

_DEEPEST_CALL = 64
_MOST_NODES = 1_000_000
_GRAPHS: dict[str, tuple[str, ...]] = {"If": ("then_branch", "else_branch")}
_GRAPHS |= dict.fromkeys(("Loop", "Scan", "SequenceMap"), ("body",))
# Each is read when it is called, since one that is not may hold what we lack.
_Functions = Mapping[str, Callable[[], Function]]


@dataclass(frozen=True)
class _Scope:
    names: dict[str, str] = field(default_factory=dict)  # what local names are called outside
    attributes: dict[str, Any] = field(default_factory=dict)  # of the call that is being inlined
    guards: tuple[int, ...] = ()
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
    """The nodes of a graph in an attribute get guards, which say where they belong. The node that
    held it stays, and that graph's results follow its own inputs."""
    if functions or any(node.operator in _GRAPHS for node in graph.nodes):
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
            if node.operator in _GRAPHS:
                _check_graphs(node, attributes)
                for key in _GRAPHS[node.operator]:  # each goes last, as its results do
                    attributes[key], results = self._inlined(attributes.pop(key), scope)
                    inputs += results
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

    def _inlined(self, graph: OnnxGraph, scope: _Scope) -> tuple[Inlined, list[str]]:
        """Also what its results are called."""
        guards = (*scope.guards, next(self._serials))
        if len(guards) > DEEPEST_GRAPH:
            raise ModelError(f"the model's graphs are nested more than {DEEPEST_GRAPH} deep")
        inner = self._inner(scope, names=dict(scope.names), guards=guards)
        constants = zip(inner.define(graph.constants), graph.constants.values(), strict=True)
        self._graph.constants.update(constants)
        parameters = inner.define(graph.inputs)
        self._graph.parameters.update(parameters)
        self.add(graph.nodes, inner)
        outputs = [graph.outputs[name] for name in graph.results]
        return Inlined(parameters, [*graph.inputs.values()], outputs), inner.outer(graph.results)


def _check_graphs(node: OnnxNode, attributes: dict[str, Any]) -> None:
    for key in _GRAPHS[node.operator]:
        graph = attributes.get(key)
        if not isinstance(graph, OnnxGraph):
            raise ModelError(f"{node.title} lacks its graph {key!r}")
        if node.operator == "If" and (len(graph.results) != len(node.outputs) or not node.input(0)):
            raise ModelError(f"{node.title} lacks its condition, or a {key} with its outputs")


def _resolved(node: OnnxNode, scope: _Scope) -> dict[str, Any]:
    return {
        key: scope.attributes[value.name] if isinstance(value, Reference) else value
        for key, value in node.attributes.items()
        if not isinstance(value, Reference) or value.name in scope.attributes
    }
