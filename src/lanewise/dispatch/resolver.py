"""Finds the compiled code for a call in the cache, or else traces the call and builds it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from lanewise.base.counters import counters
from lanewise.base.errors import UnsupportedError
from lanewise.dispatch import cache
from lanewise.dispatch.attempts import Attempts
from lanewise.dispatch.borrowing import check_unmoved
from lanewise.dispatch.calls import Call, Resolved, positional_names
from lanewise.dispatch.compiled import CacheEntry, Compiled, Lean
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.freshness.pytree import Unpredictable
from lanewise.dispatch.tracing import NEEDS_VALUES, Means, TracedCall, trace
from lanewise.dispatch.varying import (
    Repeats,
    SizedCall,
    Varying,
    can_bind,
    sizeless_tokens,
    variation_under,
)
from lanewise.dispatch.writes import OverlapError, ReadOnlyError
from lanewise.graph.nodes import Restart
from lanewise.graph.snapshots import Lifetime
from lanewise.ops.calls import Parameters, called
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.system.locks import compile_lock

if TYPE_CHECKING:
    from lanewise.dispatch.retracing import History

_NEEDS_CONTENTS = "it computes with a captured array while it is traced"
_FLOATS_RAISE = "arithmetic on its floats raises an error"
_BEYOND_RECORDING = _NEEDS_CONTENTS, _FLOATS_RAISE, NEEDS_VALUES


def _residence(call: Call, arrays: list[Any]) -> Any:
    """Where the arrays lie, or None for a call that runs on the CPU."""
    arrays = arrays + (call.outs or [])
    if not call.has_gpu_target and all(type(a) is ndarray for a in arrays):
        return None
    from lanewise.dispatch.gpu import residence_of

    return residence_of(arrays)


def _compiled(traced: TracedCall, call: Call) -> Compiled:
    residence = _residence(call, traced.arrays)
    if residence is None:
        return Compiled(traced.trace, call.options, call.outs)
    from lanewise.dispatch.gpu import GpuCompiled

    return GpuCompiled(traced.trace, call.options, call.outs, residence)


class Resolver:
    """Finds or builds the compiled code for the calls of one operation or jit function.

    An operation `is_trusted` to depend on its arguments alone. For a jit function, the globals and
    closure variables that it reads are part of each call's key too.

    `varying` names the axes of a call's arrays whose sizes are run-time values. Without it, an
    operation learns which those are from its calls, and a jit function has none.
    """

    __slots__ = (
        "_attempts",
        "_has_traced",
        "_history",
        "_joins_aliases",
        "_lifetime",
        "_may_cut",
        "_repeats",
        "_varying",
        "parameters",
    )

    def __init__(
        self,
        parameters: Parameters,
        *,
        is_trusted: bool,
        varying: Varying | None = None,
        falls_back: bool = False,
    ) -> None:
        self.parameters, self._attempts = parameters, Attempts(falls_back=falls_back)
        self._lifetime = Lifetime() if is_trusted else None
        self._varying, self._has_traced = varying, False
        self._history: History | None = None
        self._joins_aliases = False  # whether an array that is met twice has one stand-in
        self._repeats = Repeats() if is_trusted and varying is None else None
        self._may_cut = self._repeats is None  # jit functions and models may run in pieces

    def _resolve(self, call: Call, *, may_bind: bool = False, prepares: bool = False) -> Resolved:
        """If it `may_bind`, the answer may have run-time sizes, and so decline to run.
        If it `prepares`, the answer has its trace and its stages."""
        failures: list[Callable[[], None]] = []  # cached only if the function itself has none
        kept = partial(self._kept, call, may_bind, prepares, failures)
        found = kept(FlatArguments())
        if isinstance(found, str) and not found.startswith(_BEYOND_RECORDING):
            found = self._past().recorded(call.function, found, kept, insists=prepares)
        if isinstance(found, str):
            found = self._retraced(call, found)
        for keep in failures:
            keep()
        return found

    def _kept(
        self, call: Call, may_bind: bool, prepares: bool, failures: list[Any], flat: FlatArguments
    ) -> Resolved | str:
        """The entry for the call as `flat` flattens it, or why no trace of it can be kept."""
        try:
            self._flattened(call, flat)
        except Unpredictable as reason:
            return str(reason)
        where, traces = _residence(call, flat.arrays), counters.traced
        key = self._key(call, flat, (where, _outs_key(call.outs)), flat.tokens)
        entry = _found(key, flat, prepares)
        if isinstance(entry, cache.Branching):
            entry = entry.followed(flat, call.options)
        sized = None
        if entry is None and may_bind and where is None:
            with compile_lock:
                sized = self._sized_call(call, flat)
            entry = sized.followed() if sized is not None and self._may_cut else None
        if entry is None:
            with compile_lock:  # whoever held it may have compiled this very call
                entry = _found(key, flat, prepares)
                entry = None if isinstance(entry, cache.Branching) else entry
                if entry is None and sized is not None:
                    entry = sized.ready()
                entry = entry or self._compile(call, flat, key, prepares)
                if sized is not None and isinstance(entry, CacheEntry):
                    sized.note_plain_success()
                if not isinstance(entry, CacheEntry) and not flat.has_learnt:
                    lifetimes = self._lifetimes(flat.lifetimes)
                    failures.append(partial(cache.keep, key, entry, lifetimes))
        if not isinstance(entry, CacheEntry):
            return entry.retrace
        try:
            found = Resolved(entry, flat, flat.arrays + entry.numbers(flat.numbers), None)
        except ArithmeticError:  # the function must meet it, since it may catch it
            return _FLOATS_RAISE
        if self._lifetime is None and not prepares and counters.traced != traces:
            if self._has_traced or self._history:
                names = [*self._names(call), "the function"]
                self._past().note_traced(call.function, found, names, self._varying is not None)
            self._has_traced = True
        return found

    def _past(self) -> History:
        if self._history is None:
            with compile_lock:  # a fork in the middle of an import would hang the child
                from lanewise.dispatch.retracing import History

            self._history = History()
        return self._history

    def _key(self, call: Call, flat: FlatArguments, kind: Hashable, tokens: list[Any]) -> Hashable:
        """Jit functions of the same code share their entries, if they have the same flags."""
        flags = self._attempts.falls_back, self._varying is not None
        serial = self._lifetime.serial if self._lifetime else flags
        return serial, call.options, kind, len(call.args), *call.kwargs, *tokens, *flat.aliases()

    def _sized_call(self, call: Call, flat: FlatArguments) -> SizedCall | None:
        if (self._varying is None and self._repeats is None) or not can_bind(call.options):
            return None
        outs = tuple([(out.ndim, out.dtype) for out in call.outs or ()])
        key = self._key(call, flat, ("sizes", outs), sizeless_tokens(flat))
        lifetimes = self._lifetimes(flat.lifetimes)
        variation = variation_under(key, [*flat.arrays, *(call.outs or ())], lifetimes)
        tracer = partial(self._trace, call, flat, rewind=_with_new_symbols)
        return variation.call(call, flat, self._varying, tracer, lifetimes)

    def _compile(
        self, call: Call, flat: FlatArguments, key: Hashable, prepares: bool
    ) -> CacheEntry | cache.PartialKey:
        try:
            traced = self._trace(call, flat)
        except Unpredictable as reason:
            return cache.PartialKey(retrace=str(reason))
        except Exception as error:
            # If the stand-ins are not to blame, the trace without them raises this again.
            is_beyond = isinstance(
                error, UnsupportedError | MemoryError | OverlapError | ReadOnlyError
            )
            if flat.captures and not is_beyond and not self._attempts.falls_back:
                _, at, line = str(error).rpartition("\n  at ")
                return cache.PartialKey(retrace=_NEEDS_CONTENTS + (at and at + line))
            raise
        if traced.refusals and flat.captures:
            return cache.PartialKey(retrace=_NEEDS_CONTENTS)
        compiled, lifetimes = traced.ending or _compiled(traced, call), flat.lifetimes
        key, compiled.exact_values = cache.completed_key(
            key, flat.numbers, traced.trace.fixed, self._lifetimes(lifetimes)
        )
        if traced.ending:
            traced.ending.keep(key, self._lifetimes(lifetimes))
            return compiled
        is_lean = not prepares and call.outs is None and type(compiled) is Compiled
        entry = Lean(compiled) if is_lean and not traced.trace.graph.written else compiled
        entry.effects = traced.effects
        cache.keep(key, entry, self._lifetimes(lifetimes))
        return entry

    def _retraced(self, call: Call, reason: str) -> Resolved:
        """For a function whose state cannot be checked: traces it anew, and looks the graph up."""
        flat = self._flattened(call, FlatArguments(follows=False))
        rewinding = nullcontext(bool) if self._lifetime else self._attempts.rewinding(flat)
        with compile_lock, rewinding as rewind:
            traced = self._trace(call, flat, rewind=rewind)
            if traced.ending:
                return Resolved(traced.ending, flat, flat.arrays, traced.trace, reason)
            outs = _outs_key(call.outs)
            key = (
                call.options,
                _residence(call, traced.arrays),
                outs,
                traced.trace.graph,
                traced.trace.tree,
                *traced.trace.written.names,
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

    def _flattened(self, call: Call, flat: FlatArguments) -> FlatArguments:
        for value, name in zip((*call.args, *call.kwargs.values()), self._names(call), strict=True):
            flat.add(value, name)
        flat.end_arguments()
        if self._lifetime is None:
            flat.add(call.function, "the function")
        flat.finish()
        if self._joins_aliases:
            mutable = flat.originals() + [x for x in flat.values if type(x) in (list, dict)]
            flat.tests_identity |= len(set(map(id, mutable))) < len(mutable)
        return flat

    def _trace(
        self,
        call: Call,
        flat: FlatArguments,
        layouts: list[Layout] | None = None,
        rewind: Callable[[], bool] = lambda: True,
    ) -> TracedCall:
        """`layouts` stand for the arrays and then the outs, if their sizes are run-time values."""

        def run(values: list[Any]) -> Any:
            function = values.pop() if self._lifetime is None else call.function
            args, rest = values[: len(call.args)], values[len(call.args) :]
            kwargs = dict(zip(call.kwargs, rest, strict=True))
            if call.outs:
                self.parameters.pass_dtype(args, kwargs, call.outs[0])
            return called(function, args, kwargs)

        names = self._names(call) + ["the function"] * (self._lifetime is None)
        arrays, outs = flat.arrays, call.outs
        if layouts is not None:
            arrays, outs = layouts[: len(arrays)], outs and layouts[len(arrays) :]
        cutter = None
        if self._may_cut:
            kind = {
                "is_trusted": self._lifetime is not None,
                "residence": _residence(call, flat.arrays),
            }
            cutter = partial(_new_cutter, call.options, flat.arrays, layouts, **kind)
        if self._lifetime is None:

            def attempt(promoted: Any) -> TracedCall:
                means = Means(promoted, self._attempts.falls_back)
                return trace(flat, arrays, names, run, outs, means, cutter)

            traced = self._attempts.traced(flat.follows, attempt, rewind)
        else:
            traced = trace(flat, arrays, names, run, outs, None, cutter)
        check_unmoved([*flat.arrays, *(call.outs or ())])
        if layouts is None and traced.trace.graph.written:
            traced.trace.written.check_apart(traced.arrays)
        return traced


def _with_new_symbols() -> bool:
    """The attempt before may have pinned some, or added its own."""
    raise Restart


def _new_cutter(*arguments: Any, **kind: Any) -> Any:
    from lanewise.dispatch.pieces.cutter import Cutter  # few functions need it

    return Cutter(*arguments, **kind)


def _found(
    key: Hashable, flat: FlatArguments, prepares: bool
) -> CacheEntry | cache.PartialKey | None:
    entry = cache.find_for(key, flat.numbers)
    return None if prepares and type(entry) is Lean else entry


def _outs_key(outs: list[Any] | None) -> Hashable:
    return None if outs is None else tuple([(out.shape, out.strides, out.dtype) for out in outs])
