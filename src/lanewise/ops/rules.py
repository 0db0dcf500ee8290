"""Records an operation's node, and holds the rules that are written on traced values.

A family's file enters the rules of its operations, so they are here before any of its nodes is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

from lanewise.base.frozen import NamedTuple
from lanewise.graph.complex import reals_only
from lanewise.graph.control import Control
from lanewise.graph.nodes import SEVERAL, Node, NodeKind, current_graph
from lanewise.graph.operation import Operation
from lanewise.graph.records import Matmul, Scan
from lanewise.graph.spans import Span
from lanewise.ops.expressions import typed
from lanewise.ops.operands import to_operand
from lanewise.ops.tensor import Tensor
from lanewise.targets.options import options

Rule: TypeAlias = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)

DECOMPOSITIONS: dict[type[Operation], Rule] = {}
GRADIENTS: dict[type[Operation], Rule] = {}
# Rules in their place for results whose NaNs later code may drop: a gradient of 0 then adds 0.
GRADIENTS_OF_DROPPED: dict[type[Operation], Rule] = {}
# By the name of an element-wise function, a rule for each operand. None stands for a gradient of 0.
DERIVATIVES: dict[str, tuple[Rule | None, ...]] = {}
# In place of an input's gradient, from a rule that leaves that input to the decomposition.
BY_DECOMPOSITION: Any = object()


class Addition(NamedTuple):
    """A gradient that is 0 in most places. It is added to the others in place, so that a loop
    which reads a row in each round takes no longer backwards than forwards."""

    onto: Callable[[Tensor], Tensor]
    piece: tuple[Sequence[Span], Tensor] | None = None  # its place and values, if it is a slice
    source: Node | None = None  # what it is the gradient of, if the input is only a view of that


def apply(operation: Operation, *inputs: Any) -> Tensor:
    """The result of an operation that has one."""
    (result,) = apply_all(operation, *inputs)
    return result


def apply_all(operation: Operation, *inputs: Any) -> tuple[Tensor, ...]:
    nodes = [typed(to_operand(each, "an input"), None) for each in inputs]
    return tuple(map(Tensor, result_nodes(operation, tuple(nodes))))


def result_nodes(operation: Operation, inputs: tuple[Node, ...]) -> list[Node]:
    graph = current_graph()
    if any([node.dtype.kind == "c" for node in inputs]) and not (
        operation.is_linear or isinstance(operation, Control | Matmul | Scan)
    ):
        raise reals_only(getattr(operation, "kind", operation.name))
    types = operation.result_types(*[node.type for node in inputs])
    if len(types) == 1:
        return [graph.add(NodeKind.OPERATION, inputs, *types[0], operation)]
    node = graph.add(NodeKind.OPERATION, inputs, (), SEVERAL, operation)
    return [graph.add(NodeKind.RESULT, (node,), *each, index) for index, each in enumerate(types)]


def decomposition(kind: type[Operation]) -> Callable[[AnyRule], AnyRule]:
    """Enters `rule(operation, *inputs)`, which gives the result, or a tuple of several, by way of
    other operations. It serves wherever a device has no kernel for the operation."""
    return lambda rule: _entered(DECOMPOSITIONS, kind, rule)


def gradient(kind: type[Operation]) -> Callable[[AnyRule], AnyRule]:
    """Enters `rule(operation, g, y, *inputs)`, which gives for each input a gradient, an
    `Addition`, `BY_DECOMPOSITION` or None.

    `y` is the result and `g` its gradient; both are tuples if there are several results. An
    operation without such a rule is differentiated through its decomposition.
    """
    return lambda rule: _entered(GRADIENTS, kind, rule)


def derivatives(**rules: Rule | Sequence[Rule | None]) -> None:
    """Enters, for element-wise functions, a `rule(g, y, *operands)` for each of their operands.

    It gives that operand's gradient from the result `y` and its gradient `g`. Where a function has
    a corner, the choice is PyTorch's.
    """
    for name, rule in rules.items():
        DERIVATIVES[name] = (rule,) if callable(rule) else tuple(rule)


def with_precision_of(operation: Operation) -> AbstractContextManager[Any]:
    """The products that stand for an operation, or for its gradient, keep its `precision`."""
    precision = getattr(operation, "precision", None)
    return nullcontext() if precision is None else options(precision=precision)


def decomposed(node: Node, inputs: Sequence[Node]) -> list[Node]:
    """The results of an operation's node on these inputs, by its decomposition."""
    with with_precision_of(node.attr):
        given = DECOMPOSITIONS[type(node.attr)](node.attr, *map(Tensor, inputs))
    several = given if node.dtype is SEVERAL else [given]
    results = [typed(to_operand(each, "a result"), None) for each in several]
    expected = node.attr.result_types(*[each.type for each in inputs])
    found = [each.type for each in results]
    assert found == list(expected), f"the decomposition of {node.attr.name} gives {found}"
    return results


def _entered(table: dict[type[Operation], Rule], kind: type[Operation], rule: AnyRule) -> AnyRule:
    table[kind] = rule
    return rule
