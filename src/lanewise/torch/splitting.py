"""Cuts an ATen graph into compiled pieces, and the operators that PyTorch runs between them.

Views and arithmetic on sizes belong to no piece: whoever reads one works it out from its base. So a
result that is a view of another tensor stays one, and a piece never copies a transposed weight.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import fx
from torch.fx.graph import _BoxedCodeGen

from lanewise.base.frozen import NamedTuple
from lanewise.torch.interpreter import PieceGraph
from lanewise.torch.nodes import (
    computes_tensors,
    device_of,
    is_dense_tensor,
    is_view,
    lies_on,
    mutates,
    parts_of,
)
from lanewise.torch.operators import DTYPES, accepts
from lanewise.torch.piece import NativePiece
from lanewise.torch.settings import BackendSettings
from lanewise.torch.symbolic import (
    SYMBOLIC,
    Expression,
    SymbolicLayout,
    atoms_of,
    evaluated,
    expression_of,
)

_aten = torch.ops.aten
_Stage: TypeAlias = fx.Node | list[fx.Node]  # a node that PyTorch runs, or those of a piece


class Boundary(NamedTuple):
    """A graph's inputs and results. The values of `atoms` follow the inputs."""

    inputs: Sequence[fx.Node]
    results: Sequence[Any]
    atoms: Sequence[Expression] = ()
    guarded: Collection[fx.Node] = ()  # the inputs whose strides Dynamo checks
    frozen: Collection[fx.Node] = ()
    free: Collection[fx.Node] = ()  # the results that may have any strides


class Splitter:
    """Compiles one graph, or once more a part of it."""

    def __init__(
        self,
        module: fx.GraphModule,
        settings: BackendSettings,
        warn: Callable[[Sequence[str], str], None],
        declined: Collection[fx.Node] = (),
    ) -> None:
        self._module, self._settings, self._warn = module, settings, warn
        self._declined, self._device = frozenset(declined), device_of(module.graph)
        self._graph = fx.Graph()  # what runs in Python
        self._outer: dict[fx.Node, fx.Node] = {}  # the values that it has
        # For each atom, a node and what gives the atom of that node's value.
        self._givers: dict[Expression, tuple[fx.Node | None, Any]] = {}
        self._atoms: dict[Expression, fx.Node] = {}
        self._numbers: dict[fx.Node, Expression] = {}
        self._views: set[fx.Node] = set()
        self._reads: dict[fx.Node, set[fx.Node]] = {}  # through views and numbers
        self._native: set[fx.Node] = set()
        self._layouts: dict[fx.Node, SymbolicLayout] = {}

    def compiled(self, nodes: Sequence[fx.Node], boundary: Boundary, reason: str = "") -> Any:
        """A function of a list of the inputs, which it empties."""
        self._boundary, self._inputs = boundary, set(boundary.inputs)
        for i, node in enumerate(boundary.inputs):
            self._outer[node] = self._graph.placeholder(f"input_{i}")
        for i, atom in enumerate(boundary.atoms):
            self._atoms[atom], self._givers[atom] = self._graph.placeholder(f"n_{i}"), (None, None)
        for node in sorted(boundary.inputs, key=is_dense_tensor):
            self._learn_atoms(node)
        stages = self._stages(nodes)
        self._choose_results(stages)
        for stage in stages:
            if isinstance(stage, list):
                self._add_piece(stage)
            else:
                self._outer[stage] = self._graph.node_copy(stage, self._as_expected)
        self._graph.output(fx.node.map_arg(tuple(boundary.results), self._value))
        self._graph.set_codegen(_BoxedCodeGen())
        self._warn(
            [str(n.target) for n in stages if not isinstance(n, list) and computes_tensors(n)],
            reason,
        )
        return partial(fx.GraphModule(self._module, self._graph).forward)

    def _stages(self, nodes: Sequence[fx.Node]) -> list[_Stage]:
        """PyTorch's nodes wait until a compiled one needs them, so that pieces are few."""
        stages: list[_Stage] = []
        piece: list[fx.Node] = []
        waiting: dict[fx.Node, None] = {}

        def end_piece() -> None:
            stages.extend([piece.copy(), *waiting] if piece else waiting)
            piece.clear()
            waiting.clear()

        for node in nodes:
            if node in self._reads:
                continue
            reads = self._reads[node] = self._read_by(node.all_input_nodes)
            if node.op == "get_attr":
                self._outer[node] = self._graph.node_copy(node)
            elif self._is_number(node):
                self._numbers[node] = expression_of(node.meta["val"])
                self._reads[node] = self._givers_of([self._numbers[node]])
            elif node.target is operator.getitem and node.args[0] in self._views:
                self._views.add(node)
            elif not self._is_native(node):
                waiting |= dict.fromkeys([node, *parts_of(node)])
                for each in node, *parts_of(node):
                    self._reads.setdefault(each, {node})
                    self._learn_atoms(each)
                if mutates(node):
                    end_piece()
            elif is_view(node):
                self._views.add(node)
            else:
                needed = reads | self._givers_of(self._sizes_of(node))
                if not needed.isdisjoint(waiting) or (waiting and mutates(node)):
                    end_piece()
                piece += node, *parts_of(node)
                self._native.update([node, *parts_of(node)])
                self._reads |= {part: {node} for part in parts_of(node)}
        end_piece()
        return stages

    def _read_by(self, operands: Iterable[fx.Node]) -> set[fx.Node]:
        found: set[fx.Node] = set()
        for node in operands:
            if node not in self._reads and node not in self._inputs and self._is_number(node):
                self._numbers[node] = expression_of(node.meta["val"])  # of the enclosing graph
                self._reads[node] = set()
            is_passed_through = node in self._views or node in self._numbers
            found |= self._reads.get(node, set()) if is_passed_through else {node}
        return found

    def _learn_atoms(self, node: fx.Node) -> None:
        """The sizes that follow from no others are read from the node's value."""
        value = node.meta.get("val")
        found: list[tuple[Any, Any]] = []
        if isinstance(value, torch.SymInt | torch.SymFloat):
            found = [(value, None)]
        elif is_dense_tensor(node):
            found = [(n, (_aten.sym_size.int, axis)) for axis, n in enumerate(value.shape)]
        for number, getter in found:
            if atoms_of(expression := expression_of(number), self._givers) is None:
                self._givers[expression] = node, getter
        if node in self._inputs and isinstance(value, torch.SymInt | torch.SymFloat):
            self._numbers[node] = expression_of(value)

    def _givers_of(self, expressions: Iterable[Expression]) -> set[fx.Node]:
        atoms = [atom for each in expressions for atom in atoms_of(each, self._givers) or ()]
        return {giver for atom in atoms if (giver := self._givers[atom][0]) is not None}

    def _is_number(self, node: fx.Node) -> bool:
        value = node.meta.get("val")
        is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat)
        return (is_symbolic or type(value) is int) and self._knows([expression_of(value)])

    def _knows(self, expressions: Iterable[Expression]) -> bool:
        return all(atoms_of(each, self._givers) is not None for each in expressions)

    def _layout(self, node: fx.Node) -> SymbolicLayout:
        if node not in self._layouts:
            self._layouts[node] = SymbolicLayout.of(node.meta["val"])
        return self._layouts[node]

    def _sizes_of(self, node: fx.Node) -> list[Expression]:
        """Those that are symbolic, of the node's tensors."""
        tensors = filter(is_dense_tensor, [node, *parts_of(node), *node.all_input_nodes])
        return [n for each in tensors for n in self._layout(each).shape if type(n) is not int]

    def _is_native(self, node: fx.Node) -> bool:
        if node in self._declined or not isinstance(node.target, torch._ops.OpOverload):
            return False
        if isinstance(node.meta.get("val"), SYMBOLIC) or not self._knows(self._sizes_of(node)):
            return False
        for operand in node.all_input_nodes:
            is_plain = is_dense_tensor(operand) and not operand.meta["val"].is_neg()
            if not is_plain and operand not in self._numbers:
                return False
        if not lies_on(node, self._device):
            return False
        if node.target is not _aten.copy_.default:
            return accepts(node)
        if not all(map(is_dense_tensor, node.args[:2])) or node.args[0] not in self._inputs:
            return False
        old, new = map(self._layout, node.args[:2])
        is_ours = old.dtype in DTYPES and node.args[0].meta["val"].device == self._device
        return is_ours and (old.shape, old.dtype) == (new.shape, new.dtype)

    def _choose_results(self, stages: Sequence[_Stage]) -> None:
        """Finds the values that pieces store, and which of them need PyTorch's strides."""
        results = [each for each in self._boundary.results if isinstance(each, fx.Node)]
        uses: Counter[fx.Node] = Counter()
        self._exact: set[fx.Node] = set()
        for stage in stages:
            if isinstance(stage, list):
                uses.update(set().union(*map(self._reads.__getitem__, stage)).difference(stage))
            else:
                uses.update(self._reads[stage])
                self._exact |= self._reads[stage]
        results = [node for node in dict.fromkeys(results) if node not in self._numbers]
        uses.update(map(self._base, results))
        self._stored = {node: node for node in uses}  # the node that is stored for each base
        for node in results:
            base, is_free = self._base(node), node in self._boundary.free
            is_own = base in self._native and not mutates(base) and uses[base] == 1
            if node is base or (is_own and self._layout(node).dense_order is not None):
                self._stored[base] = node
                self._exact |= set() if is_free else {node}
            else:
                self._exact.add(base)

    def _base(self, node: fx.Node) -> fx.Node:
        while node in self._views:
            node = node.args[0]
        return node

    def _add_piece(self, stage: list[fx.Node]) -> None:
        stored = [self._stored[n] for n in stage if n in self._stored and not mutates(n)]
        nodes: dict[fx.Node, None] = {}
        operands: dict[fx.Node, None] = {}

        def add(node: fx.Node) -> None:
            for each in node.all_input_nodes:
                if each in self._views and each not in nodes:
                    add(each)
                elif each not in nodes:
                    operands[each] = None
            nodes[node] = None

        for node in *stage, *stored:
            add(node)
        numbers = {node: self._numbers[node] for node in operands if node in self._numbers}
        tensors = sorted([node for node in operands if node not in numbers], key=self._rank)
        results = [(node, self._result_layout(node)) for node in stored]
        layouts = [*map(self._layout, [*tensors, *filter(is_dense_tensor, nodes)])]
        sizes = {n for layout in layouts for n in layout.shape} | set(numbers.values())
        sizes |= {n for _, layout in results if layout for n in layout.strides}
        found = {atom for size in sizes for atom in atoms_of(size, self._givers) or ()}
        atoms = [atom for atom in self._givers if atom in found]
        ranks = Counter(map(self._rank, tensors))
        inputs = {node: self._layout(node) for node in tensors}
        graph = PieceGraph(
            list(nodes),
            inputs,
            ranks[0],
            ranks[0] + ranks[1],
            atoms,
            numbers,
            results,
            self._device,
        )
        free = [node for node, layout in results if layout is None]
        guarded, frozen = self._boundary.guarded, self._boundary.frozen
        boundary = Boundary(tensors, stored, atoms, guarded, frozen, free)
        again = partial(
            _again, self._module, self._settings, self._warn, self._declined, graph.nodes, boundary
        )
        arguments = *map(self._value, tensors), *map(self._atom, atoms)
        call = self._graph.call_function(NativePiece(graph, self._settings, again), arguments)
        for i, node in enumerate(stored):
            self._outer[node] = self._graph.call_function(operator.getitem, (call, i))
        self._outer |= {node: self._outer[node.args[0]] for node in stage if mutates(node)}

    def _rank(self, node: fx.Node) -> int:
        """0 for a frozen input, 1 for another whose layout is fixed, and 2 for the rest."""
        if not self._layout(node).is_static:
            return 2
        return int(node not in self._boundary.frozen)

    def _result_layout(self, node: fx.Node) -> SymbolicLayout | None:
        layout = self._layout(node)
        is_sound = layout.dense_order is not None or layout.is_apart
        return layout if node in self._exact and is_sound and self._knows(layout.strides) else None

    def _value(self, node: fx.Node) -> fx.Node:
        """In the graph that runs in Python."""
        if node not in self._outer and node in self._numbers:
            atoms = list(dict.fromkeys(atoms_of(self._numbers[node], self._givers) or ()))
            formula = _SizeFormula(self._numbers[node], atoms)
            self._outer[node] = self._graph.call_function(formula, tuple(map(self._atom, atoms)))
        elif node not in self._outer:
            self._outer[node] = self._graph.node_copy(node, self._as_expected)
        return self._outer[node]

    def _as_expected(self, node: fx.Node) -> fx.Node:
        """The same, for an operator of PyTorch's, which may rely on the strides."""
        value = self._value(node)
        if node in self._inputs and node not in self._boundary.guarded and is_dense_tensor(node):
            order = self._layout(node).dense_order
            if order is not None and not any(map(mutates, node.users)):
                return self._graph.call_function(_in_order, (value, order))
        return value

    def _atom(self, atom: Expression) -> fx.Node:
        if atom not in self._atoms:
            node, getter = self._givers[atom]
            value = self._outer[node]
            self._atoms[atom] = (
                self._graph.call_function(getter[0], (value, getter[1])) if getter else value
            )
        return self._atoms[atom]


class _SizeFormula:
    __name__ = "size_formula"

    def __init__(self, expression: Expression, atoms: Sequence[Expression]) -> None:
        self._expression, self._atoms = expression, atoms

    def __call__(self, *values: Any) -> Any:
        return evaluated(self._expression, dict(zip(self._atoms, values, strict=True)))


def _again(
    module: fx.GraphModule,
    settings: BackendSettings,
    warn: Any,
    declined: Collection[fx.Node],
    nodes: Sequence[fx.Node],
    boundary: Boundary,
    refused: Sequence[fx.Node],
    reason: str,
) -> Any:
    splitter = Splitter(module, settings, warn, {*declined, *refused})
    return splitter.compiled(nodes, boundary, reason)


def _in_order(tensor: Any, order: Sequence[int]) -> Any:
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(
        tensor.shape, order, dtype=tensor.dtype, device=tensor.device
    ).copy_(tensor)
