"""Finds, from the bytecode, the numbers that are written in the traced function's source."""

from __future__ import annotations

import dis
import sys
from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from types import CodeType, FrameType

# These hand their caller's numbers on to element-wise functions.
_HANDING_ON = frozenset(
    f"lanewise.ops.{name}"
    for name in "calls elementwise expressions numpy_elementwise numpy_names "  # noqa: SIM905
    "operators public tensor ufuncs varying".split()
)
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_WITHOUT_RESULT = ("EXTENDED_ARG", "KW_NAMES", "NOP", "PRECALL")


def users_frame() -> FrameType | None:
    """The code that gave the operands of the function being recorded, unless it is a library's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module not in _HANDING_ON:
            return None if module.partition(".")[0] in ("lanewise", "numpy") else frame
        frame = frame.f_back
    return None


@lru_cache(maxsize=4096)
def written_operands(code: CodeType, offset: int) -> frozenset[object]:
    """The constants that are operands of the operator, or arguments of the call, at this offset."""
    instructions = _instructions(code)
    last = bisect_right(instructions, offset, key=attrgetter("offset")) - 1
    last += instructions[last].opname == "PRECALL"  # Python 3.11 splits a call in two
    # Walks backwards, with the stack's height counted from where the result will lie.
    height, lowest, found = 0, sys.maxsize, set()
    for position in range(last, -1, -1):
        each = instructions[position]
        if position < last and each.opname not in _WITHOUT_RESULT:
            if height < 0 or (lowest <= 0 <= height):
                break
            if height < lowest and each.opname in _CONSTANT_LOADS:
                found.add(each.argval)
            lowest = min(lowest, height)
        height -= dis.stack_effect(each.opcode, each.arg, jump=False)
    return frozenset(found)


@lru_cache(maxsize=256)
def written_numbers(code: CodeType) -> frozenset[object]:
    """The constants that the code keeps in variables or tuples, or ends a call's arguments with."""
    found = [
        each.argval
        for each, after in pairwise(_instructions(code))
        if each.opname in _CONSTANT_LOADS
        and (type(each.argval) is tuple or after.opname.startswith(("STORE_", "PRECALL", "CALL")))
    ]
    for value in found:
        found += value if type(value) is tuple else ()
    return frozenset(value for value in found if type(value) in (int, float))


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))
