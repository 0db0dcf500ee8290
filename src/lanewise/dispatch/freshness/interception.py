"""Lets a traced function call `np.asarray` on traced values, and write them into its own arrays.

NumPy tells nobody of either, so such a function runs a copy of its code that shows us what it
calls, makes and indexes. An array that it makes stays a plain one, with which any code works. If a
traced value is then written into it, the function is traced again, and the place in the code that
made the array is *promoted*: it gives a traced array from then on.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from types import CodeType, SimpleNamespace
from typing import Any
from weakref import ref

import numpy as np

from lanewise.dispatch.freshness.bytecode import PyInstruction, edited, instructions_of
from lanewise.dispatch.freshness.questions import editor
from lanewise.dispatch.freshness.reads import CodeCopy, own_code
from lanewise.dispatch.freshness.sized_builtins import original_of, taking_sizes
from lanewise.graph.nodes import Restart, active_graph, refusal, users_line
from lanewise.ops.calls import plain_written
from lanewise.ops.making import FILLERS, STAND_INS, traced_copy
from lanewise.ops.python_numbers import reader_for
from lanewise.ops.pytrees import holds
from lanewise.ops.substitutes import AxisJoiner, substitute_for
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Array

_READERS = frozenset({"dot", "take", "clip", "searchsorted", "repeat", "compress", "choose"})
_WRITERS = frozenset({"fill", "put"})
_OF_UFUNCS = frozenset({"reduce", "accumulate", "reduceat", "outer", "at"})
_SUBSCRIPT = 26  # as the argument of BINARY_OP, from Python 3.14
_CALL_PREFIXES = ("KW_NAMES", "PRECALL")
_MAKERS = ("BINARY_OP", "BINARY_SUBSCR", "BINARY_SLICE", "UNARY_NEGATIVE", "UNARY_INVERT")


class _Made:
    """The plain arrays that one trace has made."""

    def __init__(self, promoted: set[Any], falls_back: bool) -> None:
        self.promoted, self.falls_back = promoted, falls_back
        self._places: dict[int, tuple[ref[Array], Any]] = {}  # by the id of the memory's owner
        self.substitutable: Any = None  # the place of the latest call that has a substitute
        self._replaced: list[tuple[ref[Array], str]] = []

    def note(self, array: Array, place: Any) -> Any:
        owner = _owner(array)
        if self._place_of(owner) is not None or not array.flags.writeable:
            return array
        if place in self.promoted and array.dtype.kind in "biufc" and array.dtype.isnative:
            self._replaced.append((ref(owner), users_line()))
            return traced_copy(array)
        self._places[id(owner)] = ref(owner), place
        return array

    def check_replaced(self) -> None:
        """Whoever still has such an array would not see the writes to its traced copy."""
        replaced, self._replaced = self._replaced, []
        for owner, line in replaced:
            if owner() is not None:
                raise refusal(
                    "a write of traced values cannot be traced into an array that is kept "
                    f"elsewhere too; use a copy() of it{line}"
                )

    def written(self, array: Array) -> None:
        place = self._place_of(_owner(array))
        if place is not None and place not in self.promoted:
            self.promoted.add(place)
            raise Restart

    def contents_were_asked_for(self) -> None:
        if self.substitutable is not None and self.substitutable not in self.promoted:
            self.promoted.add(self.substitutable)
            raise Restart

    def _place_of(self, owner: Array) -> Any:
        known, place = self._places.get(id(owner), (None, None))
        return place if known is not None and known() is owner else None


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class _Hook:
    """Stands at one place in the code. Operators reach it in the same way in each Python."""

    __slots__ = ("place",)

    def __init__(self, code: CodeType, start: int) -> None:
        self.place = code, start

    def __add__(self, callee: Any) -> Any:
        made = _made()
        if made is None:
            return callee
        if id(callee) in FILLERS and self.place in made.promoted:
            return partial(_filled, FILLERS[id(callee)], callee)
        if (substitute := substitute_for(callee)) is not None:
            made.substitutable = self.place, "callee"
            if made.substitutable in made.promoted:
                return substitute
        if made.falls_back and (callee is np.errstate or callee is np.seterr):
            return partial(_unless_raising, callee)
        ours = STAND_INS.get(id(callee)) or (taking_sizes(callee) if callable(callee) else callee)
        reader = reader_for(original_of(callee), ours) if made.falls_back else None
        return ours if reader is None else reader

    def __sub__(self, result: Any) -> Any:
        kind = type(result)
        if kind is np.ndarray and (made := _made()):
            return made.note(result, self.place)
        is_several = kind is tuple and 0 < len(result) <= 32  # as from np.meshgrid
        owners = {id(_owner(x)) for x in result if type(x) is np.ndarray} if is_several else ()
        if owners and len(owners) == len(result) and (made := _made()):
            noted = [made.note(each, (self.place, i)) for i, each in enumerate(result)]
            return result if all(map(operator.is_, noted, result)) else tuple(noted)
        return result

    def __mul__(self, indexed: Any) -> Any:
        if type(indexed) is np.ufunc:  # with bound methods, which the hook for callees then sees
            return SimpleNamespace(**{name: getattr(indexed, name) for name in _OF_UFUNCS})
        if (indexed is np.r_ or indexed is np.c_) and _made():
            return AxisJoiner(indexed)
        return _PlainArray(indexed) if type(indexed) is np.ndarray and _made() else indexed


def _made() -> _Made | None:
    """None in another thread, which may run the same code."""
    graph = active_graph()
    made: _Made | None = graph and graph.state.made_arrays  # type: ignore[assignment]
    if made is not None:
        made.check_replaced()
    return made


def _filled(filler: Callable[..., Any], original: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_usual = len(args) <= 2 + (original is np.full) and kwargs.keys() <= {
        "shape",
        "dtype",
        "fill_value",
    }
    return (filler if is_usual else original)(*args, **kwargs)


def _unless_raising(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if "raise" in (*args, *kwargs.values()):
        raise refusal(f"np.{function.__name__} with 'raise' cannot be traced, as kernels never do")
    return function(*args, **kwargs)


class _PlainArray:
    """Stands for a plain array in one subscript, or in one call of a method."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        if not holds(key, Tensor):
            return self._array[key]
        result = as_tensor(self._array, "an array")[key]
        if not result.is_view or not result.shape:
            return result
        made = _made()
        assert made is not None
        made.written(self._array)  # a write through this view must reach the array
        return Tensor(result.node, read_only=True)

    def __setitem__(self, key: Any, value: Any) -> None:
        if holds((key, value), Tensor):
            plain_written(self._array, "an assignment")
        self._array[key] = value

    def __getattr__(self, name: str) -> Any:
        return partial(_call_method, self._array, name)


def _call_method(array: Array, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if holds([args, kwargs], Tensor):
        if name in _READERS:
            return getattr(as_tensor(array, "an array"), name)(*args, **kwargs)
        plain_written(array, name)
    return getattr(array, name)(*args, **kwargs)


@contextmanager
def intercepting(state: Any, promoted: set[Any]) -> Iterator[None]:
    """`promoted` are the places that earlier traces have found. It adds to them."""
    made = state.made_arrays = _Made(promoted, state.falls_back)
    state.has_promoted = bool(promoted)
    token = editor.set(_hooked)
    try:
        yield
        made.check_replaced()
    finally:
        editor.reset(token)


def _operator(sample: Callable[[Any], Any]) -> PyInstruction:
    return next(i for i in instructions_of(sample.__code__).values() if i.name == "BINARY_OP")


_CALLEE, _RESULT = _operator(lambda a: a + a), _operator(lambda a: a - a)
_INDEXED = _operator(lambda a: a * a)


def _hooked(code: CodeType) -> CodeType:
    return _hooked_copy(id(code), code)


@lru_cache(maxsize=4096)
def _hooked_copy(identity: int, code: CodeType) -> CodeType:
    """`identity` is for the cache, since code objects of different files may be equal."""
    if any(type(each) is _Hook for each in code.co_consts):
        return code
    constants = [_hooked(each) if type(each) is CodeType else each for each in code.co_consts]

    def through(hook: int, operation: PyInstruction, depth: int = 1) -> list[PyInstruction]:
        """Replaces the value at that depth of the stack."""
        swap = [PyInstruction("SWAP", depth)] * (depth > 1)
        return [
            *swap,
            PyInstruction("LOAD_CONST", hook),
            PyInstruction("SWAP", 2),
            operation,
            *swap,
        ]

    found = instructions_of(code)
    starts, edits = list(found), {start: [each] for start, each in found.items()}
    for at, (start, instruction) in enumerate(found.items()):
        callee, indexed = _depth_of_callee(instruction), _depth_of_indexed(instruction, code)
        makes = callee or instruction.name in _MAKERS
        if not makes and not indexed:
            continue
        hook, first = len(constants), at
        constants.append(_Hook(code, start))
        while callee and found[starts[first - 1]].name in _CALL_PREFIXES:
            first -= 1
        if callee or indexed:
            edits[starts[first]][:0] = through(
                hook, _CALLEE if callee else _INDEXED, callee or indexed
            )
        if makes:
            edits[start] += through(hook, _RESULT)
    changed = {start: each for start, each in edits.items() if len(each) > 1}
    copy = edited(code, changed, [*constants, CodeCopy(own_code(code))])
    return copy.replace(co_stacksize=code.co_stacksize + 1)


def _depth_of_callee(instruction: PyInstruction) -> int:
    """Up to Python 3.12, a method's `self` lies there, which no hook changes."""
    name, count, _ = instruction
    below = 2 if sys.version_info >= (3, 13) else 1
    if name == "CALL_FUNCTION_EX":
        return below + 1 + (sys.version_info >= (3, 14) or count & 1)
    return {"CALL": below + count, "CALL_KW": below + count + 1}.get(name, 0)


def _depth_of_indexed(instruction: PyInstruction, code: CodeType) -> int:
    name, argument, _ = instruction
    if name == "LOAD_METHOD" or (
        name == "LOAD_ATTR" and sys.version_info >= (3, 12) and argument & 1
    ):
        attribute = code.co_names[argument if name == "LOAD_METHOD" else argument >> 1]
        return int(attribute in _READERS | _WRITERS | _OF_UFUNCS)
    if name == "BINARY_OP":
        return 2 if argument == _SUBSCRIPT else 0
    return {"BINARY_SUBSCR": 2, "STORE_SUBSCR": 2, "STORE_SLICE": 3}.get(name, 0)
