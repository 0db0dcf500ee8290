"""Tells whether a call can give its function other integers than the last one did."""

from __future__ import annotations

from functools import lru_cache
from itertools import takewhile
from types import CodeType

import numpy as np

from lanewise.dispatch.freshness.flattening import NODE, VALUE, FlatArguments, Token
from lanewise.dispatch.freshness.pytree import FunctionNode

_SIZE_NAMES = frozenset({"len", "shape", "size", "nbytes"})


def passed_ints(flat: FlatArguments) -> frozenset[object]:
    """The integers among the arguments, which come before all that is captured."""
    passed = takewhile(lambda token: token[0] != NODE or not token[1].captures, flat.tokens)
    return frozenset(int(token[2]) for token in passed if _is_integer(token))


def numbers_vary(flat: FlatArguments) -> bool:
    """Whether the function takes or captures integers, asks for sizes, or has unchecked state."""
    return not flat.follows or any(
        _is_integer(token)
        or (token[0] == VALUE and token[1] is range)
        or (token[0] == NODE and type(token[1]) is FunctionNode and _reads_sizes(token[1].code))
        for token in flat.tokens
    )


def _is_integer(token: Token) -> bool:
    return token[0] == VALUE and token[1] is not bool and issubclass(token[1], int | np.integer)


@lru_cache(maxsize=256)
def _reads_sizes(code: CodeType) -> bool:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return not _SIZE_NAMES.isdisjoint(code.co_names) or any(map(_reads_sizes, inner))
