"""A trace whose sizes are run-time values, with the plans that it has so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from lanewise.base.algebra import Algebra
from lanewise.base.conditions import Point
from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import is_size, plain, present, replaced_sizes
from lanewise.dispatch import cache
from lanewise.dispatch.compiled import CacheEntry, settings_of
from lanewise.dispatch.pipeline import lowered_call
from lanewise.dispatch.symbols import Symbols
from lanewise.dispatch.tracing import NumberProgram, TracedCall, UnchangedNumbers
from lanewise.graph.nodes import HostTable
from lanewise.runtime.cache.batch import compile_all
from lanewise.runtime.memory.layouts import Expected, FloatArgument
from lanewise.runtime.memory.views import Array
from lanewise.runtime.native.directory import Directory
from lanewise.runtime.native.sized_executable import (
    SharedSteps,
    Signature,
    SizedExecutable,
    Source,
)
from lanewise.runtime.steps import KernelSpec, Step
from lanewise.runtime.system.locks import compile_lock
from lanewise.schedule.families import Share, families_of, shared_memory
from lanewise.schedule.lowering import Outs
from lanewise.targets.options import Options

_RECENT_TABLES, _RECENT_PROGRAMS = 16, 64
_MOST_PLANS_PER_FAMILY = 512  # in the mean; the binder searches them in turn
_BYTES_PER_STAGE, _BYTES_PER_SIZE = 1500, 600  # of Python's objects, roughly


class Planned(NamedTuple):
    """A family's plan, which holds where the conditions of `point` do."""

    family: int
    point: Point
    shares: list[Share]

    def specs(self) -> list[KernelSpec]:
        return [s.spec for share in self.shares for s in share.steps if isinstance(s, Step)]


class SizedCompiled(CacheEntry):
    """It is traced, fused and placed once. A family of stages is planned when a call's sizes meet
    the conditions of none of its plans, and for all else the native binder does what is needed."""

    def __init__(self, traced: TracedCall, options: Options, symbols: Symbols, outs: Outs) -> None:
        trace, tables = traced.trace, traced.tables
        algebra, sources = symbols.algebra, symbols.sources
        super().__init__(trace.tree, trace.numbers, options, trace.written)
        graph, self._algebra, self.sources = trace.graph, algebra, sources
        self.settings = settings_of(options)
        lowered = lowered_call(graph, self.settings, outs)
        self._families, stages = families_of(lowered.requests)
        self._folded, self._stages = lowered.folded, len(stages)
        inputs: list[Expected] = [
            *graph.arrays,
            *(FloatArgument(node.dtype) for node in graph.flow.parameters),
        ]
        self._arrays, self._tables = len(graph.arrays) - len(tables), tables
        self._table_shapes = [each.shape for each in graph.arrays[self._arrays :]]
        signature = Signature(
            _behind(sources, self._arrays, len(inputs) - self._arrays),
            inputs,
            lowered.outputs,
            None if outs is None else lowered.in_place,
            options.flush_denormals,
            graph.writes,
        )
        memory = shared_memory(lowered.requests)
        self._executable = SizedExecutable(algebra, self._as_called(signature), memory, stages)
        self.call = self._executable.call
        if tables:
            recent = lru_cache(_RECENT_TABLES)(partial(_table_arrays, algebra, tables))
            places = _behind(sources, self._arrays, len(graph.flow.parameters))
            self.call = partial(_with_tables, self.call, places, self._arrays, recent)
        if any(is_size(n) and not n.is_pinned for n in trace.numbers.tail):
            self.numbers = UnchangedNumbers([], [], list(range(traced.floats)))
            programs = lru_cache(_RECENT_PROGRAMS)(partial(_at, algebra, value=trace.numbers))
            floats = slice(self._arrays, self._arrays + traced.floats)
            places = _behind(sources, self._arrays, traced.floats)
            self.call = partial(_with_numbers, self.call, places, floats, programs)
        else:
            self.numbers = plain(trace.numbers)

    def _as_called(self, signature: Signature) -> Signature:
        """For a subclass that passes its arguments in another way."""
        return signature

    @property
    def nbytes(self) -> int:
        objects = self._stages * _BYTES_PER_STAGE + len(self._algebra) * _BYTES_PER_SIZE
        return self._executable.directory.nbytes + objects

    @property
    def plans_per_family(self) -> float:
        return self._executable.directory.blocks / (len(self._families) + 2)

    def run(self, inputs: Sequence[Any], outs: Sequence[Any] | None) -> list[Any] | None:
        result = self.call(*inputs, *(outs or ()))
        if result is None or result is NotImplemented:
            return None
        return list(result) if type(result) is tuple else [result]

    def complete(self, arrays: Sequence[Any]) -> bool:
        """Whether it holds for these arrays. It then has their plans. Needs the compile lock."""
        symbols = symbols_of(self.sources, arrays)
        accepted, missing = self.survey(np.array([symbols]))
        if accepted[0] and missing:
            self.add(self.planned(missing, symbols))
            cache.grew(self, is_too_large=self.plans_per_family > _MOST_PLANS_PER_FAMILY)
        return bool(accepted[0])

    def survey(self, rows: Array, draft: Directory | None = None) -> tuple[Array, list[int]]:
        """As SizedExecutable's, and a row is accepted only if the tables have their shapes."""
        accepted, missing = self._executable.survey(rows, draft)
        if self._tables:
            accepted[accepted] = self._tables_fit(rows[: len(accepted)][accepted])
        return accepted, missing

    def planned(self, families: Sequence[int], symbols: Sequence[int]) -> list[Planned]:
        """The caller holds the compile lock."""
        found = []
        for family in families:
            with self._algebra.at(point := Point(symbols, is_planning=True)):
                found.append(Planned(family, point, self._families[family].plan()))
        return found

    def draft(self) -> Directory:
        """For finding all that some sizes need, before any of it is compiled."""
        return self._executable.directory.draft()

    def sketch(self, planned: Sequence[Planned], draft: Directory) -> None:
        for family, point, shares in planned:
            with self._algebra.at(point):
                self._executable.sketch(family, [s for each in shares for s in each.steps], draft)

    def add(self, planned: Sequence[Planned]) -> None:
        target = self.settings.target
        specs = dict.fromkeys([spec for each in planned for spec in each.specs()])
        kernels = {}
        for spec, kernel, *_ in compile_all(specs, target, self.settings.threads):
            if isinstance(kernel, Exception):
                raise kernel
            kernels[spec] = kernel
        for family, point, shares in planned:
            linked = [
                SharedSteps(
                    steps,
                    [kernels[s.spec] if type(s) is Step else None for s in steps],
                    members,
                )
                for steps, members in shares
            ]
            with self._algebra.at(point):
                self._executable.add(family, linked)

    def _tables_fit(self, rows: Array) -> Array:
        fits = np.ones(len(rows), bool)
        for table, shape in zip(self._tables, self._table_shapes, strict=True):
            used = sorted(self._algebra.symbols_in(table.arguments))
            _, firsts, kinds = np.unique(rows[:, used], True, True, axis=0)
            verdicts = []
            for row in rows[firsts].tolist():
                (made,) = _table_arrays(self._algebra, [table], tuple(row))
                verdicts.append(made.shape == _at(self._algebra, row, shape))
            fits &= np.array(verdicts, bool)[kinds.reshape(-1)]
        return fits


def _behind(sources: Sequence[Source], arrays: int, others: int) -> list[Source]:
    """For a call in which other arguments stand between the input arrays and the outs."""
    return [s._replace(argument=s.argument + others * (s.argument >= arrays)) for s in sources]


def symbols_of(sources: Sequence[Source], arrays: Sequence[Any]) -> list[int]:
    return [
        (arrays[at].strides if is_stride else arrays[at].shape)[axis] // unit
        for at, axis, is_stride, unit in sources
    ]


def _at(algebra: Algebra, symbols: Sequence[int], value: Any) -> Any:
    with compile_lock, algebra.at(Point(symbols)):
        return replaced_sizes(value, present)


def _table_arrays(
    algebra: Algebra, tables: Sequence[HostTable], symbols: tuple[int, ...]
) -> list[Array]:
    arguments = _at(algebra, symbols, [table.arguments for table in tables])
    return [table.array(each) for table, each in zip(tables, arguments, strict=True)]


def _with_numbers(
    call: Callable[..., Any],
    sources: Sequence[Source],
    floats: slice,
    program_at: Callable[[tuple[int, ...]], NumberProgram],
    *arguments: Any,
) -> Any:
    """Replaces the call's floats with those that kernels take."""
    try:
        numbers = program_at(tuple(symbols_of(sources, arguments)))(arguments[floats])
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, Warning):
        return NotImplemented  # the function must meet the error, since it may catch it
    return call(*arguments[: floats.start], *numbers, *arguments[floats.stop :])


def _with_tables(
    call: Callable[..., Any],
    sources: Sequence[Source],
    count: int,
    tables_at: Callable[[tuple[int, ...]], list[Array]],
    *arguments: Any,
) -> Any:
    """The tables follow the `count` arrays."""
    try:
        tables = tables_at(tuple(symbols_of(sources, arguments)))
    except (ArithmeticError, AttributeError, LookupError, ValueError):
        return NotImplemented  # these are no sizes that the trace holds for
    return call(*arguments[:count], *tables, *arguments[count:])
