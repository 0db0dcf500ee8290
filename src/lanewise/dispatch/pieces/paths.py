"""The ways that a function's calls have gone from cut to cut, as a tree that later calls follow."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.dispatch import cache
from lanewise.dispatch.compiled import CacheEntry
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.outputs import check_outs
from lanewise.dispatch.pieces.steps import Cut, End, Values, on_host
from lanewise.dispatch.tracing import NEEDS_VALUES, NumberProgram
from lanewise.dispatch.warnings import warn_once
from lanewise.graph.snapshots import Lifetime
from lanewise.runtime.memory.arrays import result_converter
from lanewise.targets.options import Options

_BYTES_PER_STEP, _MOST_BYTES = 1000, 32 << 20
_FREE_MISSES = 12  # after these, calls must mostly find their way
_MOST_ALTERNATIVES = 32

Path = list[tuple[Cut, Hashable]]  # each step with its outcome


class _Branch:
    __slots__ = ("following", "step")

    def __init__(self, step: Cut) -> None:
        self.step = step
        self.following: dict[Hashable, list[_Branch]] = {}  # which differ in their assumptions


class Ending(CacheEntry):
    """What is left of one call: the last piece, which alone writes to the arguments."""

    is_piecewise = True

    def __init__(self, steps: Sequence[Cut], values: Values, options: Options) -> None:
        end = steps[-1].action
        assert type(end) is End
        super().__init__(end.tree, NumberProgram([], [], []), options, steps[-1].written)
        self.steps, self.values, self._end = steps, values, end
        self._stored: list[Any] = []
        self._first = values.on_device
        self.effects, self.uses = end.effects, 1
        # These five are known only if the call was traced.
        self.causes: dict[str, str] = {}  # of falling back, with the user's lines
        self.path: Path = []
        self.escape = ""  # why later calls cannot follow the path
        self.is_trusted = False  # whether the function is ours
        self.is_light = False  # whether NumPy would take less time than the trace did
        self.paths: Paths | None = None  # if the call has followed them instead

    def run(self, inputs: Sequence[Any], outs: Sequence[Any] | None) -> list[Any]:
        if (launch := self.steps[-1].launch) is not None:
            launch.run(self.values)
        results = [self.values.arrays[at] for at in self._end.results]
        count = len(results) - sum(not x for each in self._end.refills for x in each.leaves)
        results, self._stored = results[:count], results[count:]
        if outs is not None:
            check_outs(outs, results)
        if self._first is not None or set(map(type, (*results, *(outs or ())))) - {np.ndarray}:
            from lanewise.dispatch.pieces.delivery import delivered, store  # only GPUs need it

            if outs is None:
                return [delivered(result, self._first) for result in results]
            store(results, outs)
        elif outs is not None:
            for out, result in zip(outs, results, strict=True):
                out[...] = result
        return results

    def nested(self, results: Sequence[Any], first: Any = None, given: Sequence[Any] = ()) -> Any:
        return super().nested(results, first if self._first is None else None, given)

    def keep(
        self, key: Hashable, lifetimes: Iterable[Lifetime], sources: Sequence[Any] = ()
    ) -> None:
        """Adds the path of a call that was traced. The caller holds the compile lock."""
        found = cache.find(key)
        paths = found if type(found) is Paths else Paths(self.is_trusted)
        if self.is_trusted and paths.is_futile:  # there is no better way to run it
            paths = Paths(self.is_trusted)
        if self.escape or paths.is_futile:
            reason = self.escape or "they keep leading it other ways"
            cache.keep(key, cache.PartialKey(retrace=f"{NEEDS_VALUES}: {reason}"), lifetimes)
        else:
            paths.sources, paths.exact_values = sources, self.exact_values
            paths.add(self.path, self.values.symbols)
            cache.keep(key, paths, lifetimes)

    @property
    def only_returns(self) -> bool:
        """Whether the call changes nothing, so that one that fails may be made again."""
        return not (self._end.refills or self.effects or self.written.writes.written)

    def check_containers(self, flat: FlatArguments) -> None:
        for each in self._end.refills:
            each.check_alone(flat)

    def refill(self, flat: FlatArguments) -> None:
        """After `run`: makes the function's changes to the lists and dicts that were passed."""
        convert = result_converter(flat.first) if self._stored and flat.first is not None else None
        if self._stored and self._first is not None:
            from lanewise.dispatch.pieces.delivery import delivered  # only GPUs need it

            convert = partial(delivered, first=self._first)
        stored = map(on_host, self._stored)
        for each in self._end.refills:
            each.apply(flat.values, stored, convert)

    def warn(self, function: Any) -> None:
        for cause, line in self.causes.items():
            cure = "that is right, but ends a compiled piece, so keep it out of inner loops"
            warn_once(function, f"falls back to NumPy for {cause}", cure, line)


class Paths(cache.Branching):
    def __init__(self, is_trusted: bool) -> None:
        super().__init__()
        self._is_trusted = is_trusted
        self._first: list[_Branch] = []
        self._hits = self._misses = 0
        self.exact_values: tuple[Any, ...] = ()
        self.latest: Any = None  # see `shortcut`

    def followed(
        self, flat: FlatArguments, options: Options, symbols: Sequence[int] = ()
    ) -> Ending | None:
        """Runs all but the last piece. Gives None if the call goes a new way."""
        return self.ending(Values.of(flat.arrays, flat.numbers, symbols), options)

    def ending(self, values: Values, options: Options) -> Ending | None:
        branches, steps = self._first, []
        try:
            while (branch := _fitting(branches, values.symbols)) is not None:
                steps.append(step := branch.step)
                step.prepare(values)
                if step.written.writes.written:
                    step.check(values)
                if isinstance(step.action, End):
                    self._hits += 1
                    ending = Ending(steps, values, options)
                    ending.paths = self
                    return ending
                if step.launch is not None:
                    step.launch.run(values)
                branches = branch.following.get(step.action.outcome(values), [])
        except Exception:
            if self._is_trusted:  # any other function must meet the error, since it may catch it
                raise
        return None

    @property
    def is_futile(self) -> bool:
        mostly_misses = self._misses > _FREE_MISSES + self._hits and not self._is_trusted
        return mostly_misses or self.nbytes > _MOST_BYTES

    def add(self, path: Path, symbols: Sequence[int]) -> None:
        self._misses += 1
        branches = self._first
        for step, outcome in path:
            branch = _fitting(branches, symbols)
            if branch is None or not _is_same(branch.step, step):
                branch = _Branch(step)
                branches[:] = [branch, *branches[: _MOST_ALTERNATIVES - 1]]
                self.nbytes += _BYTES_PER_STEP
            branches = branch.following.setdefault(outcome, [])


def _fitting(branches: Sequence[_Branch], symbols: Sequence[int]) -> _Branch | None:
    for branch in branches:
        if all(each.holds(symbols) for each in branch.step.assumptions):
            return branch
    return None


def _is_same(old: Cut, new: Cut) -> bool:
    """The function has done the same, but Python may have freed its values at other times."""
    if old.launch is None or new.launch is None:
        is_alike = old.launch is new.launch
    else:
        is_alike = old.launch[1:] == new.launch[1:] and old.launch[0].graph == new.launch[0].graph
    return is_alike and old.assumptions == new.assumptions and len(old.numbers) == len(new.numbers)
