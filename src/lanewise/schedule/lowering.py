"""From a traced graph to the steps of one native call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lanewise.graph.nodes import DType, Kind, Node
from lanewise.graph.snapshots import snapshot
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Operation, Settings
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Argument, Shape, Stored, View
from lanewise.runtime.steps import Step
from lanewise.schedule.formulas import group_formula, reduction_formula
from lanewise.schedule.fusion import Fusion, Group
from lanewise.schedule.placement import in_place_pairs, places_for, result_layout
from lanewise.schedule.stages import Stage, Stages, map_of, weight
from lanewise.schedule.strides import Frame, inverse, moved, spread, viewed

_REARRANGED = "a reshape that strides cannot express"


class Dataflow(NamedTuple):
    """A finished trace. Its arguments are the arrays, then the numbers, then the results."""

    nodes: list[Node]  # those that the results depend on, in order
    results: list[Node]
    arrays: list[Layout]
    numbers: list[Node]


class Program(NamedTuple):
    stages: list[Stage]
    steps: list[Step]
    outputs: list[Layout]
    in_place: list[tuple[int, int]]  # (result, array), by Argument index, that may be one array
    folded: list[Stored]  # what was computed from constants


def lower(
    flow: Dataflow, settings: Settings, outs: Sequence[Layout] | None, *, buffered: bool = False
) -> Program:
    """Chooses the results' layouts unless `outs` gives them.

    If `buffered`, no result is written before every argument has been read.
    """
    leaves = _leaf_views(flow)
    fusion = Fusion(flow.nodes, flow.results, leaves)
    if outs is None:
        outs = [result_layout(result, fusion, flow.arrays) for result in flow.results]
    first = len(flow.arrays) + len(flow.numbers)
    destinations = [
        View(Argument(first + i), 0, out.shape, out.strides, result.dtype)
        for i, (result, out) in enumerate(zip(flow.results, outs, strict=True))
    ]
    places = destinations
    if buffered:
        places = [View.temporary(view.shape, view.dtype) for view in destinations]
    operations = [n.attr for n in fusion.group_of if n.kind is Kind.OPERATION and not n.is_constant]
    stages = Stages(settings, max(map(weight, operations), default=0))
    lowering = _Lowering(
        fusion, leaves, places_for(flow.nodes, flow.results, places, fusion), stages
    )
    for group in fusion.schedule():
        lowering.add(group)
    for result, place in zip(flow.results, places, strict=True):
        stages.copy(lowering.view(result), place, "a result that is a view, an input or a constant")
    for place, destination in zip(places, destinations, strict=True):
        stages.copy(place, destination, "out overlaps an input")
    in_place = in_place_pairs(stages.stages, flow.arrays, outs, first)
    return Program(stages.stages, stages.steps, list(outs), in_place, stages.folded)


def _leaf_views(flow: Dataflow) -> dict[Node, View]:
    views = {
        node: View(Argument(len(flow.arrays) + i), 0, (), (), node.dtype)
        for i, node in enumerate(flow.numbers)
    }
    for node in flow.nodes:
        if node.kind is Kind.CONSTANT:
            views[node] = node.attr
        elif node.kind is Kind.ARRAY:
            strides = flow.arrays[node.attr].strides
            views[node] = View(Argument(node.attr), 0, node.shape, strides, node.dtype)
        elif node.kind is Kind.LITERAL:
            views[node] = _literal_view(node.attr, node.dtype)
        elif 0 in node.shape:
            views[node] = View.temporary(node.shape, node.dtype)
    return views


@lru_cache(maxsize=1024)
def _literal_view(data: bytes, dtype: DType) -> View:
    return snapshot(np.frombuffer(data, dtype).reshape(()), "a number")


class _Lowering:
    def __init__(
        self, fusion: Fusion, leaves: dict[Node, View], places: dict[Node, View], stages: Stages
    ) -> None:
        self._fusion, self._places, self._stages = fusion, places, stages
        self._views = dict(leaves)

    def view(self, node: Node) -> View:
        """The memory of a value whose group has been added, or of a view of one."""
        chain = []
        while node not in self._views:
            chain.append(node)
            node = node.inputs[0]
        view, natural = self._views[node], self._fusion.natural
        for node in reversed(chain):
            if view is natural[node.inputs[0]] and view.buffer is natural[node].buffer:
                view = natural[node]
            else:
                view = viewed(node, view) or self._reshaped(
                    view, node.shape, self._places.get(node)
                )
            self._views[node] = view
        return view

    def add(self, group: Group) -> None:
        if group.root is not None and group.root.kind is Kind.CONCATENATE:
            self._concatenate(group.root)
            return
        stored = [node for node in group.frames if node in self._fusion.stored]
        if not stored:  # a check, whose result nothing reads
            if self._stages.settings.target.is_gpu:
                return  # a GPU's kernels raise nothing
            stored = list(group.frames)[:1]
        formula, read = group_formula(group, stored)
        operands = tuple([self._operand(node, frame, group) for node, frame in read])
        operation, inputs = self._operation(group, stored[0].dtype)

        def plan(stages: Stages, outputs: list[View]) -> None:
            stages.add(operation, inputs, Post(formula, operands, tuple(outputs)))

        if group.is_constant:
            layouts = [View.temporary(group.shape, node.dtype, group.order) for node in stored]
            outputs = self._stages.fold((operation, inputs, formula, operands), layouts, plan)
        else:
            outputs = [self._output(node, group) for node in stored]
            plan(self._stages, outputs)
        for node, output in zip(stored, outputs, strict=True):
            self._views[node] = self._moved(output, group.frames[node])

    def _operation(self, group: Group, dtype: DType) -> tuple[Operation, tuple[View, ...]]:
        if group.root is None:
            return map_of(group.shape, dtype), ()
        operation, inputs = group.root.attr, self._fusion.inputs_of(group.root)
        region = self._fusion.regions.get(group.root)
        if region is not None and region.terms:
            pre, inputs = reduction_formula(region, inputs)
            operation = replace(operation, pre=pre)
        views = list(map(self.view, inputs))
        if frame := self._fusion.input_frames.get(group.root):
            views = [self._moved(spread(view, frame[0].before), frame) for view in views]
        return operation, tuple(views)

    def _operand(self, node: Node, frame: Frame, group: Group) -> View:
        shape = frame[-1].after if frame else group.shape
        return self._moved(spread(self.view(node), shape), inverse(frame))

    def _output(self, node: Node, group: Group) -> View:
        """Where the group writes a value: where it is wanted, if strides can reach there."""
        back = inverse(group.frames[node])
        wanted = node in self._places and moved(self._places[node], back)
        return (
            wanted
            or moved(self._fusion.natural[node], back)
            or View.temporary(group.shape, node.dtype, group.order)
        )

    def _moved(self, view: View, frame: Frame) -> View:
        for move in frame:
            view = moved(view, (move,)) or self._reshaped(view, move.after, None)
        return view

    def _reshaped(self, source: View, shape: Shape, place: View | None) -> View:
        def plan(stages: Stages, copies: list[View]) -> None:
            stages.copy(source, copies[0], _REARRANGED)

        copy = View.temporary(source.shape, source.dtype)
        if source.is_constant:
            (copy,) = self._stages.fold(source, [copy], plan)
        else:
            copy = (place and place.reshaped(source.shape)) or copy
            plan(self._stages, [copy])
        reshaped = copy.reshaped(shape)
        assert reshaped is not None
        return reshaped

    def _concatenate(self, node: Node) -> None:
        parts = tuple(map(self.view, node.inputs))

        def plan(stages: Stages, wholes: list[View]) -> None:
            start = 0
            for part in parts:
                length = part.shape[node.attr]
                stages.copy(part, wholes[0].sliced(node.attr, start, length), "a part of a join")
                start += length

        whole = self._places.get(node) or self._fusion.natural[node]
        if node.is_constant:
            (whole,) = self._stages.fold((node.attr, parts), [whole], plan)
        else:
            plan(self._stages, [whole])
        self._views[node] = whole
