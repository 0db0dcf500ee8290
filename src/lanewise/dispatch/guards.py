"""Guards: generated Python that recognises a repeated call and runs it, without the cache.

A guard compares a call with the flattened arguments of an earlier one. The native entry checks the
arrays, so a call on arrays alone reads none of their attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from lanewise.dispatch.calls import Call
from lanewise.dispatch.compiled import CacheEntry
from lanewise.dispatch.freshness import flattening
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.freshness.pytree import MISSING
from lanewise.graph.nodes import active_graph
from lanewise.graph.numbers import exact_text
from lanewise.ops.calls import given_outs
from lanewise.ops.constant import Constant
from lanewise.ops.pytrees import TreeDef
from lanewise.runtime.memory.tensors import mark_written
from lanewise.targets.options import current_scope

# From the function, the arguments and the keywords to the result, or to None or NotImplemented.
GuardedCall: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
MOST_TOKENS = 2000
_GUARDS_PER_HINT = 4
_MOST_HINTS = 1024
_MOST_IN_PAIRS = 12  # of objects that must differ; a set of their ids is faster for more
NOTHING = object()  # what a guard gives for a result that is None


def never(*arguments: Any) -> None:
    return None


class Guard:
    def __init__(
        self,
        compiled: CacheEntry,
        flat: FlatArguments,
        positional: int,
        named: Sequence[str],
        keywords: tuple[str, ...],
        out: Any,
    ) -> None:
        """`flat` holds the positional arguments, the `named` ones, and then any jit function.

        `keywords` are as the caller gave them, with `out`. A function may see their order.
        """
        self._tokens = enumerate(flat.tokens)
        self._variables: dict[int, str] = {}  # by the position of their token
        self._lines = [f"[{', '.join(f'a{i}' for i in range(positional))}] = args"]
        self._arrays: list[str] = []
        self._originals: list[str] = []  # the same, each in its own kind
        self._numbers: list[tuple[str, type]] = []
        self._names: dict[str, Any] = {
            "scope": current_scope,
            "active": active_graph,
            "options": compiled.options,
            "call": compiled.call,
            "overlapping": compiled.run_overlapping,
            "as_ndarray": compiled.take,
            "Constant": Constant,
            "MISSING": MISSING,
        }
        sources = [f"a{i}" for i in range(positional)]
        sources += [f"kwargs[{name!r}]" for name in named]
        for source in (*sources, "function"):
            self._check(source)
        self._check_identities(flat)
        inputs = [*self._arrays, *self._passed_numbers(compiled)]
        outs = self._outs(out) if "out" in keywords else []
        running = [f"result = call({', '.join(inputs + outs)})"]
        written = compiled.written.writes.written
        if not outs and not written:  # under `fallback`, the function gets to catch it
            running = [f"try: {running[0]}", "except IndexError: return None"]
        if outs and not written:
            overlapping = f"overlapping([{', '.join(inputs)}], [{', '.join(outs)}])"
            running.append(f"if result is None: result = {overlapping}")
        if compiled.effects:
            numbers = ", ".join(name for name, _ in self._numbers)
            running.append("if result is None or result is NotImplemented: return None")
            running += [f"{self._named(effect)}([{numbers}])" for effect in compiled.effects]
        originals = flat.originals() if written else []
        foreign = [self._originals[i] for i in written if type(originals[i]) is not np.ndarray]
        running += self._returning(compiled.tree, compiled.converter(flat.first), out, foreign)
        keywords_differ = f"len(kwargs) != {len(keywords)}" if keywords else "kwargs"
        if len(named) > 1:
            keywords_differ = f"tuple(kwargs) != {keywords!r}"
        lines = [
            "def attempt(function, args, kwargs):",
            f"    if scope().options is not options or {keywords_differ} or active(): return None",
            "    try:",
            *(f"        {line}" for line in self._lines),
            "    except Exception: return None",
            "    global used; used = True",
            *(f"    {line}" for line in running),
        ]
        exec("\n".join(lines), self._names)
        self.attempt: GuardedCall = self._names.pop("attempt")
        del self._tokens, self._lines

    def was_used(self) -> bool:
        """Whether it has served a call since this was last asked."""
        return bool(self._names.pop("used", False))

    def disable(self) -> None:
        """Lets go of the executable, although dispatchers still hold `attempt`."""
        self._names.update(call=never, overlapping=never, options=None)

    def _named(self, value: Any) -> str:
        name = f"k{len(self._names)}"
        self._names[name] = value
        return name

    def _require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return None")

    def _variable(self, source: str) -> str:
        if source.isidentifier():
            return source
        self._lines.append(f"v{len(self._lines)} = {source}")
        return f"v{len(self._lines) - 1}"

    def _as_ndarray(self, v: str, kind: type) -> str:
        if kind is np.ndarray:
            return v
        self._require(f"type({v}) is {self._named(kind)}")
        return self._variable(f"as_ndarray({v}, '')")

    def _check(self, source: str) -> None:
        position, token = next(self._tokens, (0, None))
        if token is None:
            return
        v = self._variables[position] = self._variable(source)
        if token[0] == flattening.ARRAY:
            self._originals.append(v)
            self._arrays.append(self._as_ndarray(v, token[4]))
        elif token[0] == flattening.AGAIN:
            self._require(f"{v} is {self._variables[token[1]]}")
        elif token[0] == flattening.NUMBER:
            self._require(f"type({v}) is {self._named(token[1])}")
            self._numbers.append((v, token[1]))
        elif token[0] == flattening.CONSTANT:
            self._require(f"type({v}) is Constant and {v}.key == {self._named(token[1])}")
        elif token[0] == flattening.VALUE:
            kind, value = self._named(token[1]), self._named(token[2])
            self._require(f"{v} is {value} or (type({v}) is {kind} and {v} == {value})")
        else:
            node = self._named(token[1])
            self._require(token[1].condition.format(v=v, node=node))
            for slot in token[1].slots:
                self._check(slot.source.format(v=v, node=node))

    def _check_identities(self, flat: FlatArguments) -> None:
        for position, first in flat.aliases():
            self._require(f"{self._variables[position]} is {self._variables[first]}")
        for group in flat.lookalikes():
            names = [self._variables[position] for position in group]
            if len(names) <= _MOST_IN_PAIRS:
                self._require(" and ".join(f"{a} is not {b}" for a, b in combinations(names, 2)))
            else:
                self._require(f"len({{{', '.join(f'id({v})' for v in names)}}}) == {len(names)}")

    def _passed_numbers(self, compiled: CacheEntry) -> list[str]:
        program, names = compiled.numbers, [name for name, _ in self._numbers]
        for position, exact in compiled.exact_values:
            self._require(f"{self._named(exact_text)}({names[position]}) == {exact!r}")
        if not program.tail and all(kind is float for _, kind in self._numbers):
            return [names[position] for position in program.passed]
        self._lines.append(f"numbers = {self._named(program)}([{', '.join(names)}])")
        return ["*numbers"]

    def _outs(self, out: Any) -> list[str]:
        self._lines.append("out = kwargs['out']")
        if out is None:
            self._require("out is None")
            return []
        if not isinstance(out, tuple | list):
            return [self._as_ndarray("out", type(out))]
        self._require(f"type(out) is {self._named(type(out))} and len(out) == {len(out)}")
        return [self._as_ndarray(f"out[{i}]", type(each)) for i, each in enumerate(out)]

    def _returning(self, tree: TreeDef, convert: Any, out: Any, written: list[str]) -> list[str]:
        """`written` are the variables of other libraries' arrays that the call writes to."""
        given = [] if out is None else given_outs(out)
        convert = None if given else convert
        is_plain = convert is None and not written and all(type(o) is np.ndarray for o in given)
        if tree.is_native and is_plain:
            return ["return result"]
        lines = ["if result is None or result is NotImplemented: return None"]
        if written:
            lines.append(f"{self._named(mark_written)}([{', '.join(written)}])")
        if tree.kind is type(None):
            return [*lines, f"return {self._named(NOTHING)}"]
        if given:
            lines.append("results = out" if isinstance(out, tuple | list) else "results = [out]")
            lines.append(f"{self._named(mark_written)}(results)")
        else:
            lines.append("results = result if type(result) is tuple else [result]")
        each = "iter(results)" if convert is None else f"map({self._named(convert)}, results)"
        if tree.has_given_arrays:
            each += f", [{', '.join(self._originals)}]"
        return [*lines, f"return {self._named(tree.unflatten)}({each})"]


def guard_for(
    compiled: CacheEntry, flat: FlatArguments, call: Call, keywords: tuple[str, ...], out: Any
) -> GuardedCall:
    """One entry of the cache serves every way to spell a call, and each needs its own guard."""
    spelling = keywords, type(out), *map(type, out if type(out) is tuple else ())
    guard = compiled.guards.get(spelling)
    if guard is None:
        guard = Guard(compiled, flat, len(call.args), tuple(call.kwargs), keywords, out)
        guard = compiled.guards.setdefault(spelling, guard)
        if not compiled.is_kept:
            guard.disable()
    attempt: GuardedCall = guard.attempt
    return attempt


class GuardTable(dict[Hashable, tuple[GuardedCall, ...]]):
    """A dispatcher's guards by a hint, the latest first."""

    def put(self, hint: Hashable, attempt: GuardedCall) -> None:
        if len(self) >= _MOST_HINTS:
            self.clear()
        others = [other for other in self.get(hint, ()) if other is not attempt]
        self[hint] = (attempt, *others[: _GUARDS_PER_HINT - 1])
