"""The table of NumPy's functions that work on traced values. Each family enters its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from lanewise.base.discovery import look_up
from lanewise.graph.nodes import refusal
from lanewise.ops.calls import store
from lanewise.runtime.system.locks import compile_lock

Traceable = TypeVar("Traceable", bound=Callable[..., Any])

_MOST_USED = "ops.ufuncs", "ops.reduce", "ops.numpy_elementwise", "ops.shapes", "ops.take"
_functions: dict[str, Callable[..., Any]] = {}


def numpy_name(*names: str) -> Callable[[Traceable], Traceable]:
    """Makes a function on traced values serve for NumPy's of these names, such as "linalg.norm".

    It takes NumPy's parameters, except for `out`. A ufunc's methods have names like "add.reduce".
    """

    def enter(function: Traceable) -> Traceable:
        _functions.update(dict.fromkeys(names, function))
        return function

    return enter


def numpy_names(functions: Mapping[str, Callable[..., Any]]) -> None:
    _functions.update(functions)


def find_numpy_function(name: str) -> Callable[..., Any] | None:
    if name in _functions:
        return _functions[name]
    likely = ("ops.matmul",) if name == "matmul" else _MOST_USED
    with compile_lock:  # a fork in the middle of an import would hang the child
        return look_up(_functions, name, likely, ["ops"])


def numpy_function(name: str) -> Callable[..., Any]:
    function = find_numpy_function(name)
    if function is None:
        raise refusal(f"np.{name} cannot be traced")
    return function


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Serves NumPy's `__array_function__` protocol."""
    title = f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"
    traced = find_numpy_function(title.removeprefix("np."))
    if traced is None:
        raise refusal(f"{title} cannot be traced")
    return call_traced(traced, title, args, kwargs)


def call_traced(traced: Callable[..., Any], title: str, args: Any, kwargs: dict[str, Any]) -> Any:
    out = kwargs.get("out")
    kwargs = {k: v for k, v in kwargs.items() if k != "out" and v is not np._NoValue}
    try:
        return store(traced(*args, **kwargs), out, title)
    except TypeError:
        try:
            inspect.signature(traced).bind(*args, **kwargs)
        except TypeError as error:
            raise refusal(f"{title} cannot be traced with these arguments: {error}") from None
        raise
