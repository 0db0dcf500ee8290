"""A trace with the executables that were planned for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.dispatch.outputs import check_outs_apart
from lanewise.dispatch.pipeline import Variant, build, final_graph
from lanewise.dispatch.tracing import NumberProgram, Trace
from lanewise.dispatch.writes import Written
from lanewise.kernels.problem import Settings
from lanewise.ops.pytrees import TreeDef
from lanewise.runtime.memory.arrays import as_ndarray, result_converter
from lanewise.runtime.memory.layouts import FloatArgument, Layout
from lanewise.runtime.memory.overlap import meeting_pairs
from lanewise.runtime.memory.views import Array, aligned_empty
from lanewise.runtime.native.executable import Executable
from lanewise.runtime.system.locks import compile_lock
from lanewise.schedule.stages import Program, steps_of
from lanewise.targets.host import host_target
from lanewise.targets.options import Options
from lanewise.targets.table import target_named

_BYTES_PER_STAGE, _BYTES_PER_LEAN_STAGE, _BYTES_PER_NODE = 8000, 1000, 300


def settings_of(options: Options) -> Settings:
    target = host_target() if options.target is None else target_named(options.target)
    filters = options.impl, options.skip_impl
    return Settings(target, options.threads, *filters, options.strict_floats, options.precision)


def allocated(layout: Layout) -> Array:
    memory = aligned_empty(layout.shape, layout.dtype)
    if memory.size == 0:
        return memory
    return np.ndarray(
        layout.shape, layout.dtype, memory.reshape(-1).view(np.uint8), 0, layout.strides
    )


class CacheEntry:
    """Compiled code, as the cache and the guards see it. It keeps no array alive."""

    call: Callable[..., Any]  # as an Executable's
    is_piecewise = False  # whether it is the end of one call, which ran in pieces
    effects: Sequence[Callable[[Sequence[Any]], None]] = ()  # log calls, given the call's floats

    def __init__(
        self, tree: TreeDef, numbers: NumberProgram, options: Options, written: Written
    ) -> None:
        self.tree, self.numbers, self.options, self.written = tree, numbers, options, written
        self.lifetimes: frozenset[int] = frozenset()  # it leaves the cache when one of them ends
        self.last_used = self.uses = 0
        self.is_kept = True
        self.is_held = False  # by a warm-up, so that it stays in the cache for all its lifetimes
        self.exact_values: tuple[Any, ...] = ()  # of the floats that are part of its key
        self.guards: dict[object, Any] = {}  # see guards.py

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it takes, apart from kernels and constants."""
        raise NotImplementedError

    def run(self, inputs: Sequence[Any], outs: Sequence[Any] | None) -> list[Any] | None:
        """`inputs` are the arrays and then the floats. It gives None if it declines them."""
        raise NotImplementedError

    def run_overlapping(self, inputs: Sequence[Any], outs: Sequence[Any]) -> Any:
        """Runs a call whose outputs may overlap its inputs, or gives None."""

    take = staticmethod(as_ndarray)  # makes of another library's array what `call` takes

    def converter(self, first: Any) -> Callable[[Any], Any] | None:
        """What turns a result of `call` into the kind of the array `first`, if anything must."""
        return None if first is None else result_converter(first)

    def nested(self, results: Sequence[Any], first: Any = None, given: Sequence[Any] = ()) -> Any:
        """The results as the pytree that the function returned, in the library of the array
        `first`. `given` are the call's own arrays, if it writes to any."""
        if first is not None and type(first) is not np.ndarray:
            convert = result_converter(first)
            results = results if convert is None else list(map(convert, results))
        return results[0] if self.tree.kind is None else self.tree.unflatten(iter(results), given)


class Compiled(CacheEntry):
    """A trace and its executables: one for each way to pass outputs."""

    def __init__(self, trace: Trace, options: Options, outs: Sequence[Any] | None) -> None:
        super().__init__(trace.tree, trace.numbers, options, trace.written)
        self.settings = settings_of(options)
        self.trace = trace._replace(graph=final_graph(trace.graph, self.settings.target))
        self._outs = None if outs is None else tuple(map(Layout.of, outs))
        self._variants: dict[tuple[bool, bool], Variant] = {}
        self.main = self.variant(allocates=outs is None)
        self.call = self.main.call

    @property
    def nbytes(self) -> int:
        stages = sum(len(variant.program.items) for variant in self._variants.copy().values())
        return stages * _BYTES_PER_STAGE + len(self.trace.graph.flow.nodes) * _BYTES_PER_NODE

    def variant(self, *, allocates: bool = False, buffered: bool = False) -> Variant:
        """Builds an executable on first use. A `buffered` one lets outputs overlap inputs."""
        key = (allocates and self._outs is not None, buffered)
        if key not in self._variants:
            with compile_lock:
                self._variants[key] = self._built(*key)
        return self._variants[key]

    def run(self, inputs: Sequence[Any], outs: Sequence[Any] | None) -> list[Any]:
        if outs is None:
            variant: Any = self.variant(allocates=True)
            if (result := variant.call(*inputs)) is None:
                self.written.check_apart(inputs)
                result = variant.executable.call_apart(*inputs)
        elif (result := self.main.call(*inputs, *outs)) is None:
            result = self.run_overlapping(inputs, outs)
        if result is NotImplemented:
            self.written.check_writable(inputs)
        return _listed(result)

    def run_overlapping(self, inputs: Sequence[Any], outs: Sequence[Any]) -> Any:
        """Runs a call whose outputs may overlap its inputs, if need be by way of temporaries."""
        variant = self.variant_for(inputs, outs)
        is_checked = variant is self.main or self.trace.graph.written
        if is_checked and isinstance(variant.executable, Executable):
            return variant.executable.call_apart(*inputs, *outs)
        return variant.call(*inputs, *outs)

    def variant_for(self, inputs: Sequence[Any], outs: Sequence[Any]) -> Variant:
        """The variant that `run` would use on these very arrays."""
        check_outs_apart(outs)
        self.written.check_apart(inputs)
        arguments = [*inputs, *outs]
        for index, output in meeting_pairs(arguments, len(inputs)):
            is_same = arguments[index].ctypes.data == arguments[output].ctypes.data
            if not is_same or (output, index) not in self.main.program.in_place:
                return self.variant(buffered=True)
        return self.main

    def allocated(self, inputs: Sequence[Any]) -> list[Any]:
        """New arrays for the results."""
        return list(map(allocated, self.main.program.outputs))

    def _built(self, allocates: bool, buffered: bool) -> Variant:
        outs = self.main.program.outputs if buffered else None if allocates else self._outs
        link = partial(self._link, allocates, buffered)
        return build(self.trace.graph, self.settings, outs, link, buffered=buffered)

    def _link(self, allocates: bool, buffered: bool, program: Program) -> Executable:
        graph = self.trace.graph
        return Executable(
            steps_of(program.items),
            self.settings.target,
            [*graph.arrays, *(FloatArgument(node.dtype) for node in graph.flow.parameters)],
            self._with_types_of_outs(program.outputs),
            in_place=program.in_place,
            writes=graph.writes,
            check_overlap=not buffered,
            flush_denormals=self.options.flush_denormals,
        )

    def _with_types_of_outs(self, outputs: Sequence[Layout]) -> list[Layout]:
        """For an `out` of the other byte order, the graph ends by swapping bytes, as integers."""
        pairs = zip(outputs, self._outs or outputs, strict=True)
        return [layout._replace(dtype=out.dtype) for layout, out in pairs]


class Lean(CacheEntry):
    """What a call without `out` needs of a Compiled: not its trace, and not its stages."""

    def __init__(self, compiled: Compiled) -> None:
        super().__init__(compiled.tree, compiled.numbers, compiled.options, compiled.written)
        self.call, self.exact_values = compiled.call, compiled.exact_values
        self._folded = compiled.main.program.folded  # kept alive, so other plans can share them
        self._stages = len(compiled.main.program.items)

    @property
    def nbytes(self) -> int:
        return self._stages * _BYTES_PER_LEAN_STAGE

    def run(self, inputs: Sequence[Any], outs: Sequence[Any] | None) -> list[Any]:
        return _listed(self.call(*inputs))


def _listed(result: Any) -> list[Any]:
    if result is NotImplemented:
        raise ArgumentError("an array's shape or type changed during the call")
    return list(result) if type(result) is tuple else [result]
