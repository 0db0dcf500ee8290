"""Finds out whether the methods of a subclass of `np.ndarray` only hand their work on to NumPy's.

Each runs on probes beside a plain array. Numbers show whether it gives the same result. Elements
that record what is done with them show whether it would for any contents: a method that clips,
rounds or compares leaves another record, as does one that consults an attribute, such as a unit.
"""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lanewise.base.sizes import plain
from lanewise.graph.nodes import users_line
from lanewise.graph.numbers import concrete
from lanewise.ops.numpy_table import all_names

_Call = Callable[..., Any]
_MOST_RECORDS = 1000
_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_DECISIONS = {"bool": True, "float": 1.0, "int": 1, "index": 1, "hash": 1}
_DECISIONS |= dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), True)
_SIGNATURES: tuple[_Call, ...] = (
    lambda f, x: f(x),
    lambda f, x: f(x, 1),
    lambda f, x: f(x, x),
    lambda f, x: f([x, x]),
    lambda f, x: f(x, 0, 1),
    lambda f, x: f(x, (2, 2)),
    lambda f, x: f(x, x.dtype),
    lambda f, x: f("ij->i", x),
    lambda f, x: f([np.eye(2, dtype=bool)], [x]),
)
# By the class, the element type, and the names of the attributes.
_verdicts: dict[tuple[Any, ...], bool] = {}


class _Heir(np.ndarray):
    """NumPy's own code takes other steps for a subclass, whose reductions give no scalars."""


class _Recorder:
    """Stands for an element. Anything that is done with it is recorded."""

    def __init__(self, record: list[str]) -> None:
        self._record = record

    def _note(self, name: str, others: Sequence[Any]) -> None:
        if len(self._record) > _MOST_RECORDS:
            raise OverflowError
        self._record.append(name)

    def _step(self, name: str, *others: Any, **options: Any) -> Any:
        self._note(name, others)
        return _DECISIONS.get(name, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return partial(self._step, name)


class _Attribute(_Recorder):
    """It may be carried along or updated, but not decide anything, nor meet the elements."""

    def _note(self, name: str, others: Sequence[Any]) -> None:
        meets_data = any(type(x) is _Recorder or isinstance(x, np.ndarray) for x in others)
        is_inherited = sys._getframe(3).f_code.co_name == "__array_finalize__"
        if meets_data or (name in _DECISIONS and not is_inherited):
            self._record.append(f"{name} of an attribute")


def _recorded(name: str) -> _Call:
    return lambda self, *others: self._step(name, *others)


for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_DECISIONS, "neg", "abs", "invert"):
    setattr(_Recorder, f"__{_name}__", _recorded(_name))


def _attributes(array: Any) -> dict[str, Any]:
    """Its own, and the simple ones of its class, which another instance may override."""
    found: dict[str, Any] = {}
    for kind in type(array).__mro__[::-1]:
        for name, member in vars(kind).items():
            is_simple = member is None or type(member) in (bool, int, float, str)
            if (is_simple or name in vars(kind).get("__slots__", ())) and name[:2] != "__":
                found[name] = getattr(array, name, None)
    return found | getattr(array, "__dict__", {})


def _like(array: Any, data: Any, attributes: dict[str, Any]) -> Any:
    probe = np.ndarray.view(data, type(array))
    for name, value in attributes.items():
        object.__setattr__(probe, name, value)
    return probe


def _outcome(call: _Call, operands: Sequence[Any]) -> list[Any] | None:
    """Its results as plain arrays, or None if it fails."""
    with suppress(Exception):
        result = call(*operands)
        return [np.asarray(each) for each in (result if type(result) is tuple else [result])]
    return None


def _is_same(a: Any, b: Any) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    is_one_view = a.__array_interface__ == b.__array_interface__
    return is_one_view or a.dtype == object or bool(((a == b) | ((a != a) & (b != b))).all())


def _agree(ours: list[Any] | None, theirs: list[Any] | None) -> bool:
    if ours is None or theirs is None:
        return False
    return len(ours) == len(theirs) and all(map(_is_same, ours, theirs))


@lru_cache(maxsize=4)
def _numbers(shape: tuple[int, ...], dtype: Any, seed: int) -> Any:
    """Its rows overlap in memory, so that a large shape costs little."""
    steps = [2 * axis + 1 for axis in range(len(shape))][::-1]
    pool = np.random.default_rng(seed).uniform(1, 99, 1 + sum(map(operator.mul, shape, steps)))
    pool = (pool > 50 if dtype.kind == "b" else pool).astype(dtype)
    return as_strided(pool, shape, [step * pool.itemsize for step in steps], writeable=False)


def _acts_as_plain(
    array: Any,
    call: _Call,
    shape: tuple[int, ...] = (2, 2),
    recorded_shape: tuple[int, ...] = (2, 2),
    *,
    count: int = 1,
    may_lack: bool = False,
) -> bool:
    """Whether `call` does with `count` arrays like this one what it does with plain ones.

    If it `may_lack` the call, it may also fail, provided that no contents or attributes decide so.
    """
    attributes, record = _attributes(array), list[str]()
    numbers = [_numbers(shape, array.dtype, seed) for seed in range(count)]
    elements = [np.broadcast_to(np.array(_Recorder(record)), recorded_shape)] * count
    with warnings.catch_warnings(), np.errstate(all="ignore"), suppress(Exception):
        warnings.simplefilter("ignore")
        expected = _outcome(call, numbers)
        found = _outcome(call, [_like(array, x, attributes) for x in numbers])
        is_lacking = may_lack and found is None
        if is_lacking and expected is None:
            return True
        if not is_lacking and not _agree(found, expected):
            return False
        probes = [_like(array, x, {n: _Attribute(record) for n in attributes}) for x in elements]
        record.clear()
        fails, own_record = _outcome(call, probes) is None, record.copy()
        for kind in np.ndarray, _Heir:
            record.clear()
            also_fails = _outcome(call, [x.view(kind) for x in elements]) is None
            if is_lacking and fails and own_record == record[: len(own_record)]:
                return True
            if not is_lacking and fails == also_fails and own_record == record:
                return True
    return False


def _arithmetic(two: Any, has_own_functions: bool) -> Iterator[tuple[_Call, int]]:
    """Calls, each with the number of its operands."""
    for ufunc in {each: None for each in vars(np).values() if type(each) is np.ufunc}:
        yield ufunc, ufunc.nin
        if ufunc.nin == 2:
            yield from ((ufunc.reduce, 1), (ufunc.accumulate, 1))
    for name in (*_BINARY, "lt", "le", "gt", "ge", "eq", "ne"):
        function = getattr(operator, f"__{name}__")
        yield from ((function, 2), (partial(function, two), 1), (partial(_by, function, two), 1))
    yield from ((partial(_in_place, getattr(operator, f"__i{name}__")), 2) for name in _BINARY)
    yield from ((function, 1) for function in (operator.neg, operator.abs, operator.invert))
    if has_own_functions:
        for name in all_names():
            with suppress(AttributeError):  # it is newer than this NumPy, or not a function's
                function = operator.attrgetter(name)(np)
                if type(function) is type(np.sum) and name != "empty_like":  # which is undefined
                    yield from ((partial(signature, function), 1) for signature in _SIGNATURES)


def _in_place(function: _Call, left: Any, right: Any) -> Any:
    return function(left.copy(), right)


def _by(function: _Call, number: Any, operand: Any) -> Any:
    return function(operand, number)


def delegates_arithmetic(array: Any) -> bool:
    """Whether its operators, and NumPy's functions of it, are those of a plain array."""
    key = type(array), array.dtype, *_attributes(array)
    if key not in _verdicts:
        _verdicts[key] = False  # for a method that calls us in turn
        kind = type(array)
        has_own_functions = kind.__array_function__ is not np.ndarray.__array_function__
        calls = _arithmetic(array.dtype.type(2), has_own_functions)
        # Many a subclass that only delegates overlooks `out`, or ufuncs with two results.
        _verdicts[key] = _acts_as_plain(array, np.add, count=2) and all(
            _acts_as_plain(array, call, count=count, may_lack=True) for call, count in calls
        )
        by_numbers = (partial(_by, operator.mul, number) for number in (2, 0.5))
        if _verdicts[key] and not all(_acts_as_plain(array, call) for call in by_numbers):
            warnings.warn(
                f"under lw.jit, a Python number beside a {kind.__name__} takes the type that it "
                "would beside a plain array, whereas the class's own arithmetic treats it "
                f"otherwise; pass np.asarray(array){users_line()}",
                stacklevel=2,
            )
    return _verdicts[key]


def delegates_method(
    array: Any, shape: tuple[int, ...], name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> bool:
    """Whether this call of a method gives what it does for a plain array."""
    shape = plain(shape)
    recorded_shape = shape if name == "__getitem__" else tuple(min(size, 2) for size in shape)
    for fill in 0, -1:
        options = {key: _sample(value, fill) for key, value in kwargs.items()}
        call = operator.methodcaller(name, *_sample(tuple(args), fill), **options)
        if not _acts_as_plain(array, call, shape, recorded_shape):
            return False
    return True


def _sample(argument: Any, fill: int) -> Any:
    """With arrays of `fill` in place of traced ones."""
    kind = type(argument)
    if kind is tuple or kind is list:
        return kind(_sample(each, fill) for each in argument)
    if getattr(kind, "takes_sizes", False):
        return np.full(plain(argument.shape), fill)[()]
    return plain(concrete(argument))
