"""Gives a traced function the values that it needs, by cutting its trace into pieces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.dispatch.pieces.numpy_calls import recorded_call
from lanewise.dispatch.pieces.piece import Excerpt
from lanewise.dispatch.pieces.recorder import COUNT_DEPTH, PathRecorder, no_outcome
from lanewise.dispatch.pieces.steps import (
    SYMBOL,
    Counts,
    Decision,
    FloatDecision,
    HostCall,
    Reading,
)
from lanewise.dispatch.symbols import LEAST_SIZE
from lanewise.graph.nodes import (
    HostTable,
    Node,
    NodeKind,
    Restart,
    current_graph,
    outside_trace,
    users_line,
)
from lanewise.graph.numbers import TracedFloat, concrete
from lanewise.ops.pytrees import flatten
from lanewise.ops.tensor import Tensor
from lanewise.ops.values import node_of
from lanewise.runtime.memory.views import Array
from lanewise.targets.options import options as using

_MOST_FIXED = 256


class Cutter(PathRecorder):
    """The `Evaluator` of one trace."""

    _fixed = 0  # how many constants Python has asked for

    def size(self, count: Node) -> int:
        """One mask has one size, however often it is asked for."""
        if count in self._sizes:
            return self._sizes[count]
        if self._is_fixed(count):
            return int(self.contents(count))
        (size,) = self.sizes(count)
        self._sizes[self._on_renewed_inputs(count, COUNT_DEPTH)] = size
        return size

    def sizes(self, counts: Node) -> list[int]:
        if self._is_fixed(counts):
            return self.contents(counts).ravel().tolist()
        self._check_sizes_pass()
        return self._with_symbols(self.step([counts], lambda at: Counts(*at), "a size"))

    def value(self, node: Node) -> Array:
        if self._is_fixed(node):
            return self.contents(node)
        data: Any = self.step([node], lambda at: Decision(at[0], np.ndarray.tobytes), "a value")
        return np.frombuffer(data, node.dtype).reshape(node.shape)

    def host_call(self, function: Any, nodes: Sequence[Node], title: str) -> list[Tensor]:
        self._check_sizes_pass()
        if self._gpu is not None:
            function = partial(_on_target, self._gpu.options.target, function)
        outcome: Any = self.step(nodes, lambda at: HostCall(function, at), title)
        return [
            Tensor(self.graph.add(NodeKind.ARRAY, (), tuple(self._with_symbols(shape)), dtype, at))
            for at, (dtype, shape) in enumerate(outcome, len(self.values.arrays) - len(outcome))
        ]

    def table(self, table: HostTable, length: int) -> Tensor:
        self._add_table(table)
        at, array = len(self.values.arrays) - 1, self.values.arrays[-1]
        shape = (*array.shape[:-1], length)
        return Tensor(current_graph().add(NodeKind.ARRAY, (), shape, array.dtype, at))

    def decision(self, node: Node, convert: Callable[[Any], Any]) -> Any:
        if self._is_fixed(node):
            return convert(self.contents(node))
        self.causes.setdefault("a decision of Python's on an array's contents", users_line())
        return self.step([node], lambda at: Decision(at[0], convert), "a decision")

    def number(self, node: Node) -> Any:
        """The one element, as a float that later calls read anew."""
        if self._state.is_repeated or self._is_fixed(node):
            return float(self.contents(node).item())
        self.check_gradient([node], "float()")
        self.causes.setdefault("a value that Python reads", users_line())
        self.step([node], lambda at: Reading(at[0]), "a float")
        self._state.data_numbers.add(position := self._floats)
        self._floats += 1
        return TracedFloat(self._state, position)

    def comparison(self, function: Callable[..., Any], numbers: Sequence[TracedFloat]) -> Any:
        if current_graph() is not self.graph:
            return function(*concrete(list(numbers)))
        positions = [each.position for each in numbers]
        return self.step([], lambda _: FloatDecision(function, positions), "a decision")

    def contents(self, node: Node) -> Array:
        if self._is_fixed(node):
            excerpt, self._fixed = Excerpt([node], (), {}, ()), self._fixed + 1
            with outside_trace():
                (array,) = self._piece(excerpt, is_fixed=True).run([], [], [])
        else:
            self.check_gradient([node], "a value that Python reads")
            self.note_escape("a value that Python reads")
            self.step([node], lambda at: Decision(at[0], no_outcome), "a value")
            array = self.values.read(self.position(node)).view()
        array.flags.writeable = False  # a change would not reach the traced value
        return array  # type: ignore[no-any-return]

    def copies(self, tensors: Sequence[Tensor], results: Sequence[Node]) -> list[Array]:
        """For the program to keep. The function has returned the `results`."""
        if self.values.on_device is not None:
            raise UnsupportedError(
                "the function stores a traced value in an object, which a call on device arrays "
                "cannot do; expected it to return the value, or to write it into an array"
            )
        nodes = list(map(node_of, tensors))
        needed = [*nodes, *results]
        self.step(needed, lambda at: Decision(at[0], no_outcome), "the values that it stores")
        return [self.values.read(self.position(node)).copy("K") for node in nodes]

    def call(self, function: Any, title: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tree, leaves = flatten((tuple(args), kwargs))
        traced = {i: each for i, each in enumerate(leaves) if type(each) is Tensor}
        nodes = [node_of(each) for each in traced.values()]
        if all(map(self._is_fixed, nodes)):
            arrays = {i: self.contents(each.node) for i, each in traced.items()}
            arrays |= {i: arrays[i][()] for i, each in traced.items() if each.is_surely_scalar}
            args, kwargs = tree.unflatten(arrays.get(*each) for each in enumerate(leaves))
            return function(*args, **kwargs)
        return recorded_call(self, function, title, tree, leaves)

    def _check_sizes_pass(self) -> None:
        if not (self._is_trusted or self._state.is_repeated) and self._state.made_arrays is None:
            raise Restart  # only in intercepted code does `len` give a run-time size

    def _with_symbols(self, outcome: Any) -> list[Any]:
        """The step has added the new symbols' values."""
        values = iter(self.symbols[len(self._algebra.symbols) :])
        return [
            self._algebra.symbol(next(values), LEAST_SIZE) if n is SYMBOL else n for n in outcome
        ]

    def _is_fixed(self, node: Node) -> bool:
        """Each such value is computed from the start, so only the first few are."""
        if not node.is_constant or self._fixed >= _MOST_FIXED:
            return False
        return not (self._algebra.symbols and Excerpt([node], (), {}, ()).symbols)


def _on_target(target: str | None, function: Any, *arrays: Array) -> Any:
    with using(target=target):
        return function(*arrays)
