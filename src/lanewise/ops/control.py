"""Loops and branches that run inside the one native call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError, ShapeError
from lanewise.base.sizes import most
from lanewise.graph import shaping
from lanewise.graph.control import Cond, Loop
from lanewise.graph.dataflow import NestedGraph
from lanewise.graph.dtypes import BOOL, INT64
from lanewise.graph.nodes import Node, current_graph, users_line
from lanewise.graph.scalars import loaded
from lanewise.graph.spans import as_index
from lanewise.ops.calls import called
from lanewise.ops.expressions import Operand, convert, type_of, typed
from lanewise.ops.operands import to_operand
from lanewise.ops.promotion import common_type
from lanewise.ops.public import operation
from lanewise.ops.pytrees import TreeDef, flatten
from lanewise.ops.rules import result_nodes
from lanewise.ops.tensor import Tensor, as_tensor

__all__ = ["cond", "fori_loop", "while_loop"]


@operation
def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """`while condition(state): state = body(state)`, and then the state.

    `state` is an array or a number, or a tuple, list or dict of them. `body` returns the same
    shapes and types, and may change its state in place; the arrays that were passed in stay as
    they are.

    A Python number takes the type that it meets. The loop runs inside the one native call.

    >>> lw.while_loop(lambda x: x.max() < 100, lambda x: 2 * x, np.array([1, 3]))
    array([ 64, 192])
    """
    return _loop(condition, body, state, None)


def _loop(condition: Any, body: Any, state: Any, rounds: int | None) -> Any:
    tree, given = _flattened(state, "the state")

    def step(operands: Sequence[Operand]) -> list[Operand]:
        returned, results = _flattened(
            _call(body, "body", _rebuilt(tree, operands)), "body's result"
        )
        if returned != tree:
            raise DTypeError(f"body's result is not nested as the state is{users_line()}")
        return results

    def holds(nodes: Sequence[Node]) -> Node:
        return _truth(_call(condition, "condition", _rebuilt(tree, nodes)), "condition's result")

    first = _typed_state(given, step)
    with NestedGraph(current_graph()) as inner:
        _, *old = [inner.parameter((), BOOL), *_inside(inner, first)]
        new = [
            _like(result, like, "body returns", "the state")
            for result, like in zip(step(old), first, strict=True)
        ]
        block, captured = inner.finish([holds(new), *new])
    results = result_nodes(Loop((block,), rounds), (holds(first), *first, *captured))
    return _rebuilt(tree, results[1:])


@operation
def fori_loop(start: Any, stop: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """`for i in range(start, stop): state = body(i, state)`, and then the state.

    `i` is a traced int64, and the bounds may be traced too. `state` is as for `while_loop`.

    >>> lw.fori_loop(0, 4, lambda i, x: x + i, np.array([0, 10]))
    array([ 6, 16])
    """
    first, end = _bound(start, "start"), _bound(stop, "stop")
    is_counted = current_graph().state.differentiates and all(
        isinstance(bound, int | np.integer) for bound in (start, stop)
    )
    return _loop(
        lambda both: both[0] < end,
        lambda both: (both[0] + 1, _call(body, "body", Tensor.wrap(both[0].node), both[1])),
        (first, state),
        most(as_index(stop) - as_index(start), 0) if is_counted else None,
    )[1]


@operation
def cond(
    predicate: Any, then: Callable[..., Any], otherwise: Callable[..., Any], *operands: Any
) -> Any:
    """`then(*operands) if predicate else otherwise(*operands)`. Only that one runs.

    Both return the same shapes and types. They may change their operands in place; the arrays that
    were passed in stay as they are.

    >>> lw.cond(np.array(False), lambda x: x + 1, lambda x: -x, np.array([1, 2]))
    array([-1, -2])
    """
    test = _truth(predicate, "predicate")
    tree, given = _flattened(operands, "an operand")
    inputs = [each for each in given if type(each) is Node]
    graphs, trees, results = [], [], []
    for branch, name in ((then, "then"), (otherwise, "otherwise")):
        with NestedGraph(current_graph()) as inner:
            arguments = _rebuilt(tree, _inside(inner, given))
            returned, leaves = _flattened(_call(branch, name, *arguments), f"{name}'s result")
        graphs.append(inner)
        trees.append(returned)
        results.append(leaves)
    if trees[0] != trees[1]:
        raise DTypeError(
            f"then and otherwise return results that are not nested alike{users_line()}"
        )
    models = [_model(*pair) for pair in zip(*results, strict=True)]
    blocks, declared = [], len(inputs)
    for inner, leaves in zip(graphs, results, strict=True):
        with inner:
            _inside(inner, inputs[declared:])  # what the first block reads comes before its own
            pairs = zip(leaves, models, strict=True)
            block, captured = inner.finish(
                [_like(*p, "a branch returns", "the other") for p in pairs]
            )
        blocks.append(block)
        inputs += captured
    return _rebuilt(trees[0], result_nodes(Cond(tuple(blocks)), (*inputs, test)))


def _call(function: Any, name: str, *arguments: Any) -> Any:
    if not callable(function):
        raise DTypeError(f"{name} is of type {type(function).__name__}; expected a function")
    return called(function, arguments, {}, name)


def _flattened(value: Any, name: str) -> tuple[TreeDef, list[Operand]]:
    tree, leaves = flatten(value)
    return tree, [to_operand(leaf, name) for leaf in leaves]


def _rebuilt(tree: TreeDef, operands: Sequence[Operand]) -> Any:
    return tree.unflatten(Tensor(each) if type(each) is Node else each for each in operands)


def _inside(graph: NestedGraph, operands: Sequence[Any]) -> list[Any]:
    """A parameter for each node. Python's numbers stay as they are."""
    return [graph.parameter(x.shape, x.dtype) if type(x) is Node else x for x in operands]


def _typed_state(
    given: list[Operand], step: Callable[[Sequence[Operand]], list[Operand]]
) -> list[Node]:
    """A Python number takes the type that the body gives it, as it would in Python's own loop."""
    state = list(given)
    while any(type(each) is not Node for each in state):
        with NestedGraph(current_graph()) as trial:
            results = step(_inside(trial, state))
        open_ = [i for i, each in enumerate(state) if type(each) is not Node]
        for i in [i for i in open_ if type(results[i]) is Node] or open_:
            start = typed(state[i], common_type(type_of(state[i]), type_of(results[i])))
            state[i] = shaping.broadcast(start, getattr(results[i], "shape", ()))
    return [typed(each, None) for each in state]


def _model(first: Operand, second: Operand) -> Node:
    """A node with the shape and type that both branches must give."""
    if type(first) is Node or type(second) is Node:
        return typed(first if type(first) is Node else second, None)
    return typed(False, common_type(type_of(first), type_of(second)))


def _like(result: Operand, model: Node, subject: str, other: str) -> Node:
    if type(result) is not Node:
        number = typed(result, common_type(type_of(result), model.dtype))
        result = shaping.broadcast(number, model.shape)
    if result.shape != model.shape or result.dtype != model.dtype:
        raise (ShapeError if result.shape != model.shape else DTypeError)(
            f"{subject} {result.dtype}{list(result.shape)} where {other} has "
            f"{model.dtype}{list(model.shape)}; expected the same shape and type{users_line()}"
        )
    return result


def _truth(value: Any, name: str) -> Node:
    test = as_tensor(value, name)
    if test.size != 1:
        raise ShapeError(
            f"{name} has the shape {test.shape}; expected one element: "
            f"use np.any or np.all{users_line()}"
        )
    return shaping.reshape(convert(test.node, BOOL, "astype"), ())


def _bound(value: Any, name: str) -> Tensor:
    bound = as_tensor(value, name)
    if bound.shape or bound.dtype.kind not in "iu":
        raise DTypeError(
            f"{name} is {bound.dtype}{list(bound.shape)}; expected one integer{users_line()}"
        )
    return Tensor(loaded(bound.node)).astype(INT64)  # so that a new count compiles nothing
