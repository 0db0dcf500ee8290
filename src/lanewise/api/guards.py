"""The path of a repeated call: generated Python that checks what the inventory would, and runs.

The Executable itself checks the arrays, so a call on arrays alone reads none of their attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from lanewise.api import inventory
from lanewise.api.compiled import Compiled
from lanewise.api.forms import MISSING
from lanewise.api.inventory import Token
from lanewise.base.options import current_scope
from lanewise.graph.constant import Constant
from lanewise.graph.nodes import active_graph

# From the function, the arguments and the keywords to the result, or to None or NotImplemented.
Attempt: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
MOST_TOKENS = 2000


def never(*arguments: Any) -> None:
    return None


class Guard:
    def __init__(
        self,
        compiled: Compiled,
        tokens: Sequence[Token],
        positional: int,
        keywords: Sequence[str],
        outs: int | None,
    ) -> None:
        """The tokens are those of the arguments, of the keywords but `out`, and of any function.

        `outs` is the length of an `out` that is a tuple, 0 for one array, and None without one.
        """
        self._tokens: Iterator[Token] = iter(tokens)
        self._lines: list[str] = []
        self._arrays: list[str] = []
        self._numbers: list[tuple[str, type]] = []
        self._names: dict[str, Any] = {
            "scope": current_scope,
            "active": active_graph,
            "options": compiled.options,
            "call": compiled.main.call,
            "Constant": Constant,
            "MISSING": MISSING,
        }
        self._lines.append(f"[{', '.join(f'a{i}' for i in range(positional))}] = args")
        for i in range(positional):
            self._check(f"a{i}")
        for name in keywords:
            if name != "out":
                self._check(f"kwargs[{name!r}]")
        self._check("function")
        passed = [*self._arrays, *self._passed_numbers(compiled), *self._outs(outs, keywords)]
        keywords_differ = f"len(kwargs) != {len(keywords)}" if keywords else "kwargs"
        source = [
            "def attempt(function, args, kwargs):",
            f"    if scope().options is not options or {keywords_differ} or active(): return None",
            "    try:",
            *(f"        {line}" for line in self._lines),
            "    except Exception: return None",
            f"    return call({', '.join(passed)})",
        ]
        exec("\n".join(source), self._names)
        self.attempt: Attempt = self._names.pop("attempt")

    def disable(self) -> None:
        """Lets go of the executable, although dispatchers still hold `attempt`."""
        self._names.update(call=never, options=None)

    def _named(self, value: Any) -> str:
        name = f"k{len(self._names)}"
        self._names[name] = value
        return name

    def _require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return None")

    def _check(self, source: str) -> None:
        token = next(self._tokens, None)
        if token is None:
            return
        v = source
        if not source.isidentifier():
            v = f"v{len(self._lines)}"
            self._lines.append(f"{v} = {source}")
        if token[0] == inventory.ARRAY:
            self._arrays.append(v)
        elif token[0] == inventory.NUMBER:
            self._require(f"type({v}) is {self._named(token[1])}")
            self._numbers.append((v, token[1]))
        elif token[0] == inventory.CONSTANT:
            self._require(f"type({v}) is Constant and {v}.key == {self._named(token[1])}")
        elif token[0] == inventory.VALUE:
            kind, value = self._named(token[1]), self._named(token[2])
            self._require(f"{v} is {value} or (type({v}) is {kind} and {v} == {value})")
        else:
            self._require(token[1].condition.format(v=v, form=self._named(token[1])))
            for slot in token[1].slots:
                self._check(slot.source.format(v=v))

    def _passed_numbers(self, compiled: Compiled) -> list[str]:
        program, names = compiled.trace.numbers, [name for name, _ in self._numbers]
        for position, exact in compiled.exact_values:
            self._require(f"float({names[position]}).hex() == {exact!r}")
        if not program.tail and all(kind is float for _, kind in self._numbers):
            return [names[position] for position in program.passed]
        self._lines.append(f"numbers = {self._named(program)}([{', '.join(names)}])")
        return ["*numbers"]

    def _outs(self, count: int | None, keywords: Sequence[str]) -> list[str]:
        if "out" not in keywords:
            return []
        self._lines.append("out = kwargs['out']")
        if count is None:
            self._require("out is None")
            return []
        if count == 0:
            return ["out"]
        self._require(f"type(out) is tuple and len(out) == {count}")
        return ["*out"]
