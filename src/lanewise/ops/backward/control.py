"""The gradients of native loops and branches. Both run their block again, to differentiate it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.base.sizes import present
from lanewise.graph.dataflow import Dataflow, NestedGraph, live_nodes
from lanewise.graph.dtypes import INT64, computed_in, is_inexact
from lanewise.graph.nodes import VIEWS, Node, NodeKind, current_graph, refusal
from lanewise.graph.shaping import broadcast
from lanewise.ops.autodiff import CURE, dependents, gradients, summed_to, variable
from lanewise.ops.control import cond, fori_loop
from lanewise.ops.counts import count_operand
from lanewise.ops.expressions import literal
from lanewise.ops.take import scatter, take
from lanewise.ops.tensor import Tensor


def cond_gradient(node: Node, seeds: dict[int, Tensor], wanted: Sequence[bool]) -> Sequence[Any]:
    *inputs, test = node.inputs
    active = [i for i, is_wanted in enumerate(wanted) if is_wanted]

    def backwards(block: Dataflow) -> Callable[[], Any]:
        def branch() -> Any:
            variables = {i: variable(inputs[i]) for i in active}
            results = _run(block, [variables.get(i, each) for i, each in enumerate(inputs)])
            pairs = [(results[i], _here(seed)) for i, seed in seeds.items()]
            return _whole_gradients(pairs, [*variables.values()])

        return branch

    found = iter(cond(Tensor(test), *map(backwards, node.attr.blocks)))
    return [next(found) if is_wanted else None for is_wanted in wanted]


def loop_gradient(node: Node, seeds: dict[int, Tensor], wanted: Sequence[bool]) -> Sequence[Any]:
    """One loop writes to *tapes* what the gradient needs of each round. A second reads those from
    their end, and carries the gradients of the state and of the invariants."""
    (block,), rounds, inputs = node.attr.blocks, node.attr.rounds, node.inputs
    states, active = len(block.results), _active(block, wanted)
    if not any(i in active for i in seeds):
        return [None] * len(wanted)
    if rounds is None:
        raise refusal(
            "the function gives its input to a loop whose count depends on data, which has no "
            f"gradient; use lw.fori_loop with Python's integers as bounds, or {CURE}"
        )
    if rounds == 0:
        return [seeds.get(i) for i in range(len(inputs))]
    joint = _joint_round(block, active)
    state, carried = joint.parameters[:states], joint.parameters[len(inputs) :]
    invariants = dict(zip(joint.parameters[states:], inputs[states:], strict=False))
    following, earlier = joint.results[:states], joint.results[states:]
    taped = _taped(joint, state, carried, earlier)

    def forwards(i: Tensor, both: Any) -> Any:
        given = invariants | dict(zip(state, _nodes(both[0]), strict=True))
        values = list(map(Tensor, _replayed(joint, given, [*following, *taped])))
        rows = zip(both[1], values[states:], strict=True)
        return values[:states], [scatter(tape, i, row, 0) for tape, row in rows]

    tapes = [np.zeros_like(Tensor(inputs[0]), n.dtype, shape=(rounds, *n.shape)) for n in taped]
    if tapes:
        _, tapes = fori_loop(0, rounds, forwards, (list(map(Tensor, inputs[:states])), tapes))

    def backwards(i: Tensor, totals: Sequence[Tensor]) -> Any:
        rows = [take(tape, count_operand(rounds - 1, INT64) - i) for tape in tapes]
        given = dict(zip([*taped, *carried], _nodes([*rows, *totals]), strict=True))
        return list(map(Tensor, _replayed(joint, invariants | given, earlier)))

    last = [_whole(seeds.get(i), inputs[i]) for i in active]
    found = dict(zip(active, fori_loop(0, rounds, backwards, last), strict=True))
    return [found.get(i) for i in range(len(inputs))]


def _active(block: Dataflow, wanted: Sequence[bool]) -> list[int]:
    """The positions of the parameters that depend on a variable, in any round."""
    active = {i for i, is_wanted in enumerate(wanted) if is_wanted}
    while True:
        sources = [block.parameters[i] for i in active]
        reached = {*sources, *dependents(sources, block.nodes)}
        new = {i for i, n in enumerate(block.results) if n in reached and is_inexact(n.dtype)}
        if new <= active:
            return sorted(active)
        active |= new


def _joint_round(block: Dataflow, active: Sequence[int]) -> Dataflow:
    """From the block's parameters and the gradients after a round, to its results and the
    gradients before it. That of an invariant is a running total."""
    with NestedGraph(current_graph()) as graph:
        given = [graph.parameter(*each.type) for each in block.parameters]
        later = [graph.parameter(given[i].shape, computed_in(given[i].dtype)) for i in active]
        variables = {i: variable(given[i]) for i in active}
        inputs = [variables.get(i, each) for i, each in enumerate(given)]
        results = _run(block, inputs)
        ends = [*results, *inputs[len(results) :]]
        seeds = [(ends[i], Tensor(g)) for i, g in zip(active, later, strict=True)]
        earlier = _nodes(_whole_gradients(seeds, [*variables.values()]))
        return Dataflow(graph.nodes, given + later, [*results, *earlier])


def _taped(
    joint: Dataflow, state: Sequence[Node], carried: Sequence[Node], earlier: Sequence[Node]
) -> list[Node]:
    """The state from which the gradients' forward values follow, or else those values themselves,
    if they are smaller: as when a round reads one row of a large state."""
    live = live_nodes(joint.nodes, earlier)
    backward = _reached(carried, live)
    varying = _reached(state, live) - backward
    read = [*earlier, *(n for user in live if user in backward for n in user.inputs)]
    values = dict.fromkeys(_smallest_source(n) for n in read if n in varying)
    needed = [each for each in state if each in varying]
    return min(needed, list(values), key=lambda nodes: sum(map(_bytes, nodes)))


def _reached(sources: Iterable[Node], nodes: Sequence[Node]) -> set[Node]:
    found = set(sources).intersection(nodes)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _smallest_source(node: Node) -> Node:
    while node.kind in VIEWS and _bytes(node.inputs[0]) <= _bytes(node):
        node = node.inputs[0]
    return node


def _bytes(node: Node) -> int:
    return math.prod(map(present, node.shape)) * node.dtype.itemsize


def _run(block: Dataflow, inputs: Sequence[Node]) -> list[Node]:
    return _replayed(block, dict(zip(block.parameters, inputs, strict=False)), block.results)


def _replayed(flow: Dataflow, given: Mapping[Node, Node], results: Sequence[Node]) -> list[Node]:
    """Records, in the current graph, how some of the flow's nodes follow from the given ones."""
    graph, needed = current_graph(), set(results)
    for node in reversed(flow.nodes):
        if node in needed and node not in given and 0 not in node.shape:
            needed.update(node.inputs)
    new = {node: graph.own(value) for node, value in given.items() if node in needed}
    for node in flow.nodes:
        if node not in needed or node in new:
            continue
        if 0 in node.shape:
            new[node] = _whole(None, node).astype(node.dtype).node
        else:
            assert node.kind is not NodeKind.PARAMETER
            inputs = tuple([new[each] for each in node.inputs])
            new[node] = graph.add(node.kind, inputs, node.shape, node.dtype, node.attr)
    return [new[node] for node in results]


def _whole_gradients(seeds: Sequence[tuple[Node, Tensor]], variables: Sequence[Node]) -> Any:
    return list(map(_whole, gradients(seeds, variables), variables))


def _whole(gradient: Tensor | None, like: Node) -> Tensor:
    """In the shape and type that a loop carries it in."""
    dtype = computed_in(like.dtype)
    if gradient is None:
        return Tensor(broadcast(literal(0, dtype), like.shape))
    return summed_to(gradient, like.shape).astype(dtype)


def _here(value: Tensor) -> Tensor:
    return Tensor(current_graph().own(value.node))


def _nodes(values: Iterable[Tensor]) -> list[Node]:
    return [value.node for value in values]
