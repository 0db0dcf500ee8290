"""Reverse-mode differentiation of the element-wise nodes of a trace."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.graph.dtypes import computed_in, is_float
from lanewise.graph.nodes import Kind, Node, current_graph, refusal
from lanewise.ops.derivatives_table import CHOOSERS, OUTPUT_RULES, RULES, literal_value
from lanewise.ops.expressions import convert
from lanewise.ops.tensor import Tensor, elementwise


def variable(node: Node) -> Node:
    """The same value as a node of its own, so that its other uses are not differentiated."""
    nodes = current_graph().nodes
    nodes.append(Node(Kind.ELEMENTWISE, (node,), node.shape, node.dtype, "positive", len(nodes)))
    return nodes[-1]


def widened(node: Node) -> Tensor:
    """Gradients of 16-bit floats are computed and summed in f32."""
    return Tensor(convert(node, computed_in(node.dtype), "promote"))


def gradients(result: Node, seed: Tensor, variables: Sequence[Node]) -> list[Tensor | None]:
    """For each variable, `seed` times the result's derivative, not yet summed over broadcasts."""
    path = _dependents(variables, result)
    pending = {result: seed}
    # Behind a choice a gradient of 0 stays 0, also where the branch not taken is NaN or infinite.
    chosen: set[Node] = set()
    for node in reversed(path):
        if node not in pending:
            continue
        gradient = pending.pop(node)
        for operand, part in _parts(node, gradient, path, variables):
            if node in chosen and part is not gradient:
                part = elementwise("where", gradient == 0, 0, part)
            if node in chosen or (node.kind is Kind.ELEMENTWISE and node.attr in CHOOSERS):
                chosen.add(operand)
            pending[operand] = pending[operand] + part if operand in pending else part
    return [pending.get(node) for node in variables]


def _dependents(variables: Sequence[Node], result: Node) -> dict[Node, None]:
    """In order, the float nodes that are computed from the variables."""
    found = dict.fromkeys(variables)
    first = min(node.position for node in variables)
    for node in current_graph().nodes[first : result.position + 1]:
        if is_float(node.dtype) and any(operand in found for operand in node.inputs):
            found.setdefault(node)
    for node in variables:
        del found[node]
    return found


def _parts(
    node: Node, gradient: Tensor, path: dict[Node, None], variables: Sequence[Node]
) -> list[tuple[Node, Tensor]]:
    if node.kind is Kind.BROADCAST:
        return [(node.inputs[0], gradient)]
    if node.kind is not Kind.ELEMENTWISE:
        raise refusal(
            f"the function given to vjp applies a {_title(node)} to its input; "
            "expected element-wise operations only"
        )
    if node.attr not in RULES:
        raise UnsupportedError(f"vjp has no derivative for {node.attr}")
    values = [widened(each) for each in (node, *node.inputs)]
    return [
        (operand, rule(gradient, *values))
        for operand, rule in zip(node.inputs, RULES[node.attr], strict=True)
        if rule is not None and (operand in path or operand in variables)
    ]


def gradient_from_output(result: Node, seed: Tensor, output: Node) -> Tensor:
    """`result` is the function traced on `output` in place of its input, to learn what it is."""
    path = _dependents([output], result)
    operands = list(result.inputs)
    if result.attr in ("maximum", "minimum") and operands[1] is output:
        operands.reverse()
    is_one_call = result in path and operands[0] is output and result.attr in OUTPUT_RULES
    if not is_one_call or any(each is output or each in path for each in operands[1:]):
        ending = f", which ends in {_title(result)}," if result in path else ""
        raise ArgumentError(
            f"use_output is set, and the function{ending} cannot be differentiated from its "
            "output; expected one call of relu, elu, tanh, sqrt, sigmoid, exp or clip"
        )
    parameters = [widened(each) for each in operands[1:]]
    if result.attr in ("relu", "elu"):
        seed = _unless_negative(seed, parameters[0], result.attr)
    gradient: Tensor = OUTPUT_RULES[result.attr](seed, widened(output), *parameters)
    return gradient


def _unless_negative(seed: Tensor, parameter: Tensor, function: str) -> Tensor:
    """With a negative slope the output no longer tells the input's sign."""
    value = literal_value(parameter)
    if value is None:
        return elementwise("where", np.less(parameter, 0), math.nan, seed)
    if value < 0:
        raise ArgumentError(
            f"the parameter of {function} is {value:g}; with use_output, expected 0 or more"
        )
    return seed


def _title(node: Node) -> str:
    if node.kind is Kind.OPERATION:
        return type(node.attr).__name__.lower()
    return str(node.attr if node.kind is Kind.ELEMENTWISE else node.kind.value)
