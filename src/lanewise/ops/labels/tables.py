"""What the stand-ins for pandas' Series and DataFrames have in common."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partialmethod
from types import FunctionType
from typing import Any

import numpy as np

from lanewise.ops.labels.base import LabelledArray, rank, sample_of, unlabelled
from lanewise.ops.labels.missing import REDUCTIONS, accumulated, is_missing, shifted
from lanewise.ops.labels.program import Label, LabelRun, misaligned, untraceable
from lanewise.ops.tensor import Tensor, as_tensor

pd: Any = sys.modules.get("pandas")

_DIVISIONS = operator.floordiv, operator.mod, np.floor_divide, np.remainder
_LOGIC = operator.and_, operator.or_, operator.xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor


def has_numbers(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.char in "?bhilqBHILQfdFD" and dtype.isnative


def _is_before_3() -> bool:
    return int(pd.__version__.partition(".")[0]) < 3


def check_aligned(run: LabelRun, first: Label, second: Label) -> None:
    if first != second:
        if not run.value(run.step(_are_equal, first, second)):
            a, b = (str(run.value(x)[:4].tolist())[:-1] + ", ...]" for x in (first, second))
            misaligned(f"the operands have labels that do not align, {a} and {b}", "align")
        run.ask(_are_equal, first, second)


def _are_equal(first: Any, second: Any) -> bool:
    return bool(first.equals(second))


def computed(function: Callable[..., Any], operands: Sequence[Any]) -> Tensor:
    """An operator or a ufunc on columns and numbers. pandas itself says what type it gives."""
    if type(function) is FunctionType:  # one of our operations
        return as_tensor(function(*operands), "the result")
    samples = list(map(sample_of, operands))
    kinds = {np.asarray(each).dtype.kind for each in samples}
    by_number = type(operands[-1]) is int and operands[-1] != 0
    if function in _DIVISIONS and kinds <= set("biu") and not by_number:
        untraceable("a division of integers, which in pandas gives floats if it meets 0,")
    if function in _LOGIC and "b" in kinds and len(kinds) > 1:
        untraceable("a logical operator between bools and numbers")
    with np.errstate(all="ignore"):
        dtype = function(*[pd.Series(x.ravel()) if rank(x) else x for x in samples]).dtype
    is_boolean_minus = function in (operator.neg, np.negative) and dtype.kind == "b"
    result = ~operands[0] if is_boolean_minus else function(*operands)
    if result.dtype != dtype and dtype.kind == "f":  # for pandas, NumPy's scalars are weak too
        result = function(*[x if rank(x) else as_tensor(x, "x").astype(dtype) for x in operands])
    if result.dtype != dtype:
        untraceable(f"an operation for which pandas gives {dtype}, and NumPy {result.dtype},")
    return as_tensor(result, "the result")


def positions(run: LabelRun, index: Label, key: Any) -> int | slice:
    """Where a label lies, or a slice of labels."""
    found: int | slice = run.ask(_located, index, key)
    if type(found) not in (int, slice) or (type(found) is slice) != (type(key) is slice):
        untraceable(f"the label {key!r}, which does not stand for one position,")
    return found


def _located(index: Any, key: Any) -> Any:
    found = index.slice_indexer(key.start, key.stop, key.step) if type(key) is slice else None
    found = index.get_loc(key) if found is None else found
    return int(found) if isinstance(found, np.integer) else found if np.ndim(found) == 0 else None


def is_position(key: Any) -> bool:
    parts = (key.start, key.stop, key.step) if type(key) is slice else (key,)
    return all(x is None or isinstance(x, int | np.integer) for x in parts)


def _filled(x: Any, is_kept: Any, other: Any) -> Any:
    """Only where pandas keeps the type whatever the values are."""
    fits = x.dtype == np.float64 or (type(other) is Tensor and other.dtype == x.dtype)
    if type(other) in (int, float) and x.dtype.kind in "iuf":
        fits |= other in range(128) or (x.dtype.kind == "f" and other != other)
        other = x.dtype.type(other) if fits else other
    if not fits or np.asarray(sample_of(other)).dtype.kind not in "iuf" or is_kept.dtype != bool:
        untraceable(f"replacing {x.dtype} values by others, for which pandas may change the type,")
    return np.where(is_kept, x, other)


def _clipped(x: Any, lower: Any, upper: Any) -> Any:
    """pandas ignores a bound that is NaN, and puts two numbers in order."""
    if lower is not None and upper is not None:
        if (type(lower) is Tensor and lower.ndim) or (type(upper) is Tensor and upper.ndim):
            untraceable("clip between arrays")
        if type(lower) in (int, float) and type(upper) in (int, float):
            lower, upper = (upper, lower) if lower > upper else (lower, upper)
        else:
            swaps = as_tensor(lower, "lower") > upper
            lower, upper = np.where(swaps, upper, lower), np.where(swaps, lower, upper)
    x = x if lower is None else _filled(x, ~(x < lower), lower)
    return x if upper is None else _filled(x, ~(x > upper), upper)


class Indexer:
    def __init__(self, get: Callable[[Any], Any]) -> None:
        self._get = get

    def __getitem__(self, key: Any) -> Any:
        return self._get(key)


class Table(LabelledArray):
    __slots__ = ("_index", "_is_own")

    _index: Label
    _is_own: bool  # whether the function has made it, so that no caller sees it change

    def _each(self, function: Callable[..., Any], *others: Any) -> Any:
        """With `function` applied to the values, which keeps their labels. Their rows come first,
        and it may get one column at a time."""
        raise NotImplementedError

    def _reduced(self, name: str, axis: Any, skips: bool, ddof: int) -> Any:
        raise NotImplementedError

    def _become(self, other: Any) -> None:
        raise NotImplementedError

    def _at(self, key: Any, by_label: bool) -> Any:
        raise NotImplementedError

    def _in_place(self, function: Callable[..., Any], other: Any) -> Any:
        if not self._is_own or _is_before_3():  # where views see such a change
            self._refuse("a change in place")
        self._become(self._map(function, [self, other]))
        return self

    index = property(lambda self: self._run.lend(self._index))
    iloc = property(lambda self: Indexer(lambda key: self._at(key, False)))
    loc = property(lambda self: Indexer(lambda key: self._at(key, True)))
    values = property(lambda self: self._values())

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        values = self._values()
        return values.astype(dtype or values.dtype, copy=copy)

    def copy(self, deep: bool = True) -> Any:
        return self._each(lambda x: x)

    def astype(self, dtype: Any) -> Any:
        def converted(x: Any) -> Any:
            if x.dtype.kind in "fc" and np.dtype(dtype).kind in "iu":
                untraceable("astype to integers, for which pandas refuses NaNs,")
            return x.astype(dtype)

        if not has_numbers(pd.api.types.pandas_dtype(dtype)):
            self._refuse(f"astype({dtype!r})")
        return self._each(converted)

    def abs(self) -> Any:
        return abs(self)

    def round(self, decimals: int = 0, out: None = None) -> Any:
        return self._each(lambda x: x if x.dtype == bool else np.round(x, decimals))

    def isna(self) -> Any:
        return self._each(is_missing)

    def notna(self) -> Any:
        return self._each(lambda x: ~is_missing(x))

    isnull, notnull = isna, notna

    def fillna(self, value: Any) -> Any:
        if rank(value := unlabelled(value)):
            self._refuse("fillna with an array")
        return self._each(lambda x: _filled(x, ~np.isnan(x), value) if x.dtype.kind in "fc" else x)

    def where(self, cond: Any, other: Any = np.nan) -> Any:
        return self._each(_filled, cond, other)

    def mask(self, cond: Any, other: Any = np.nan) -> Any:
        return self._each(lambda x, hidden, y: _filled(x, ~hidden, y), cond, other)

    def clip(self, lower: Any = None, upper: Any = None, *, out: None = None) -> Any:
        return self._each(_clipped, lower, upper)

    def shift(self, periods: int = 1) -> Any:
        def moved(x: Any) -> Any:
            if x.dtype == bool:
                untraceable("a shift of bools")
            return shifted(x if x.dtype.kind in "fc" else x.astype(float), periods, 0)

        return self._each(moved if periods else lambda x: x)

    def diff(self, periods: int = 1) -> Any:
        def difference(x: Any) -> Any:
            if x.dtype.kind != "f" and (x.dtype != np.int64 or not 0 < periods < x.shape[0]):
                untraceable(f"this diff of {x.dtype} values")
            if x.dtype.kind == "f":
                return x - shifted(x, periods, 0)
            return np.concatenate([x[:periods] * np.nan, x[periods:] - x[:-periods]])

        return self._each(difference)

    def pct_change(self, periods: int = 1) -> Any:
        if _is_before_3():  # which first fills the gaps
            self._refuse("pct_change")
        return self / self.shift(periods) - 1

    def head(self, n: int = 5) -> Any:
        return self._at(slice(n), False)

    def tail(self, n: int = 5) -> Any:
        return self._at(slice(-n, None) if n else slice(0), False)

    def dot(self, other: Any) -> Any:
        return self._product(self, other)

    def _accumulate(self, name: str, axis: Any = 0, *, dtype: None = None, out: None = None) -> Any:
        def running(x: Any) -> Any:
            total = accumulated(name, x, 0)
            return np.where(np.isnan(x), x, total) if x.dtype.kind == "f" else total

        if axis not in (None, 0, "index") or dtype or out is not None:
            self._refuse(f"this {name}")
        return self._each(running)

    def _reduce(self, name: str, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
        ddof = options.pop("ddof", 1) if name in ("var", "std") else 0
        if any(each is not None for each in options.values()):
            self._refuse(f"{name} with {', '.join(options)}")
        return self._reduced(name, axis, skipna, ddof)


def reduction_type(name: str, *dtypes: Any) -> Any:
    """What pandas gives for a reduction of columns of these types."""
    frame = pd.DataFrame({i: np.ones(2, dtype) for i, dtype in enumerate(dtypes)})
    return getattr(frame, name)().dtype


for _name in REDUCTIONS:
    setattr(Table, _name, partialmethod(Table._reduce, _name))
for _name in ("cumsum", "cumprod"):
    setattr(Table, _name, partialmethod(Table._accumulate, _name))
