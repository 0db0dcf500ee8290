"""Reverse-mode differentiation of the nodes of a trace.

Behind element-wise nodes a gradient keeps the shape of its seed, so that it fuses with them. It is
summed over the axes that were broadcast only where it must have its own node's shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, compress
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.base.sizes import present, surely_equal
from lanewise.graph import shaping
from lanewise.graph.complex import reals_only
from lanewise.graph.dtypes import computed_in, is_inexact
from lanewise.graph.nodes import DETACHED, SEVERAL, VARIABLE, Node, NodeKind, current_graph, refusal
from lanewise.graph.records import LogSoftmax, Softmax, UpdateSlice
from lanewise.graph.spans import Span
from lanewise.ops import reduce
from lanewise.ops.activations import DERIVATIVES_FROM_OUTPUT
from lanewise.ops.derivatives import CHOOSERS, NAN_DROPPERS, zero_kept
from lanewise.ops.diagonals import restrided_back
from lanewise.ops.expressions import convert, literal, literal_value
from lanewise.ops.rules import (
    BY_DECOMPOSITION,
    DECOMPOSITIONS,
    DERIVATIVES,
    GRADIENTS,
    GRADIENTS_OF_DROPPED,
    Addition,
    decomposed,
    gradient,
    result_nodes,
    with_precision_of,
)
from lanewise.ops.tensor import Tensor, as_tensor, elementwise
from lanewise.runtime.memory.views import Shape

CURE = "put lw.stop_gradient around its operands to take it for a constant"
# For loops and branches: from the node, its results' gradients and which inputs want one.
BLOCK_GRADIENTS: dict[type, Callable[[Node, dict[int, Tensor], Sequence[bool]], Sequence[Any]]] = {}
# From a node and all that want a gradient, a rule for it and some nodes before it, or None.
SHORTCUTS: list[Callable[[Node, set[Node]], Any]] = []


def variable(node: Node) -> Node:
    """The same value as a node of its own, so that its other uses are not differentiated."""
    graph = current_graph()
    inputs, nodes = (graph.own(node),), graph.nodes
    nodes.append(Node(NodeKind.ELEMENTWISE, inputs, node.shape, node.dtype, VARIABLE, len(nodes)))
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
    seeds: Sequence[tuple[Node, Tensor]], variables: Sequence[Node], may_drop: bool = False
) -> list[Tensor | None]:
    """From the gradients of some results, that of each variable, not yet `summed_to` its shape.
    If later code `may_drop` NaNs of those results, a seed of 0 adds 0."""
    end = max((node.position for node, _ in seeds), default=0)
    first = min((node.position for node in variables), default=end)
    path = dependents(variables, current_graph().nodes[first : end + 1])
    totals, active = Totals(), {*path, *variables}
    for node, seed in seeds:
        totals.add(node, seed)
    # Behind a choice a gradient of 0 stays 0, also where the branch not taken is NaN or infinite.
    # That costs a norm one more pass, so it is done only where a NaN may have been `dropped`.
    dropped = {node for node, _ in seeds if may_drop}
    chosen = set(dropped)
    for node in reversed(path):
        if node.kind is NodeKind.RESULT or (node not in totals and node.dtype is not SEVERAL):
            continue
        if any(each.dtype.kind == "c" for each in (node, *node.inputs)):
            raise reals_only("a gradient")
        is_elementwise = node.kind is NodeKind.ELEMENTWISE
        if rule := next(filter(None, [find(node, active) for find in SHORTCUTS]), None):
            parts = rule(summed_to(totals.of(node), node.shape), node in chosen, node in dropped)
        else:
            wanted = [operand in active for operand in node.inputs]
            found = _parts(node, totals, wanted, node in dropped)
            parts = list(zip(node.inputs, found, strict=True))
        for operand, part in parts:
            if part is None or operand not in active:
                continue
            if (
                is_elementwise
                and node in chosen
                and not rule
                and part is not (g := totals.of(node))
            ):
                part = zero_kept(g, part)
            if type(part) is Addition:
                operand = part.source or operand
            elif operand.kind is NodeKind.BROADCAST:
                operand = operand.inputs[0]  # so a rule may give its part already summed
            if node in chosen or (is_elementwise and node.attr in CHOOSERS):
                chosen.add(operand)
            if node in dropped or (is_elementwise and node.attr in NAN_DROPPERS):
                dropped.add(operand)
            totals.add(operand, part)
    return [totals.of(node) if node in totals else None for node in variables]


class Totals:
    """The parts of each node's gradient so far."""

    def __init__(self) -> None:
        self._dense: dict[Node, Tensor] = {}
        self._additions: dict[Node, list[Addition]] = {}

    def __contains__(self, node: Node) -> bool:
        return node in self._dense or node in self._additions

    def add(self, node: Node, part: Tensor | Addition) -> None:
        dense = self._dense
        if isinstance(part, Addition):
            self._additions.setdefault(node, []).append(part)
        elif node not in dense:
            dense[node] = part
        elif surely_equal(dense[node].shape, part.shape):
            dense[node] = dense[node] + part
        else:
            dense[node] = summed_to(dense[node], node.shape) + summed_to(part, node.shape)

    def of(self, node: Node) -> Tensor:
        additions = self._additions.pop(node, [])
        if (joined := _joined(additions, node.shape)) is not None:
            self.add(node, joined)
        elif additions:
            zeros = Tensor(shaping.broadcast(literal(0, computed_in(node.dtype)), node.shape))
            total = summed_to(self._dense.get(node, zeros), node.shape)
            for addition in additions:
                total = addition.onto(total)
            self._dense[node] = total
        return self._dense[node]


def _joined(additions: Sequence[Addition], shape: Shape) -> Tensor | None:
    """The sum of slices that lie one after the other, as those of `np.split` do."""
    pieces = [addition.piece for addition in additions if addition.piece]
    if len(pieces) < max(len(additions), 2):
        return None
    cut = {i for _, g in pieces for i, n in enumerate(shape) if present(g.shape[i]) != present(n)}
    if len(cut) != 1 or any(span.step != 1 for spans, _ in pieces for span in spans):
        return None
    (axis,) = cut
    pieces.sort(key=lambda piece: present(piece[0][axis].start))
    ends = [0, *accumulate(g.shape[axis] for _, g in pieces)]
    found = [n for spans, g in pieces for n in (spans[axis].start, *_without(g.shape, axis))]
    expected = [n for start in ends[:-1] for n in (start, *_without(shape, axis))]
    if not surely_equal([*found, ends[-1]], [*expected, shape[axis]]):
        return None
    return as_tensor(np.concatenate([g for _, g in pieces], axis), "a gradient")


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def dependents(variables: Sequence[Node], nodes: Sequence[Node]) -> dict[Node, None]:
    """In order, those of the nodes that hold floats and are computed from the variables."""
    found = dict.fromkeys(variables)
    for node in nodes:
        holds_floats = is_inexact(node.dtype) or node.dtype is SEVERAL
        if holds_floats and node.attr is not DETACHED and any(x in found for x in node.inputs):
            found.setdefault(node)
    for node in variables:
        del found[node]
    return found


def _parts(node: Node, totals: Totals, wanted: Sequence[bool], may_drop: bool) -> Sequence[Any]:
    """What a node adds to the gradient of each of its inputs. None if it is 0."""
    if node.kind is NodeKind.OPERATION:
        return _operation_parts(node, totals, wanted, may_drop)
    g = totals.of(node)
    if 0 in node.shape:
        return [None] * len(wanted)
    if node.kind is NodeKind.BROADCAST:
        return [g]
    if node.kind is not NodeKind.ELEMENTWISE:
        return _rearranged_back(node, summed_to(g, node.shape))
    if node.attr not in DERIVATIVES:
        raise UnsupportedError(f"{node.attr} has no derivative; {CURE}")
    values = [widened(each) for each in (node, *node.inputs)]
    rules = zip(DERIVATIVES[node.attr], wanted, strict=True)
    return [rule(g, *values) if rule and is_wanted else None for rule, is_wanted in rules]


def _operation_parts(
    node: Node, totals: Totals, wanted: Sequence[bool], may_drop: bool
) -> Sequence[Any]:
    kind, results = type(node.attr), result_nodes(node.attr, node.inputs)
    seeds = {
        i: summed_to(totals.of(result), result.shape)
        for i, result in enumerate(results)
        if result in totals and 0 not in result.shape
    }
    if not seeds:
        return [None] * len(wanted)
    if kind in BLOCK_GRADIENTS:
        return BLOCK_GRADIENTS[kind](node, seeds, wanted)
    if kind in GRADIENTS:
        ys = tuple(map(widened, results))
        gs: Any = tuple(seeds[i] if i in seeds else np.zeros_like(y) for i, y in enumerate(ys))
        given = (gs, ys) if node.dtype is SEVERAL else (gs[0], ys[0])
        rule = GRADIENTS_OF_DROPPED.get(kind, GRADIENTS[kind]) if may_drop else GRADIENTS[kind]
        with with_precision_of(node.attr):
            parts = list(rule(node.attr, *given, *map(widened, node.inputs)))
        if not any(part is BY_DECOMPOSITION for part in compress(parts, wanted)):
            return parts
    if kind not in DECOMPOSITIONS:
        raise refusal(
            f"the function applies {node.attr.name} to its input, which has no gradient; {CURE}"
        )
    variables = {i: variable(each) for i, each in enumerate(node.inputs) if wanted[i]}
    again = decomposed(node, [variables.get(i, each) for i, each in enumerate(node.inputs)])
    inner = [(again[i], seed) for i, seed in seeds.items()]
    found = iter(gradients(inner, [*variables.values()], may_drop))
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
    if surely_equal(node.shape, shape):  # some axes are reversed
        return [Tensor(shaping.sliced(g.node, spans))]

    def onto(total: Tensor) -> Tensor:
        is_zero = total.node.kind is NodeKind.BROADCAST and literal_value(total.node.inputs[0]) == 0
        part = g if is_zero else Tensor(shaping.sliced(total.node, spans)) + g
        return Tensor(shaping.replaced(total.astype(part.dtype).node, spans, part.node))

    return [Addition(onto, (spans, g))]


@gradient(UpdateSlice)
def _update_gradient(update: UpdateSlice, g: Tensor, y: Tensor, x: Tensor, part: Tensor) -> Any:
    outside = shaping.replaced(g.node, update.region, _zeros(part.shape, g))
    return Tensor(outside), Tensor(shaping.sliced(g.node, update.region))


def _zeros(shape: Shape, like: Tensor) -> Node:
    return shaping.broadcast(literal(0, like.dtype), shape)


def gradient_from_output(result: Node, seed: Tensor, output: Node) -> Tensor:
    """`result` is the function traced on `output` in place of its input, to learn what it is."""
    path = dependents([output], current_graph().nodes[output.position :])
    if (softmax := _softmax_of(result, output)) is not None:
        y = widened(output)
        return as_tensor(GRADIENTS[type(softmax)](softmax, seed, y, y)[0], "the gradient")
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
            "output; expected one call of relu, elu, tanh, sqrt, sigmoid, exp, clip, softmax or "
            "log_softmax"
        )
    parameters = [widened(each) for each in operands[1:]]
    if result.attr in ("relu", "elu"):
        seed = _unless_negative(seed, parameters[0], result.attr)
    gradient: Tensor = DERIVATIVES_FROM_OUTPUT[result.attr](seed, widened(output), *parameters)
    return gradient


def _softmax_of(result: Node, x: Node) -> Softmax | LogSoftmax | None:
    """The operation, if `result` is one call of it on x."""
    if result.kind is NodeKind.ELEMENTWISE and result.attr == "astype" and result.dtype == x.dtype:
        (result,) = result.inputs
    is_one_call = type(result.attr) in (Softmax, LogSoftmax) and result.inputs == (x,)
    return result.attr if is_one_call else None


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
