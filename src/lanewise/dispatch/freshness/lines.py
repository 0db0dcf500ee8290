"""Finds the line that a message about a function should point at."""

from __future__ import annotations

import dis
import linecache
from types import CodeType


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
