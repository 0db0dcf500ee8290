"""Reverse-mode differentiation of the nodes of a trace.

Behind element-wise nodes a gradient keeps the shape of its seed, so that it fuses with them. It is
summed over the axes that were broadcast only where it must have its own node's shape.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.graph import shaping
from lanewise.graph.complex import reals_only
from lanewise.graph.dtypes import computed_in, is_inexact
from lanewise.graph.nodes import SEVERAL, Node, NodeKind, current_graph, refusal
from lanewise.graph.records import UpdateSlice
from lanewise.graph.spans import Span
from lanewise.ops import reduce
from lanewise.ops.activations import DERIVATIVES_FROM_OUTPUT
from lanewise.ops.derivatives import CHOOSERS
from lanewise.ops.diagonals import restrided_back
from lanewise.ops.expressions import convert, literal, literal_value
from lanewise.ops.rules import (
    DECOMPOSITIONS,
    DERIVATIVES,
    GRADIENTS,
    decomposed,
    gradient,
    result_nodes,
)
from lanewise.ops.tensor import Tensor, elementwise
from lanewise.runtime.memory.views import Shape


def variable(node: Node) -> Node:
    """The same value as a node of its own, so that its other uses are not differentiated."""
    graph = current_graph()
    inputs, nodes = (graph.own(node),), graph.nodes
    nodes.append(Node(NodeKind.ELEMENTWISE, inputs, node.shape, node.dtype, "positive", len(nodes)))
    nodes[-1].is_constant = False  # or a loop would take a copy, and not seem to depend on it
    return nodes[-1]


def widened(node: Node) -> Tensor:
    """Gradients of 16-bit floats are computed and summed in f32."""
    return Tensor(convert(node, computed_in(node.dtype), "promote"))


def summed_to(gradient: Tensor, shape: Shape) -> Tensor:
    """Summed over the axes along which a value of this shape was broadcast."""
    sizes = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(sizes) if size != gradient.shape[axis])
    total: Tensor = reduce.sum(gradient, axes, True) if axes else gradient
    return total.reshape(shape)


def gradients(
    seeds: Sequence[tuple[Node, Tensor]], variables: Sequence[Node]
) -> list[Tensor | None]:
    """From the gradients of some results, that of each variable, not yet `summed_to` its shape."""
    path = _dependents(variables, max((node for node, _ in seeds), key=lambda n: n.position))
    if any(node.dtype.kind == "c" for node in path):
        raise reals_only("a gradient")
    pending: dict[Node, Tensor] = {}
    for node, seed in seeds:
        _accumulate(pending, node, seed)
    # Behind a choice a gradient of 0 stays 0, also where the branch not taken is NaN or infinite.
    chosen: set[Node] = set()
    for node in reversed(path):
        if node.kind is NodeKind.RESULT or (node not in pending and node.dtype is not SEVERAL):
            continue
        wanted = [operand in path or operand in variables for operand in node.inputs]
        is_elementwise = node.kind is NodeKind.ELEMENTWISE
        for operand, part in zip(node.inputs, _parts(node, pending, wanted), strict=True):
            if part is None:
                continue
            if is_elementwise and node in chosen and part is not pending[node]:
                part = elementwise("where", pending[node] == 0, 0, part)
            if node in chosen or (is_elementwise and node.attr in CHOOSERS):
                chosen.add(operand)
            _accumulate(pending, operand, part)
    return [pending.get(node) for node in variables]


def _accumulate(pending: dict[Node, Tensor], node: Node, part: Tensor) -> None:
    if node not in pending:
        pending[node] = part
    elif pending[node].shape == part.shape:
        pending[node] = pending[node] + part
    else:
        pending[node] = summed_to(pending[node], node.shape) + summed_to(part, node.shape)


def _dependents(variables: Sequence[Node], result: Node) -> dict[Node, None]:
    """In order, the float nodes that are computed from the variables."""
    found = dict.fromkeys(variables)
    first = min(node.position for node in variables)
    for node in current_graph().nodes[first : result.position + 1]:
        holds_floats = is_inexact(node.dtype) or node.dtype is SEVERAL
        if holds_floats and any(operand in found for operand in node.inputs):
            found.setdefault(node)
    for node in variables:
        del found[node]
    return found


def _parts(node: Node, pending: Mapping[Node, Tensor], wanted: Sequence[bool]) -> Sequence[Any]:
    """What a node adds to the gradient of each of its inputs. None if it is 0 or not wanted."""
    if node.kind is NodeKind.BROADCAST:
        return [pending[node]]
    if node.kind is NodeKind.ELEMENTWISE:
        if node.attr not in DERIVATIVES:
            raise UnsupportedError(f"vjp has no derivative for {node.attr}")
        values = [widened(each) for each in (node, *node.inputs)]
        rules = zip(DERIVATIVES[node.attr], wanted, strict=True)
        return [rule(pending[node], *values) if rule and is_on else None for rule, is_on in rules]
    if node.kind is NodeKind.OPERATION:
        parts = _operation_parts(node, pending, wanted)
    else:
        parts = _rearranged_back(node, summed_to(pending[node], node.shape))
    return [part if is_wanted else None for part, is_wanted in zip(parts, wanted, strict=True)]


def _operation_parts(node: Node, pending: Mapping[Node, Tensor], wanted: Sequence[bool]) -> Any:
    results = result_nodes(node.attr, node.inputs)
    seeds = {i: summed_to(pending[r], r.shape) for i, r in enumerate(results) if r in pending}
    if not seeds:
        return [None] * len(wanted)
    if type(node.attr) in GRADIENTS:
        ys = tuple(map(widened, results))
        gs: Any = tuple(seeds[i] if i in seeds else np.zeros_like(y) for i, y in enumerate(ys))
        given = (gs, ys) if node.dtype is SEVERAL else (gs[0], ys[0])
        return GRADIENTS[type(node.attr)](node.attr, *given, *map(widened, node.inputs))
    if type(node.attr) not in DECOMPOSITIONS:
        raise refusal(
            f"the function given to vjp applies {node.attr.name} to its input, "
            "which has no gradient; expected other operations"
        )
    variables = {i: variable(each) for i, each in enumerate(node.inputs) if wanted[i]}
    again = decomposed(node, [variables.get(i, each) for i, each in enumerate(node.inputs)])
    found = iter(gradients([(again[i], seed) for i, seed in seeds.items()], [*variables.values()]))
    return [next(found) if is_wanted else None for is_wanted in wanted]


def _rearranged_back(node: Node, g: Tensor) -> Sequence[Any]:
    shape = node.inputs[0].shape
    if node.kind is NodeKind.RESHAPE:
        return [g.reshape(shape)]
    if node.kind is NodeKind.TRANSPOSE:
        return [g.transpose(np.argsort(node.attr))]
    if node.kind is NodeKind.CONCATENATE:
        cuts = list(accumulate(part.shape[node.attr] for part in node.inputs[:-1]))
        return np.split(g, cuts, node.attr)
    if node.kind is NodeKind.RESTRIDE:
        return [restrided_back(node, g)]
    walks = zip(node.attr, node.shape, strict=True)
    spans = [Span(start, size, step) for (start, step), size in walks]
    return [Tensor(shaping.replaced(_zeros(shape, g), spans, g.node))]


@gradient(UpdateSlice)
def _update_gradient(update: UpdateSlice, g: Tensor, y: Tensor, x: Tensor, part: Tensor) -> Any:
    outside = shaping.replaced(g.node, update.region, _zeros(part.shape, g))
    return Tensor(outside), Tensor(shaping.sliced(g.node, update.region))


def _zeros(shape: Shape, like: Tensor) -> Node:
    return shaping.broadcast(literal(0, like.dtype), shape)


def gradient_from_output(result: Node, seed: Tensor, output: Node) -> Tensor:
    """`result` is the function traced on `output` in place of its input, to learn what it is."""
    path = _dependents([output], result)
    operands = list(result.inputs)
    if result.attr in ("maximum", "minimum") and operands[1] is output:
        operands.reverse()
    is_one_call = (
        result in path and operands[0] is output and result.attr in DERIVATIVES_FROM_OUTPUT
    )
    if not is_one_call or any(each is output or each in path for each in operands[1:]):
        ending = f", which ends in {_title(result)}," if result in path else ""
        raise ArgumentError(
            f"use_output is set, and the function{ending} cannot be differentiated from its "
            "output; expected one call of relu, elu, tanh, sqrt, sigmoid, exp or clip"
        )
    parameters = [widened(each) for each in operands[1:]]
    if result.attr in ("relu", "elu"):
        seed = _unless_negative(seed, parameters[0], result.attr)
    gradient: Tensor = DERIVATIVES_FROM_OUTPUT[result.attr](seed, widened(output), *parameters)
    return gradient


def _unless_negative(seed: Tensor, parameter: Tensor, function: str) -> Tensor:
    """With a negative slope the output no longer tells the input's sign."""
    value = literal_value(parameter.node)
    if value is None:
        return elementwise("where", np.less(parameter, 0), math.nan, seed)
    if value < 0:
        raise ArgumentError(
            f"the parameter of {function} is {value:g}; with use_output, expected 0 or more"
        )
    return seed


def _title(node: Node) -> str:
    if node.kind is NodeKind.OPERATION:
        return str(node.attr.name)
    return str(node.attr if node.kind is NodeKind.ELEMENTWISE else node.kind.value)
