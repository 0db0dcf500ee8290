"""Steps and their arguments, written as the tables that the call entry (entry.ll) reads."""

from __future__ import annotations

import ctypes
import math
import operator
from array import array
from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.base.errors import (
    ArgumentError,
    Error,
    OutOfMemoryError,
    UnsupportedError,
    kernel_error,
)
from lanewise.base.sizes import least
from lanewise.runtime.memory.layouts import Address, Expected, Layout, Writes
from lanewise.runtime.memory.views import Argument, Moving, Stored, Temporary, View
from lanewise.runtime.native import records
from lanewise.runtime.native.library import library
from lanewise.runtime.native.workspace import Workspace, scratch_stride, step_threads
from lanewise.runtime.steps import Jump, RoundJump, Step, moving_buffers
from lanewise.runtime.system.cpu_count import MOST_THREADS

if TYPE_CHECKING:
    from lanewise.runtime.cache.kernel_cache import CompiledKernel

# A call whose arguments and steps name this few elements takes microseconds, and keeps the GIL:
# getting it back from another thread can take milliseconds.
TINY_ELEMENTS = 16384
ELEMENTS_PER_TASK = 256
_UNOBTAINABLE_BYTES = 1 << 62  # stands for any size that a word cannot hold
_MOST_PAIRS = 4096  # of arguments whose overlap the entry checks, one pair at a time
_WORD_MASK = (1 << 64) - 1
FALSE = View.stored(np.zeros((), bool))


class Tables:
    """The words that describe one executable to the call entry. It keeps their targets alive."""

    def __init__(
        self,
        steps: Sequence[Step | Jump],
        kernels: Mapping[int, CompiledKernel],
        inputs: Sequence[Expected],
        outputs: Sequence[Layout],
        in_place: Container[tuple[int, int]] | None,
        writes: Writes,
    ) -> None:
        """`kernels` are by their step's position. If `in_place` is None, outputs may overlap."""
        self.kernels, self.outputs = kernels, outputs
        # By the number of a step that can fail, what its messages may name.
        self.details = {
            i: scalar_arguments(steps[i]) for i, each in kernels.items() if each.failures
        }
        used = [_used_arguments(step, kernels.get(i)) for i, step in enumerate(steps)]
        self.workspace = Workspace(steps, used)
        self.threads = max((step_threads(s) for s in steps if isinstance(s, Step)), default=1)
        self._kept: list[object] = [inputs]
        self._elements = sum(math.prod(e.shape) for e in (*inputs, *outputs) if type(e) is Layout)
        self._moving = moving_buffers(steps)
        self.fields = {"inputs": len(inputs), "outputs": len(outputs), "moving": len(self._moving)}

        written = set(writes.written)
        words = [
            word for i, each in enumerate(inputs) for word in self._argument(each, i in written)
        ]
        words += [word for layout in outputs for word in self._argument(layout, True)]
        self._add_table("arguments", words)
        self.needs_callers_check = _has_many_pairs(inputs, outputs) or bool(writes.written)
        pairs = pair_records(inputs, outputs, in_place, writes)
        self._add_table("pairs", list(map(int, pairs)))
        words = []
        for i, step in enumerate(steps):
            words += self._jump(step) if isinstance(step, Jump) else self._step(step, kernels[i])
        self._add_table("steps", words)

        is_runnable = all(kernel.address for kernel in kernels.values())
        self.fields |= {
            # The pool is never ready for too many threads, so `make_ready` gets to refuse.
            "threads": self.threads if is_runnable else MOST_THREADS + 1,
            "workspace_bytes": min(self.workspace.size, _UNOBTAINABLE_BYTES),
            "scratch_offset": self.workspace.scratch_offset & _WORD_MASK,
            "keeps_gil": self.threads == 1 and self._elements <= TINY_ELEMENTS,
        }

    def _add_table(self, name: str, words: Sequence[int]) -> None:
        self.fields[name] = start = self._store(words)
        self.fields[f"{name}_end"] = start + len(words) * records.WORD

    def _store(self, words: Sequence[int]) -> int:
        table = array("Q", [word & _WORD_MASK for word in words])
        self._kept.append(table)
        return table.buffer_info()[0]

    def _argument(self, expected: Expected, is_output: bool) -> Sequence[int]:
        shape, strides = expected[:2] if isinstance(expected, Layout) else ((), ())
        axes = self._store([*map(int, shape), *map(int, strides)])
        return argument_record(
            expected, axes, axes + len(shape) * records.WORD, is_output=is_output
        )

    def _step(self, step: Step, kernel: CompiledKernel) -> Sequence[int]:
        self._elements += int(step.tasks) * ELEMENTS_PER_TASK
        return records.STEP.pack(
            kernel=kernel.address,
            words=self._words(step, kernel),
            tasks=int(step.tasks),
            threads=step_threads(step),
            scratch_stride=scratch_stride(step),
        )

    def _jump(self, jump: Jump) -> Sequence[int]:
        self._elements += TINY_ELEMENTS + 1  # a loop may run for any time
        words, kind = self._words(jump, None), jump_kind(jump)
        return records.STEP.pack(kernel=0, words=words, tasks=kind, threads=0, scratch_stride=0)

    def _words(self, step: Step | Jump, kernel: CompiledKernel | None) -> int:
        """The address of a new table of the step's parameters."""
        words: list[int] = []
        for value in step_parameters(step, kernel):
            words += self._pointer(value) if isinstance(value, View) else [operator.index(value)]
        return self._store(words)

    def _pointer(self, view: View) -> tuple[int, int]:
        buffer, offset = view.buffer, int(view.offset)
        self._elements += view.size
        if isinstance(buffer, Argument):
            if not 0 <= buffer.index < self.fields["inputs"] + self.fields["outputs"]:
                raise IndexError(f"a step names {buffer}, which the call does not have")
            return records.FIRST_ARGUMENT_BUFFER + buffer.index, offset
        if isinstance(buffer, Temporary):
            return records.WORKSPACE_BUFFER, self.workspace.offsets[buffer] + offset
        if isinstance(buffer, Moving):
            return self._moving[buffer], offset
        assert isinstance(buffer, Stored)
        stored = buffer.array
        self._kept.append(stored)
        return records.ABSOLUTE_BUFFER, stored.ctypes.data + offset


def jump_kind(jump: Jump) -> int:
    if isinstance(jump, RoundJump):
        return records.FIRST_ROUND if jump.is_first else records.NEXT_ROUND
    return records.BRANCH


def step_parameters(step: Step | Jump, kernel: CompiledKernel | None) -> list[Any]:
    """The views and integers that its words hold. A jump has no kernel."""
    if isinstance(step, RoundJump):
        advances = [field for advance in step.advances for field in advance]
        return [step.counter, step.to, step.count, len(step.advances), *advances]
    if isinstance(step, Jump):
        return [step.unless or FALSE, step.to]
    assert kernel is not None
    values = []
    for name, is_pointer in kernel.parameters:
        value = step.arguments[name]
        if not (type(value) is View if is_pointer else hasattr(value, "__index__")):
            raise TypeError(f"the parameter {name} of {kernel.name} is bound to {value!r}")
        values.append(value)
    return values


def argument_record(
    expected: Expected, shape: Any, strides: Any, *, is_output: bool
) -> Sequence[Any]:
    """`shape` and `strides` are the addresses of an array's."""
    if not isinstance(expected, Layout):
        kind = records.IS_ADDRESS
        if not isinstance(expected, Address):
            kind = {4: records.IS_F32, 8: records.IS_F64}[expected.dtype.itemsize]
        return records.ARGUMENT.pack(**dict.fromkeys(records.ARGUMENT.offsets, 0) | {"kind": kind})
    return records.ARGUMENT.pack(
        kind=records.IS_ARRAY,
        object=id(expected.dtype),
        ndim=len(expected.shape),
        shape=shape,
        strides=strides,
        bytes=least(math.prod(expected.shape) * expected.dtype.itemsize, _UNOBTAINABLE_BYTES),
        required_flags=records.WRITEABLE * is_output,
    )


def _used_arguments(step: Step | Jump, kernel: CompiledKernel | None) -> list[int | View]:
    names = step.arguments if kernel is None else [name for name, _ in kernel.parameters]
    return [step.arguments[name] for name in names]


def scalar_arguments(step: Step | Jump) -> dict[str, Any]:
    return {
        name: value.array() if isinstance(value, View) else value
        for name, value in step.arguments.items()
        if not isinstance(value, View) or (value.is_constant and not value.shape)
    }


def _has_many_pairs(inputs: Sequence[Expected], outputs: Sequence[Layout]) -> bool:
    return len(outputs) * (len(inputs) + len(outputs)) > _MOST_PAIRS


def pair_records(
    inputs: Sequence[Expected],
    outputs: Sequence[Layout],
    in_place: Container[tuple[int, int]] | None,
    writes: Writes,
) -> Sequence[int]:
    """Those of the written inputs, and then those of the outputs unless `in_place` is None."""
    arguments, words = (*inputs, *outputs), list[int]()

    @cache
    def extent(position: int) -> tuple[int, int]:
        each = arguments[position]
        return each.extent() if isinstance(each, Layout) else (0, 0)

    def add(first: int, second: int, may_coincide: Container[tuple[int, int]] = ()) -> None:
        (start, stop), (other_start, other_stop) = extent(first), extent(second)
        if start < stop and other_start < other_stop:
            above, below = other_start - stop, other_stop - start
            allowed = 0 if (first, second) in may_coincide else above
            fields = {"above": above, "below": below, "allowed": allowed}
            words.extend(records.PAIR.pack(first=first, second=second, **fields))

    written, read = writes
    if len(written) * (len(written) // 2 + len(read)) > _MOST_PAIRS:
        return _clash(0)
    for count, first in enumerate(written):
        for second in (*read, *written[:count]):
            add(first, second)
    if in_place is None:
        return words
    if _has_many_pairs(inputs, outputs):
        return [*words, *_clash(len(inputs))]
    for first in range(len(inputs), len(arguments)):
        for second in range(first):
            add(first, second, in_place)
    return words


def _clash(position: int) -> Sequence[int]:
    """A pair that always overlaps leaves the check to the caller, which can sort by address."""
    return records.PAIR.pack(first=position, second=position, above=-1, below=1, allowed=-1)


class NativeProgram(np.ndarray[Any, Any]):
    """The `self` of the call entry. As an array, its words are one load away from native code."""

    tables: Tables
    result: object

    @staticmethod
    def of(
        tables: Tables,
        flush_denormals: bool,
        result: Sequence[object] = (),
        timings: int = 0,
        is_apart: bool = False,
        team: int = 0,
    ) -> NativeProgram:
        """`result` may hold an object to return in place of the outputs, which must be given.
        If `is_apart`, the caller has checked for overlap."""
        native = library()
        words = records.PROGRAM.pack(
            pool=native.pool.address,
            flush_bits=native.flush_bits if flush_denormals else 0,
            result=id(result[0]) if result else 0,
            timings=timings,
            team=team,
            **tables.fields | ({"pairs_end": tables.fields["pairs"]} if is_apart else {}),
        )
        program = np.array(words, np.uint64).view(NativeProgram)
        program.tables, program.result = tables, result
        return program

    def make_ready(self, threads: int) -> None:
        for kernel in self.tables.kernels.values():
            if not kernel.address:
                raise UnsupportedError(
                    f"target is {kernel.target.name!r}, which this machine cannot run; "
                    "expected one that `lanewise info` lists under 'runs here'"
                )
        library().pool.start_threads(threads)

    def fail(self, status: int, step: int, program: int) -> None:
        """Raises the error for the status with which a call ended early."""
        tables = self.tables
        if status == records.NO_MEMORY:
            results = sum(math.prod(out.shape) * out.dtype.itemsize for out in tables.outputs)
            raise _out_of_memory(results, tables.workspace.size)
        raise_failure(status, program)
        number = (step - tables.fields["steps"]) // records.STEP.size
        message = tables.kernels[number].failures[status - 1]
        raise kernel_error(message.format(**tables.details[number]))


def raise_failure(status: int, program: int) -> None:
    """Raises the error for a status, unless it is a kernel's own."""
    if status == records.NO_MEMORY:
        field = {name: read_word(program + at) for name, at in records.PROGRAM.offsets.items()}
        first = field["arguments"] + records.ARGUMENT.offsets["bytes"]
        outputs = range(field["inputs"], field["inputs"] + field["outputs"])
        results = sum(read_word(first + i * records.ARGUMENT.size) for i in outputs)
        raise _out_of_memory(results, field["workspace_bytes"])
    if status == records.MISMATCH:
        raise ArgumentError(
            "a prepared array has changed its shape, strides or type, or has become read-only; "
            "expected only its contents to change"
        )
    if status == records.FORKED:
        raise Error("a signal handler forked during this call, which the child cannot finish")


def _out_of_memory(results: int, workspace: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"out of memory: the call needs {results:,} bytes for its results "
        f"and {workspace:,} for its workspace"
    )


def read_word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value
