"""`Model.warm_up`: from ranges of named sizes to the calls that have them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, Error, OutOfMemoryError, UnsupportedError
from lanewise.base.progress import ProgressBar
from lanewise.dispatch.ahead import MOST_SINGLE_PLANS, Ahead
from lanewise.dispatch.compiled import settings_of
from lanewise.dispatch.dispatcher import Dispatcher
from lanewise.onnx.structure import Port
from lanewise.runtime.memory.views import Array, aligned_empty
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.options import current_options

MOST_COMBINATIONS = 1 << 26
_LARGEST_SIZE = (1 << 31) - 1
_ROWS_AT_ONCE = 1 << 15


class _Grid:
    """Every combination of some ranges, with the sizes that are sums of others."""

    def __init__(self, names: Sequence[str], given: Mapping[str, Any]) -> None:
        self.names = names
        self._ranges = {n: _range(n, v) for n, v in given.items() if not isinstance(v, str)}
        # A name such as "past_length + 1" says what it is.
        self._sums = {n: _terms(given.get(n, n)) for n in names if n not in self._ranges}
        used = {term for terms in self._sums.values() for term in terms}
        for name in given:
            if name not in names and name not in used:
                raise ArgumentError(f"{name} is given; expected only the model's sizes {names}")
        for name, terms in self._sums.items():
            if not all(term in self._ranges or term.isdecimal() for term in terms):
                said = f"is {given[name]!r}" if name in given else "is not given"
                raise ArgumentError(
                    f"{name} {said}; expected an integer, (low, high), or a sum of other sizes "
                    f"such as 'past + new', for each of {names}"
                )
            highest = sum(self._ranges[t][-1] if t in self._ranges else int(t) for t in terms)
            if highest > _LARGEST_SIZE:
                raise ArgumentError(
                    f"{name} reaches {highest:,}; expected at most {_LARGEST_SIZE:,}"
                )
        self.count = math.prod(map(len, self._ranges.values()))
        if self.count > MOST_COMBINATIONS:
            raise UnsupportedError(
                f"the ranges have {self.count:,} combinations; expected at most "
                f"{MOST_COMBINATIONS:,}. A size may be a sum of others, as in total='past + new'"
            )

    def chunks(self) -> Iterator[Array]:
        for start in range(0, self.count, _ROWS_AT_ONCE):
            rest = numbers = np.arange(start, min(start + _ROWS_AT_ONCE, self.count))
            values: dict[str, Any] = {}
            for name, sizes in self._ranges.items():
                rest, place = np.divmod(rest, len(sizes))
                values[name] = sizes.start + place
            yield self._rows(values, len(numbers))

    def sample(self) -> list[list[int]]:
        """All combinations if they are few. Otherwise some of each magnitude and each alignment,
        which are what a GPU's kernels differ by."""
        if self.count <= MOST_SINGLE_PLANS:
            return [row for rows in self.chunks() for row in rows.tolist()]
        random, values = np.random.default_rng(0), {}
        near = [(1 << power) + rest for power in range(31) for rest in (0, 1, 2, 4)]
        for name, sizes in self._ranges.items():
            telling = sorted({sizes[0], sizes[-1], *[n for n in near if n in sizes]})
            mixed = random.permutation(np.resize(telling, MOST_SINGLE_PLANS - 2))
            values[name] = np.array([sizes[0], sizes[-1], *mixed])
        return np.unique(self._rows(values, MOST_SINGLE_PLANS), axis=0).tolist()  # type: ignore[no-any-return]

    def _rows(self, values: Mapping[str, Any], count: int) -> Array:
        rows = np.empty((count, len(self.names)), np.int64)
        for column, name in enumerate(self.names):
            terms = self._sums.get(name, [name])
            rows[:, column] = sum(values[t] if t in values else int(t) for t in terms)
        return rows


def warm_up(
    dispatcher: Dispatcher,
    function: Any,
    arguments: Callable[[dict[str, Array]], tuple[Any, ...]],
    ports: Mapping[str, Port],
    sizes: Mapping[str, Any],
) -> None:
    """`arguments` makes the function's from the model's inputs."""
    shapes = [_named_shape(name, port) for name, port in ports.items()]
    names = list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str)))
    grid = _Grid(names, sizes)
    columns = {
        (i, axis): names.index(name)
        for i, shape in enumerate(shapes)
        for axis, name in enumerate(shape)
        if isinstance(name, str)
    }

    def call_for(row: Sequence[int]) -> tuple[Any, ...]:
        values = dict(zip(names, row, strict=True))
        arrays = [  # nothing reads them, so they never take memory
            aligned_empty(tuple([values.get(n, n) for n in shape]), np.dtype(port.dtype))
            for shape, port in zip(shapes, ports.values(), strict=True)
        ]
        return arguments(dict(zip(ports, arrays, strict=True)))

    bar, done = _Progress(), 0
    try:
        if settings_of(current_options()).target.is_gpu:
            _prepare_each(dispatcher, function, list(map(call_for, grid.sample())), bar)
            return
        with compile_lock:
            ahead = Ahead(dispatcher, function, call_for, columns)
            for rows in grid.chunks():
                bar.show("planning", done, grid.count)
                ahead.plan(rows)
                done += len(rows)
            if not ahead.served and ahead.error is not None:
                raise ahead.error
            ahead.finish(lambda done, total: bar.show("compiling", done, total))
    finally:
        bar.hide()


def _prepare_each(
    dispatcher: Dispatcher, function: Any, calls: Sequence[tuple[Any, ...]], bar: _Progress
) -> None:
    """On a GPU each size has a plan of its own. The device gets its kernels and the weights."""
    errors = []
    for done, args in enumerate(calls):
        bar.show("compiling", done, len(calls))
        try:
            dispatcher.planned(function, args).is_held = True
            dispatcher.prepare(function, args, {})
        except (OutOfMemoryError, UnsupportedError):
            raise
        except Error as error:
            errors.append(error)
    if len(errors) == len(calls):
        raise errors[0]


class _Progress:
    """A bar for each phase, if standard error is a terminal."""

    def __init__(self) -> None:
        self._bars: dict[str, ProgressBar] = {}

    def show(self, phase: str, done: int, total: int) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            self._bars.setdefault(phase, ProgressBar(total, sys.stderr, phase)).show(done)

    def hide(self) -> None:
        for bar in self._bars.values():
            bar.hide()


def _named_shape(name: str, port: Port) -> list[Any]:
    """An open size that has no name is called after its input and its axis."""
    if port.shape is None or port.dtype is None:
        raise UnsupportedError(
            f"the input {name!r} is declared as {port}; expected a type and a rank, to warm up"
        )
    return [
        f"{name}_{axis}" if size in (None, "") else size for axis, size in enumerate(port.shape)
    ]


def _terms(text: str) -> list[str]:
    return [term.strip() for term in text.split("+")]


def _range(name: str, value: Any) -> range:
    try:
        low, high = map(
            operator.index, value if isinstance(value, tuple | list) else (value, value)
        )
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} is {value!r}; expected an integer or (low, high)") from None
    if not 0 <= low <= high <= _LARGEST_SIZE:
        raise ArgumentError(f"{name} is {value!r}; expected 0 <= low <= high <= {_LARGEST_SIZE:,}")
    return range(low, high + 1)
