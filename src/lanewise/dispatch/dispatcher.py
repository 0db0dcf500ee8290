"""Finds the compiled code for a call in the cache, or else traces the call and builds it."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from lanewise.base.errors import UnsupportedError
from lanewise.dispatch import cache
from lanewise.dispatch.borrowing import check_unmoved
from lanewise.dispatch.calls import Call, Resolved, in_signature_order, positional_names
from lanewise.dispatch.compiled import Compiled
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.freshness.pytree import Unpredictable, tests_identity
from lanewise.dispatch.guards import MOST_TOKENS, Guard, GuardedCall, never
from lanewise.dispatch.outputs import take_outs
from lanewise.dispatch.tracing import TracedCall, trace
from lanewise.graph.nodes import active_graph, refusal
from lanewise.graph.snapshots import Lifetime
from lanewise.ops.calls import Parameters, called, given_outs, inlined
from lanewise.ops.constant import Constant
from lanewise.ops.quantized import Quantized
from lanewise.runtime.memory.tensors import mark_written
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.options import current_options, options

if TYPE_CHECKING:
    from lanewise.dispatch.primitive import Primitive

_USES_BEFORE_GUARD = 2  # generating one costs as much as some tens of look-ups
_GUARDS_PER_HINT = 4
_MOST_HINTS = 1024


def _residence(call: Call, arrays: list[Any]) -> Any:
    """Where the arrays lie, or None for a call that runs on the CPU."""
    arrays, target = arrays + (call.outs or []), call.options.target or ""
    if not target.startswith(("cuda", "opencl")) and all(type(a) is ndarray for a in arrays):
        return None
    from lanewise.dispatch.gpu import residence_of

    return residence_of(arrays)


def _compiled(traced: TracedCall, call: Call) -> Compiled:
    residence = _residence(call, traced.arrays)
    if residence is None:
        return Compiled(traced.trace, call.options, call.outs)
    from lanewise.dispatch.gpu import GpuCompiled

    return GpuCompiled(traced.trace, call.options, call.outs, residence)


class Dispatcher:
    """Runs the calls of one operation or jit function.

    An operation `is_trusted` to depend on its arguments alone. For a jit function, the globals and
    closure variables that it reads are part of each call's key too.
    """

    __slots__ = ("_guards", "_lifetime", "parameters", "recent")

    def __init__(self, parameters: Parameters, *, is_trusted: bool) -> None:
        self.parameters = parameters
        self._lifetime = Lifetime() if is_trusted else None
        self.recent: GuardedCall = never
        self._guards: dict[Hashable, tuple[GuardedCall, ...]] = {}  # by a hint; the latest first

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The slow path: finds or compiles a plan for a call that the latest guard rejected."""
        if active_graph() is not None:
            return inlined(function, self.parameters, args, kwargs)
        hint = _hint(args)
        for attempt in self._guards.get(hint, ()):
            result = attempt(function, args, kwargs)
            if result is not None and result is not NotImplemented:
                self.recent = attempt
                return result
        keywords, out = tuple(kwargs), kwargs.pop("out", None)
        call, given = self._call_of(function, args, kwargs, out)
        compiled, flat, inputs, _, retrace = self._resolve(call)
        results = compiled.run(inputs, call.outs)
        mark_written(given or ())
        compiled.uses += 1
        if compiled.uses >= _USES_BEFORE_GUARD and not retrace and len(flat.tokens) < MOST_TOKENS:
            self._install(hint, _guard(compiled, flat, call, keywords, out))
        return compiled.nested(given) if given else compiled.nested(results, flat.first)

    def prepare(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Primitive:
        with compile_lock:  # a fork in the middle of an import would hang the child
            from lanewise.dispatch.primitive import Primitive

        if active_graph() is not None:
            raise refusal("prepare cannot be traced; call the operation itself")
        call, given = self._call_of(function, args, kwargs, kwargs.pop("out", None))
        resolved = self._resolve(call)
        flat, detour = resolved.flat, None
        may_ask = flat.tests_identity if flat.follows else tests_identity(function)
        aliases = flat.aliases()
        if aliases or (may_ask and flat.lookalikes()):
            detour = partial(self._with_other_aliases, call, flat, aliases)
        return Primitive(call, resolved, self.parameters.positional, given, detour)

    def _with_other_aliases(
        self, call: Call, was: FlatArguments, aliases: Hashable, changed: dict[str, Any], out: Any
    ) -> Any:
        """Runs a prepared call in which other arguments are now one object. If none is: None."""
        old = zip(self._names(call), (*call.args, *call.kwargs.values()), strict=True)
        values, count = [changed.get(name, value) for name, value in old], len(call.args)
        given = None if out is None else given_outs(out)
        kwargs = dict(zip(call.kwargs, values[count:], strict=True))
        call = Call(call.function, tuple(values[:count]), kwargs, None, call.options)
        with suppress(Unpredictable):
            now = self._flattened(call, follows=was.follows)
            now.asked = was.asked
            if now.aliases() == aliases:
                return None
        call = call._replace(outs=given and take_outs(given))
        with options(strict_floats=call.options.strict_floats):  # which a trace reads
            compiled, flat, inputs, *_ = self._resolve(call)
        results = compiled.run(inputs, call.outs)
        mark_written(given or ())
        return compiled.nested(given) if given else compiled.nested(results, flat.first)

    def _call_of(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any
    ) -> tuple[Call, list[Any] | None]:
        kwargs = in_signature_order(kwargs, self.parameters.positional)
        given = None if out is None else given_outs(out)
        return Call(function, args, kwargs, given and take_outs(given), current_options()), given

    def _resolve(self, call: Call) -> Resolved:
        try:
            flat = self._flattened(call, follows=True)
        except Unpredictable as reason:
            retrace = str(reason)
        else:
            outs = _outs_key(call.outs)
            serial = self._lifetime and self._lifetime.serial
            where = _residence(call, flat.arrays)
            key: tuple[Any, ...]
            key = (serial, call.options, where, len(call.args), outs, *call.kwargs, *flat.tokens)
            key += flat.aliases()
            entry = cache.find_for(key, flat.numbers)
            if entry is None:
                with compile_lock:  # whoever held it may have compiled this very call
                    entry = cache.find_for(key, flat.numbers) or self._compile(call, flat, key)
            if isinstance(entry, Compiled):
                try:
                    inputs = flat.arrays + entry.trace.numbers(flat.numbers)
                except ArithmeticError:  # the function must meet it, since it may catch it
                    return self._retraced(call, "arithmetic on its floats raises an error")
                return Resolved(entry, flat, inputs, entry.trace)
            resolved = self._retraced(call, entry.retrace)
            cache.keep(key, entry, self._lifetimes(flat.lifetimes))
            return resolved
        return self._retraced(call, retrace)

    def _compile(
        self, call: Call, flat: FlatArguments, key: Hashable
    ) -> Compiled | cache.PartialKey:
        needs_contents = cache.PartialKey(
            retrace="it computes with a captured array while it is traced"
        )
        try:
            traced = self._trace(call, flat)
        except Unpredictable as reason:
            return cache.PartialKey(retrace=str(reason))
        except Exception as error:
            # If the stand-ins are not to blame, the trace without them raises this again.
            if flat.captures and not isinstance(error, UnsupportedError | MemoryError):
                return needs_contents
            raise
        if traced.refusals and flat.captures:
            return needs_contents
        compiled, lifetimes = _compiled(traced, call), flat.lifetimes
        if traced.trace.fixed:
            known = cache.find(key)
            fixed = {*traced.trace.fixed, *(known.fixed if type(known) is cache.PartialKey else ())}
            cache.keep(
                key, cache.PartialKey(fixed=tuple(sorted(fixed))), self._lifetimes(lifetimes)
            )
            compiled.exact_values = cache.exact_values(flat.numbers, sorted(fixed))
            key = (key, compiled.exact_values)
        cache.keep(key, compiled, self._lifetimes(lifetimes))
        return compiled

    def _retraced(self, call: Call, reason: str) -> Resolved:
        """For a function whose state cannot be checked: traces it anew, and looks the graph up."""
        flat = self._flattened(call, follows=False)
        with compile_lock:
            traced = self._trace(call, flat)
            outs = _outs_key(call.outs)
            key = (
                call.options,
                _residence(call, traced.arrays),
                outs,
                traced.trace.graph,
                traced.trace.tree,
            )
            compiled = cache.find(key)
            if not isinstance(compiled, Compiled):
                compiled = _compiled(traced, call)
                cache.keep(key, compiled, traced.lifetimes)
        inputs = traced.arrays + traced.trace.numbers(flat.numbers)
        return Resolved(compiled, flat, inputs, traced.trace, reason)

    def _lifetimes(self, others: list[Lifetime]) -> list[Lifetime]:
        return others if self._lifetime is None else [self._lifetime, *others]

    def _names(self, call: Call) -> list[str]:
        return [*positional_names(len(call.args), self.parameters.positional), *call.kwargs]

    def _flattened(self, call: Call, *, follows: bool) -> FlatArguments:
        flat = FlatArguments(follows)
        for value, name in zip((*call.args, *call.kwargs.values()), self._names(call), strict=True):
            flat.add(value, name)
        if self._lifetime is None:
            flat.add(call.function, "the function")
        return flat

    def _trace(self, call: Call, flat: FlatArguments) -> TracedCall:
        def run(values: list[Any]) -> Any:
            function = values.pop() if self._lifetime is None else call.function
            args, rest = values[: len(call.args)], values[len(call.args) :]
            kwargs = dict(zip(call.kwargs, rest, strict=True))
            if call.outs:
                self.parameters.pass_dtype(args, kwargs, call.outs[0])
            return called(function, args, kwargs)

        names = self._names(call) + ["the function"] * (self._lifetime is None)
        traced = trace(flat, names, run, call.outs, is_operation=self._lifetime is not None)
        check_unmoved([*flat.arrays, *(call.outs or ())])
        return traced

    def _install(self, hint: Hashable, attempt: GuardedCall) -> None:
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
    compiled: Compiled, flat: FlatArguments, call: Call, keywords: tuple[str, ...], out: Any
) -> GuardedCall:
    """One entry of the cache serves every way to spell a call, and each needs its own guard."""
    spelling = keywords, type(out), *map(type, out if type(out) is tuple else ())
    guard = compiled.guards.get(spelling)
    if guard is None:
        guard = Guard(compiled, flat, len(call.args), tuple(call.kwargs), keywords, out)
        guard = compiled.guards.setdefault(spelling, guard)
        if not compiled.is_kept:
            guard.disable()
    attempt: GuardedCall = guard.attempt
    return attempt


def _outs_key(outs: list[Any] | None) -> Hashable:
    return None if outs is None else tuple([(out.shape, out.strides, out.dtype) for out in outs])
