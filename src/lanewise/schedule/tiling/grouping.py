"""Replaces groups that read each other through slices, joins and assignments by stencils."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.graph.nodes import SEVERAL, Node, NodeKind
from lanewise.graph.origins import joined
from lanewise.graph.stencils import Stencil
from lanewise.kernels.problem import Settings
from lanewise.schedule.fusion import Fusion, Group
from lanewise.schedule.strides import base_of
from lanewise.schedule.tiling.candidates import is_large, volume
from lanewise.schedule.tiling.gain import GainEstimate
from lanewise.schedule.tiling.members import StencilMember, members_of
from lanewise.schedule.tiling.pipeline import Pipeline

_MOST_GROUPS = 400  # that are looked at for one stencil
_FEW = 4  # of the last members of a refused stencil, which may still end one of their own
_MOST_TERMS = 2500  # in the different formulas of one kernel


class Growth(NamedTuple):
    """A pipeline, and the other groups that lie among its members, the latest first."""

    pipeline: Pipeline
    before: list[Group]  # those that it needs
    after: list[Group]


class Tiler:
    def __init__(self, fusion: Fusion, roundings: Mapping[Node, str], settings: Settings) -> None:
        self._fusion, self._settings = fusion, settings
        self.members = members_of(fusion, roundings)
        self._tried: set[Group] = set()
        self._results = {base_of(result) for result in fusion.flow.results}

    def tile(self, shared: Mapping[int, Node], boundary: int = -1) -> None:
        """`shared` has, by a result's position, the leaf that lies in the same memory. No stencil
        holds nodes from both sides of the position `boundary`."""
        results = self._fusion.flow.results
        # With a boundary, the second half reads what the first has made, and not those leaves.
        pairs = shared.items() if boundary < 0 else ()
        replaced = [(leaf, base_of(results[at])) for at, leaf in pairs]
        pending, done = list(self._fusion.schedule()), list[Group]()
        while pending:
            found = self.stencil_at(pending, replaced, boundary)
            if found is None:
                done.append(pending.pop())
            else:
                (pipeline, before, after), stencil = found
                del pending[-len(pipeline.members) - len(before) - len(after) :]
                pending += [*before[::-1], self._merged(pipeline, stencil), *after[::-1]]
        self._fusion.groups = done[::-1]

    def stencil_at(
        self, groups: Sequence[Group], replaced: Sequence[tuple[Node, Node]], boundary: int = -1
    ) -> tuple[Growth, Stencil] | None:
        """One that ends with the last of the groups, and gains. If none does, a shorter one may."""
        last, most = groups[-1], _MOST_GROUPS
        if last not in self.members or last in self._tried or not is_large(last):
            return None
        while most > 1:
            growth = self._grown(groups, most, boundary)
            pipeline = growth.pipeline
            if len(pipeline.members) < 2:
                break
            comparison = GainEstimate(pipeline, self._fusion, replaced, self._settings)
            if comparison.saves_traffic():
                stencil = pipeline.finish()
                formulas = {patch.formula for sweep in stencil.sweeps for patch in sweep.patches}
                is_short = sum(len(formula.terms) for formula in formulas) <= _MOST_TERMS
                if is_short and comparison.is_faster(stencil):
                    return growth, stencil
            # Each of them could end a stencil too, but trying all would take quadratic time.
            self._tried.update(member.group for member in pipeline.members[_FEW:-1])
            most = len(pipeline.members) // 2
        return None

    def _grown(self, groups: Sequence[Group], most: int, boundary: int) -> Growth:
        """With at most so many members."""
        last = self.members[groups[-1]]
        growth = Growth(Pipeline(last, self._settings), [], [])
        pipeline, before, after = growth
        if not pipeline.add_result(last, last.values):
            return growth
        inside, seen = {last.group}, {last.group}
        early: set[Group] = set()  # those whose values must be in memory before it starts
        wanted = self._producers(pipeline, early)
        for group in reversed(groups[-_MOST_GROUPS:-1]):
            hopeful = (each in self.members for each in wanted - seen - early)
            if len(inside) >= most or not any(hopeful):
                break
            seen.add(group)
            member = self.members.get(group)
            if (
                member is not None
                and group not in early
                and (member.position > boundary) == (last.position > boundary)
                and self._joins(pipeline, member, inside, wanted)
            ):
                inside.add(group)
                wanted = self._producers(pipeline, early)
            elif group in wanted or group in early:
                before.append(group)
                early.update(group.needs)
            else:
                after.append(group)
        return growth

    def _producers(self, pipeline: Pipeline, early: set[Group]) -> set[Group]:
        """The groups that it reads. Those that it reads through no affine map are early."""
        inputs, group_of = pipeline.inputs, self._fusion.group_of
        opaque = [base for node in inputs if (base := base_of(node)) is not node]
        early.update(group_of[base] for base in opaque if base in group_of)
        return {group_of[base] for base in map(base_of, inputs) if base in group_of}

    def _joins(
        self,
        pipeline: Pipeline,
        member: StencilMember,
        inside: set[Group],
        wanted: Collection[Group],
    ) -> bool:
        group, readings = member.group, self._fusion.readings
        kept = [
            node
            for node in member.values
            if node in self._results or not inside.issuperset(readings.get(node, ()))
        ]
        is_big = is_large(group) and 8 * volume(group.shape) >= volume(pipeline.members[0].shape)
        if group in wanted:
            # Small work is taken in only where it stands between large groups, as at a boundary.
            links = is_big or any(each in self.members for each in group.needs)
            return links and pipeline.add_producer(member, kept, is_large=is_big)
        if not kept:  # no element of it is read
            pipeline.members.append(member)
            return True
        shares = any(each in self.members and each in wanted for each in group.needs)
        return is_big and shares and pipeline.add_result(member, kept)

    def _merged(self, pipeline: Pipeline, stencil: Stencil) -> Group:
        """One group in the place of the members'."""
        fusion, inputs, results = self._fusion, pipeline.inputs, pipeline.results
        old = [member.group for member in pipeline.members][::-1]
        nodes = [term for group in old for part in group.parts for term in part.region.terms]
        nodes += [group.root for group in old if group.root is not None]
        nodes.sort(key=lambda node: node.position)
        origin = joined(node.origin for node in nodes)
        root = Node(
            NodeKind.OPERATION, tuple(inputs), (), SEVERAL, stencil, nodes[-1].position, origin
        )
        fusion.absorb(old, root, results)
        for group in old:
            del self.members[group]
        return fusion.group_of[root]
