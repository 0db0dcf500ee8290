"""Replaces groups that read each other through slices, joins and assignments by stencils."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from lanewise.graph.nodes import SEVERAL, Node, NodeKind
from lanewise.graph.origins import joined
from lanewise.graph.stencils import Stencil
from lanewise.schedule.fusion import Fusion, Group
from lanewise.schedule.strides import base_of
from lanewise.schedule.tiling.candidates import is_large, volume
from lanewise.schedule.tiling.members import Member, members_of
from lanewise.schedule.tiling.pipeline import Pipeline
from lanewise.schedule.tiling.traffic import is_faster
from lanewise.targets.target import Target

_MOST_GROUPS = 400  # that are looked at for one stencil
_MOST_TERMS = 2500  # in the different formulas of one kernel


class Tiler:
    def __init__(self, fusion: Fusion, roundings: Mapping[Node, str], target: Target) -> None:
        self._fusion, self._target = fusion, target
        self.members = members_of(fusion, roundings)
        self._results = {base_of(result) for result in fusion.flow.results}

    def tile(self, shared: Mapping[int, Node], boundary: int = -1) -> None:
        """`shared` has, by a result's position, the leaf that lies in the same memory. No stencil
        holds nodes from both sides of the position `boundary`."""
        results = self._fusion.flow.results
        replaced = [(leaf, base_of(results[at])) for at, leaf in shared.items()]
        pending, done, tried = list(self._fusion.schedule()), [], set[Group]()
        while pending:
            last = self.members.get(pending[-1])
            if last is not None and last.group not in tried and is_large(last.group):
                pipeline, before, after = self.grown(pending, boundary)
                tried.update(member.group for member in pipeline.members)
                if len(pipeline.members) > 1 and is_faster(pipeline, self._fusion, replaced):
                    stencil = pipeline.finish()
                    formulas = {
                        patch.formula for sweep in stencil.sweeps for patch in sweep.patches
                    }
                    if sum(len(formula.terms) for formula in formulas) <= _MOST_TERMS:
                        del pending[-len(pipeline.members) - len(before) - len(after) :]
                        pending += [*before[::-1], self._merged(pipeline, stencil), *after[::-1]]
                        continue
            done.append(pending.pop())
        self._fusion.groups = done[::-1]

    def grown(
        self, groups: Sequence[Group], boundary: int = -1
    ) -> tuple[Pipeline, list[Group], list[Group]]:
        """The pipeline that ends with the last of the groups. Also the others that were looked at,
        the latest first: those that must run before it, and the rest."""
        last = self.members[groups[-1]]
        pipeline, before, after = Pipeline(last, self._target), list[Group](), list[Group]()
        if not pipeline.add_result(last, last.values):
            return pipeline, before, after
        inside, seen = {last.group}, {last.group}
        early: set[Group] = set()  # those whose values must be in memory before it starts
        wanted = self._producers(pipeline, early)
        for group in reversed(groups[-_MOST_GROUPS:-1]):
            if all(each in seen or each in early or each not in self.members for each in wanted):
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
        return pipeline, before, after

    def _producers(self, pipeline: Pipeline, early: set[Group]) -> set[Group]:
        """The groups that it reads. Those that it reads through other than affine maps are early."""
        inputs, group_of = pipeline.inputs, self._fusion.group_of
        opaque = [base for node in inputs if (base := base_of(node)) is not node]
        early.update(group_of[base] for base in opaque if base in group_of)
        return {group_of[base] for base in map(base_of, inputs) if base in group_of}

    def _joins(
        self, pipeline: Pipeline, member: Member, inside: set[Group], wanted: Collection[Group]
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
