"""Calls whose sizes vary: which axes become symbols, and which trace serves a call."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from lanewise.base import verbose
from lanewise.base.errors import TraceError
from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.dispatch import cache
from lanewise.dispatch.calls import Call
from lanewise.dispatch.compiled import CacheEntry, settings_of
from lanewise.dispatch.freshness import flattening
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.tracing import TracedCall
from lanewise.graph.nodes import Restart
from lanewise.graph.numbers import computed_number
from lanewise.graph.snapshots import Lifetime
from lanewise.runtime.memory.layouts import Layout
from lanewise.targets.host import runs_here
from lanewise.targets.options import Options

if TYPE_CHECKING:  # a process whose sizes never vary does not load these
    from lanewise.dispatch.sized import SizedCompiled
    from lanewise.dispatch.symbols import Names, Symbols

Tracer: TypeAlias = Callable[[list[Layout]], TracedCall]  # from the arrays' and the outs' layouts

_MOST_TRACES = 16  # for one form of the arguments
_MOST_FAILURES = 3
_serials = itertools.count()


class Varying(NamedTuple):
    """Which sizes of a function's arrays are run-time values."""

    names: Callable[[FlatArguments], list[Names]]
    is_public: bool  # whether code other than ours sees them


def _passed_axes(flat: FlatArguments) -> list[Names]:
    return [
        [(i, axis) if i < flat.passed else None for axis in range(array.ndim)]
        for i, array in enumerate(flat.arrays)
    ]


EVERY_ARGUMENT = Varying(_passed_axes, is_public=True)


def can_bind(options: Options) -> bool:
    """The log describes a plan for its very sizes, and another CPU's kernels cannot be run."""
    return not verbose.ENABLED and runs_here(settings_of(options).target)


class Variation(cache.PartialKey):
    """What is known of the calls that differ only in their sizes."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        super().__init__()
        self._serial = next(_serials)
        self._first = [array.shape for array in arrays]
        self._varied: set[tuple[int, int]] = set()  # by array and axis
        self._pins: dict[tuple[int, int], int] = {}  # the latest value that a trace was tied to
        self._fixed: set[tuple[int, int]] = set()  # tied to several values, so no symbol serves
        self.failures: list[str] = []  # on calls that a trace with plain sizes did serve

    def call(
        self,
        call: Call,
        flat: FlatArguments,
        varying: Varying | None,
        tracer: Tracer,
        lifetimes: Sequence[Lifetime],
    ) -> SizedCall | None:
        """None if no size is a symbol. Without `varying`, symbols go where sizes have varied."""
        if len(self.failures) >= _MOST_FAILURES:
            return None
        arrays = [*flat.arrays, *(call.outs or ())]
        if varying is None:
            names = self._learnt_names(arrays)
        else:
            names = varying.names(flat)
            names += [
                [(-i, a) for a in range(out.ndim)] for i, out in enumerate(call.outs or (), 1)
            ]
        names = self._free_names(names)
        keys = self._keys(arrays, names)
        # An operation may be given a function, such as `post`.
        is_public = varying is None or varying.is_public
        return (
            SizedCall(self, call, flat, names, keys, tracer, lifetimes, is_public) if keys else None
        )

    def _learnt_names(self, arrays: Sequence[Any]) -> list[Names]:
        """A name for each axis that has had more than one size."""
        for i, (array, first) in enumerate(zip(arrays, self._first, strict=True)):
            if array.shape != first:
                self._varied.update((i, a) for a, n in enumerate(first) if n != array.shape[a])
        return [
            [(i, axis) if (i, axis) in self._varied else None for axis in range(len(first))]
            for i, first in enumerate(self._first)
        ]

    def _free_names(self, names: list[Names]) -> list[Names]:
        if not self._fixed:
            return names
        return [
            [None if (i, axis) in self._fixed else name for axis, name in enumerate(each)]
            for i, each in enumerate(names)
        ]

    def _keys(self, arrays: Sequence[Any], names: Sequence[Names]) -> list[Hashable]:
        """The cache's keys for the traces that may serve these arrays, if they have symbols."""
        if not any(map(any, names)):
            return []
        from lanewise.dispatch.symbols import form_of

        known: dict[Any, Any] = {}  # a model's caches are many arrays of one layout
        forms = []
        for array, each in zip(arrays, names, strict=True):
            layout = array.shape, array.strides, tuple(map(bool, each))
            forms.append(known.get(layout) or known.setdefault(layout, form_of(*layout)))
        if not any(None in form.sizes for form in known.values()):
            return []
        key = _Hashed((self._serial, *forms))
        return [(key, number) for number in range(_MOST_TRACES)]

    def note_failure(self, error: Exception) -> None:
        self.failures.append(repr(error))

    def note_pins(self, symbols: Symbols) -> None:
        for source, symbol in zip(symbols.sources, symbols.algebra.symbols, strict=True):
            if symbol.is_pinned and not source.is_stride:
                place = source[:2]
                if self._pins.get(place, symbol.value) != symbol.value:
                    self._fixed.add(place)
                self._pins[place] = symbol.value


class _Hashed(tuple[Any, ...]):
    """A long key that is looked up several times."""

    def __init__(self, parts: Iterable[Any]) -> None:
        self._hash = super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def variation_under(key: Hashable, arrays: Sequence[Any], lifetimes: list[Lifetime]) -> Variation:
    found = cache.find(key)
    if not isinstance(found, Variation):
        cache.keep(key, found := Variation(arrays), lifetimes)
    return found


def sizeless_tokens(flat: FlatArguments) -> list[Any]:
    return [
        (t[0], len(t[1]), *t[3:]) if t[0] == flattening.ARRAY else t  # the rank, and the types
        for t in flat.tokens
    ]


@dataclass
class SizedCall:
    """A call that a trace with run-time sizes may serve. Its methods need the compile lock."""

    variation: Variation
    call: Call
    flat: FlatArguments
    names: Sequence[Names]
    keys: Sequence[Hashable]
    tracer: Tracer
    lifetimes: Sequence[Lifetime]
    is_public: bool
    failure: Exception | None = None
    symbols: Symbols | None = None  # of the latest trace, even if it failed

    @property
    def arrays(self) -> list[Any]:
        return [*self.flat.arrays, *(self.call.outs or ())]

    def traces(self) -> list[SizedCompiled]:
        """Those that hold for the call's floats."""
        found: list[Any] = [each for each in map(cache.find, self.keys) if each is not None]
        return [
            each
            for each in found
            if each.exact_values
            == cache.exact_values(self.flat.numbers, [at for at, _ in each.exact_values])
        ]

    def followed(self) -> CacheEntry | cache.PartialKey | None:
        """For a function that runs in pieces. This alone needs no lock."""
        found = cache.find_for((self.keys[0], "pieces"), self.flat.numbers)
        if not isinstance(found, cache.Branching):
            return found
        from lanewise.dispatch.sized import symbols_of

        return found.followed(self.flat, self.call.options, symbols_of(found.sources, self.arrays))

    def ready(self) -> CacheEntry | None:
        """A trace that holds for the call, with plans for its sizes. Where there is none, a trace
        with plain sizes gives the result, or the error in the user's own terms."""
        try:
            found = next((each for each in self.traces() if each.complete(self.arrays)), None)
            if found is not None or (found := self.traced()) is None or found.is_piecewise:
                return found
            if found.complete(self.arrays):
                return found
            cache.grew(found, is_too_large=True)  # the sizes overflow the binder's words
            return None
        except Exception as error:
            self.failure = error
            return None

    def note_plain_success(self) -> None:
        if self.failure is not None:
            self.variation.note_failure(self.failure)

    def traced(self) -> SizedCompiled | None:
        """A new trace, unless there are too many."""
        from lanewise.dispatch.sized import SizedCompiled
        from lanewise.dispatch.symbols import Symbols

        key = next((key for key in self.keys if cache.find(key) is None), None)
        if key is None:
            return None
        traced = None
        while traced is None:
            symbols = self.symbols = Symbols(is_public=self.is_public)
            layouts = list(map(symbols.layout, itertools.count(), self.arrays, self.names))
            symbols.algebra.on_floats = computed_number if self.is_public else None
            try:
                with suppress(Restart):
                    traced = self.tracer(layouts)
            finally:
                symbols.algebra.on_floats = None
        if traced.refusals:
            raise TraceError("the function caught an error of the trace")
        if traced.ending:
            numbers, fixed = self.flat.numbers, traced.trace.fixed
            whole, traced.ending.exact_values = cache.completed_key(
                (self.keys[0], "pieces"), numbers, fixed, self.lifetimes
            )
            traced.ending.keep(whole, self.lifetimes, symbols.sources)
            return traced.ending  # type: ignore[no-any-return]
        outs = None if self.call.outs is None else layouts[len(self.flat.arrays) :]
        made = SizedCompiled(traced, self.call.options, symbols, outs)
        made.exact_values = cache.exact_values(self.flat.numbers, traced.trace.fixed)
        made.effects = traced.effects
        self.variation.note_pins(symbols)
        cache.keep(key, made, self.lifetimes)
        return made


class Repeats:
    """Tells when one shape is so much of an operation's traffic that it deserves its own plan."""

    _WINDOW, _ENOUGH = 4096, 16

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._calls = 0

    def is_frequent(self, shapes: Hashable) -> bool:
        self._calls += 1
        if self._calls % self._WINDOW == 0:
            self._counts = Counter()
        self._counts[shapes] += 1
        return self._counts[shapes] > self._ENOUGH
