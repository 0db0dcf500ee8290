"""What happens at one cut of a trace, as data that a later call can repeat."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import present, replaced_sizes
from lanewise.dispatch.containers import Refill
from lanewise.dispatch.pieces.expressions import Expression, value_at
from lanewise.dispatch.pieces.piece import Piece
from lanewise.dispatch.symbols import LEAST_SIZE
from lanewise.dispatch.writes import Written
from lanewise.graph.nodes import HostTable
from lanewise.ops.pytrees import TreeDef, flatten

SYMBOL = "a symbol"  # the outcome of a count that is a run-time size
_BEYOND_SIZES = 1 << 48  # larger integers stand for "to the end" or "without limit"


def first_on_device(arrays: Sequence[Any]) -> Any:
    return arrays[0] if arrays and type(arrays[0]) is not np.ndarray else None


def on_host(array: Any) -> Any:
    """A GPU's piece leaves DeviceArrays."""
    return array if type(array) is np.ndarray else array.to_host()


class Values(NamedTuple):
    """Those of one call. Each list starts with what the call reaches, and the steps add to it."""

    arrays: list[Any]  # None where one is no longer needed
    numbers: list[Any]
    symbols: list[int]
    on_device: Any = None  # the call's first array, if it lies on a GPU

    @staticmethod
    def of(arrays: Sequence[Any], numbers: Sequence[Any], symbols: Sequence[int]) -> Values:
        return Values(list(arrays), list(numbers), list(symbols), first_on_device(arrays))

    def read(self, position: int) -> Any:
        return on_host(self.arrays[position])


class Assumption(NamedTuple):
    """As a `Condition`."""

    size: Expression
    low: float
    high: float
    excluded: frozenset[int]

    def holds(self, symbols: Sequence[int]) -> bool:
        value = self.size.at(symbols)
        return bool(self.low <= value <= self.high and value not in self.excluded)


class Launch(NamedTuple):
    """A piece, and the positions among the Values of what it takes and of what is then dropped."""

    piece: Piece
    inputs: Sequence[int]
    floats: Sequence[int]
    symbols: Sequence[int]
    dropped: Sequence[int]

    def run(self, values: Values) -> None:
        arrays, numbers, symbols, _ = values
        arrays += self.piece.run(
            [arrays[at] for at in self.inputs],
            [float(numbers[at]) for at in self.floats],
            [symbols[at] for at in self.symbols],
        )
        for at in self.dropped:
            arrays[at] = None


class Decision(NamedTuple):
    position: int
    convert: Callable[[Any], Any]

    def outcome(self, values: Values) -> Hashable:
        return self.convert(values.read(self.position))  # type: ignore[no-any-return]


class Reading(NamedTuple):
    """Makes a run-time float of an array's one element."""

    position: int

    def outcome(self, values: Values) -> Hashable:
        values.numbers.append(float(values.read(self.position).item()))
        return None


class FloatDecision(NamedTuple):
    """A decision on run-time floats."""

    function: Callable[..., Any]
    positions: Sequence[int]

    def outcome(self, values: Values) -> Hashable:
        numbers = [present(values.numbers[at]) for at in self.positions]
        return self.function(*numbers)  # type: ignore[no-any-return]


class Counts(NamedTuple):
    position: int

    def outcome(self, values: Values) -> Hashable:
        return _counted(values.read(self.position).ravel().tolist(), values)


class TableMaking(NamedTuple):
    """Adds a `HostTable`, whose arguments hold Expressions."""

    table: HostTable

    def outcome(self, values: Values) -> Hashable:
        at = partial(value_at, symbols=values.symbols)
        values.arrays.append(self.table.array(replaced_sizes(self.table.arguments, at, Expression)))
        return values.arrays[-1].shape[:-1]  # type: ignore[no-any-return]


class HostCall(NamedTuple):
    """Calls a function of ours on arrays. All sizes of those that it gives are run-time values."""

    function: Callable[..., Sequence[Any]]
    positions: Sequence[int]

    def outcome(self, values: Values) -> Hashable:
        given = self.function(*map(values.read, self.positions))
        values.arrays.extend([np.array(each, order="C") for each in given])
        return tuple([(each.dtype, _counted(each.shape, values)) for each in given])


def _counted(counts: Sequence[int], values: Values) -> tuple[Any, ...]:
    """Each count, or SYMBOL if it is added to the symbols."""
    outcome = tuple([SYMBOL if LEAST_SIZE <= n < _BEYOND_SIZES else int(n) for n in counts])
    values.symbols.extend([n for n, each in zip(counts, outcome, strict=True) if each is SYMBOL])
    return outcome


class TracedArgument(NamedTuple):
    """The place of a traced value among the arguments of a NumPyCall."""

    position: int
    is_scalar: bool


class Made(NamedTuple):
    """An array that a NumPyCall gave."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    is_scalar: bool
    viewed: int | None  # the leaf of the arguments whose memory NumPy's result shared


class NumPyCall(NamedTuple):
    function: Any
    tree: TreeDef
    leaves: Sequence[Any]
    writes: bool  # if so, it gets copies, which follow its results

    def outcome(self, values: Values) -> Hashable:
        """How the results are nested, and for each leaf a `Made`, or a tuple of itself."""
        passed = {
            i: self._passed(values.read(leaf.position), leaf.is_scalar)
            for i, leaf in enumerate(self.leaves)
            if type(leaf) is TracedArgument
        }
        args, kwargs = self.tree.unflatten(passed.get(*each) for each in enumerate(self.leaves))
        tree, results = flatten(self.function(*args, **kwargs))
        described = [_kept(each, passed, values.arrays) for each in results]
        described += [_kept(each, {}, values.arrays) for each in passed.values() if self.writes]
        return tree, tuple(described)

    def _passed(self, array: Any, is_scalar: bool) -> Any:
        passed = array.copy("K") if self.writes else array.view()
        passed.flags.writeable = self.writes
        return passed[()] if is_scalar else passed


def _kept(result: Any, passed: dict[int, Any], arrays: list[Any]) -> Any:
    is_scalar = isinstance(result, np.generic)
    if not (is_scalar or type(result) is np.ndarray) or result.dtype.kind not in "biufc":
        return (result,)
    viewed = next((i for i, each in passed.items() if np.may_share_memory(result, each)), None)
    array = np.array(result, result.dtype.newbyteorder("="), copy=None if viewed is None else True)
    arrays.append(array)
    return Made(array.shape, array.strides, array.dtype, is_scalar, viewed)


class End(NamedTuple):
    tree: TreeDef
    results: Sequence[int]
    effects: Sequence[Any]  # see `CacheEntry`
    refills: Sequence[Refill]


class Cut(NamedTuple):
    assumptions: Sequence[Assumption]  # about sizes, made since the step before
    numbers: Sequence[tuple[Any, tuple[int, ...] | None]]  # a value, or a function and its operands
    written: Written  # so far; the last piece alone stores into the arguments
    launch: Launch | None
    action: Decision | Reading | FloatDecision | Counts | TableMaking | HostCall | NumPyCall | End
    title: str  # for `explain`

    def prepare(self, values: Values) -> None:
        numbers = values.numbers
        for value, operands in self.numbers:
            if operands is None:
                numbers.append(value_at(value, values.symbols))
            else:
                numbers.append(value(*[numbers[at] for at in operands]))

        for at in self.launch.floats if self.launch else ():
            float(numbers[at])  # a power may have become complex, which only a new trace can take

    def check(self, values: Values) -> None:
        self.written.check_writable(values.arrays)
        self.written.check_apart(values.arrays)
