"""A graph as a tree of levels, each with its loops, and what of them is needed."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from lanewise.graph.nodes import SEVERAL, VIEWS, Node, NodeKind
from lanewise.graph.records import UpdateSlice
from lanewise.graph.rounds import is_ragged
from lanewise.graph.spans import Span, whole
from lanewise.schedule.rolling.body import Body, IrregularError
from lanewise.schedule.rolling.choice import choose_bodies
from lanewise.schedule.rolling.limits import SHORTEST_RUN
from lanewise.schedule.rolling.periods import long_runs
from lanewise.schedule.rolling.tokens import Spelling
from lanewise.schedule.strides import base_of
from lanewise.schedule.superseded import piece_of

_FEW = 8  # results, or parts of a join; more are likely a loop's
_MOST_PIECES = 4  # of one value, that are collected in place of all of it


class Tree:
    """What the levels of one graph share."""

    def __init__(self, arguments: Mapping[Node, int]) -> None:
        self.arguments, self.spelling = arguments, Spelling()
        self.levels: dict[Node, Level] = {}  # of the nodes that rolling makes
        self.stacks: set[Node] = set()
        self.root: Level

    def level_of(self, node: Node) -> Level:
        return self.levels.get(node) or self.root

    def demand(self, nodes: Iterable[Node]) -> None:
        """Notes that something that is needed reads these."""
        pending = list(nodes)
        for node in pending:
            base = base_of(node)
            level = self.level_of(base)
            at = level.index.get(base)
            if at is not None:
                level.needed.add(base)
                if (loop := level.loop_at(at)) is not None:
                    loop.asked.setdefault(at, {})[self._piece(node, level)] = None
            elif base in self.stacks:
                self.stacks.remove(base)
                pending += base.inputs

    def place_stack(self, stack: Node) -> None:
        """It is made once, at the outermost level that has all its parts."""
        for part in stack.inputs:
            self.levels[part] = self.level_of(part.inputs[0])
        self.levels[stack] = max(map(self.level_of, stack.inputs), key=lambda level: level.depth)
        self.stacks.add(stack)

    def _piece(self, node: Node, level: Level) -> Node:
        return piece_of(node, lambda view: self.level_of(view) is level)


class Level:
    """The whole graph, or a loop's body. From its results back, it finds what is needed."""

    def __init__(self, tree: Tree, nodes: Sequence[Node], depth: int) -> None:
        self.tree, self.depth = tree, depth
        self.statements, self._tokens = tree.spelling.read(nodes)
        self.index = {node: at for at, node in enumerate(self.statements)}
        self.needed: set[Node] = set()
        self.checks: list[Node] = []
        self.loops: list[RolledLoop] = []
        self._starts: list[int] = []
        self._in_runs = bytearray(len(self.statements))

    def argument_of(self, number: Node) -> int:
        return self.tree.arguments[number]

    def is_in_a_run(self, node: Node) -> bool:
        return node in self.index and bool(self._in_runs[self.index[node]])

    def loop_at(self, at: int) -> RolledLoop | None:
        found = bisect_right(self._starts, at) - 1
        return self.loops[found] if found >= 0 and at < self.loops[found].body.run.stop else None

    def find_loops(self, results: Sequence[Node], checks: Sequence[Node]) -> None:
        self.checks = list(checks)
        if len(self.statements) < SHORTEST_RUN:
            return
        exact, loose = self._tokens, self.tree.spelling.loosened(self._tokens)
        marks = self._marks(results)
        for tokens in (exact, loose):
            for at, mark in marks.items():
                tokens[at] += mark << 32
        runs = long_runs(exact)
        for start, stop, _ in runs:
            self._in_runs[start:stop] = b"\1" * (stop - start)
        self.loops = [RolledLoop(self, body) for body in choose_bodies(self, runs, exact, loose)]
        self._starts = [loop.body.run.start for loop in self.loops]

    def find_needed(self, results: Sequence[Node]) -> None:
        self.tree.demand([*results, *[node for node in self.checks if node not in self.index]])
        self.needed.update(self.checks)
        at = len(self.statements) - 1
        while at >= 0:
            loop = self.loop_at(at)
            if loop is None:
                if self.statements[at] in self.needed:
                    self.tree.demand(self.statements[at].inputs)
                at -= 1
            elif loop.close():
                at = loop.body.run.start - 1
            else:
                number = self.loops.index(loop)
                del self.loops[number], self._starts[number]

    def _marks(self, results: Sequence[Node]) -> dict[int, int]:
        """Rounds differ by what becomes of their values: a few snapshots make a loop of loops."""
        marks, index, end = Counter[int](), self.index, len(self.statements)
        for at, join in enumerate(self.statements):
            for part in join.inputs if join.kind is NodeKind.CONCATENATE else ():
                source = index.get(base_of(part), at)
                if source < at and (len(join.inputs) > _FEW or at - source > SHORTEST_RUN):
                    marks[source] += 1
        marks.update({index[node]: 1 << 10 for node in self.checks if node in index})
        for number, result in enumerate(results if self is self.tree.root else (), 1):
            source = index.get(base_of(result), end)
            if source < end and (len(results) > _FEW or end - source > SHORTEST_RUN):
                marks[source] = number << 11  # each is stored where it belongs
        return marks


class RolledLoop:
    def __init__(self, outer: Level, body: Body) -> None:
        self.outer, self.body = outer, body
        self.asked: dict[int, dict[Node, None]] = {}  # by statement, the pieces that are read later
        self.inner: Level | None = None  # if it is needed
        self.parameters = [state.parameter for state in body.states]
        self.results = [body.slots[state.slot] for state in body.states]
        # Where later nodes find a value: which result of the loop it is, or which row of one.
        self.places: dict[Node, tuple[int, int | None]] = {}
        self._collecting: dict[Node, list[Node]] = {}  # by the node of the body that they follow

    def close(self) -> bool:
        """Once all that follows it has made its demands. False if it cannot meet them."""
        tree, (start, stop, period), body = self.outer.tree, self.body.run, self.body
        checked = {self.outer.index.get(node, -1) for node in self.outer.checks}
        slots = sorted({(at - start) % period for at in checked if start <= at < stop})
        if not self.asked and not slots:
            return True
        nodes = body.nodes.copy()
        for number, state in enumerate(body.states):
            last = stop - period + state.slot
            self.places[self.outer.statements[last]] = number, None
            self.asked.pop(last, None)
        try:
            self._collect()
        except IrregularError:
            return False
        nodes = self.parameters[len(body.states) :] + [
            each for node in nodes for each in (node, *self._collecting.get(node, ()))
        ]
        for stack in body.stacks:
            tree.place_stack(stack)
        self.inner = Level(tree, nodes, self.outer.depth + 1)
        tree.levels |= dict.fromkeys(nodes, self.inner)
        self.inner.find_loops(self.results, [body.slots[slot] for slot in slots])
        self.inner.find_needed(self.results)
        tree.demand([state.first for state in body.states])
        return True

    def _collect(self) -> None:
        """Values that are read later, but not carried, go into the rows of an array per type."""
        columns = self._asked_columns()
        counts: Counter[object] = Counter()
        rows: dict[Node, int] = {}
        for _, _, piece in sorted(
            (t, number, piece) for number, (_, c) in enumerate(columns) for t, piece in c.items()
        ):
            if piece.dtype is SEVERAL or is_ragged(piece.shape):
                raise IrregularError
            rows[piece] = counts[piece.type]
            counts[piece.type] += 1
        numbers: dict[object, int] = {}
        last = self.body.run.count - 1
        spare = {piece.type for _, c in columns if last not in c for piece in c.values()}
        for slot, column in columns:
            piece = column[max(column)]
            if piece.type not in numbers:
                numbers[piece.type] = len(self.results)
                shape = (counts[piece.type] + (piece.type in spare), *piece.shape)
                self.parameters.append(self.body.add(NodeKind.PARAMETER, (), shape, piece.dtype))
                self.results.append(self.parameters[-1])
            self._store(slot, column, numbers[piece.type], rows)

    def _asked_columns(self) -> list[tuple[int, dict[int, Node]]]:
        """Slots, each with the pieces of it that are alike, by their round."""
        start, _, period = self.body.run
        slots: dict[int, dict[object, dict[int, Node]]] = {}
        for at, pieces in self.asked.items():
            round_, slot = divmod(at - start, period)
            seen: Counter[object] = Counter()
            for piece in pieces:
                form = self.outer.tree.spelling.form_of(piece)
                seen[form] += 1
                slots.setdefault(slot, {}).setdefault((form, seen[form]), {})[round_] = piece
        columns = []
        for slot, found in sorted(slots.items()):
            statements = self.outer.statements[start + slot : self.body.run.stop : period]
            if len(found) > _MOST_PIECES:
                found = {None: {t: statements[t] for column in found.values() for t in column}}
            columns += [(slot, column) for column in found.values()]
        return columns

    def _store(
        self, slot: int, column: Mapping[int, Node], number: int, rows: Mapping[Node, int]
    ) -> None:
        """A round whose piece is not read writes where a later one will, or to the spare row."""
        body, old, made = self.body, self.results[number], len(self.body.nodes)
        piece, row, pieces, places = column[max(column)], old.shape[0] - 1, [], []
        for round_ in reversed(range(body.run.count)):
            if round_ in column:
                piece, row = column[round_], rows[column[round_]]
                self.places[piece] = number, row
            pieces.append(piece)
            places.append(row)
        pieces.reverse()
        chain = []
        while pieces[0].kind in VIEWS:
            chain.append(pieces)
            pieces = [each.inputs[0] for each in pieces]
        value = body.slots[slot]
        if is_ragged(value.shape):
            raise IrregularError
        for views in reversed(chain):
            value = body.view(views, value)
        value = body.add(NodeKind.RESHAPE, [value], (1, *value.shape), value.dtype)
        region = Span(body.integer(places[::-1]), 1), *map(whole, piece.shape)
        new = body.add(NodeKind.OPERATION, [old, value], old.shape, old.dtype, UpdateSlice(region))
        self.results[number] = new
        self._collecting.setdefault(body.slots[slot], []).extend(body.nodes[made:])
