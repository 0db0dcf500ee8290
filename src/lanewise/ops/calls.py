"""Calls of a function on traced values, and what `out=` means for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.base.frozen import NamedTuple
from lanewise.graph.dtypes import checked_dtype
from lanewise.graph.nodes import current_graph, refusal
from lanewise.ops.operands import TensorBase


class Parameters(NamedTuple):
    """What a call needs to know of a function's signature."""

    positional: Sequence[str] = ()
    takes_dtype: bool = False  # whether it receives the type of `out` as its `dtype`

    def pass_dtype(self, args: list[Any], kwargs: dict[str, Any], out: Any) -> None:
        if not self.takes_dtype:
            return
        goal = checked_dtype(out.dtype, "out")
        is_positional = "dtype" in self.positional[: len(args)]
        holder: Any = args if is_positional else kwargs
        place = self.positional.index("dtype") if is_positional else "dtype"
        asked = holder[place] if is_positional else kwargs.get("dtype")
        if asked is not None and checked_dtype(asked, "dtype") != goal:
            raise DTypeError(
                f"out has the element type {goal}; expected {checked_dtype(asked, 'dtype')}, "
                "which dtype asks for"
            )
        holder[place] = goal


def called(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], name: str = ""
) -> Any:
    """Arguments that do not fit the signature give our own error."""
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        given = f"{name} was given {len(args)} arguments: " if name else ""
        raise DTypeError(f"{given}{error}") from None


def inlined(
    function: Any, parameters: Parameters, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The call of an operation or a jit function inside a trace, which records it."""
    out = kwargs.pop("out", None)
    if out is None:
        return called(function, args, kwargs)
    args, title = list(args), getattr(function, "__name__", "a call")
    if hasattr(out, "dtype"):
        parameters.pass_dtype(args, kwargs, out)
    result = called(function, args, kwargs)
    if not isinstance(result, tuple):
        return store(result, out, title)
    places = given_outs(out)
    check_out_count(len(places), len(result))
    return tuple(store(each, place, title) for each, place in zip(result, places, strict=True))


def store(result: Any, out: Any, title: str) -> Any:
    """Does what `out=` asks for inside a trace."""
    if out is None:
        return result
    if isinstance(out, TensorBase):
        return out.receive(result)
    plain_written(out, title)
    np.copyto(out, np.asarray(result), casting="same_kind")
    return out


def plain_written(array: Any, title: str) -> None:
    """For a write of traced values. It returns only if Python may read them, and do that itself."""
    state = current_graph().state
    if state.made_arrays is not None and type(array) is np.ndarray:
        state.made_arrays.written(array)
    if not state.falls_back:
        raise refusal(
            f"{title} cannot be traced if it writes to a plain array that the function has not "
            "made itself; pass that as an argument"
        )


def given_outs(out: Any) -> list[Any]:
    if not isinstance(out, tuple | list):
        return [out]
    if not out:
        raise ArgumentError(f"out is {out!r}; expected an array, or a tuple of them")
    return list(out)


def check_out_count(outs: int, results: int) -> None:
    if outs != results:
        raise ArgumentError(f"out holds {outs} arrays; expected {results}, one a result")
