"""Plans a stencil: its routines, and the table that says where they run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import round_up
from lanewise.base.sizes import estimate, is_size, present, surely_equal
from lanewise.graph.formula import Formula
from lanewise.graph.nodes import DType
from lanewise.graph.shaping import is_unit
from lanewise.graph.stencils import Patch, Position, Stencil, StencilSweep, identity
from lanewise.ir.types import stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.plan import plan_copy
from lanewise.kernels.map.tasks import box_step
from lanewise.kernels.map.vectors import choose_vectors
from lanewise.kernels.operands import Access, Operand
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.stencil.kernel import WORD, Routine, StencilSpec, shares_loads
from lanewise.kernels.stencil.tiles import NARROW, TileGrid, choose_tiles, place_buffers
from lanewise.kernels.tables import word_table
from lanewise.passes.strided_loads import small_step
from lanewise.runtime.memory.views import CACHE_LINE, View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

_LIGHT = 80  # instructions of a formula that has registers for four vectors at once
_LEAST_SHARE = 1 / 256  # of a sweep, for which a patch gets vector code of its own


class _Walk(NamedTuple):
    """How a kernel goes through an array, which it knows by its number."""

    array: int
    offset: int
    strides: Sequence[int]

    def at(self, position: Position, rank: int) -> _Walk:
        """With a stride for each of a reader's axes."""
        offset, strides = self.offset, [0] * rank
        for (start, axis, step), stride in zip(position, self.strides, strict=True):
            offset += start * stride
            if axis is not None:
                strides[axis] += step * stride
        return _Walk(self.array, offset, strides)


def _plan(problem: Problem[Stencil]) -> Plan:
    stencil, inputs = problem.operation, len(problem.inputs)
    outputs, copies = _dense_outputs(problem)
    views = [*problem.inputs, *outputs]
    tiling, pointers = choose_tiles(stencil, inputs, problem.settings), len(views)
    first = round_up(WORD * (pointers + len(stencil.buffers)), CACHE_LINE)
    buffers, scratch_bytes = place_buffers(stencil, inputs, tiling.longest, first)
    arrays = [_Walk(number, 0, view.strides) for number, view in enumerate(views)]
    words: list[int] = []
    for number in range(len(buffers)):
        sweep, (offset, strides) = buffers[number]
        moves = {each.axis: each.scale * n for each, n in zip(sweep.reach, strides, strict=True)}
        words += [offset, *[moves[axis] for axis in range(len(stencil.space))]]
        arrays.append(_Walk(pointers + number, 0, strides))
    writer = _TableWriter(arrays, tiling, problem.target)
    patches = writer.records(stencil.sweeps)
    spec = StencilSpec(tuple(writer.routines), pointers, len(stencil.space), writer.rank)
    arguments: dict[str, int | View] = {f"array{i}": view for i, view in enumerate(views)}
    arguments |= {f"origin{axis}": start for axis, (start, _) in enumerate(stencil.space)}
    arguments |= {"buffers": len(buffers), "patches": len(patches)}
    arguments["table"] = word_table(words + [word for record in patches for word in record])
    # Down an edge's column, a Zen 5 prefetches some 64 rows past the buffer. A margin keeps those
    # out of the next thread's scratch, which is slow to share between dies.
    margin = scratch_bytes if tiling.threads > 1 else 0
    step = box_step(spec, arguments, tiling.boxes, tiling.threads, scratch_bytes + margin)
    notes = _notes(stencil, tiling, step, len(patches), scratch_bytes)
    return Plan([step, *copies], notes + ["a result is copied to its layout"] * bool(copies))


def _dense_outputs(problem: Problem[Stencil]) -> tuple[list[View], list[Step]]:
    """Where the kernel writes, and the copies to the outputs whose rows are not dense."""
    outputs, copies = list(problem.post.outputs), list[Step]()
    for sweep in problem.operation.sweeps:
        for number in (array - len(problem.inputs) for array in sweep.writes):
            if number < len(outputs):
                view = outputs[number]
                inner = [axis for axis in sweep.order if not is_unit(view.shape[axis])][-1]
                if not surely_equal([view.strides[inner]], [view.dtype.itemsize]):
                    outputs[number] = View.temporary(view.shape, view.dtype, sweep.order)
                    copies += plan_copy(outputs[number], view, problem.settings).steps
    return outputs, copies


class _Loops(NamedTuple):
    """A patch with the order of its loops."""

    sweep: StencilSweep
    patch: Patch
    walks: list[_Walk]  # the operands and then the outputs
    axes: list[int]  # from the outermost in
    run: int  # the elements that one index along the last of those stands for
    column_strides: list[int]


class _TableWriter:
    def __init__(self, arrays: Sequence[_Walk], tiling: TileGrid, target: Target) -> None:
        self._arrays, self._tile, self._target = arrays, tiling.longest, target
        self.routines: dict[Routine, int] = {}
        self._vectorized: dict[Formula, list[Routine]] = {}
        self.rank = 2

    def records(self, sweeps: Sequence[StencilSweep]) -> list[list[int]]:
        nests = [self._loops(sweep, patch) for sweep in sweeps for patch in sweep.patches]
        self.rank = max(2, *(len(each.axes) for each in nests))
        # Large patches choose first, and small ones then share their code if they can.
        chosen = {id(each): self._routine(each) for each in sorted(nests, key=_share, reverse=True)}
        return [self._record(each, chosen[id(each)]) for each in nests]

    def _extent(self, loops: _Loops, axis: int) -> int:
        """About how much of the patch a tile has."""
        (start, stop), reach = loops.patch.box[axis], loops.sweep.reach[axis]
        size = max(present(stop - start), NARROW) if is_size(stop - start) else stop - start
        return size if reach.axis is None else min(size, self._tile[reach.axis] * reach.scale)

    def _loops(self, sweep: StencilSweep, patch: Patch) -> _Loops:
        rank = len(sweep.order)
        places = [*patch.reads, *[(array, identity(rank)) for array in sweep.writes]]
        walks = [self._arrays[array].at(position, rank) for array, position in places]
        axes, run = list(sweep.order), 1
        strides = [walk.strides[axes[-1]] for walk in walks]
        while len(axes) > 1 and sweep.reach[axes[-1]].axis is None:
            start, stop = patch.box[axes[-1]]
            outer = [walk.strides[axes[-2]] for walk in walks]
            if run == 1 and is_unit(stop - start):
                strides = outer
            elif is_size(stop - start) or not surely_equal(
                outer, [stride * run * (stop - start) for stride in strides]
            ):
                break
            axis, run = axes.pop(), run * (stop - start)
            walks = [w._replace(offset=w.offset + start * w.strides[axis]) for w in walks]
        return _Loops(sweep, patch, walks, axes, run, strides)

    def _routine(self, loops: _Loops) -> Routine | None:
        """The vector code for a patch, if it gets any."""
        formula, inputs = loops.patch.formula, len(loops.patch.reads)
        columns = self._extent(loops, loops.axes[-1]) * loops.run
        sizes = [formula.dtypes[output].itemsize for output in formula.outputs]
        if columns < NARROW or not surely_equal(loops.column_strides[inputs:], sizes):
            return None
        strides = zip(formula.inputs, loops.column_strides, strict=False)
        operands = tuple([_operand(dtype, stride) for dtype, stride in strides])
        anchors, known = (
            _anchors(loops.walks[:inputs], loops),
            self._vectorized.setdefault(formula, []),
        )
        for routine in known:
            if (
                routine.operands == operands
                and routine.lanes <= columns
                and _fits(routine, anchors)
            ):
                return routine
        if known and _share(loops) < _LEAST_SHARE and formula.terms:
            return None
        lanes, unroll = choose_vectors(formula, estimate(columns), self._target)
        if unroll > 1 and columns >= 16 * lanes:
            pairs = zip(operands, anchors, strict=True)
            is_shared = any(gap and shares_loads(each, self._target) for each, (_, gap) in pairs)
            is_light = formula_cost(formula) + inputs <= _LIGHT and columns >= 32 * lanes
            lanes *= 4 if is_shared and is_light else 2
        known.append(Routine(formula, lanes, operands, anchors))
        return known[-1]

    def _record(self, loops: _Loops, routine: Routine | None) -> list[int]:
        sweep, patch, walks, axes, run, column_strides = loops
        narrow = self.routines.setdefault(Routine(patch.formula), len(self.routines))
        columns = self._extent(loops, axes[-1]) * run
        if routine is None:
            longest = max(axes, key=lambda axis: self._extent(loops, axis))
            if run == 1 and columns < NARROW:
                axes = [*[axis for axis in axes if axis != longest], longest]
                column_strides = [walk.strides[longest] for walk in walks]
            words = [narrow, narrow, 1, run, 0, len(walks)]
        else:
            number = self.routines.setdefault(routine, len(self.routines))
            words = [
                number,
                narrow,
                routine.lanes,
                run,
                int(columns >= 6 * routine.lanes),
                len(walks),
            ]
        missing = self.rank - len(axes)
        words += [0, 0, 0, 1, 0, 1] * missing
        for axis in axes:
            reach = sweep.reach[axis]
            words += [reach.axis or 0, *reach[1:], *patch.box[axis]]
        for (array, offset, strides), column_stride in zip(walks, column_strides, strict=True):
            words += [
                array,
                offset,
                *[0] * missing,
                *[strides[axis] for axis in axes],
                column_stride,
            ]
        return words


def _share(loops: _Loops) -> float:
    """The patch's volume over that of its sweep's largest."""
    own, largest = (
        math.prod([max(present(stop - start), 1) for start, stop in patch.box])
        for patch in (loops.patch, loops.sweep.patches[0])
    )
    return own / largest


def _operand(dtype: DType, stride: int) -> Operand:
    type, size = stored_type(dtype), dtype.itemsize
    if is_size(stride) or stride not in (0, size):
        return Operand(type, Access.STRIDED, 0 if is_size(stride) else small_step(stride, size))
    return Operand(type, Access.DENSE if stride else Access.BROADCAST)


def _anchors(walks: Sequence[_Walk], loops: _Loops) -> tuple[tuple[int, int], ...]:
    """For each operand, the first that differs only in its column, and by how many bytes."""
    last, anchors = loops.axes[-1], list[tuple[int, int]]()
    for number, (array, position) in enumerate(loops.patch.reads):
        found = number, 0
        for other, (their_array, theirs) in enumerate(loops.patch.reads[:number]):
            gap = walks[number].offset - walks[other].offset if array == their_array else None
            if (
                gap is not None
                and not is_size(gap)
                and abs(gap) <= 4 * CACHE_LINE
                and all(
                    a[1:] == b[1:] and (a.axis == last or surely_equal(a[:1], b[:1]))
                    for a, b in zip(position, theirs, strict=True)
                )
            ):
                found = anchors[other][0], anchors[other][1] + gap
                break
        anchors.append(found)
    return tuple(anchors)


def _fits(routine: Routine, anchors: Sequence[tuple[int, int]]) -> bool:
    """Whether the operands that the routine takes to be neighbours are."""
    return all(
        anchors[own][0] == anchors[anchor][0] and anchors[own][1] - anchors[anchor][1] == gap
        for own, (anchor, gap) in enumerate(routine.anchors)
    )


def _notes(stencil: Stencil, tiling: TileGrid, step: Step, patches: int, scratch: int) -> list[str]:
    tile = " x ".join(map(str, tiling.boxes.box))
    notes = [
        with_tasks(f"{len(stencil.sweeps)} sweeps in {patches} patches, tiles of {tile}", step)
    ]
    kept = Counter(f"{dtype}{list(shape)}" for shape, dtype in stencil.buffers)
    if kept:
        listed = ", ".join(name if n == 1 else f"{n} x {name}" for name, n in kept.items())
        notes.append(
            f"computes {listed} for each tile, in {scratch:,} bytes of scratch, "
            "since it is read at several positions"
        )
    return notes


IMPLEMENTATIONS = (Implementation("stencil", _plan),)
