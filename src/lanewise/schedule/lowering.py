"""From fused groups to stages: gives every value that is stored its memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from lanewise.graph.control import Control, Loop, Repeat
from lanewise.graph.dataflow import CallGraph, Dataflow
from lanewise.graph.nodes import DType, Node, NodeKind
from lanewise.graph.operation import Operation
from lanewise.graph.records import Map, Normalize, Update
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.moving import home_of
from lanewise.runtime.memory.views import Argument, Shape, View
from lanewise.schedule.aliasing import InPlacePairs
from lanewise.schedule.copies import add_join, add_update
from lanewise.schedule.formulas import group_formula, reduction_formula, roundings_of
from lanewise.schedule.fusion import Fusion, Group
from lanewise.schedule.leaves import leaf_views
from lanewise.schedule.placement import complex_layout, own_layout, places_for, result_layout
from lanewise.schedule.requests import Requests
from lanewise.schedule.reuse import Reuse, place_of_value
from lanewise.schedule.stages import LoweredCall, Provenance
from lanewise.schedule.strides import (
    IndexMap,
    base_of,
    inverse,
    is_same_memory,
    moved,
    spread,
    viewed,
)
from lanewise.schedule.tiling.candidates import may_tile

# The results' layouts. Where an entry is None, any will do for whoever reads that result.
Outs: TypeAlias = Sequence[Layout | None] | None

_REARRANGED = "a reshape that strides cannot express"


def lower(
    call: CallGraph,
    fusion: Fusion,
    settings: Settings,
    given: Outs,
    buffered: bool,
    roundings: Mapping[Node, str],
) -> LoweredCall:
    """Chooses the results' layouts unless they are `given`.

    If `buffered`, no result is written before every argument has been read. `roundings` has those
    that an earlier form of the graph decided.
    """
    requests, count = Requests(settings), len(call.flow.results) - len(call.written)
    results = call.flow.results[:count]
    requests.roundings |= roundings
    if given is None:
        outs = [
            (complex_layout if i in call.paired else result_layout)(result, fusion, call.arrays)
            for i, result in enumerate(results)
        ]
    else:
        outs = [out or own_layout(node, fusion) for out, node in zip(given, results, strict=True)]
    first = len(call.arrays) + len(call.flow.parameters)
    destinations = [
        View(Argument(first + i), 0, *out.in_parts()[:2], result.dtype)
        for i, (result, out) in enumerate(zip(results, outs, strict=True))
    ]
    places = destinations
    if buffered:
        places = [View.temporary(view.shape, view.dtype) for view in destinations]
    written = [
        View(Argument(i), 0, *call.arrays[i].in_parts()[:2], new.dtype)
        for i, new in zip(call.written, call.flow.results[count:], strict=True)
    ]
    old = {node.attr: node for node in fusion.leaves if node.kind is NodeKind.ARRAY}
    shared = {at: old[i] for at, i in enumerate(call.written, count) if i in old}
    lowering = _Lowering(fusion, places + written, requests, shared)
    for result, place in zip(results, places, strict=True):
        requests.copy(
            lowering.view(result), place, "a result that is a view, an input or a constant"
        )
    lowering.store(call.flow.results[count:], written, written, "an argument's new value")
    for place, destination in zip(places, destinations, strict=True):
        requests.copy(place, destination, "out overlaps an input")
    in_place = InPlacePairs(
        requests.items, [*call.arrays, *[None] * len(call.flow.parameters), *outs]
    )
    return LoweredCall(requests.items, list(outs), in_place, requests.folded)


def _provenance(group: Group, fusion: Fusion) -> Provenance:
    nodes = [term for part in group.parts for term in part.region.terms]
    if group.root is not None:
        region = fusion.regions.get(group.root)
        nodes += [group.root, *(region.terms if region else ())]
    stored = [
        (node, *next(iter(readings.values())), len(readings))
        for node in group.index_maps
        if (readings := fusion.readings.get(node))
    ]
    return Provenance(nodes, stored)


def _add_control(
    requests: Requests, control: Control, inputs: list[View], outputs: list[View]
) -> None:
    if isinstance(control, Repeat):
        for first, state in zip(inputs[: control.carried], outputs, strict=False):
            requests.copy(first, state, "a loop's first state")
        from lanewise.schedule.tiling.time_steps import stretches  # most programs have no loop

        given = outputs + inputs[len(outputs) :]
        for block, count, boundary in stretches(
            control, given, requests.roundings, requests.settings
        ):
            with requests.repeated(count, outputs):
                _add_block(requests, block, given, outputs, boundary)
    elif isinstance(control, Loop):
        for first, state in zip(inputs, outputs, strict=False):
            requests.copy(first, state, "a loop's first state")
        test = requests.jump(unless=outputs[0])
        _add_block(requests, control.blocks[0], outputs + inputs[len(outputs) :], outputs)
        requests.jump(to=test)
        requests.land(test)
    else:
        test = requests.jump(unless=inputs[-1])
        _add_block(requests, control.blocks[0], inputs, outputs)
        leave = requests.jump()
        requests.land(test)
        _add_block(requests, control.blocks[1], inputs, outputs)
        requests.land(leave)


def _add_block(
    requests: Requests, block: Dataflow, inputs: list[View], outputs: list[View], boundary: int = -1
) -> None:
    """A loop's body or a branch. An output may be the same view as the input at its position.
    No stencil crosses the position `boundary`."""
    given = dict(zip(block.parameters, inputs, strict=False))
    shared = [i for i, (a, b) in enumerate(zip(given.values(), outputs, strict=False)) if a is b]
    fusion = Fusion(block, leaf_views(block, given), requests.settings.target.is_gpu)
    lowering = _Lowering(
        fusion, outputs, requests, {i: block.parameters[i] for i in shared}, boundary
    )
    overwritten = [outputs[i] for i in shared]
    lowering.store(block.results, outputs, overwritten, "a result of a loop's body or of a branch")


class _Lowering:
    """Adds the stages of one graph. Its results get their `outputs` where that needs no copy."""

    def __init__(
        self,
        fusion: Fusion,
        outputs: Sequence[View],
        requests: Requests,
        shared: Mapping[int, Node],
        boundary: int = -1,
    ) -> None:
        """`shared` has, by an output's position, the leaf that lies in the same memory."""
        self._fusion, self._requests, self._views = fusion, requests, dict(fusion.leaves)
        requests.roundings |= roundings_of(fusion.flow.nodes, requests.settings.strict_floats)
        self._roundings = requests.roundings
        if may_tile(fusion, requests.settings):
            from lanewise.schedule.tiling.grouping import Tiler

            Tiler(fusion, self._roundings, requests.settings).tile(shared, boundary)
        groups = list(fusion.schedule())
        self._reuse = Reuse(fusion, groups, set(shared.values()))
        self._places = places_for(fusion, outputs, shared, self._reuse)
        for group in groups:
            requests.provenance = _provenance(group, fusion)
            if group.root is None or group.is_fusible:
                self._add_fused(group)
            else:
                self._add_unfused(group.root)
        requests.provenance = Provenance()

    def view(self, node: Node) -> View:
        """The memory of a value whose group has been added, or of a view of one."""
        chain = []
        while node not in self._views:
            chain.append(node)
            node = node.inputs[0]
        view, default_view = self._views[node], self._fusion.default_view
        for node in reversed(chain):
            if view is default_view[node.inputs[0]] and view.buffer is default_view[node].buffer:
                view = default_view[node]
            else:
                view = viewed(node, view) or self._reshaped(
                    view, node.shape, self._places.get(node)
                )
            self._views[node] = view
        return view

    def store(
        self, results: Sequence[Node], outputs: Sequence[View], reused: Sequence[View], reason: str
    ) -> None:
        """Copies results to their outputs, of which the `reused` ones may hold other results."""
        overwritten, moves = set(map(home_of, reused)), []
        for result, output in zip(results, outputs, strict=True):
            view = self.view(result)
            if home_of(view) in overwritten and not is_same_memory(view, output):
                view = self._requests.set_aside(view, "a value that another takes the place of")
            moves.append((view, output))
        for view, output in moves:
            self._requests.copy(view, output, reason)

    def _add_fused(self, group: Group) -> None:
        stored = [node for node in group.index_maps if node in self._fusion.stored]
        if not stored:  # a check, whose result nothing reads
            stored = list(group.index_maps)[:1]
        formula, read = group_formula(group, stored, self._roundings)
        operands = tuple([self._operand(node, index_map, group) for node, index_map in read])
        operation, inputs = self._operation(group, stored[0].dtype)

        def add(requests: Requests, outputs: list[View]) -> None:
            requests.add(operation, inputs, Post(formula, operands, tuple(outputs)))

        if group.is_constant:
            layouts = [View.temporary(group.shape, node.dtype, group.order) for node in stored]
            outputs = self._requests.fold((operation, formula), inputs + operands, layouts, add)
        else:
            outputs = [self._output(node, group) for node in stored]
            add(self._requests, outputs)
            if isinstance(operation, Normalize) and self._requests.settings.target.is_gpu:
                self._join_prologue(group)
        for node, output in zip(stored, outputs, strict=True):
            self._views[node] = self._moved(output, group.index_maps[node])

    def _join_prologue(self, group: Group) -> None:
        from lanewise.schedule.prologues import join_prologue  # which CPUs do not need

        assert group.root is not None
        fusion, x = self._fusion, base_of(group.root.inputs[0])
        if (producer := fusion.group_of.get(x)) is not None and producer.root is None:
            is_result = x in map(base_of, fusion.flow.results)
            join_prologue(self._requests.items, len(fusion.readings[x]) == 1 and not is_result)

    def _operation(self, group: Group, dtype: DType) -> tuple[Operation, tuple[View, ...]]:
        if group.root is None:
            return Map(group.shape, dtype), ()
        operation, inputs = group.root.attr, self._fusion.inputs_of(group.root)
        region = self._fusion.regions.get(group.root)
        if region is not None and region.terms:
            pre, inputs = reduction_formula(region, inputs, self._roundings)
            operation = replace(operation, pre=pre)
        views = list(map(self.view, inputs))
        if index_map := self._fusion.input_index_maps.get(group.root):
            views = [self._moved(spread(view, index_map[0].before), index_map) for view in views]
        return operation, tuple(views)

    def _operand(self, node: Node, index_map: IndexMap, group: Group) -> View:
        shape = index_map[-1].after if index_map else group.shape
        return self._moved(spread(self.view(node), shape), inverse(index_map))

    def _output(self, node: Node, group: Group) -> View:
        """Where the group writes a value: where it is wanted, if strides can reach there."""
        back = inverse(group.index_maps[node])
        place = self._place(node)
        return (
            (place and moved(place, back))
            or moved(self._fusion.default_view[node], back)
            or View.temporary(group.shape, node.dtype, group.order)
        )

    def _place(self, node: Node) -> View | None:
        if (update := self._reuse.assigned.get(node)) is not None:
            return place_of_value(update, self.view(update.inputs[0]))
        return self._places.get(node)

    def _moved(self, view: View, index_map: IndexMap) -> View:
        for move in index_map:
            view = moved(view, (move,)) or self._reshaped(view, move.after, None)
        return view

    def _reshaped(self, source: View, shape: Shape, place: View | None) -> View:
        def add(requests: Requests, copies: list[View]) -> None:
            requests.copy(source, copies[0], _REARRANGED)

        copy = View.temporary(source.shape, source.dtype)
        if source.is_constant:
            (copy,) = self._requests.fold(_REARRANGED, [source], [copy], add)
        else:
            copy = (place and place.reshaped(source.shape)) or copy
            add(self._requests, [copy])
        reshaped = copy.reshaped(shape)
        assert reshaped is not None
        return reshaped

    def _add_unfused(self, root: Node) -> None:
        inputs, used = list(map(self.view, root.inputs)), self._fusion.results_of[root]
        is_join = root.kind is NodeKind.CONCATENATE
        types = [root.type] if is_join else root.attr.result_types(*[n.type for n in root.inputs])
        outputs = [View.temporary(*each) for each in types]
        for i in range(len(outputs)):
            if (root, i) in self._reuse.inputs:
                outputs[i] = inputs[i]
            elif i in used:
                outputs[i] = self._place(used[i]) or self._fusion.default_view[used[i]]

        def add(requests: Requests, outputs: list[View]) -> None:
            if is_join:
                add_join(requests, root.attr, inputs, outputs[0])
            elif isinstance(root.attr, Update):
                add_update(requests, root, inputs, outputs[0])
            elif isinstance(root.attr, Control):
                _add_control(requests, root.attr, inputs, outputs)
            else:
                requests.add(root.attr, inputs, Post.store(*outputs))

        if root.is_constant:
            outputs = self._requests.fold(root.attr, inputs, outputs, add)
        else:
            add(self._requests, outputs)
        self._views |= {node: outputs[i] for i, node in used.items()}
