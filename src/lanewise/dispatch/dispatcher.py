"""Runs and prepares calls: by a guard, by the code that the resolver finds, or as plain Python."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from lanewise.base.errors import Error, TraceError, UnsupportedError
from lanewise.dispatch.attempts import final
from lanewise.dispatch.calls import Call, Resolved, in_signature_order
from lanewise.dispatch.compiled import CacheEntry, Compiled, Lean
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.freshness.pytree import Unpredictable, tests_identity
from lanewise.dispatch.guards import MOST_TOKENS, NOTHING, GuardedCall, GuardTable, guard_for, never
from lanewise.dispatch.outputs import take_outs
from lanewise.dispatch.resolver import Resolver
from lanewise.dispatch.varying import SizedCall
from lanewise.dispatch.writes import OverlapError
from lanewise.graph.nodes import active_graph, refusal
from lanewise.ops.calls import Parameters, given_outs, inlined
from lanewise.ops.constant import Constant
from lanewise.ops.quantized import Quantized
from lanewise.ops.quantized_operands import PackedWeights
from lanewise.ops.sealed import has_labels
from lanewise.runtime.intake import is_array_without_dlpack
from lanewise.runtime.memory.arrays import is_on_device
from lanewise.runtime.memory.tensors import check_no_module, mark_written
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.options import current_options, options

if TYPE_CHECKING:
    from lanewise.dispatch.labelled import LabelledCalls
    from lanewise.dispatch.primitive import Primitive

_USES_BEFORE_GUARD = 2  # generating one costs as much as some tens of look-ups


class Dispatcher(Resolver):
    """Runs the calls of one operation or jit function."""

    __slots__ = ("_guards", "_labelled", "_sized_guards", "recent")

    def __init__(self, parameters: Parameters, **kind: Any) -> None:
        super().__init__(parameters, **kind)
        self.recent: GuardedCall = never
        self._guards, self._sized_guards = GuardTable(), GuardTable()
        self._labelled: LabelledCalls | None = None

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The slow path: finds or compiles a plan for a call that the latest guard rejected."""
        if active_graph() is not None:
            return inlined(function, self.parameters, args, kwargs)
        hint = _hint(args)
        for attempt in self._guards.get(hint, ()):
            result = attempt(function, args, kwargs)
            if result is not None and result is not NotImplemented:
                self.recent = attempt
                return None if result is NOTHING else result
        constants = tuple([each for each in hint if not isinstance(each, tuple)])
        may_bind = self._repeats is None or not self._repeats.is_frequent(hint)
        for attempt in self._sized_guards.get(constants, ()) if may_bind else ():
            result = attempt(function, args, kwargs)
            if result is not None and result is not NotImplemented:
                self._served_sized(attempt)
                return None if result is NOTHING else result
        if has_labels(args) or (kwargs and has_labels(v for k, v in kwargs.items() if k != "out")):
            return self._with_labels().call(function, args, kwargs)
        keywords, out = tuple(kwargs), kwargs.pop("out", None)
        call, given = self._call_of(function, args, kwargs, out)
        attempts = self._attempts
        reason = attempts.in_python.get(_rough_key(args)) if attempts.in_python else None
        if reason and not _is_for_gpu(call):
            return self._in_python(call, given, reason)
        try:
            (compiled, flat, _, _, retrace), results = self._run(call, may_bind)
        except Exception as error:
            if not attempts.leads_to_python(error):
                check_no_module(function, error)
                raise
            _stay_on_gpu(call, error)
            reason, is_lasting = str(error), not isinstance(error, OverlapError | IndexError)
        else:
            reason = None
        if reason is not None:
            result = self._in_python(call, given, reason)
            if is_lasting:
                attempts.keep_in_python(_rough_key(args), reason)
            return result
        for effect in compiled.effects:
            effect(flat.numbers)
        if retrace and self._lifetime is None:
            self._past().note_retraced(function, retrace, is_new_graph=not compiled.uses)
        if compiled.is_piecewise:
            self._end_pieces(function, args, compiled, flat, retrace)
            shortcut = (
                None if given or len(flat.tokens) >= MOST_TOKENS else self._shortcut(compiled, flat)
            )
            if shortcut is not None:
                self.recent = guard_for(shortcut, flat, call, keywords, out)
                self._guards.put(hint, self.recent)
            return _returned(compiled, flat, results, given)
        compiled.uses += 1
        if compiled.uses >= _USES_BEFORE_GUARD and not retrace and len(flat.tokens) < MOST_TOKENS:
            attempt = guard_for(compiled, flat, call, keywords, out)
            if isinstance(compiled, Compiled | Lean):
                self._guards.put(hint, attempt)
                self.recent = attempt
            else:
                self._sized_guards.put(constants, attempt)
                self._served_sized(attempt)
        return _returned(compiled, flat, results, given)

    def explain(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if self._lifetime is None and has_labels([*args, *kwargs.values()]):
            return self._with_labels().explain(self.explain, function, args, kwargs)
        return self.prepare(function, args, kwargs).explain()

    def _with_labels(self) -> LabelledCalls:
        if self._labelled is None:
            with compile_lock:  # a fork in the middle of an import would hang the child
                from lanewise.dispatch.labelled import LabelledCalls

            inner = (
                self if self._lifetime is None else Dispatcher(self.parameters, is_trusted=False)
            )
            self._labelled = LabelledCalls(inner.call, is_operation=inner is not self)
        return self._labelled

    def _run(self, call: Call, may_bind: bool) -> tuple[Resolved, list[Any]]:
        try:
            resolved = self._resolve(call, may_bind=may_bind)
            if (results := _results(resolved, call)) is None:
                results = _results(resolved := self._resolve(call), call)
        except OverlapError as error:
            if self._joins_aliases or not self._attempts.leads_to_python(error):
                raise
            self._joins_aliases = True
            return self._run(call, may_bind)
        assert results is not None
        return resolved, results

    def _in_python(self, call: Call, given: list[Any] | None, reason: str) -> Any:
        with compile_lock:  # a fork in the middle of an import would hang the child
            from lanewise.dispatch.in_python import run_in_python

        return run_in_python(call, given, reason)

    def _end_pieces(
        self, function: Any, args: Any, ending: Any, flat: FlatArguments, retrace: str
    ) -> None:
        ending.refill(flat)
        if retrace and ending.is_light and self._attempts.falls_back:
            reason = "it would be traced again on each call, which takes longer than NumPy does"
            self._attempts.keep_in_python(_rough_key(args), reason)
        ending.warn(function)

    def _shortcut(self, ending: Any, flat: FlatArguments) -> CacheEntry | None:
        with compile_lock:  # a fork in the middle of an import would hang the child
            from lanewise.dispatch.pieces.shortcut import shortcut_for

            return shortcut_for(ending, flat, self._lifetimes(flat.lifetimes))

    def prepare(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Primitive:
        with compile_lock:  # a fork in the middle of an import would hang the child
            from lanewise.dispatch.primitive import Primitive

        if active_graph() is not None:
            raise refusal("prepare cannot be traced; call the operation itself")
        call, given = self._call_of(function, args, kwargs, kwargs.pop("out", None))
        try:
            resolved = self._prepared(call)
        except Exception as error:
            if not self._attempts.falls_back or not self._attempts.leads_to_python(error):
                check_no_module(function, error)
                raise
            _stay_on_gpu(call, error)
            return self._piecewise(call, given, None, f"it runs as plain Python, because {error}")
        if resolved.compiled.is_piecewise:
            note = resolved.retrace and f"traced again on each call, because {resolved.retrace}"
            return self._piecewise(call, given, resolved.compiled, note)
        if resolved.flat.passes_objects:  # a Primitive compares its arguments without recording
            with suppress(Error):
                resolved = self._retraced(call, "")
        resolved.compiled.written.check_writable(resolved.inputs)
        flat, detour = resolved.flat, None
        may_ask = flat.tests_identity if flat.follows else tests_identity(function)
        aliases = flat.aliases()
        if aliases or (may_ask and flat.lookalikes()):
            detour = partial(self._with_other_aliases, call, flat, aliases)
        return Primitive(call, resolved, self.parameters.positional, given, detour)

    def _prepared(self, call: Call) -> Resolved:
        try:
            resolved = self._resolve(call, prepares=True)
            resolved.compiled.written.check_apart(resolved.inputs)
        except OverlapError:
            self._joins_aliases = True
            resolved = self._resolve(call, prepares=True)
            resolved.compiled.written.check_apart(resolved.inputs)
        return resolved

    def _piecewise(self, call: Call, given: Any, ending: Any, note: str) -> Primitive:
        with compile_lock:  # a fork in the middle of an import would hang the child
            from lanewise.dispatch.pieces.prepared import PiecewisePrimitive

        return PiecewisePrimitive(self.call, call, self.parameters.positional, given, ending, note)

    def _served_sized(self, attempt: GuardedCall) -> None:
        """An operation must go on seeing its calls, to notice a shape that repeats."""
        if self._repeats is None:
            self.recent = attempt

    def _with_other_aliases(
        self, call: Call, was: FlatArguments, aliases: Hashable, changed: dict[str, Any], out: Any
    ) -> Any:
        """Runs a prepared call in which other arguments are now one object, and gives its
        result in a tuple. If none is: None."""
        old = zip(self._names(call), (*call.args, *call.kwargs.values()), strict=True)
        values, count = [changed.get(name, value) for name, value in old], len(call.args)
        given = None if out is None else given_outs(out)
        kwargs = dict(zip(call.kwargs, values[count:], strict=True))
        call = Call(call.function, tuple(values[:count]), kwargs, None, call.options)
        with suppress(Unpredictable):
            now = self._flattened(call, was.again())
            now.asked = was.asked
            if now.aliases() == aliases:
                return None
        call = call._replace(outs=given and take_outs(given))
        # A trace reads these two.
        with options(strict_floats=call.options.strict_floats, precision=call.options.precision):
            compiled, flat, inputs, *_ = self._resolve(call)
        results = compiled.run(inputs, call.outs)
        assert results is not None
        return (_returned(compiled, flat, results, given),)

    def _call_of(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any
    ) -> tuple[Call, list[Any] | None]:
        kwargs = in_signature_order(kwargs, self.parameters.positional)
        given = None if out is None else given_outs(out)
        return Call(function, args, kwargs, given and take_outs(given), current_options()), given

    def sized_call(self, function: Any, args: tuple[Any, ...]) -> SizedCall | None:
        """For planning ahead. None if only a plan for its very sizes serves the call."""
        call, _ = self._call_of(function, args, {}, None)
        return self._sized_call(call, self._flattened(call, FlatArguments()))

    def planned(self, function: Any, args: tuple[Any, ...]) -> CacheEntry:
        """Plans and compiles for the call's very sizes, and runs nothing."""
        return self._resolve(self._call_of(function, args, {}, None)[0]).compiled


def _results(resolved: Resolved, call: Call) -> list[Any] | None:
    compiled: Any = resolved.compiled
    if compiled.is_piecewise:
        compiled.check_containers(resolved.flat)
    try:
        return compiled.run(resolved.inputs, call.outs)  # type: ignore[no-any-return]
    except OverlapError:
        raise
    except Exception as error:
        # The function may catch an IndexError, but must not run again once it has changed things.
        has_changed = resolved.retrace or call.outs or compiled.written.writes.written
        if has_changed or not isinstance(error, IndexError):
            final(error)
        raise


def _is_for_gpu(call: Call) -> bool:
    """The arguments may be anything, also containers that hold themselves."""
    has_outs = any(type(out) is not ndarray for out in call.outs or ())
    if has_outs or call.has_gpu_target:
        return True
    pending, seen = [*call.args, *call.kwargs.values()], set()
    for value in pending:
        if isinstance(value, dict | tuple | list):
            if id(value) not in seen:
                seen.add(id(value))
                pending += value.values() if isinstance(value, dict) else value
        elif is_array_without_dlpack(value) or (
            hasattr(type(value), "__dlpack_device__") and is_on_device(value)
        ):
            return True
    return False


def _stay_on_gpu(call: Call, error: Exception) -> None:
    """Raises for a GPU's call, which as plain Python would run on the CPU."""
    if not _is_for_gpu(call):
        return
    if not isinstance(error, TraceError | OverlapError):
        raise error
    raise UnsupportedError(f"a GPU call cannot run as plain Python, and {error}") from None


def _rough_key(args: tuple[Any, ...]) -> Hashable:
    """For calls that run as plain Python, which is right for any call."""
    arrays = [(each.shape, each.dtype) for each in args if type(each) is ndarray]
    return *arrays, *[each for each in args if type(each) in (int, bool, str)]


def _returned(
    compiled: CacheEntry, flat: FlatArguments, results: list[Any], given: list[Any] | None
) -> Any:
    written = compiled.written.writes.written
    originals = flat.originals() if written else []
    mark_written([*(given or ()), *[originals[position] for position in written]])
    return compiled.nested(given) if given else compiled.nested(results, flat.first, originals)


def _hint(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A cheap key that tells most calls apart, such as those of a network's layers."""
    hint: tuple[Any, ...] = ()
    for value in args[:2]:
        kind = type(value)
        if kind is Quantized:
            value, kind = value.values, type(value.values)
        elif kind is PackedWeights:
            value, kind = value.panels, Constant
        if kind is Constant:
            hint += value.key
        elif kind is ndarray or isinstance(getattr(value, "shape", None), tuple):
            hint += (value.shape,)
    return hint
