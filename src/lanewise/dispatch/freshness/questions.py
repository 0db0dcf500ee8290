"""Makes `type`, `hasattr`, `getattr`, `id` and `is` see through stand-ins.

Python lets no object answer these for itself, so the functions that ask run a copy of their code
that asks us. A function that is traced on each call runs on the program's own objects, whose
functions have that copy for the time of the trace. On anything but a stand-in, as in other threads,
it does what their own code does.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.freshness.bytecode import (
    PyInstruction,
    edited,
    instructions_of,
    jump_targets,
)
from lanewise.dispatch.freshness.disguises import plain_type, real_getattr, real_hasattr, real_type
from lanewise.dispatch.freshness.reach import names_in, reached_functions
from lanewise.dispatch.freshness.reads import CodeCopy, own_code
from lanewise.ops.tensor import Tensor


class Original(NamedTuple):
    position: int  # among the flattened arguments
    value: Any


# The arguments by the ids of their stand-ins, and the positions of those whose identity mattered.
_trace: ContextVar[tuple[Mapping[int, Original], set[int]]] = ContextVar("lanewise_stand_ins")
# A further edit of the code that runs in this trace: see `interception`.
editor: ContextVar[Callable[[CodeType], CodeType] | None] = ContextVar(
    "lanewise_editor", default=None
)


def _itself(value: Any) -> Any:
    return value.same_as if type(value) is Tensor and value.same_as is not None else value


def _id(value: Any, /) -> int:
    originals, asked = _trace.get(({}, set()))
    value = _itself(value)
    original = originals.get(id(value))
    if original is None:
        return id(value)
    asked.add(original.position)
    return id(original.value)


def _is(left: Any, right: Any, /) -> bool:
    originals, asked = _trace.get(({}, set()))
    found = [originals.get(id(each), Original(-1, each)) for each in map(_itself, (left, right))]
    if type(found[0].value) is type(found[1].value):  # and not, say, a sentinel
        asked.update(each.position for each in found if each.position >= 0)
    return found[0].value is found[1].value


def _is_not(left: Any, right: Any, /) -> bool:
    return not _is(left, right)


class _Identical:
    """`(a, b) in this` stands for `a is b`. Unlike a call, it is the same code in each Python."""

    def __contains__(self, pair: tuple[Any, Any]) -> bool:
        return _is(*pair)


class _Operator(SimpleNamespace):
    __hash__ = object.__hash__  # type: ignore[assignment]  # as a code object's constants are


_ANSWERS = {
    id(type): real_type,
    id(hasattr): real_hasattr,
    id(getattr): real_getattr,
    id(id): _id,
    id(operator.is_): _is,
    id(operator.is_not): _is_not,
    id(operator): _Operator(**{**vars(operator), "is_": _is, "is_not": _is_not}),
}
_CONTAINS = next(
    each
    for each in instructions_of((lambda a: a in a).__code__).values()
    if "CONTAINS" in each.name
)


@contextmanager
def seeing_through(
    originals: Mapping[int, Original], roots: Iterable[Any], asked: set[int]
) -> Iterator[None]:
    """For the functions that `roots` lead to. The caller holds the compile lock."""
    changed: list[tuple[FunctionType, CodeType, CodeType]] = []
    token = _trace.set((originals, asked))
    try:
        for function in reached_functions(roots):
            code, copy = function.__code__, asking_code(function.__code__, function)
            if copy is not code:
                changed.append((function, code, copy))
                function.__code__ = copy
        yield
    finally:
        _trace.reset(token)
        for function, code, copy in changed:
            if function.__code__ is copy:
                function.__code__ = code


def asking_code(code: CodeType, function: FunctionType) -> CodeType:
    """The copy of `code` that asks us, if it runs with the globals of `function`."""
    copy, edit = _copy_of(id(code), code, _asking_globals(code, function)), editor.get()
    return copy if edit is None or _is_ours(function) else edit(copy)


def _is_ours(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("lanewise.")


def _asking_globals(code: CodeType, function: FunctionType) -> frozenset[tuple[str, int]]:
    """The names that it has for the keys of `_ANSWERS`."""
    names, own = names_in(code), function.__globals__
    builtins = function.__builtins__  # type: ignore[attr-defined, unused-ignore]
    keys = ((name, id(own[name] if name in own else builtins.get(name))) for name in names)
    ignored = id(operator) if names.isdisjoint(("is_", "is_not")) else None
    return frozenset((name, key) for name, key in keys if key in _ANSWERS and key != ignored)


@lru_cache(maxsize=4096)
def _copy_of(identity: int, code: CodeType, asking: frozenset[tuple[str, int]]) -> CodeType:
    """`identity` is for the cache, since code objects of different files may be equal."""
    if own_code(code) is not code:
        return code
    constants = [
        _copy_of(id(each), each, asking) if type(each) is CodeType else each
        for each in code.co_consts
    ]

    def load(value: Any) -> PyInstruction:
        constants.append(value)
        return PyInstruction("LOAD_CONST", len(constants) - 1)

    edits: dict[int, list[PyInstruction]] = {}
    keys, targets = dict(asking), set(jump_targets(code).values())
    found = instructions_of(code)
    steps = list(found.values())
    names = [code.co_names[i.argument >> 1] if i.name == "LOAD_GLOBAL" else "" for i in steps]
    for at, (start, (opname, argument, _)) in enumerate(found.items()):
        key = keys.get(names[at])
        if opname == "IS_OP" and (steps[at - 1].name != "LOAD_CONST" or start in targets):
            pair = PyInstruction("BUILD_TUPLE", 2)
            edits[start] = [pair, load(_Identical()), _CONTAINS._replace(argument=argument)]
        elif key is None:
            continue
        elif argument & 1:  # the load prepares a call
            call = [load(_ANSWERS[key]), PyInstruction("PUSH_NULL")]
            edits[start] = call if sys.version_info >= (3, 13) else call[::-1]
        elif key != id(type):
            edits[start] = [load(_ANSWERS[key])]
        elif names[at - 1] == "map" or steps[at + 1].name.startswith("STORE_"):
            edits[start] = [load(plain_type)]  # anywhere else it is needed as the class itself
    if not edits and all(map(operator.is_, constants, code.co_consts)):
        return code
    return edited(code, edits, [*constants, CodeCopy(code)])
