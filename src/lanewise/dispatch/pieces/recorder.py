"""Runs what a trace has recorded since it was last cut, and notes that as a Cut.

A piece computes the values that are asked for, and all that the function still refers to. So later
pieces start from those, and what nothing refers to is freed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from lanewise.base.algebra import Algebra
from lanewise.base.errors import UnsupportedError
from lanewise.base.sizes import is_size, present, replaced_sizes
from lanewise.dispatch.borrowing import settle
from lanewise.dispatch.containers import Refill
from lanewise.dispatch.pieces.expressions import expression_of, value_at
from lanewise.dispatch.pieces.paths import Ending, Path
from lanewise.dispatch.pieces.piece import Excerpt, Piece
from lanewise.dispatch.pieces.steps import (
    Assumption,
    Cut,
    Decision,
    End,
    Launch,
    TableMaking,
    Values,
    first_on_device,
)
from lanewise.dispatch.writes import Writable, Written
from lanewise.graph.dtypes import is_inexact
from lanewise.graph.nodes import (
    VIEWS,
    Graph,
    HostTable,
    Node,
    NodeKind,
    current_graph,
    outside_trace,
    refusal,
    users_line,
)
from lanewise.graph.numbers import computed_number
from lanewise.graph.records import Update
from lanewise.ops.pytrees import TreeDef
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.layouts import Layout, Writes
from lanewise.runtime.memory.views import Array
from lanewise.targets.options import Options

_MOST_STEPS = 20_000
_FREE_STEPS = 64  # after these, a piece must be worth its call
_LEAST_WORK = 20_000  # elements, in the mean
_RECENT_SIZES = 8
COUNT_DEPTH = 3  # operations, through which a count is recognised in a later piece


class PathRecorder:
    """The path of one trace so far, and the values that its pieces have left."""

    def __init__(
        self,
        options: Options,
        arrays: Sequence[Any],
        layouts: Sequence[Layout] | None,
        graph: Graph,
        writable: Sequence[Writable],
        floats: int,
        *,
        is_trusted: bool = False,
        residence: Any = None,
    ) -> None:
        """The call reaches the `arrays`, and so many `floats`. The trace has `layouts` in their
        place if their sizes are run-time values. If it `is_trusted`, all its code is ours.
        A call on a GPU has a `residence`."""
        self._gpu, self._call_options = None, options
        if residence is not None:
            from lanewise.dispatch.pieces.gpu_piece import GpuPieces  # only GPU calls need it

            self._gpu = GpuPieces(options, residence.device)
            options = options._replace(target=None)  # for work on constants alone
        self._is_trusted = is_trusted
        self.graph, self._state, self._options = graph, graph.state, options
        self._arrays, self._given = arrays, (given := len(arrays))
        self._writable, self._floats = writable, floats
        sizes: list[Any] = [n for each in layouts or () for n in each.shape if is_size(n)]
        self._algebra = sizes[0].algebra if sizes else Algebra(is_public=not is_trusted)
        self._algebra.on_floats = computed_number
        symbols = list(self._algebra.point.values)
        self.values = Values(
            graph.state.arrays, graph.state.numbers, symbols, first_on_device(arrays)
        )
        self._known: dict[Node, int] = {}  # the positions of their arrays
        self._held: set[int] = set()  # the positions of the arrays that are not dropped yet
        self._seen = given  # how many arrays `_held` knows of
        self._read: set[int] = set()  # the given arrays that the steps have read
        self._checks = 0  # how many of the graph's have run
        self._writes = Writes()
        self._sizes: dict[Node, int] = {}
        self.path: Path = []
        self.work = self.operations = 0
        self.escape = ""  # why later calls cannot follow the path
        self.causes: dict[str, str] = {}  # of falling back, with the user's lines

    @property
    def symbols(self) -> list[int]:
        return self.values.symbols

    def ending(
        self,
        tree: TreeDef,
        results: Sequence[Node],
        effects: Sequence[Any],
        refills: Sequence[Refill],
    ) -> Ending:
        """`results` are the function's own, and then those of the `refills`."""
        self._begin()
        if not self._state.data_numbers.isdisjoint(self._state.fixed_numbers):
            self.escape = self.escape or "a value that Python reads"
        changed = [each for each in self._writable if each.is_changed()]
        places: list[int | None] = []
        for node in results:  # a piece's array is handed on as it is, but only once
            at = self.position(node)
            is_ours = at is not None and at >= self._given and at not in self._state.contents
            places.append(at if is_ours and at not in places else None)
        wanted = [node for node, at in zip(results, places, strict=True) if at is None]
        new = iter(range(len(self.values.arrays), len(self.values.arrays) + len(wanted)))
        end = End(tree, [next(new) if at is None else at for at in places], effects, refills)
        wanted += [each.new_value() for each in changed]
        launch = self._launch(wanted, [], [each.position for each in changed])
        self._writes = Writes()
        self.path.append((step := self._recorded(launch, end, "the results"), None))
        step.check(self.values)
        values = self.values._replace(arrays=list(self.values.arrays))
        values.numbers[:] = map(present, values.numbers)
        if launch is not None and not launch.symbols:
            with outside_trace():
                launch.piece.compiled([], [values.arrays[at] for at in launch.inputs])
        self._state.contents.clear()
        ending = Ending([step for step, _ in self.path], values, self._call_options)
        ending.is_trusted = self._is_trusted
        ending.causes, ending.path, ending.escape = self.causes, self.path, self.escape
        ending.is_light = self.work < self.operations * _LEAST_WORK
        return ending

    def close(self) -> None:
        self._algebra.on_floats = None

    def _add_table(self, table: HostTable) -> None:
        action = TableMaking(
            table._replace(arguments=replaced_sizes(table.arguments, expression_of))
        )
        self.path.append((self._recorded(None, action, "a table"), action.outcome(self.values)))

    def check_gradient(self, nodes: Sequence[Node], title: str) -> None:
        if self._state.differentiates and any(is_inexact(node.dtype) for node in nodes):
            raise refusal(
                f"{title} cannot be traced under grad or vjp, since it would lose the gradient"
            )

    def note_escape(self, reason: str) -> None:
        self.escape = self.escape or reason
        self.causes.setdefault(reason, users_line())

    def position(self, node: Node) -> Any:
        return node.attr if node.kind is NodeKind.ARRAY else self._known.get(node)

    def step(
        self, needed: Sequence[Node], action: Callable[[Sequence[int]], Any], title: str
    ) -> Hashable:
        """Cuts here, and gives the outcome of the `action` on the positions of the `needed`."""
        self._check_worth()
        self._begin()
        launch, first = None, len(self.values.arrays)
        wanted = [node for node in needed if self.position(node) is None]
        if wanted or self._checks < len(self.graph.checks):
            tensors = self._live_tensors()
            live = sorted({self._base(each.node) for each in tensors}, key=attrgetter("position"))
            wanted = [n for n in dict.fromkeys(wanted + live) if self.position(n) is None]
            launch = self._launch(wanted, [*needed, *live], [])
            self._known |= {node: at for at, node in enumerate(wanted, first)}
            for each in tensors:
                each.node = self._renewed(each.node, 0)
            recent = list(self._sizes.items())[-_RECENT_SIZES:]
            self._sizes = {self._on_renewed_inputs(n, COUNT_DEPTH): size for n, size in recent}
        at = list(map(self.position, needed))
        if any(i < first and self.values.arrays[i] is None for i in at):
            raise refusal(_LOST)
        self._read.update(i for i in at if i < self._given)
        step = self._recorded(launch, action(at), title)
        step.check(self.values)
        escape, self.escape = self.escape, self.escape or f"{title} raises an error"
        with outside_trace():
            if launch is not None:
                try:
                    launch.run(self.values)
                except Exception:
                    self._state.refusals += 1  # NumPy would have raised it at an earlier line
                    raise
            self.path.append((step._replace(action=Decision(0, no_outcome)), None))
            outcome: Hashable = step.action.outcome(self.values)  # type: ignore[union-attr]
        self.escape, self.path[-1] = escape, (step, outcome)
        return outcome

    def _begin(self) -> None:
        if not self._state.is_cut:
            arrays, tables = self.values.arrays, self._state.tables
            if tables and len(arrays) != self._given + len(tables):
                raise refusal("a table for run-time sizes cannot be traced in a piece")
            arrays[: self._given + len(tables)] = self._arrays
            while tables:
                self._add_table(tables.pop(0))
            self._state.is_cut = True
            self._state.check_growth = None  # the limit on operations holds for each piece

    def _check_worth(self) -> None:
        if current_graph() is not self.graph:
            raise refusal(
                "a loop's body or a branch cannot be traced if it needs a value's contents"
            )
        steps = len(self.path)
        is_too_often = self._state.falls_back and self.work < (steps - _FREE_STEPS) * _LEAST_WORK
        if is_too_often or steps >= _MOST_STEPS:
            self._state.refusals += 1
            reason = (
                "so often that NumPy is faster" if is_too_often else f"over {_MOST_STEPS:,} times"
            )
            raise UnsupportedError(f"it needs the contents of an array {reason}{users_line()}")

    def _live_tensors(self) -> list[Tensor]:
        """Those that stand for something that is computed on each call."""
        found = []
        for link in list(self._state.tensors.values()):
            tensor = link()
            if tensor is not None and tensor.graph is self.graph:
                with suppress(AttributeError):
                    node = object.__getattribute__(tensor, "node")  # which works nothing out
                    is_number = self._base(node).kind is NodeKind.NUMBER
                    found += [tensor] * (not (node.is_constant or is_number or 0 in node.shape))
        return found

    def _base(self, node: Node) -> Node:
        while node.kind in VIEWS and node not in self._known:
            node = node.inputs[0]
        return node

    def _renewed(self, node: Node, depth: int) -> Node:
        """The same value, from the pieces' arrays. It looks through views, and `depth` others."""
        if self._state.differentiates:  # the gradient needs to know how it came about
            return node
        if node in self._known:
            return self.graph.add(NodeKind.ARRAY, (), node.shape, node.dtype, self._known[node])
        return self._on_renewed_inputs(node, depth)

    def _on_renewed_inputs(self, node: Node, depth: int) -> Node:
        depth -= node.kind not in VIEWS
        if depth < 0 or not node.inputs:
            return node
        inputs = tuple([self._renewed(each, depth) for each in node.inputs])
        return self.graph.add(node.kind, inputs, node.shape, node.dtype, node.attr)

    def _launch(
        self, wanted: Sequence[Node], kept: Sequence[Node], written: Sequence[int]
    ) -> Launch | None:
        state, arrays = self._state, self.values.arrays
        checks, self._checks = self.graph.checks[self._checks :], len(self.graph.checks)
        settle(state)
        if not wanted and not checks:
            return None
        excerpt = Excerpt(wanted, checks, self._known, arrays, written)
        if not excerpt.has_all_inputs:
            raise refusal(_LOST)
        self._read.update(at for at in excerpt.inputs if at < self._given)
        nodes = [
            node for node in excerpt.graph.flow.nodes if node.inputs and node.kind not in VIEWS
        ]
        self.operations += len(nodes)
        self.work += sum(_work(node, [self.symbols[n] for n in excerpt.symbols]) for node in nodes)
        self._held.update(range(self._seen, len(arrays)))
        self._seen = len(arrays)
        may_drop = kept and not state.differentiates
        dropped = self._held.difference(map(self.position, kept)) if may_drop else set()
        self._held -= dropped
        self._known = {node: at for node, at in self._known.items() if at not in dropped}
        for at in dropped:
            state.contents.pop(at, None)
        inputs, floats, symbols = excerpt.inputs, excerpt.floats, excerpt.symbols
        return Launch(self._piece(excerpt), inputs, floats, symbols, sorted(dropped))

    def _piece(self, excerpt: Excerpt, *, is_fixed: bool = False) -> Piece:
        allows_inexact = self._state.allows_inexact and not self._options.strict_floats
        graph = excerpt.graph._replace(allows_inexact=allows_inexact)
        if self._gpu is not None and not is_fixed:
            return self._gpu.piece(graph, self._state.lifetimes)
        return Piece.of(graph, self._options, self._state.lifetimes)

    def _recorded(self, launch: Launch | None, action: Any, title: str) -> Cut:
        state, point = self._state, self._algebra.point
        numbers = [
            state.number_steps.get(at) or (expression_of(state.numbers[at]), None)
            for at in range(self._floats, len(state.numbers))
        ]
        self._floats = len(state.numbers)
        assumptions = [
            Assumption(expression_of(c.size), c.low, c.high, frozenset(c.excluded))
            for c in point.conditions.values()
        ]
        point.conditions.clear()
        written = tuple([each.position for each in self._writable if each.tensor.is_assigned])
        writes = Writes(written, tuple(sorted(self._read.difference(written))) if written else ())
        news, self._writes = Writes() if writes == self._writes else writes, writes
        return Cut(assumptions, numbers, Written(news, state.array_names), launch, action, title)


_LOST = "a value cannot be traced if only compiled code keeps it while another one is needed"


def no_outcome(array: Array) -> None:
    return None


def _work(node: Node, symbols: Sequence[int]) -> int:
    """The most elements that it reads or writes of one array."""
    nodes = node.inputs[1:] if isinstance(node.attr, Update) else (node, *node.inputs)
    return max(math.prod([value_at(n, symbols) for n in each.shape]) for each in nodes)
