"""What a traced function gets in the place of its arguments, and of all that it reaches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from lanewise.dispatch.containers import ContainerCopy, Refill
from lanewise.dispatch.freshness import flattening
from lanewise.dispatch.freshness.disguises import call_only, plain_type
from lanewise.dispatch.freshness.flattening import FlatArguments, Tracing
from lanewise.dispatch.freshness.sized_builtins import taking_sizes
from lanewise.dispatch.writes import Writable
from lanewise.graph.nodes import Graph, Node
from lanewise.graph.numbers import traced_number
from lanewise.ops.likeness import has_c_order, has_no_gaps, library_of
from lanewise.ops.operands import array_node
from lanewise.ops.sealed import Sealed, has_own_arithmetic
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.intake import is_mutable_array
from lanewise.runtime.memory.arrays import result_converter


class StandIns:
    def __init__(
        self, flat: FlatArguments, arrays: Sequence[Any], graph: Graph, is_operation: bool
    ) -> None:
        self._aliases, self._is_operation = dict(flat.aliases()), is_operation
        self._values, self._allows_writes = flat.values, not is_operation
        self.writable: list[Writable] = []
        self._copies: list[ContainerCopy] = []
        self._entries = enumerate(zip(flat.tokens, flat.values, strict=True))
        self._arrays: Iterator[Any] = iter(arrays)
        self._has_sizes = arrays is not flat.arrays
        self._numbers = iter(
            [traced_number(graph.state, position) for position in range(len(flat.numbers))]
        )
        self._rebuilt: dict[int, Any] = {}
        self.session = flat.session(Tracing(graph, self._has_sizes, self._rebuilt, self._added))

    def next(self, name: str) -> Any:
        position, (token, value) = next(self._entries)
        made = self._rebuilt[position] = self._made(position, token, value, name)
        return self._rebuilt[self._aliases[position]] if position in self._aliases else made

    def _added(self, name: str, numbers: list[Any]) -> Any:
        self._numbers = iter(numbers)
        return self.next(name)

    def refills(self, results: list[Node]) -> list[Refill]:
        changed = [each for each in self._copies if each.is_changed()]
        positions = {id(made): at for at, made in self._rebuilt.items()} if changed else {}
        return [each.refill(positions, results) for each in changed]

    def may_write(self) -> bool:
        """Whether the function wrote to an argument, or has a loop or a branch that might have."""
        if any(each.tensor.is_assigned for each in self.writable):
            return True
        from lanewise.dispatch.freshness.bytecode import jump_targets  # few need it

        functions = [each.__func__ if type(each) is MethodType else each for each in self._values]
        return any(type(f) is FunctionType and jump_targets(f.__code__) for f in functions)

    def seen_through(self, flat: FlatArguments) -> AbstractContextManager[None]:
        from lanewise.dispatch.freshness.questions import Original, seeing_through  # few need it

        originals, roots = {}, []
        for position, made in self._rebuilt.items():
            if made is flat.values[position]:
                roots.append(made)
            elif position not in self._aliases:
                originals[id(made)] = Original(position, flat.values[position])
        return seeing_through(originals, roots, flat.asked)

    def replace_stored(
        self, graph: Graph, flat: FlatArguments, refills: list[Refill], results: list[Node]
    ) -> None:
        from lanewise.dispatch.freshness.stored import replace_stored  # few need it

        pairs = [(made, flat.values[position]) for position, made in self._rebuilt.items()]
        roots = [made for made, value in pairs if made is value]
        roots += [leaf[0] for refill in refills for leaf in refill.leaves if leaf]
        originals = {id(made): value for made, value in pairs if made is not value}
        convert = None if flat.first is None else result_converter(flat.first)
        replace_stored(graph, roots, originals, results, convert)

    def _made(self, position: int, token: flattening.Token, value: Any, name: str) -> Any:
        if token[0] == flattening.ARRAY:
            return self._array(value, name)
        if token[0] == flattening.CONSTANT:
            return Tensor(as_tensor(value, name).node, read_only=True)
        if token[0] == flattening.NUMBER:
            return next(self._numbers)
        if token[0] == flattening.NODE:
            labels = [slot.label.replace("{name}", name) for slot in token[1].slots]
            was_operation = self._is_operation
            self._is_operation &= not token[1].captures  # as what a `post` function reaches
            parts = map(self.next, labels)
            if self.session:
                rebuilt = self.session.rebuilt(position, name, parts)
            else:
                rebuilt = token[1].rebuild(value, list(parts))
            self._is_operation = was_operation
            if type(rebuilt) in (list, dict) and not token[1].is_recorded:
                self._copies.append(ContainerCopy.of(position, rebuilt))
            return call_only(value, rebuilt, name) if token[1].is_disguised else rebuilt
        if token[0] == flattening.AGAIN:
            return self._rebuilt[token[1]]
        if value is type:
            return plain_type
        return taking_sizes(value) if self._has_sizes else value

    def _array(self, original: Any, name: str) -> Tensor | Sealed:
        array = next(self._arrays)
        # Other libraries' arrays are immutable, or have writes that mean something else.
        is_mutable = isinstance(original, np.ndarray) or is_mutable_array(original)
        tensor = Tensor(array_node(array, name), read_only=not (self._allows_writes and is_mutable))
        tensor.is_ordered, tensor.is_scalar = has_c_order(array), False
        if self._is_operation:  # whose meaning does not depend on the kind of an array
            return tensor
        if tensor.is_writable:
            tensor.is_dense = has_no_gaps(array)
            position = len(tensor.graph.state.arrays) - 1
            self.writable.append(Writable(position, tensor, array))
        if has_own_arithmetic(original):
            return Sealed(tensor, type(original), name)
        tensor.library = library_of(original)
        if isinstance(original, np.ndarray):
            tensor.original = original
            tensor.graph.state.has_subclasses |= type(original) is not np.ndarray
        return tensor
