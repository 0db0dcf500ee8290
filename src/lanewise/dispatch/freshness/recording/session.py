"""One trace on recording stand-ins."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, NoReturn, Self

from lanewise.dispatch.freshness.disguises import call_only
from lanewise.dispatch.freshness.flattening import NODE, Tracing
from lanewise.dispatch.freshness.pytree import FunctionNode, Unpredictable
from lanewise.dispatch.freshness.reads import line_that_names
from lanewise.dispatch.freshness.recording.stand_ins import ListReader, StateReader
from lanewise.graph.nodes import refusal, users_line
from lanewise.graph.numbers import TracedFloat


class Session:
    def __init__(self, flat: Any, tracing: Tracing) -> None:
        """`flat` is the RecordingArguments."""
        self._flat, self._tracing, self._state = flat, tracing, tracing.graph.state
        self._readers: list[StateReader] = []
        self._lists: list[ListReader] = []
        self._functions: list[tuple[Any, int, str]] = []  # each with its number of attributes
        self.effects: list[Any] = []
        self.floats = len(flat.numbers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        changed = [reader.name for reader in self._lists if reader.is_changed()]
        changed += [name for copy, count, name in self._functions if len(vars(copy)) != count]
        if changed and not self._state.objection:
            self._state.objection = f"it changes {changed[0]}{self._line_of(changed[0])}"
        self._functions.clear()  # stand-ins form cycles, which would keep the arrays alive
        for reader in self._lists:
            reader.copy.clear()
        for each in self._readers:
            each.parts.clear()
            each.value = None
        self._tracing.rebuilt.clear()
        del self._flat, self._tracing

    def rebuilt(self, position: int, name: str, parts: Iterator[Any]) -> Any:
        """What the function gets for a node. The `parts` are made as they are taken."""
        node, value = self._flat.tokens[position][1], self._flat.values[position]
        made = self._tracing.rebuilt
        if position in self._flat.cycles:
            made[position] = call_only(value, lambda *a, **k: made[position](*a, **k), name)
        if not node.is_recorded:
            copy = node.rebuild(value, list(parts))
            if type(node) is FunctionNode:
                self._functions.append((copy, len(vars(copy)), name))
            return copy
        reader = node.reader(self, node, value, name, self._flat.notes[position])
        self._readers.append(reader)
        stand_in = made[position] = reader.stand_in()
        node.rebuild(stand_in, list(parts))
        if type(reader) is ListReader:
            reader.remember()
            self._lists.append(reader)
        return stand_in

    def learn(self, reader: StateReader, key: Hashable) -> Any:
        """The trace goes on, only to find all that it reads at once."""
        flat, node = self._flat, reader.node
        flat.learn(reader.note, key)
        name = node.label(key).replace("{name}", reader.name)
        self._state.objection = f"it reads ever more, such as {name}"
        if self._tracing.has_sizes:
            self.object_to("")
        known = len(flat.numbers)
        try:
            flat.add(node.part(reader.value, key), name, None, (reader.value,))
        except Unpredictable:
            self.object_to("")
        with self._tracing.graph:  # and not a loop's
            floats = [TracedFloat.added(self._state, each) for each in flat.numbers[known:]]
            return self._tracing.added(name, floats)

    def object_to(self, reason: str) -> NoReturn:
        has_line = "\n" in reason
        self._state.objection = self._state.objection or reason + ("" if has_line else users_line())
        raise refusal(f"a stand-in cannot serve: {reason}")

    def _line_of(self, name: str) -> str:
        word = name.partition("[")[0].rpartition(".")[2]
        nodes = [token[1] for token in self._flat.tokens if token[0] == NODE]
        codes = [node.code for node in nodes if type(node) is FunctionNode]
        return next(filter(None, (line_that_names(code, word) for code in codes)), "")
