"""The globals, closure variables and attributes that a function reads, from its bytecode."""

from __future__ import annotations

import dis
import linecache
from functools import lru_cache
from types import CodeType
from typing import TypeAlias

from lanewise.base.frozen import NamedTuple

# The attributes through which an object is used, each with its own uses. None: in any other way.
Uses: TypeAlias = "tuple[tuple[str, Uses], ...] | None"
_Path: TypeAlias = tuple[str, ...]

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")


class Reads(NamedTuple):
    globals: dict[str, Uses]
    cells: dict[str, Uses]  # the closure's variables
    first_parameter: Uses
    imports: list[str]  # the modules that it imports itself, and the names that it uses
    assigns: list[str]  # the globals and closure variables that it changes
    local_attributes: list[str]  # those that it reads of its own variables, which may hold anything
    tests_identity: bool  # whether it asks if two values are one object, as in `q is k`


class CodeCopy:
    """The last constant of the code that a function has during a trace: see `questions`."""

    def __init__(self, original: CodeType) -> None:
        self.original = original


def own_code(code: CodeType) -> CodeType:
    last = code.co_consts[-1] if code.co_consts else None
    return last.original if type(last) is CodeCopy else code


class _Paths:
    def __init__(self) -> None:
        self.globals: dict[str, set[_Path]] = {}
        self.variables: dict[str, set[_Path]] = {}
        self.imports: list[str] = []
        self.assigns: list[str] = []
        self.local_attributes: list[str] = []
        self.tests_identity = False


@lru_cache(maxsize=256)
def reads_of(code: CodeType) -> Reads:
    first = code.co_varnames[: min(code.co_argcount, 1)]
    paths = _Paths()
    _collect(code, {*code.co_freevars, *first}, set(code.co_freevars), paths)
    return Reads(
        {name: _uses(found) for name, found in paths.globals.items()},
        {name: _uses(paths.variables.get(name, set())) for name in code.co_freevars},
        _uses(paths.variables.get(first[0], set())) if first else None,
        paths.imports,
        paths.assigns,
        paths.local_attributes,
        paths.tests_identity,
    )


def _collect(code: CodeType, watched: set[str], outer: set[str], paths: _Paths) -> None:
    """`watched` are the variables whose uses count, and `outer` those that outlive a call."""
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        opname, name = instruction.opname, instruction.argval
        if opname in _GLOBAL_LOADS:
            paths.globals.setdefault(name, set()).add(_attributes(instructions, position))
        elif opname in _CELL_LOADS or "LOAD_FAST" in opname:
            *others, last = name if isinstance(name, tuple) else (name,)
            for other in watched.intersection(others):
                paths.variables.setdefault(other, set()).add(())
            path = _attributes(instructions, position)
            if last in watched:
                paths.variables.setdefault(last, set()).add(path)
            if last not in outer and last != "self":
                paths.local_attributes += path
        elif opname in ("STORE_GLOBAL", "DELETE_GLOBAL") or (
            opname in ("STORE_DEREF", "DELETE_DEREF") and name in outer
        ):
            paths.assigns.append(name)
        elif opname == "IS_OP":
            is_with_constant = instructions[position - 1].opname == "LOAD_CONST"
            paths.tests_identity |= instruction.is_jump_target or not is_with_constant
        elif opname == "IMPORT_NAME":
            paths.imports += [name, *(f"{name}.{attribute}" for attribute in code.co_names)]
    paths.tests_identity |= not {"is_", "is_not"}.isdisjoint(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            shared = set(inner.co_freevars)
            _collect(inner, watched & shared, outer & shared, paths)


def _attributes(instructions: list[dis.Instruction], position: int) -> _Path:
    """The chain of attributes that follows a load."""
    path: list[str] = []
    while instructions[position + len(path) + 1].opname in _ATTRIBUTE_LOADS:
        path.append(instructions[position + len(path) + 1].argval)
    return tuple(path)


def _uses(paths: set[_Path]) -> Uses:
    if () in paths:
        return None
    names = sorted({path[0] for path in paths})
    return tuple((name, _uses({p[1:] for p in paths if p[0] == name})) for name in names)


def line_that_names(code: CodeType, name: str) -> str:
    """The first that uses this variable or attribute, as `users_line` gives it. Or nothing."""
    for instruction in dis.get_instructions(code):
        line = instruction.positions and instruction.positions.lineno
        if type(instruction.argval) is CodeType:
            if found := line_that_names(instruction.argval, name):
                return found
        elif line and type(instruction.argval) is str and instruction.argval == name:
            source = linecache.getline(code.co_filename, line).strip()
            return f"\n  at {code.co_filename}:{line}" + (f": {source}" if source else "")
    return ""
