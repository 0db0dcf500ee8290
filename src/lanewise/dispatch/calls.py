"""A call as the user made it, and the compiled code that was found for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.compiled import CacheEntry
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.tracing import Trace
from lanewise.targets.options import Options


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]  # without `out`
    outs: list[Any] | None
    options: Options

    @property
    def has_gpu_target(self) -> bool:
        return (self.options.target or "").startswith(("cuda", "opencl"))


class Resolved(NamedTuple):
    compiled: CacheEntry
    flat: FlatArguments
    inputs: list[Any]  # the arrays, and then the floats, that the executable takes
    trace: Trace | None  # this call's own, if it is traced on each call
    retrace: str = ""  # why the function is traced on each call, if it is


def in_signature_order(kwargs: dict[str, Any], parameters: Sequence[str]) -> dict[str, Any]:
    """Sorts keywords, so that the same array comes first however the call is spelt."""
    if len(kwargs) < 2:
        return kwargs
    return {name: kwargs[name] for name in parameters if name in kwargs} | kwargs


def positional_names(count: int, parameters: Sequence[str]) -> Sequence[str]:
    if count <= len(parameters):
        return parameters[:count]
    return [*parameters, *(f"argument {position}" for position in range(len(parameters), count))]
