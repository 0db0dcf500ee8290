"""From a call to its compiled form: look it up, or else trace and plan it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy import ndarray

from lanewise.base.errors import DTypeError, UnsupportedError
from lanewise.base.options import Options, current_options
from lanewise.dispatch import cache
from lanewise.dispatch.compiled import Compiled
from lanewise.dispatch.freshness.arguments import Inventory
from lanewise.dispatch.freshness.pytree import Unpredictable
from lanewise.dispatch.guards import MOST_TOKENS, Attempt, Guard, never
from lanewise.dispatch.outputs import check_out_count, given_outs, take_outs
from lanewise.dispatch.tracing import Trace, Traced, called, trace
from lanewise.graph.dtypes import checked_dtype
from lanewise.graph.nodes import active_graph, refusal
from lanewise.graph.snapshots import Constant, Lifetime
from lanewise.ops.quantized import Quantized
from lanewise.runtime.system.locks import compile_lock

if TYPE_CHECKING:
    from lanewise.dispatch.primitive import Primitive

_USES_BEFORE_GUARD = 2  # generating one costs as much as some tens of look-ups
_GUARDS_PER_HINT = 4
_MOST_HINTS = 1024


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]  # without `out`
    outs: list[Any] | None
    options: Options


class Resolved(NamedTuple):
    compiled: Compiled
    found: Inventory
    inputs: list[Any]  # the arrays, and then the floats, that the executable takes
    trace: Trace  # if it is traced on each call, the floats may differ from `compiled`'s
    retrace: str = ""  # why the function is traced on each call, if it is


def in_signature_order(kwargs: dict[str, Any], parameters: Sequence[str]) -> dict[str, Any]:
    """So that the same array is the first, however the call is spelt."""
    if len(kwargs) < 2:
        return kwargs
    return {name: kwargs[name] for name in parameters if name in kwargs} | kwargs


def positional_names(count: int, parameters: Sequence[str]) -> Sequence[str]:
    if count <= len(parameters):
        return parameters[:count]
    return [*parameters, *(f"argument {position}" for position in range(len(parameters), count))]


def _residence(call: Call, arrays: list[Any]) -> Any:
    """Where the arrays lie, or None for a call that runs on the CPU."""
    arrays, target = arrays + (call.outs or []), call.options.target or ""
    if not target.startswith(("cuda", "opencl")) and all(type(a) is ndarray for a in arrays):
        return None
    from lanewise.dispatch.gpu import residence_of

    return residence_of(arrays)


def _compiled(traced: Traced, call: Call) -> Compiled:
    residence = _residence(call, traced.arrays)
    if residence is None:
        return Compiled(traced.trace, call.options, call.outs)
    from lanewise.dispatch.gpu import GpuCompiled

    return GpuCompiled(traced.trace, call.options, call.outs, residence)


class Dispatcher:
    """Serves one operation, whose function is trusted, or one jit function, which is checked."""

    __slots__ = ("_guards", "_lifetime", "_takes_dtype", "parameters", "recent")

    def __init__(self, parameters: Sequence[str], *, is_trusted: bool, takes_dtype: bool) -> None:
        self.parameters, self._takes_dtype = parameters, takes_dtype
        self._lifetime = Lifetime() if is_trusted else None
        self.recent: Attempt = never
        self._guards: dict[Hashable, tuple[Attempt, ...]] = {}  # by a hint; the latest first

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Whatever `recent` does not serve."""
        hint = _hint(args)
        for attempt in self._guards.get(hint, ()):
            result = attempt(function, args, kwargs)
            if result is not None and result is not NotImplemented:
                self.recent = attempt
                return result
        keywords, out = tuple(kwargs), kwargs.pop("out", None)
        if active_graph() is not None:
            return self._inline(function, args, kwargs, out)
        call, given = self._call_of(function, args, kwargs, out)
        compiled, found, inputs, _, retrace = self._resolve(call)
        results = compiled.run(inputs, call.outs)
        compiled.uses += 1
        if compiled.uses >= _USES_BEFORE_GUARD and not retrace and len(found.tokens) < MOST_TOKENS:
            self._install(hint, _guard(compiled, found, call, keywords, out))
        return compiled.nested(given) if given else compiled.nested(results, found.first)

    def prepare(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Primitive:
        with compile_lock:  # a fork in the middle of an import would hang the child
            from lanewise.dispatch.primitive import Primitive

        if active_graph() is not None:
            raise refusal("prepare cannot be traced; call the operation itself")
        call, given = self._call_of(function, args, kwargs, kwargs.pop("out", None))
        return Primitive(call, self._resolve(call), self.parameters, given)

    def _call_of(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any
    ) -> tuple[Call, list[Any] | None]:
        kwargs = in_signature_order(kwargs, self.parameters)
        given = None if out is None else given_outs(out)
        return Call(function, args, kwargs, given and take_outs(given), current_options()), given

    def _resolve(self, call: Call) -> Resolved:
        try:
            found = self._inventory(call, follows=True)
        except Unpredictable as reason:
            retrace = str(reason)
        else:
            outs = _outs_key(call.outs)
            serial = self._lifetime and self._lifetime.serial
            where = _residence(call, found.arrays)
            key = (serial, call.options, where, len(call.args), outs, *call.kwargs, *found.tokens)
            entry = cache.find_for(key, found.numbers)
            if entry is None:
                with compile_lock:  # whoever held it may have compiled this very call
                    entry = cache.find_for(key, found.numbers) or self._compile(call, found, key)
            if isinstance(entry, Compiled):
                try:
                    inputs = found.arrays + entry.trace.numbers(found.numbers)
                except ArithmeticError:  # the function must meet it, since it may catch it
                    return self._retraced(call, "arithmetic on its floats raises an error")
                return Resolved(entry, found, inputs, entry.trace)
            resolved = self._retraced(call, entry.retrace)
            cache.keep(key, entry, self._lifetimes(found.lifetimes))
            return resolved
        return self._retraced(call, retrace)

    def _compile(self, call: Call, found: Inventory, key: Hashable) -> Compiled | cache.Note:
        needs_contents = cache.Note(retrace="it computes with a captured array while it is traced")
        try:
            traced = self._trace(call, found)
        except Exception as error:
            # If the stand-ins are not to blame, the trace without them raises this again.
            if found.captures and not isinstance(error, UnsupportedError | MemoryError):
                return needs_contents
            raise
        if traced.refusals and found.captures:
            return needs_contents
        compiled, lifetimes = _compiled(traced, call), found.lifetimes
        if traced.trace.fixed:
            known = cache.find(key)
            fixed = {*traced.trace.fixed, *(known.fixed if type(known) is cache.Note else ())}
            cache.keep(key, cache.Note(fixed=tuple(sorted(fixed))), self._lifetimes(lifetimes))
            compiled.exact_values = cache.exact_values(found.numbers, sorted(fixed))
            key = (key, compiled.exact_values)
        cache.keep(key, compiled, self._lifetimes(lifetimes))
        return compiled

    def _retraced(self, call: Call, reason: str) -> Resolved:
        """The function runs as it is. A graph that was seen before is not planned again."""
        found = self._inventory(call, follows=False)
        with compile_lock:
            traced = self._trace(call, found)
            outs = _outs_key(call.outs)
            key = (call.options, _residence(call, traced.arrays), outs, traced.trace.signature())
            compiled = cache.find(key)
            if not isinstance(compiled, Compiled):
                compiled = _compiled(traced, call)
                cache.keep(key, compiled, traced.lifetimes)
        inputs = traced.arrays + traced.trace.numbers(found.numbers)
        return Resolved(compiled, found, inputs, traced.trace, reason)

    def _lifetimes(self, others: list[Lifetime]) -> list[Lifetime]:
        return others if self._lifetime is None else [self._lifetime, *others]

    def _names(self, call: Call) -> list[str]:
        return [*positional_names(len(call.args), self.parameters), *call.kwargs]

    def _inventory(self, call: Call, *, follows: bool) -> Inventory:
        found = Inventory(follows)
        for value, name in zip((*call.args, *call.kwargs.values()), self._names(call), strict=True):
            found.add(value, name)
        if self._lifetime is None:
            found.add(call.function, "the function")
        return found

    def _trace(self, call: Call, found: Inventory) -> Traced:
        def run(values: list[Any]) -> Any:
            function = values.pop() if self._lifetime is None else call.function
            args, rest = values[: len(call.args)], values[len(call.args) :]
            kwargs = dict(zip(call.kwargs, rest, strict=True))
            if call.outs and self._takes_dtype:
                self._pass_dtype(args, kwargs, call.outs[0])
            return called(function, args, kwargs)

        names = self._names(call) + ["the function"] * (self._lifetime is None)
        return trace(found, names, run, call.outs)

    def _pass_dtype(self, args: list[Any], kwargs: dict[str, Any], out: Any) -> None:
        goal = checked_dtype(out.dtype, "out")
        is_positional = "dtype" in self.parameters[: len(args)]
        holder: Any = args if is_positional else kwargs
        place = self.parameters.index("dtype") if is_positional else "dtype"
        asked = holder[place] if is_positional else kwargs.get("dtype")
        if asked is not None and checked_dtype(asked, "dtype") != goal:
            raise DTypeError(
                f"out has the element type {goal}; expected {checked_dtype(asked, 'dtype')}, "
                "which dtype asks for"
            )
        holder[place] = goal

    def _inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        if out is None:
            return called(function, args, kwargs)
        from lanewise.ops.ufuncs import store

        args, title = list(args), getattr(function, "__name__", "a call")
        if self._takes_dtype and hasattr(out, "dtype"):
            self._pass_dtype(args, kwargs, out)
        result = called(function, args, kwargs)
        if not isinstance(result, tuple):
            return store(result, out, title)
        places = given_outs(out)
        check_out_count(len(places), len(result))
        return tuple(store(each, place, title) for each, place in zip(result, places, strict=True))

    def _install(self, hint: Hashable, attempt: Attempt) -> None:
        if len(self._guards) >= _MOST_HINTS:
            self._guards.clear()
        others = [other for other in self._guards.get(hint, ()) if other is not attempt]
        self._guards[hint] = (attempt, *others[: _GUARDS_PER_HINT - 1])
        self.recent = attempt


def _hint(args: tuple[Any, ...]) -> Hashable:
    """A cheap key that tells most calls apart, such as those of a network's layers."""
    hint: tuple[Any, ...] = ()
    for value in args[:2]:
        kind = type(value)
        if kind is Quantized:
            value, kind = value.values, type(value.values)
        if kind is Constant:
            hint += value.key
        elif kind is ndarray or isinstance(getattr(value, "shape", None), tuple):
            hint += (value.shape,)
    return hint


def _guard(
    compiled: Compiled, found: Inventory, call: Call, keywords: tuple[str, ...], out: Any
) -> Attempt:
    """One entry of the cache serves every way to spell a call, and each needs its own guard."""
    spelling = keywords, type(out), *map(type, out if type(out) is tuple else ())
    guard = compiled.guards.get(spelling)
    if guard is None:
        guard = Guard(compiled, found, len(call.args), tuple(call.kwargs), keywords, out)
        guard = compiled.guards.setdefault(spelling, guard)
        if not compiled.is_kept:
            guard.disable()
    attempt: Attempt = guard.attempt
    return attempt


def _outs_key(outs: list[Any] | None) -> Hashable:
    return None if outs is None else tuple([(out.shape, out.strides, out.dtype) for out in outs])
