"""The decorator that makes a public operation of a function on traced values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

from lanewise.graph.nodes import active_graph
from lanewise.ops.calls import Parameters, inlined
from lanewise.ops.likeness import inheriting
from lanewise.ops.sealed import first_labelled, unsealed
from lanewise.runtime.system.locks import compile_lock

if TYPE_CHECKING:
    from lanewise.dispatch.dispatcher import Dispatcher
    from lanewise.dispatch.primitive import Primitive

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Compilable(Protocol):
    """An operation or a jit function."""

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any: ...

    def prepare(self, *args: Any, out: Any = None, **kwargs: Any) -> Primitive: ...

    def explain(self, *args: Any, out: Any = None, **kwargs: Any) -> str: ...


def operation(function: Callable[..., Any]) -> Compilable:
    """The callable works on arrays and inside a trace, takes `out=`, and has `prepare`.

    `function` must depend on its arguments alone: unlike `jit`, this does not check what it
    reaches by name. If it has a `dtype` parameter, it receives the type of `out` there.
    What was compiled for it is dropped with the callable.
    """
    signature = inspect.signature(function)
    listed = list(signature.parameters.values())
    positional = [parameter.name for parameter in listed if parameter.kind in _POSITIONAL]
    parameters = Parameters(positional, "dtype" in signature.parameters)
    dispatcher: Dispatcher | None = None

    def dispatched() -> Dispatcher:
        nonlocal dispatcher
        if dispatcher is None:
            with compile_lock:  # a fork in the middle of an import would hang the child
                # The one import against the layers. Outside a trace, as in `constant @ x`, an
                # operation has to compile itself.
                from lanewise.dispatch.dispatcher import Dispatcher

                dispatcher = dispatcher or Dispatcher(parameters, is_trusted=True)
        return dispatcher

    def call(*args: Any, **kwargs: Any) -> Any:
        if dispatcher is not None:
            attempt = dispatcher.recent
            result = attempt(function, args, kwargs)
            if result is not None and result is not NotImplemented:
                return result
        if active_graph() is not None:
            if (labelled := first_labelled([*args, *kwargs.values()])) is not None:
                return labelled._operated(call, args, kwargs)
            is_new = kwargs.get("out") is None
            args, kwargs = unsealed((args, kwargs))
            result = inlined(function, parameters, args, kwargs)
            return inheriting(result, args[:1]) if is_new else result
        return (dispatcher or dispatched()).call(function, args, kwargs)

    def prepare(*args: Any, **kwargs: Any) -> Primitive:
        """Plans and compiles this call, and returns it as a Primitive."""
        return dispatched().prepare(function, args, kwargs)

    def explain(*args: Any, **kwargs: Any) -> str:
        """How this call is compiled."""
        return prepare(*args, **kwargs).explain()

    if "out" not in signature.parameters:
        out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
        listed = sorted([*listed, out], key=lambda parameter: parameter.kind)
    # The annotations speak of traced values, which callers never see.
    bare = [parameter.replace(annotation=parameter.empty) for parameter in listed]
    functools.update_wrapper(call, function)
    call.__dict__.update(prepare=prepare, explain=explain, __signature__=inspect.Signature(bare))
    return cast(Compilable, call)


# All operations share this code object, by which a trace knows that they keep no state.
OPERATION_CODE = cast(Any, operation(lambda: None)).__code__
