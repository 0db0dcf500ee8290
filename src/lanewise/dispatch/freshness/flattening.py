"""Flattens a call's arguments, and all that its functions read, into one list."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from lanewise.base.errors import Error
from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.freshness import pytree
from lanewise.dispatch.freshness.pytree import MISSING, PytreeNode, Unpredictable
from lanewise.dispatch.freshness.reads import Uses
from lanewise.dispatch.freshness.trust import PLAIN_TYPES, is_immutable, is_plain_tuple, is_trusted
from lanewise.graph.nodes import Graph
from lanewise.graph.snapshots import Lifetime
from lanewise.ops.constant import Constant
from lanewise.ops.public import OPERATION_CODE
from lanewise.ops.pytrees import self_containing
from lanewise.ops.quantized import Quantized
from lanewise.runtime.intake import is_array_without_dlpack, take_array
from lanewise.runtime.memory.arrays import is_array

# Each value gives a token: a tuple of one of these, and then what its comment lists.
ARRAY = 0  # shape, strides, dtype, and the type of the array itself
NUMBER = 1  # type
VALUE = 2  # type, value
CONSTANT = 3  # key
NODE = 4  # the PytreeNode; the tokens of its parts follow
OPAQUE = 5  # passed on as it is, in a call that is traced each time
AGAIN = 6  # the position of the token of this very function or object

Token = tuple[Any, ...]

_MOST_TOKENS = 20_000
_MOST_DEPTH = 60


class Tracing(NamedTuple):
    """What recording stand-ins need of the trace that makes them."""

    graph: Graph
    has_sizes: bool  # whether the arrays have run-time sizes
    rebuilt: dict[int, Any]  # what the function gets, by the position of the token
    added: Callable[[str, list[Any]], Any]  # the same for a value added since, with its floats


class FlatArguments:
    """The flattened arguments: tokens that make the cache's key, and arrays and floats to run
    on."""

    __slots__ = (
        "_functions",
        "_open",
        "arrays",
        "asked",
        "captures",
        "first",
        "follows",
        "lifetimes",
        "numbers",
        "passed",
        "tests_identity",
        "tokens",
        "values",
    )

    # These two are for the package `recording`.
    has_learnt = False  # whether its trace has read more, and so must be made again
    passes_objects = False  # whether an argument has a recording stand-in

    def __init__(self, follows: bool = True) -> None:
        """If it `follows` functions, their globals and closures are flattened too."""
        self.follows = follows
        self.tokens: list[Token] = []
        self.values: list[Any] = []  # one for each token
        self.arrays: list[Any] = []
        self.passed = 0  # how many of those are arguments; a jit function reaches the others
        self.numbers: list[Any] = []
        self.lifetimes: list[Lifetime] = []
        self.first: Any = None  # the first array that was passed, in its own kind
        self._functions: dict[int, int] = {}  # the positions of their tokens, by id
        self._open: set[int] = set()  # the ids of the lists and dicts that are being added
        self.captures = False  # whether a function reaches more than plain values
        self.tests_identity = not follows  # whether a function may ask if two values are one
        # The positions whose identity a trace compared with objects that are not flattened.
        self.asked: set[int] = set()

    def originals(self) -> list[Any]:
        """The arrays, each in its own kind."""
        pairs = zip(self.tokens, self.values, strict=True)
        return [value for token, value in pairs if token[0] == ARRAY]

    def aliases(self) -> tuple[tuple[int, int], ...]:
        """If that can matter: the position of each object that is met again, and its first one.

        Those that a trace has `asked` about follow, each with its id.
        """
        if not self.tests_identity:
            return ()
        first: dict[int, int] = {}
        pairs = [(p, first.setdefault(id(self.values[p]), p)) for p in self._replaced()]
        asked = [(p, id(self.values[p])) for p in sorted(self.asked)]
        return tuple([pair for pair in pairs if pair[0] != pair[1]] + asked)

    def lookalikes(self) -> list[list[int]]:
        """Groups of positions whose objects only their identity tells apart, where that matters.

        It always does for functions, since `==` on them compares just that.
        """
        groups: dict[Token, list[int]] = {}
        again = dict(self.aliases())
        for position in self._replaced():
            is_function = type(self.values[position]) is FunctionType
            if position not in again and (self.tests_identity or is_function):
                groups.setdefault(self.tokens[position], []).append(position)
        return [group for group in groups.values() if len(group) > 1]

    def again(self) -> FlatArguments:
        """An empty one that flattens in the same way."""
        return FlatArguments(self.follows)

    def end_arguments(self) -> None:
        self.passed = len(self.arrays)

    def finish(self) -> None:
        """Raises `Unpredictable` if the values cannot be checked, taken together."""

    def session(self, tracing: Tracing) -> Any:
        """What makes the recording stand-ins for a trace, if it has any."""

    def _replaced(self) -> list[int]:
        """The positions of the objects in whose place a trace sees another one."""
        return [
            position
            for position, token in enumerate(self.tokens)
            if token[0] in (ARRAY, NUMBER, CONSTANT) or (token[0] == NODE and token[1].has_identity)
        ]

    def add(self, value: Any, name: str, uses: Uses = None, path: tuple[Any, ...] = ()) -> None:
        """`path` holds the functions through which the value was reached."""
        kind = type(value)
        if kind is np.ndarray:
            self._add_array(value, value, path)
        elif kind is float or kind is complex:
            self._add_number(value, path)
        elif kind in PLAIN_TYPES or value is MISSING:
            self.tokens.append((VALUE, kind, value))
            self.values.append(value)
        elif kind is Constant:
            self.tokens.append((CONSTANT, value.key))
            self.values.append(value)
            self.lifetimes.append(value.lifetime)
            self.captures |= bool(path)
        elif kind is FunctionType:
            self._add_function(value, name, uses, path)
        elif kind is tuple:
            self._add_parts(pytree.sequence_node(tuple, len(value)), value, name, path)
        else:
            self._add_other(value, name, uses, path)

    def _add_array(self, array: Any, original: Any, path: tuple[Any, ...]) -> None:
        self.tokens.append((ARRAY, array.shape, array.strides, array.dtype, type(original)))
        self.values.append(original)
        self.arrays.append(array)
        if path:
            self.captures = True
        elif self.first is None:
            self.first = original

    def _add_number(self, value: Any, path: tuple[Any, ...]) -> None:
        self.tokens.append((NUMBER, type(value)))
        self.values.append(value)
        self.numbers.append(value)
        self.captures |= bool(path)

    def _add_value(self, value: Any) -> None:
        self.tokens.append((VALUE, type(value), value))
        self.values.append(value)

    def _add_again(self, value: Any, first: int) -> None:
        self.tokens.append((AGAIN, first))
        self.values.append(value)

    def _add_opaque(self, value: Any, reason: str) -> None:
        if self.follows:
            raise Unpredictable(reason)
        self.tokens.append((OPAQUE,))
        self.values.append(value)

    def _add_parts(self, node: PytreeNode, value: Any, name: str, path: tuple[Any, ...]) -> None:
        if node.is_disguised and not self.follows:
            self._add_opaque(value, "")
            return
        if node.captures:
            if not self.follows or node.objection:
                self._add_opaque(value, f"{getattr(value, '__name__', name)} {node.objection}")
                return
            if len(path) > _MOST_DEPTH or len(self.tokens) > _MOST_TOKENS:
                raise Unpredictable(f"it reaches too much to check on each call, such as {name}")
            path += (value,)
        self.tokens.append((NODE, node))
        self.values.append(value)
        for part, (_, label, uses) in zip(node.parts(value), node.slots, strict=True):
            if type(part) is dict and node.captures and _is_keywords(value, part):
                self._add_parts(pytree.dict_node(tuple(part)), part, name, path)
            else:
                self.add(part, label.replace("{name}", name), uses, path)

    def _add_function(self, value: Any, name: str, uses: Uses, path: tuple[Any, ...]) -> None:
        if value.__code__ is OPERATION_CODE:
            self._add_value(value)
            return
        node = pytree.function_node(value)
        self.tests_identity |= node.tests_identity
        if node.is_trusted:
            self._add_value(value)
        elif uses:
            self._add_parts(pytree.attributes_node(uses), value, name, path)
        elif id(value) in self._functions and self.follows:
            if any(each is value for each in path):
                raise Unpredictable(f"{value.__name__} calls itself")
            self._add_again(value, self._functions[id(value)])
        elif value.__dict__ and node.has_state(value):
            self._add_opaque(value, f"the function {name} has attributes, which may change")
        else:
            self._functions[id(value)] = len(self.tokens)
            self._add_parts(node, value, name, path)

    def _add_other(self, value: Any, name: str, uses: Uses, path: tuple[Any, ...]) -> None:
        kind = type(value)
        if is_trusted(value, uses) or isinstance(value, np.dtype | np.integer | np.bool_):
            self.tests_identity |= value is operator.is_ or value is operator.is_not
            self._add_value(value)
        elif isinstance(value, np.inexact) and value.real.itemsize <= 8:
            self._add_number(value, path)
        elif (node := _node_of(value, uses, is_passed=not path, follows=self.follows)) is not None:
            first = self.first
            if id(value) in self._open and not path:
                raise self_containing(name, value)
            if kind is list or kind is dict:
                self._open.add(id(value))
            self._add_parts(node, value, name, path)
            self._open.discard(id(value))
            if kind is Quantized and type(value.values) is Constant:
                self.first = first  # its scale does not settle the kind of the result
        elif is_array(value) or is_array_without_dlpack(value):
            self._add_foreign_array(value, name, path)
        elif uses is not None:
            self.captures = True
            self._add_parts(pytree.attributes_node(uses), value, name, path)
        elif is_immutable(value):
            self._add_value(value)
        elif type(call := getattr(kind, "__call__", None)) is FunctionType and not (  # noqa: B004
            path and path[-1] is value
        ):
            self._add_parts(_method_node(call, kind), value, name, path)
        else:
            verb = "reaches" if path else "takes"
            self._add_opaque(value, f"it {verb} {name}, a {kind.__name__}, which may change")

    def _add_foreign_array(self, value: Any, name: str, path: tuple[Any, ...]) -> None:
        try:
            array = take_array(value, name)
        except Error as error:
            if path:
                raise Unpredictable(str(error)) from None
            raise
        self._add_array(array, value, path)


def _is_keywords(holder: Any, part: dict[Any, Any]) -> bool:
    if type(holder) is FunctionType:
        return part is holder.__kwdefaults__
    return type(holder) is partial and part is holder.keywords


def _method_node(function: FunctionType, kind: type) -> PytreeNode:
    uses = pytree.function_node(function).first_parameter
    return pytree.method_node(uses, kind)


def _node_of(value: Any, uses: Uses, *, is_passed: bool, follows: bool) -> PytreeNode | None:
    """Lists and dicts count only where they are passed: a function may change those it reaches."""
    kind = type(value)
    if kind.__module__.startswith("lanewise.") and not kind.__module__.startswith("lanewise.llm."):
        return pytree.record_node(kind) if hasattr(kind, "traced_parts") else None
    if kind is MethodType and type(value.__func__) is FunctionType and not uses:
        return _method_node(value.__func__, kind)
    if kind is partial or kind is slice:
        return pytree.PARTIAL_NODE if kind is partial else pytree.SLICE_NODE
    is_tuple = isinstance(value, tuple) and is_plain_tuple(kind, allows_code=not follows)
    if not is_tuple and not (is_passed and is_copied(value)):
        return None
    return (
        pytree.dict_node(tuple(value)) if kind is dict else pytree.sequence_node(kind, len(value))
    )


def is_copied(argument: Any) -> bool:
    """Whether it is a list or dict of which the function gets a copy."""
    kind = type(argument)
    return kind is list or (kind is dict and all(type(key) is str for key in argument))
