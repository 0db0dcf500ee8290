"""A stencil while it grows from its last sweep backwards: each producer is inlined, or is computed
for each tile into scratch, or is left in memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import islice, product

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import is_size, nominal, present, surely_equal
from lanewise.graph.nodes import Node
from lanewise.graph.stencils import Box, Patch, Position, Reach, Stencil, StencilSweep, identity
from lanewise.kernels.problem import Settings
from lanewise.kernels.stencil.tiles import VIA_SCRATCH
from lanewise.schedule.strides import base_of
from lanewise.schedule.tiling.candidates import volume
from lanewise.schedule.tiling.costs import round_trip
from lanewise.schedule.tiling.drafts import Buffered, ElementRead, PatchDraft
from lanewise.schedule.tiling.members import StencilMember
from lanewise.schedule.tiling.positions import shifted
from lanewise.schedule.tiling.reach import Demand, Footprint, footprint

_MOST_REPEATED = 2.5  # what neighbouring tiles compute together, over what there is
_LEAST_TILE = 32 << 10  # bytes
_UNCUT_ROW, _UNCUT_PLANES = 4096, 16  # tiles do not divide so few bytes, or so few planes
_NEAR = 16  # elements by which the shapes of results that share tiles may differ
# Limits that keep planning and compiling quick.
_MOST_INLINED, _MOST_TERMS, _MOST_SPLITS, _MOST_VARIANTS, _MOST_PATCHES = 48, 400, 81, 9, 600
_MOST_READS = 2500  # of a join, by all patches of a sweep


class SweepDraft:
    def __init__(
        self,
        member: StencilMember,
        results: Sequence[Node],
        buffers: Sequence[Node],
        reach: Sequence[Reach],
    ) -> None:
        self.member, self.results, self.buffers, self.reach = member, results, buffers, reach
        self.values = [*results, *buffers]
        self.patches: list[PatchDraft] = []
        self.repetition = 1.0

    def add(self, box: Box, position: Position) -> PatchDraft:
        self.patches.append(PatchDraft(box, [ElementRead(node, position) for node in self.values]))
        return self.patches[-1]


class Pipeline:
    def __init__(self, last: StencilMember, settings: Settings) -> None:
        self._last, self._target, self._threads = last, settings.target, settings.threads
        self._axes = _tiled_axes(last)
        self.sweeps: list[SweepDraft] = []  # the last first
        self.members: list[StencilMember] = []

    @property
    def patches(self) -> Iterator[PatchDraft]:
        return (patch for sweep in self.sweeps for patch in sweep.patches)

    @property
    def results(self) -> list[Node]:
        return [node for sweep in self.sweeps for node in sweep.results]

    @property
    def inputs(self) -> list[Node]:
        return list({read.node: None for patch in self.patches for read in patch.open})

    def add_result(self, member: StencilMember, kept: Sequence[Node]) -> bool:
        """Takes in a group that no sweep reads, if it has nearly the shape of the last."""
        last = self._last
        if member.order != last.order or len(member.tracts) > _MOST_SPLITS or not member.is_whole:
            return False
        if member.is_placed:
            return False
        gaps = [a - b for a, b in zip(member.shape, last.shape, strict=True)]
        if any(is_size(gap) or abs(gap) > _NEAR for gap in gaps):
            return False
        reach = [
            Reach(self._axes.index(axis), 1, 0, 0) if axis in self._axes else Reach(None, 0, 0, n)
            for axis, n in enumerate(member.shape)
        ]
        sweep = SweepDraft(member, kept, (), reach)
        sweep.add(_all_of(member), identity(len(reach)))
        self._start(sweep)
        return True

    def add_producer(self, member: StencilMember, kept: Sequence[Node], *, is_large: bool) -> bool:
        """Takes in a group that sweeps read. `kept` are its values that others need too."""
        reads = [
            (s, p, read) for s in self.sweeps for p in s.patches for read in p.reads_of(member)
        ]
        if not kept and self._inlines(member):
            self.members.append(member)
            return True
        if not is_large or (kept and not member.is_whole) or len(member.tracts) > _MOST_SPLITS:
            return False
        found = footprint(member.shape, [Demand(s.reach, p.box, r.position) for s, p, r in reads])
        if found is None or sum(1 for _ in self.patches) > _MOST_PATCHES:
            return False
        read = {read.node for _, _, read in reads}
        # Where tiles do not overlap, each writes its part of a result and reads it from there.
        direct = kept if _is_partition(found) else ()
        values = [n for n in member.values if (n in read or n in kept) and n not in direct]
        sweep = SweepDraft(member, direct, values, found.reach)
        sweep.repetition = self._repetition(member, found.reach)
        if not self._repays(sweep):
            return False
        for (_, patch, each), shifts in zip(reads, found.shifts, strict=True):
            patch.settle(each, Buffered(each.node, shifted(each.position, shifts)))
        if kept and not direct:
            self._copy_out(member, kept, found.reach)
        for box, position in _periods(member, found, is_kept=bool(kept)):
            sweep.add(box, position)
        self._start(sweep)
        return True

    def finish(self) -> Stencil:
        inputs, results = self.inputs, self.results
        buffers = [node for sweep in self.sweeps for node in sweep.buffers]
        read, written, buffered = (
            {node: number for number, node in enumerate(nodes, first)}
            for nodes, first in zip(
                (inputs, results, buffers), (0, len(inputs), len(inputs + results)), strict=True
            )
        )

        computed = written | buffered

        def finished(patch: PatchDraft) -> Patch:
            formula, reads = patch.formula()
            arrays = [(computed if type(each) is Buffered else read)[each.node] for each in reads]
            return Patch(
                patch.box, formula, tuple(zip(arrays, [r.position for r in reads], strict=True))
            )

        sweeps = [
            StencilSweep(
                (
                    *map(written.__getitem__, sweep.results),
                    *map(buffered.__getitem__, sweep.buffers),
                ),
                tuple(sweep.reach),
                sweep.member.order,
                tuple(map(finished, sorted(sweep.patches, key=lambda patch: -patch.volume))),
            )
            for sweep in reversed(self.sweeps)
        ]
        types = [tuple([node.type for node in nodes]) for nodes in (results, buffers)]
        return Stencil(types[0], types[1], self._space(), tuple(sweeps))

    def _start(self, sweep: SweepDraft) -> None:
        member = sweep.member
        if member.tracts:
            sweep.patches = [each for patch in sweep.patches for each in patch.split(member)]
        else:
            for patch in sweep.patches:
                patch.inline(member)
        self.sweeps.append(sweep)
        self.members.append(member)

    def _copy_out(
        self, member: StencilMember, kept: Sequence[Node], reach: Sequence[Reach]
    ) -> None:
        """Each tile stores its own share of what it has in scratch."""
        own = [each if each.axis is None else _share(each) for each in reach]
        sweep = SweepDraft(member, kept, (), own)
        patch = sweep.add(_all_of(member), identity(len(own)))
        for read in patch.writes:
            patch.settle(read, Buffered(read.node, read.position))
        self.sweeps.append(sweep)

    def _inlines(self, member: StencilMember) -> bool:
        if member.tracts:
            return self._reads_through(member)
        readers = [(patch, copies) for patch in self.patches if (copies := patch.copies_of(member))]
        computed = 0
        for patch, copies in readers:
            terms = patch.terms + len(copies) * len(member.formula.terms)
            if patch.inlined + len(copies) > _MOST_INLINED or terms > _MOST_TERMS:
                return False
            computed += patch.volume * sum([member.cost_of(each) - 1 for each in copies.values()])
        if computed > volume(member.shape) * (member.cost + VIA_SCRATCH * len(member.values)):
            return False
        for patch, _ in readers:
            patch.inline(member)
        return True

    def _reads_through(self, join: StencilMember) -> bool:
        """Gives its readers separate patches for the edges, unless that takes too much code."""
        is_uniform = len({base_of(tract.node) for tract in join.tracts}) == 1
        split = {}
        for sweep in self.sweeps:
            patches: list[PatchDraft] = []
            is_varied, spent = False, 0
            for patch in sweep.patches:
                reads = len(patch.reads_of(join))
                most = min(_MOST_SPLITS, _MOST_READS // max(reads, 1))
                parts = list(islice(patch.split(join), most + 1)) if reads else [patch]
                patches += parts
                spent += reads * len(parts)
                if len(parts) > most or spent > _MOST_READS:
                    return False
                if len(parts) > 1 and patch.inlined and not is_uniform:
                    is_varied = True
                    if reads > 1:
                        return False
            if len(patches) > max(
                _MOST_VARIANTS if is_varied else _MOST_SPLITS, len(sweep.patches)
            ):
                return False
            split[sweep] = patches
        for sweep, patches in split.items():
            sweep.patches = patches
        return True

    def _repetition(self, member: StencilMember, reach: Sequence[Reach]) -> float:
        """How many times an element is computed, if a few buffers share half of the L2 cache."""
        element = sum(node.dtype.itemsize for node in member.values)
        element *= volume([each.high for each in reach if each.axis is None])
        share = volume(member.shape) * member.values[0].dtype.itemsize / (2 * self._threads)
        room, factor = min(self._target.l2_bytes / 6, max(share, _LEAST_TILE)) / element, 1.0
        tiled = [
            (reach[a], nominal(member.shape[a])) for a in member.order if reach[a].axis is not None
        ]
        for left, (each, size) in reversed(list(enumerate(tiled, 1))):
            longest = max(room ** (1 / left), 2048 / element if left == len(tiled) else 1, 1)
            room /= min(size, longest)
            if size > longest:
                factor *= 1 + present(each.high - each.low) / longest
        return factor

    def _repays(self, sweep: SweepDraft) -> bool:
        """Whether a way through memory costs more than the work that tiles would repeat."""
        member, repetition = sweep.member, sweep.repetition
        size = volume(member.shape)
        extra = (repetition - 1) * (member.cost + VIA_SCRATCH) * size
        for other in self.sweeps:
            work = sum(patch.volume * (patch.cost + VIA_SCRATCH) for patch in other.patches)
            extra += max(repetition - other.repetition, 0) * work / 2
        held = 2 * size * sweep.values[0].dtype.itemsize  # it, and what its reader writes
        saved = size * len(sweep.values) * round_trip(held, self._target)
        return repetition <= _MOST_REPEATED and extra <= saved

    def _space(self) -> Box:
        """So large that the tiles' shares cover every result."""
        spans: list[list[tuple[int, int]]] = [[] for _ in self._axes]
        for sweep in self.sweeps:
            for (axis, scale, low, _), size in zip(sweep.reach, sweep.member.shape, strict=True):
                if axis is not None and sweep.results:
                    spans[axis].append((-low // scale, ceil_div(size - low, scale)))
        return tuple([(min(a for a, _ in each), max(b for _, b in each)) for each in spans])


def _tiled_axes(member: StencilMember) -> list[int]:
    """From the outermost in. Short axes stay whole, so they may be read in any way."""
    axes, row, planes = list(member.order), member.values[0].dtype.itemsize, 1
    while len(axes) > 1 and not is_size(n := member.shape[axes[-1]]) and row * n <= _UNCUT_ROW:
        row *= member.shape[axes.pop()]
    for axis in axes[:-1]:
        if not is_size(n := member.shape[axis]) and planes * n <= _UNCUT_PLANES:
            planes *= n
            axes.remove(axis)
    return axes


def _all_of(member: StencilMember) -> Box:
    return tuple([(0, size) for size in member.shape])


def _is_partition(found: Footprint) -> bool:
    is_apart = all(r.axis is None or surely_equal([r.low], [r.high]) for r in found.reach)
    return is_apart and all(type(n) is int and not n for shifts in found.shifts for n in shifts)


def _share(reach: Reach) -> Reach:
    """A part of the reach such that neighbouring tiles do not overlap."""
    is_plain = not is_size(reach.low) and not is_size(reach.high)
    offset = min(max(reach.low, 0), reach.high) if is_plain else reach.low
    return reach._replace(low=offset, high=offset)


def _periods(
    member: StencilMember, found: Footprint, *, is_kept: bool
) -> Iterator[tuple[Box, Position]]:
    """The boxes of a buffer that are needed, each with its position in the array."""
    choices: list[Collection[tuple[tuple[int, int], int]]] = []
    for (first, stop), size in zip(found.needed, member.shape, strict=True):
        inside = (0, size) if is_kept else (max(first, 0), min(stop, size))
        spans = [((first, min(stop, 0)), size), (inside, 0), ((max(first, size), stop), -size)]
        choices.append([(span, shift) for span, shift in spans if span[0] < span[1]])
    for chosen in product(*choices):
        position = shifted(identity(len(chosen)), [shift for _, shift in chosen])
        yield tuple([span for span, _ in chosen]), position
