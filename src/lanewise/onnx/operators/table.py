"""The table of operators.

An operator is a function whose parameters are the node's inputs, in order, and its attributes, by
name. Where an attribute became an input in a later opset, one parameter serves for both. The
keywords `opset` and `outputs`, unless they have defaults, receive the model's opset and the names
of the node's outputs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from lanewise.base.frozen import dataclass
from lanewise.onnx.structure import Inlined, ModelError, OnnxNode

Function = TypeVar("Function", bound=Callable[..., Any])
DEFAULT_DOMAINS = ("", "ai.onnx")
_CONTEXT = ("opset", "outputs")


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    known: tuple[str, ...] = ()  # inputs whose values the plan depends on; they arrive as arrays
    shape_only: tuple[str, ...] = ()  # inputs of which only the shape and type are read
    folds: bool = False  # whether the function also takes NumPy arrays, when all inputs are known
    since: int = 1  # the first opset whose meaning it has
    sized: tuple[str, ...] = ()  # those of `known` that may also arrive as a SizeArray
    # Whether its inputs arrive as they are, sequences too, and its graphs as Subgraphs.
    is_structural: bool = False

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def _inputs(self) -> list[str]:
        return [p.name for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def _context(self) -> list[str]:
        return [p.name for p in self._parameters if p.name in _CONTEXT and p.default is p.empty]

    @cached_property
    def _attributes(self) -> frozenset[str]:
        named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return frozenset(p.name for p in self._parameters if p.kind in named) - set(self._context)

    def takes(self, attribute: str) -> bool:
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self._parameters[-1:])
        return takes_any or attribute in self._attributes

    def positions(self, names: Sequence[str]) -> frozenset[int]:
        return frozenset(map(self._inputs.index, names))

    def keywords(self, node: OnnxNode, opset: int) -> dict[str, Any]:
        context = {"opset": opset, "outputs": node.outputs}
        return node.attributes | {name: context[name] for name in self._context}

    def check_arguments(self, node: OnnxNode) -> None:
        is_variadic = any(p.kind is p.VAR_POSITIONAL for p in self._parameters)
        graphs = [each for each in node.attributes.values() if type(each) is Inlined]
        count = len(node.inputs) - sum(len(each.outputs) for each in graphs)
        if count > len(self._inputs) and not is_variadic:
            raise ModelError(
                f"{node.title} has {count} inputs; expected at most {len(self._inputs)}"
            )
        given = {name for name, value in zip(self._inputs, node.inputs, strict=False) if value}
        given.update(node.attributes, _CONTEXT)
        for p in self._parameters:
            is_required = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            if is_required and p.name not in given:
                raise ModelError(f"{node.title} lacks its input or attribute {p.name!r}")
        if not node.outputs:
            raise ModelError(f"{node.title} has no output")


OPERATORS: dict[str, Operator] = {}
# The user's own go by other names, so that no rewrite takes one for the operator that it replaces.
CUSTOM_NAMES: dict[str, str] = {}


def qualified(domain: str, name: str) -> str:
    return name if domain in DEFAULT_DOMAINS else f"{domain}.{name}"


def operator(
    name: str,
    *,
    known: str = "",
    sized: str = "",
    shape_only: str = "",
    folds: bool = False,
    since: int = 1,
    is_structural: bool = False,
) -> Callable[[Function], Function]:
    """Adds a function to the table. `known`, `sized` and `shape_only` name inputs, separated by
    spaces."""

    def enter(function: Function) -> Function:
        parameters = (*known.split(), *sized.split()), tuple(shape_only.split())
        OPERATORS[name] = Operator(
            function, *parameters, folds, since, tuple(sized.split()), is_structural
        )
        return function

    return enter
