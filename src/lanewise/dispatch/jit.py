"""Compiles functions that are written with NumPy and with this library's operations."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

from lanewise.base.errors import DTypeError
from lanewise.dispatch.dispatcher import Dispatcher
from lanewise.dispatch.guards import NOTHING
from lanewise.dispatch.reports import Explanation
from lanewise.dispatch.varying import EVERY_ARGUMENT
from lanewise.ops.calls import Parameters

__all__ = ["jit"]

if TYPE_CHECKING:
    from lanewise.dispatch.primitive import Primitive


class Jit:
    """What `jit` returns."""

    traced_parts = ("function",)
    # Serves the copies that stand in for a Jit inside a trace.
    _dispatcher = Dispatcher(Parameters(), is_trusted=False)

    dynamic = fallback = False

    def __init__(
        self,
        function: Callable[..., Any],
        dispatcher: Dispatcher | None = None,
        dynamic: bool = False,
        fallback: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.dynamic, self.fallback = function, dynamic, fallback
        self._dispatcher = dispatcher or Dispatcher(
            Parameters(_parameters_of(function)),
            is_trusted=False,
            varying=EVERY_ARGUMENT if dynamic else None,
            falls_back=fallback,
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        attempt = self._dispatcher.recent
        result = attempt(self.function, args, kwargs)
        if result is None or result is NotImplemented:
            return self._dispatcher.call(self.function, args, kwargs)
        return None if result is NOTHING else result

    def prepare(self, /, *args: Any, **kwargs: Any) -> Primitive:
        """Plans and compiles this call, and returns it as a Primitive."""
        return self._dispatcher.prepare(self.function, args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """How this call is compiled. Nothing is written."""
        return Explanation(self._dispatcher.explain(self.function, args, kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> Jit:
        if instance is None:
            return self
        method = MethodType(self.function, instance)
        if "_bound_dispatcher" not in vars(self):
            self._bound_dispatcher = Jit(method, None, self.dynamic, self.fallback)._dispatcher
        return Jit(method, self._bound_dispatcher, self.dynamic, self.fallback)

    def __repr__(self) -> str:
        flags = ", dynamic=True" * self.dynamic + ", fallback=True" * self.fallback
        return f"jit({self.function!r}{flags})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the function travels, and the receiver compiles it for its own machine."""
        function = self.function
        if isinstance(function, FunctionType) and _found_by_name(function) is self:
            # Pickle looks a function up by its name, which as a decorator we have taken.
            if "_twin" not in vars(self):
                self._twin = _renamed(function, f"{function.__qualname__}._twin")
            return _unpickled, (self._twin, self.dynamic, self.fallback)
        return Jit, (function, None, self.dynamic, self.fallback)

    def __getattr__(self, name: str) -> Any:
        if name == "_twin":  # a process that has not pickled this is unpickling it
            return self.function
        raise AttributeError(f"a jit function has no attribute {name!r}")


_DECORATOR: Any = object()


@overload
def jit(function: Callable[..., Any], *, dynamic: bool = False, fallback: bool = False) -> Jit: ...
@overload
def jit(
    *, dynamic: bool = False, fallback: bool = False
) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(function: Any = _DECORATOR, *, dynamic: bool = False, fallback: bool = False) -> Any:
    """Traces `function`, fuses what it does, and runs that as one native call.

    It may use operators, this library's operations and most of NumPy, and may write to its
    arguments and to the arrays that it makes. Arrays and floats, whether passed or captured, are
    run-time arguments. Ints, bools, strings, None and tuples of them are compiled in. The compiled
    function takes `out=`, a tuple where `function` returns one.

    If `dynamic`, the sizes of the arguments are run-time values, so new ones need no new trace.
    With `fallback`, what cannot be traced runs in NumPy between compiled pieces.

    It may return an array, or tuples, lists and dicts of them. The result has `prepare` and
    `explain`, serves as a method, and can be pickled if `function` can.

    >>> @lw.jit
    ... def centred(x):
    ...     return x - x.mean()
    >>> centred(np.array([1.0, 2.0, 6.0]))
    array([-2., -1.,  3.])
    """
    for name, flag in ("dynamic", dynamic), ("fallback", fallback):
        if type(flag) is not bool:
            raise DTypeError(f"{name} is {flag!r}; expected True or False")
    if function is _DECORATOR:
        return functools.partial(jit, dynamic=dynamic, fallback=fallback)
    if not callable(function):
        raise DTypeError(
            f"function is of type {type(function).__name__}; expected something callable"
        )
    if isinstance(function, Jit):
        if dynamic <= function.dynamic and fallback <= function.fallback:
            return function
        return Jit(
            function.function, None, dynamic or function.dynamic, fallback or function.fallback
        )
    return Jit(function, None, dynamic, fallback)


def _parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    if code is None:
        return ()
    names: tuple[str, ...] = code.co_varnames[isinstance(function, MethodType) : code.co_argcount]
    return names


def _found_by_name(function: FunctionType) -> object:
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found


def _renamed(function: FunctionType, qualified_name: str) -> FunctionType:
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    twin.__kwdefaults__, twin.__doc__ = function.__kwdefaults__, function.__doc__
    twin.__module__, twin.__qualname__ = function.__module__, qualified_name
    return twin


def _unpickled(function: FunctionType, dynamic: bool = False, fallback: bool = False) -> Jit:
    """The decorated function itself if it came by name, and a new one if it came by value."""
    home = _renamed(function, function.__qualname__.removesuffix("._twin"))
    found = _found_by_name(home)
    if isinstance(found, Jit) and function in (found.function, found._twin):
        return found
    return Jit(home, None, dynamic, fallback)
