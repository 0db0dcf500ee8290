"""A native call whose sizes are run-time values: the binder writes its tables for each call.

Stages that differ only in their buffers form a family, which has a list of blocks. Before the
families comes a block for the whole trace, with the arguments; after them, the program's record.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.base.algebra import Algebra
from lanewise.base.errors import kernel_error
from lanewise.base.frozen import NamedTuple
from lanewise.runtime.memory.layouts import NO_WRITES, Expected, Layout, Writes
from lanewise.runtime.memory.views import Argument, Array, SizeWords, Stored, Temporary, View
from lanewise.runtime.native import records
from lanewise.runtime.native.blocks import BinderBlock
from lanewise.runtime.native.directory import Directory
from lanewise.runtime.native.library import library
from lanewise.runtime.native.program import (
    ELEMENTS_PER_TASK,
    TINY_ELEMENTS,
    argument_record,
    jump_kind,
    pair_records,
    raise_failure,
    read_word,
    scalar_arguments,
    step_parameters,
)
from lanewise.runtime.native.records import HERE, MOST, OFFSET, SCALE, WORD, ZERO
from lanewise.runtime.native.workspace import padded, scratch_stride, step_threads
from lanewise.runtime.steps import Jump, Step

if TYPE_CHECKING:
    from lanewise.runtime.cache.kernel_cache import CompiledKernel


class Source(NamedTuple):
    """A symbol is the size or the stride of an argument's axis, divided by `unit`."""

    argument: int
    axis: int
    is_stride: bool = False
    unit: int = 1


class SharedSteps(NamedTuple):
    """Steps, and the members of a family that run them, each on its own buffers."""

    steps: Sequence[Step | Jump]
    kernels: Sequence[CompiledKernel | None]
    members: Mapping[int, Mapping[Any, Any]]  # by its number, a member's buffers for the steps'


class Signature(NamedTuple):
    """What the entry must know of a call. `Executable` explains the fields."""

    sources: Sequence[Source]
    inputs: Sequence[Expected]
    outputs: Sequence[Layout]
    in_place: Container[tuple[int, int]] | None  # None if outputs are never given
    flush_denormals: bool
    writes: Writes = NO_WRITES
    team: int = 0


class SharedBuffers(NamedTuple):
    """The buffers that the stages share."""

    offsets: Mapping[Temporary, int]  # in the workspace
    size: int
    values: Sequence[SizeWords]
    moving: Mapping[Any, int]  # by their index among the call's buffers


class SizedExecutable:
    """`call` is as that of an Executable. It also declines sizes that a family has no block for."""

    def __init__(
        self,
        algebra: Algebra,
        signature: Signature,
        memory: SharedBuffers,
        stages: Sequence[tuple[int, int]],
    ) -> None:
        """`stages` name a family and a member of it, in the order in which they run."""
        self._algebra, self._last = algebra, max((family for family, _ in stages), default=-1) + 2
        numbered = [(family + 1, member) for family, member in stages]
        self.directory = Directory(self._last + 1, signature.sources, numbered)
        self._plan = self.directory.record.view(NativePlan)
        self._kept: dict[int, object] = {0: (self.directory, signature.inputs, signature.outputs)}
        self._plan.kept, self._plan.failing = self._kept, {}
        self._add_first_and_last(signature, memory)
        self.call = library().binder_for(self._plan)

    def survey(self, rows: Array, draft: Directory | None = None) -> tuple[Array, list[int]]:
        """As the directory's, or a draft's of it, with the families numbered as in `stages`."""
        accepted, missing = (draft or self.directory).survey(rows)
        return accepted, [family - 1 for family in missing]

    def sketch(self, family: int, steps: Sequence[Step | Jump], draft: Directory) -> None:
        """Gives the draft the conditions that `add` would have, and so needs no kernels."""
        for step in steps:
            _Load.of(step)
        draft.add(family + 1, BinderBlock(self._algebra, self._first))

    def add(self, family: int, shares: Sequence[SharedSteps]) -> None:
        """A block for the sizes that meet the conditions of the algebra's present point."""
        loads = [[_Load.of(step) for step in share.steps] for share in shares]  # adds conditions
        block, count = BinderBlock(self._algebra, self._first), sum(len(s.members) for s in shares)
        block.add([0] * count * len(records.MEMBER.offsets))
        for share, load in zip(shares, loads, strict=True):
            words, pointers, links = self._steps(block, share, load)
            for number, buffers in share.members.items():
                start, own = len(block), words.copy()
                for position, buffer in pointers:
                    index, address, register = self._place(buffers.get(buffer, buffer))
                    own[position] = index
                    own[position + 2] += address
                    own[position + 3] |= register << 32
                for position in links:
                    own[position] += start * WORD
                block.template += own
                entry = (*block.address(start), *block.word(len(share.steps)))
                block.template[number * len(entry) : (number + 1) * len(entry)] = entry
        self.directory.add(family + 1, block)

    def _steps(
        self, block: BinderBlock, share: SharedSteps, loads: Sequence[_Load]
    ) -> tuple[list[int], list[tuple[int, Any]], list[int]]:
        """The template of the steps' records and words. Also where in it the buffers are still to
        be named, and where it points into itself."""
        heads: list[int] = []
        words: list[int] = []
        pointers, links, local_bytes = [], [], 0
        own: dict[Temporary, Any] = {}  # the offsets of the temporaries that no other stage sees
        first_word = len(share.steps) * len(records.STEP.offsets)
        for step, kernel, load in zip(share.steps, share.kernels, loads, strict=True):
            links.append(len(heads) + 2 * records.STEP.offsets["words"] // WORD)
            record = records.STEP.pack(
                kernel=block.word(kernel.address if kernel else 0),
                words=block.address(first_word + len(words) // 2),
                tasks=block.word(load.tasks),
                threads=block.word(load.threads),
                scratch_stride=block.word(load.scratch_stride),
            )
            heads += [half for entry in record for half in entry]
            for value in step_parameters(step, kernel):
                if type(value) is not View:
                    words += block.word(value)
                elif type(buffer := value.buffer) is Temporary and buffer not in self._places:
                    if buffer not in own:
                        own[buffer], local_bytes = local_bytes, local_bytes + padded(buffer.size)
                    offset = block.word(own[buffer] + value.offset, self._local_start)
                    words += (*block.word(records.WORKSPACE_BUFFER), *offset)
                elif type(buffer) is SizeWords and buffer not in self._places:
                    table = block.word(block.add(buffer.words) * WORD + value.offset, HERE)
                    words += (*block.word(records.ABSOLUTE_BUFFER), *table)
                else:
                    pointers.append((2 * first_word + len(words), buffer))
                    words += (0, 0, *block.word(value.offset))
            self._account(block, load, len(share.members))
            if kernel is not None:
                self._kept[id(kernel)] = kernel
                if kernel.failures:
                    self._note_failures(step, kernel)
        block.emit(MOST, self._local_bytes, block.register(local_bytes), to=self._local_bytes)
        return heads + words, pointers, links

    def _account(self, block: BinderBlock, load: _Load, members: int) -> None:
        scratch = block.register(load.threads * load.scratch_stride)
        block.emit(MOST, self._scratch_bytes, scratch, to=self._scratch_bytes)
        block.emit(MOST, self._threads, block.register(load.threads), to=self._threads)
        block.emit(SCALE, block.register(load.elements), self._elements, members, self._elements)

    def _note_failures(self, step: Step | Jump, kernel: CompiledKernel) -> None:
        scalars = self._plan.failing.setdefault(kernel.address, (kernel, {}))[1]
        for value in scalar_arguments(step).values():
            if type(value) is np.ndarray:
                scalars[value.ctypes.data] = value

    def _place(self, buffer: Any) -> tuple[int, int, int]:
        """The call's buffer that holds this one, and a constant and a register that give where."""
        if type(buffer) is Argument:
            return records.FIRST_ARGUMENT_BUFFER + buffer.index, 0, ZERO
        if buffer not in self._places:
            assert type(buffer) is Stored
            stored = self._kept[id(buffer.array)] = buffer.array
            self._places[buffer] = records.ABSOLUTE_BUFFER, stored.ctypes.data, ZERO
        return self._places[buffer]

    def _add_first_and_last(self, signature: Signature, memory: SharedBuffers) -> None:
        _, inputs, outputs, in_place, flushes, writes, team = signature
        pairs = pair_records(inputs, outputs, in_place, writes)
        first = self._first = BinderBlock(self._algebra)
        start = first.emit(OFFSET, HERE)
        self._places: dict[Any, tuple[int, int, int]] = {
            each: (records.WORKSPACE_BUFFER, 0, first.register(offset))
            for each, offset in memory.offsets.items()
        }
        self._places |= {each: (index, 0, ZERO) for each, index in memory.moving.items()}
        for value in memory.values:
            self._places[value] = records.ABSOLUTE_BUFFER, first.add(value.words) * WORD, start
        arguments: list[Any] = []
        for i, each in enumerate((*inputs, *outputs)):
            axes = first.add([*each.shape, *each.strides]) if type(each) is Layout else 0
            places = [first.address(axes + n * len(getattr(each, "shape", ()))) for n in (0, 1)]
            is_output = i >= len(inputs) or i in writes.written
            arguments += argument_record(each, *places, is_output=is_output)
        arguments_at, pairs_at = first.add(arguments), first.add(pairs)
        sizes = sum(math.prod(each.shape) for each in (*inputs, *outputs) if type(each) is Layout)
        self._local_start = first.register(memory.size)
        self._local_bytes, self._scratch_bytes = first.emit(OFFSET, ZERO), first.emit(OFFSET, ZERO)
        self._threads = first.emit(OFFSET, ZERO, number=1)
        self._elements = first.emit(OFFSET, first.register(sizes))

        last = BinderBlock(self._algebra, first)
        scratch_offset = last.emit(SCALE, self._local_bytes, self._local_start, 1)
        busy = last.emit(SCALE, self._threads, self._elements, TINY_ELEMENTS + 1)
        spare = last.emit(SCALE, busy, last.register(2 * TINY_ELEMENTS + 2), -1)
        native = library()
        fields: dict[str, Any] = dict.fromkeys(records.PROGRAM.offsets, 0) | {
            "pool": native.pool.address,
            "team": team,
            "inputs": len(inputs),
            "outputs": len(outputs),
            "moving": len(memory.moving),
            "arguments": last.address(arguments_at, start),
            "pairs": last.address(pairs_at, start),
            "pairs_end": last.address(pairs_at + len(pairs), start),
            "threads": last.word(0, self._threads),
            "workspace_bytes": last.word(
                0, last.emit(SCALE, self._scratch_bytes, scratch_offset, 1)
            ),
            "scratch_offset": last.word(0, scratch_offset),
            "keeps_gil": last.word(0, last.emit(MOST, spare, ZERO)),
            "flush_bits": native.flush_bits if flushes else 0,
        }
        last.add(records.PROGRAM.pack(**fields))
        self.directory.add(0, first)
        self.directory.add(self._last, last)


class _Load(NamedTuple):
    """What a step asks of the threads and of the workspace."""

    tasks: int
    threads: int
    scratch_stride: int
    elements: int

    @staticmethod
    def of(step: Step | Jump) -> _Load:
        if isinstance(step, Jump):
            return _Load(jump_kind(step), 0, 0, TINY_ELEMENTS + 1)
        named = sum(view.size for view in step.arguments.values() if type(view) is View)
        elements = named + step.tasks * ELEMENTS_PER_TASK
        return _Load(step.tasks, step_threads(step), scratch_stride(step), elements)


class NativePlan(np.ndarray[Any, Any]):
    """The `self` of the binder. It keeps alive all that its blocks point to."""

    kept: dict[int, object]
    # By their address, the kernels that can fail, and the scalars that their messages may name.
    failing: dict[int, tuple[CompiledKernel, dict[int, Array]]]

    def make_ready(self, threads: int) -> None:
        library().pool.start_threads(threads)

    def fail(self, status: int, step: int, program: int) -> None:
        """Raises the error for the status with which a call ended early."""
        raise_failure(status, program)
        kernel, scalars = self.failing[read_word(step + records.STEP.offsets["kernel"])]
        details, address = {}, read_word(step + records.STEP.offsets["words"])
        for name, is_pointer in kernel.parameters:
            word = read_word(address + is_pointer * WORD)
            details[name] = scalars.get(word) if is_pointer else word
            address += (1 + is_pointer) * WORD
        raise kernel_error(kernel.failures[status - 1].format(**details))
