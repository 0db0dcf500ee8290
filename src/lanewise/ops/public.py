"""The decorator that makes a public operation of a function on traced values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

from lanewise.dispatch.dispatcher import Dispatcher
from lanewise.dispatch.freshness.arguments import operation_code

if TYPE_CHECKING:
    from lanewise.dispatch.primitive import Primitive

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Compilable(Protocol):
    """An operation or a jit function."""

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any: ...

    def prepare(self, *args: Any, out: Any = None, **kwargs: Any) -> Primitive: ...


def operation(function: Callable[..., Any]) -> Compilable:
    """The callable works on arrays and inside a trace, takes `out=`, and has `prepare`.

    `function` must depend on its arguments alone: unlike `jit`, this does not check what it
    reaches by name. If it has a `dtype` parameter, it receives the type of `out` there.
    What was compiled for it is dropped with the callable.
    """
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    positional = [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]
    dispatcher = Dispatcher(
        positional, is_trusted=True, takes_dtype="dtype" in signature.parameters
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        attempt = dispatcher.recent
        result = attempt(function, args, kwargs)
        if result is None or result is NotImplemented:
            return dispatcher.call(function, args, kwargs)
        return result

    def prepare(*args: Any, **kwargs: Any) -> Primitive:
        """Plans and compiles this call, and returns it as a Primitive."""
        return dispatcher.prepare(function, args, kwargs)

    if "out" not in signature.parameters:
        out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
        parameters = sorted([*parameters, out], key=lambda parameter: parameter.kind)
    # The annotations speak of traced values, which callers never see.
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    functools.update_wrapper(call, function)
    call.__dict__.update(prepare=prepare, __signature__=inspect.Signature(bare))
    operation_code[0] = call.__code__
    return cast(Compilable, call)
