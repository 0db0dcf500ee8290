"""The nodes of a piece, and how they run on traced values."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from lanewise.base.frozen import NamedTuple
from lanewise.graph.nodes import current_graph
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.torch.frozen import constant_of
from lanewise.torch.operators import apply, draws
from lanewise.torch.symbolic import Expression, SymbolicLayout, evaluated

_COPY = torch.ops.aten.copy_.default


class PieceGraph(NamedTuple):
    """A piece is called with its inputs, and then with the values of its atoms."""

    nodes: Sequence[fx.Node]  # in order, with the views that they read
    inputs: Mapping[fx.Node, SymbolicLayout]  # first the frozen ones, then other fixed ones
    frozen: int
    fixed: int  # how many have no symbolic size or stride
    atoms: Sequence[Expression]  # from which all its sizes follow
    numbers: Mapping[fx.Node, Expression]  # the symbolic operands
    results: Sequence[tuple[fx.Node, SymbolicLayout | None]]  # None if any layout will do
    device: Any  # of its results, and of all inputs but scalars

    @property
    def draws(self) -> bool:
        """Whether it takes a seed, after its inputs."""
        return any(draws(n) for n in self.nodes if n.target not in (operator.getitem, _COPY))

    @property
    def written(self) -> set[int]:
        """The positions of the inputs that it writes to."""
        targets = {node.args[0] for node in self.nodes if node.target is _COPY}
        return {i for i, node in enumerate(self.inputs) if node in targets}


class OperatorRefusedError(Exception):
    """The trace of this node failed, so PyTorch must run it."""

    def __init__(self, node: fx.Node, cause: Exception) -> None:
        super().__init__(str(cause).partition("\n")[0])
        self.node = node


def interpret(
    graph: PieceGraph,
    sizes: Mapping[Expression, Any],
    frozen: Sequence[Any],
    arrays: list[Tensor],
    floats: list[Any],
) -> tuple[list[Any], dict[int, Any]]:
    """Runs the nodes on traced values."""
    names = [atom for atom in graph.atoms if not atom.is_integer]
    known = {**sizes, **dict(zip(names, floats, strict=True))}
    values = {node: evaluated(expression, known) for node, expression in graph.numbers.items()}
    values |= zip(graph.inputs, arrays, strict=False)
    for node, tensor in zip(graph.inputs, frozen, strict=False):
        values[node] = as_tensor(constant_of(tensor), node.name)
    seed = arrays[-1] if len(arrays) > len(graph.inputs) else None
    positions, changed = {node: i for i, node in enumerate(graph.inputs)}, {}
    for node in graph.nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.target is operator.getitem:
            values[node] = args[0][args[1]]
        elif node.target is _COPY:
            values[node] = values[node.args[0]] = args[1]
            if 0 not in args[1].shape:
                changed[positions[node.args[0]]] = args[1]
        else:
            current_graph().origin = node.name
            try:
                values[node] = apply(node, args, kwargs, seed=seed)
            except MemoryError:
                raise
            except Exception as error:
                raise OperatorRefusedError(node, error) from error
    return [values[node] for node, _ in graph.results], changed
