"""The stand-ins for pandas' Series and DataFrames."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from lanewise.ops.labels.base import rank, unlabelled
from lanewise.ops.labels.missing import reduced
from lanewise.ops.labels.program import Label, LabelRun, untraceable
from lanewise.ops.labels.tables import (
    Table,
    check_aligned,
    computed,
    has_numbers,
    is_position,
    pd,
    positions,
    reduction_type,
)
from lanewise.ops.sealed import values_of
from lanewise.ops.tensor import Tensor, as_tensor

_AXES = {0: 0, "index": 0, "rows": 0, 1: 1, "columns": 1}


def split(value: Any) -> tuple[Hashable, tuple[Any, ...]]:
    """What a trace must know of an object, and its arrays: all values as one, or each column.
    A column that holds no plain numbers is None."""
    is_plain = not value.attrs and value.flags.allows_duplicate_labels
    if value.ndim == 1:
        return is_plain, (value.to_numpy() if has_numbers(value.dtype) else None,)
    # No public call says whether `to_numpy` would copy.
    if value._mgr.is_single_block and value.shape[1] and has_numbers(value.dtypes.iloc[0]):
        return is_plain, (value.to_numpy(),)
    return is_plain, tuple([split(column)[1][0] for _, column in value.items()])


def stand_in(run: LabelRun, source: Label, is_plain: Any, arrays: Sequence[Any]) -> Table:
    if not is_plain:
        untraceable("a pandas object that has attrs or flags")
    index = run.step(getattr, source, "index")
    made: Table
    if run.value(source).ndim == 1:
        name = run.step(getattr, source, "name")
        made = TracedSeries(run, arrays[0] if arrays[0] is not None else source, index, name)
    else:
        columns = [run.step(_column, source, i) if x is None else x for i, x in enumerate(arrays)]
        is_block = len(arrays) == 1 and getattr(arrays[0], "ndim", 1) == 2
        data = arrays[0] if is_block else columns
        for i, column in enumerate(() if is_block else columns):
            if type(column) is Tensor:
                run.sources[column.node] = run.step(_column, source, i)
        made = TracedFrame(run, data, index, run.step(getattr, source, "columns"))
    made._is_own = False
    return made


def _numbers(column: Any) -> Tensor:
    if type(column) is Label:
        untraceable("a column of text, times, categories or nullable values")
    return column  # type: ignore[no-any-return]


class TracedSeries(Table):
    """Values that are no numbers are a Label, which can only be passed on."""

    __slots__ = ("_data", "_name")

    def __init__(self, run: LabelRun, data: Any, index: Label, name: Any) -> None:
        self._run, self._data, self._index, self._name = run, data, index, name
        self._is_own = True

    __class__ = property(lambda self: pd.Series)
    dtype = property(lambda self: self._values().dtype)
    name = property(lambda self: self._run.ask(_same, self._name))

    def rename(self, name: str) -> Any:
        if not isinstance(name, str):
            self._refuse("this rename")
        return TracedSeries(self._run, self._data, self._index, name)

    def _values(self) -> Tensor:
        return Tensor(_numbers(self._data).node, read_only=True)

    def _like(self, values: Any) -> Any:
        return TracedSeries(self._run, values, self._index, self._name)

    def _become(self, other: Any) -> None:
        self._data = other._data

    def _result(self) -> Any:
        return _series, (self._index, self._name), [self._values()]

    def _operand(self, value: Any) -> Any:
        if type(value) is TracedSeries:
            check_aligned(self._run, self._index, value._index)
            return value._values()
        if rank(value := unlabelled(value)) and value.shape != self.shape:
            self._refuse(f"an operand of shape {value.shape}")
        return value

    def _each(self, function: Callable[..., Any], *others: Any) -> Any:
        return self._like(function(self._values(), *map(self._operand, others)))

    def _map(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        for each in operands:
            if type(each) is TracedFrame:
                return each._map(function, operands)
        result = self._like(computed(function, list(map(self._operand, operands))))
        for each in operands:
            if type(each) is TracedSeries and each._name != result._name:
                result._name = self._run.step(_common_name, result._name, each._name)
        return result

    def _reduced(self, name: str, axis: Any, skips: bool, ddof: int) -> Any:
        if axis not in (None, 0, "index"):
            self._refuse(f"the axis {axis!r}")
        x = self._values()
        dtype = np.asarray(getattr(pd.Series(np.ones(2, x.dtype)), name)()).dtype
        return Tensor.wrap(reduced(name, x, (0,), skips, ddof).astype(dtype).node)

    def _at(self, key: Any, by_label: bool) -> Any:
        at = positions(self._run, self._index, key) if by_label else key
        if not is_position(at):
            self._refuse("a key that is no number or slice")
        if type(at) is not slice:
            return self._values()[at]
        index = self._run.step(operator.getitem, self._index, at)
        return TracedSeries(self._run, self._values()[at], index, self._name)

    def __getitem__(self, key: Any) -> Any:
        return self._at(key, type(key) is not slice or not _slices_rows(self, key))

    def _product(self, left: Any, right: Any) -> Any:
        if TracedFrame in (type(left), type(right)):
            return (left if type(left) is TracedFrame else right)._product(left, right)
        if type(left) is type(right):
            check_aligned(self._run, left._index, right._index)
        return np.dot(*values_of([left, right]))

    def _flexible(self, function: Any, other: Any, *, axis: Any = 0) -> Any:
        return self._map(function, [self, other])


class TracedFrame(Table):
    """Its data is one matrix, or a list of columns as a Series has them."""

    __slots__ = ("_columns", "_data")

    def __init__(self, run: LabelRun, data: Any, index: Label, columns: Label) -> None:
        self._run, self._data, self._index, self._columns = run, data, index, columns
        self._is_own = True

    __class__ = property(lambda self: pd.DataFrame)
    columns = property(lambda self: self._run.lend(self._columns))
    T = property(lambda self: TracedFrame(self._run, self._values().T, self._columns, self._index))
    ndim = property(lambda self: 2)
    size = property(lambda self: self.shape[0] * self.shape[1])

    @property
    def shape(self) -> tuple[int, ...]:
        if type(self._data) is Tensor:
            return self._data.shape
        sizes = [each.size for each in self._data if type(each) is Tensor]
        return sizes[0] if sizes else self._run.ask(len, self._index), len(self._data)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.columns))

    def __contains__(self, key: Any) -> bool:
        return bool(self._run.ask(operator.contains, self._columns, key))

    def __getattr__(self, name: str) -> Any:
        is_column = not name.startswith("_") and not hasattr(pd.DataFrame, name) and name in self
        return self[name] if is_column else super().__getattr__(name)

    def _listed(self) -> list[Any]:
        return list(self._data.T if type(self._data) is Tensor else self._data)

    def _values(self) -> Tensor:
        if type(self._data) is Tensor:
            return Tensor(self._data.node, read_only=True)
        columns = list(map(_numbers, self._data))
        if len({each.dtype == bool for each in columns}) != 1:
            untraceable("an array of the values of bools and numbers, or of no columns,")
        return Tensor(np.stack(columns).T.node, read_only=True)  # type: ignore[attr-defined]

    def _like(self, values: Any) -> Any:
        return TracedFrame(self._run, values, self._index, self._columns)

    def _become(self, other: Any) -> None:
        self._data, self._columns = other._data, other._columns

    def _result(self) -> Any:
        if type(self._data) is Tensor:
            return _frame, (self._index, self._columns), [self._data]
        # pandas shares the columns that have not changed, until either owner writes to one.
        others = [x if type(x) is Label else self._run.sources.get(x.node) for x in self._data]
        arrays = [x for x, other in zip(self._data, others, strict=True) if other is None]
        if not arrays:  # a call computes something
            arrays = [as_tensor(False, "nothing")]
        return _frame_of_columns, (self._index, self._columns, *others), arrays

    def _operand(self, value: Any, axis: int) -> Any:
        """A list of columns, or what broadcasts to the matrix. A vector lies along `axis`."""
        if type(value) is TracedFrame:
            check_aligned(self._run, self._index, value._index)
            check_aligned(self._run, self._columns, value._columns)
            return value._data
        if type(value) is TracedSeries:
            check_aligned(self._run, (self._index, self._columns)[axis], value._index)
        value = unlabelled(values_of(value))
        if rank(value) == 1 and value.size == self.shape[axis]:
            return value[None] if axis else value[:, None]
        if rank(value) and (value.ndim != 2 or np.broadcast_to(value, self.shape) is None):
            self._refuse(f"an operand of shape {value.shape}")
        return value

    def _combined(self, function: Any, operands: Sequence[Any], axis: int = 1) -> Any:
        operands = [self._operand(each, axis) for each in operands]
        if list not in map(type, operands):
            return self._like(function(*operands))
        columns = [
            x if type(x) is list else list(np.broadcast_to(x, self.shape).T) if rank(x) else None
            for x in operands
        ]
        pairs = list(zip(operands, columns, strict=True))
        return self._like(
            [
                function(*[x if each is None else _numbers(each[i]) for x, each in pairs])
                for i in range(self.shape[1])
            ]
        )

    def copy(self, deep: bool = True) -> Any:
        return self._like(self._data)

    def _each(self, function: Callable[..., Any], *others: Any) -> Any:
        if any(rank(each) == 1 for each in others):
            self._refuse("this method with a vector")
        return self._combined(function, [self, *others])

    def _map(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return self._combined(lambda *each: computed(function, each), operands)

    def _flexible(self, function: Any, other: Any, axis: Any = 1) -> Any:
        return self._combined(lambda *x: computed(function, x), [self, other], _AXES[axis])

    def _reduced(self, name: str, axis: Any, skips: bool, ddof: int) -> Any:
        is_block = type(self._data) is Tensor
        columns = [self._data] if is_block else list(map(_numbers, self._data))
        dtype = reduction_type(name, *{each.dtype for each in columns})
        if axis is None:
            if np.ndim(getattr(pd.DataFrame([[1.0]]), name)(axis=None)):
                self._refuse(f"{name} with axis=None")
            return TracedSeries(self._run, self._values().ravel(), self._index, None)._reduced(
                name, 0, skips, ddof
            )
        if is_block or _AXES[axis]:
            result = reduced(name, self._values(), (_AXES[axis],), skips, ddof)
        else:
            result = np.stack([reduced(name, each, (0,), skips, ddof) for each in columns])
        index = self._index if _AXES[axis] else self._columns
        return TracedSeries(self._run, result.astype(dtype), index, None)

    def _product(self, left: Any, right: Any) -> Any:
        kept = [left._index] if type(left) is TracedFrame else []
        kept += [right._columns] if type(right) is TracedFrame else []
        if isinstance(left, pd.Series | pd.DataFrame) and isinstance(
            right, pd.Series | pd.DataFrame
        ):
            inner = left._columns if type(left) is TracedFrame else left._index
            check_aligned(self._run, inner, right._index)
        elif left is not self:
            self._refuse("a product with an array on the left")
        result: Any = np.dot(*values_of([left, right]))
        if result.ndim == 1:
            return TracedSeries(self._run, result, kept[0], None if left is self else left._name)
        columns = kept[1] if len(kept) > 1 else self._run.step(pd.RangeIndex, result.shape[1])
        return TracedFrame(self._run, result, kept[0], columns)

    def _at(self, key: Any, by_label: bool) -> Any:
        run, (rows, columns) = self._run, key if type(key) is tuple else (key, slice(None))
        if by_label and any(
            run.ask(getattr, x, "nlevels") > 1 for x in (self._index, self._columns)
        ):
            self._refuse("loc with a MultiIndex")
        if by_label and rows != slice(None):
            rows = positions(run, self._index, rows)
        picked = self._with_columns(columns, by_label)
        if type(picked) is TracedSeries:
            return picked._at(rows, False)
        if not is_position(rows):
            self._refuse("a key that is no number or slice")
        index = run.step(operator.getitem, self._index, rows)
        if type(rows) is not slice:
            return TracedSeries(run, picked._values()[rows], picked._columns, index)
        data = picked._data
        if type(data) is list:
            data = [x[rows] if type(x) is Tensor else run.step(_rows, x, rows) for x in data]
        return TracedFrame(run, data if type(data) is list else data[rows], index, picked._columns)

    def _with_columns(self, key: Any, by_label: bool) -> Any:
        run, data = self._run, self._data
        if type(key) is slice and key == slice(None):
            return self
        keys = key if type(key) is list else [key]
        places = [positions(run, self._columns, each) for each in keys] if by_label else keys
        if not all(map(is_position, places)) or bool in map(type, keys):
            self._refuse("this choice of columns")
        at = places if type(key) is list else places[0]
        labels = run.step(operator.getitem, self._columns, at)
        picked = [data[:, i] if type(data) is Tensor else data[i] for i in places]
        if type(at) in (list, slice):
            return TracedFrame(run, picked if type(at) is list else picked[0], self._index, labels)
        return TracedSeries(run, picked[0], self._index, labels)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return self._at(key, not _slices_rows(self, key))
        return self._with_columns(key, True)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self._is_own or not isinstance(key, str):
            self._refuse("this assignment to a column")
        run, data = self._run, self._listed()
        if type(value) is TracedSeries:
            check_aligned(run, self._index, value._index)
            column = value._data
        else:
            column = np.broadcast_to(as_tensor(unlabelled(value), key).copy(), self.shape[:1])
        if key in self:
            data[positions(run, self._columns, key)] = column
        else:
            data.append(column)
            self._columns = run.step(_appended, self._columns, key)
        self._data = data

    def assign(self, **columns: Any) -> Any:
        result = self.copy()
        for name, value in columns.items():
            result[name] = value(result) if callable(value) else value
        return result


def _slices_rows(table: Table, key: slice) -> bool:
    """Whether `table[key]` counts positions. For an index of floats that depends on the version."""
    if is_position(key) and table._run.ask(_has_floats, table._index):
        untraceable("a slice of integers for an index of floats")
    return is_position(key)


_SYNONYMS = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "pow",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    *_SYNONYMS,
]:
    _function = getattr(operator, _SYNONYMS.get(_name, _name))
    for _kind in (TracedSeries, TracedFrame):
        setattr(_kind, _name, partialmethod(_kind._flexible, _function))


# The steps of label programs, and what makes the results.


def _same(label: Any) -> Any:
    return label


def _has_floats(index: Any) -> bool:
    return bool(index.dtype.kind == "f")


def _common_name(first: Any, second: Any) -> Any:
    if type(first) in (str, type(None)) and type(second) in (str, type(None)):
        return first if first == second else None
    return (pd.Series(name=first, dtype=float) + pd.Series(name=second, dtype=float)).name


def _appended(columns: Any, key: str) -> Any:
    return columns.insert(len(columns), key)


def _column(frame: Any, position: int) -> Any:
    return frame.iloc[:, position]


def _rows(column: Any, rows: slice) -> Any:
    return column.iloc[rows]


def _series(arrays: Sequence[Any], index: Any, name: Any) -> Any:
    return pd.Series(arrays[0], index.view(), name=name, copy=False)


def _frame(arrays: Sequence[Any], index: Any, columns: Any) -> Any:
    return pd.DataFrame(arrays[0], index.view(), columns.view(), copy=False)


def _frame_of_columns(arrays: Sequence[Any], index: Any, columns: Any, *others: Any) -> Any:
    numbers = iter(arrays)
    data = [next(numbers) if each is None else each.set_axis(index) for each in others]
    frame = pd.DataFrame(dict(enumerate(data)), index.view(), copy=False)
    frame.columns = columns.view()
    return frame
