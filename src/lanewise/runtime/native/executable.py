"""Steps, compiled and bound, as one native call."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.runtime.cache.kernel_cache import compiled_kernel
from lanewise.runtime.memory.layouts import NO_WRITES, Expected, Layout, Writes
from lanewise.runtime.memory.views import Array
from lanewise.runtime.native.library import library
from lanewise.runtime.native.program import NativeProgram, Tables
from lanewise.runtime.steps import Jump, Step

if TYPE_CHECKING:
    from lanewise.targets.target import Target


class Executable:
    """`Argument(i)` is the i-th of the inputs followed by the outputs.

    `call(*inputs, *outputs)` runs the steps, and returns the output, or a tuple of any other
    number of them. `call(*inputs)` allocates the outputs, whose layouts must then have no gaps.
    Without running anything, it returns NotImplemented if an argument is not as expected or an
    output is read-only, and None if the extent of an output meets that of another argument,
    or there are too many arguments to compare in pairs.
    `in_place` lists the pairs (output, input), by Argument index, that may start at one address.
    The inputs that it `writes` to are checked as outputs are.
    `team` is the address of a BorrowedTeam, on which `call` runs.
    """

    def __init__(
        self,
        steps: Sequence[Step | Jump],
        target: Target,
        inputs: Sequence[Expected],
        outputs: Sequence[Layout],
        *,
        in_place: Container[tuple[int, int]] = (),
        writes: Writes = NO_WRITES,
        check_overlap: bool = True,
        flush_denormals: bool = False,
        team: int = 0,
    ) -> None:
        # The layers of a model share spec objects, whose hashes are slow to compute.
        working = {i: step for i, step in enumerate(steps) if isinstance(step, Step)}
        specs = {id(step.spec): step.spec for step in working.values()}
        by_spec = {key: compiled_kernel(spec, target) for key, spec in specs.items()}
        kernels = {i: by_spec[id(step.spec)] for i, step in working.items()}
        self.kernels, self._step_count = tuple(kernels.values()), len(steps)
        pairs = in_place if check_overlap else None
        self._tables = Tables(steps, kernels, tuple(inputs), tuple(outputs), pairs, writes)
        self._flush_denormals = flush_denormals
        self.workspace_bytes = self._tables.workspace.size  # temporaries and scratch
        self.call = library().entry_for(NativeProgram.of(self._tables, flush_denormals, team=team))

    @cached_property
    def call_apart(self) -> Callable[..., Any]:
        """As `call`, for arguments whose overlap the caller has checked."""
        return library().entry_for(
            NativeProgram.of(self._tables, self._flush_denormals, is_apart=True)
        )

    def bind(self, *arguments: Any, result: object) -> Callable[[], Any]:
        """A native callable that runs on these inputs and outputs, and returns `result`."""
        if len(arguments) != self._tables.fields["inputs"] + self._tables.fields["outputs"]:
            raise TypeError("bind takes every input and every output")
        program = NativeProgram.of(
            self._tables,
            self._flush_denormals,
            result=[result],
            is_apart=self._tables.needs_callers_check,
        )
        return partial(library().entry_for(program), *arguments)

    def profile(self, *arguments: Any) -> list[float]:
        """Runs like `call`, and gives the seconds of each step but the jumps, over all its runs."""
        times = np.zeros(self._step_count, np.int64)
        program = NativeProgram.of(
            self._tables,
            self._flush_denormals,
            timings=times.ctypes.data,
            is_apart=self._tables.needs_callers_check,
        )
        outcome = library().entry_for(program)(*arguments)
        if outcome is None or outcome is NotImplemented:
            raise ArgumentError("the arguments overlap, or are not those that were planned for")
        return [int(times[position]) * 1e-9 for position in self._tables.kernels]


def run_steps(steps: Sequence[Step | Jump], target: Target, arrays: Sequence[Array] = ()) -> None:
    """Runs steps now, `Argument(i)` being `arrays[i]`, with no check for overlap."""
    plain = [np.asarray(array) for array in arrays]
    Executable(steps, target, [Layout.of(array) for array in plain], ()).call(*plain)
