"""The stand-in for xarray's DataArrays.

Its labels are a *shell*: a DataArray whose values take no memory, on which xarray itself works out
the dimensions, coordinates, name and attributes of each result.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partialmethod
from types import FunctionType
from typing import Any

import numpy as np

from lanewise.ops.labels.base import LabelledArray, rank, sample_of, unlabelled
from lanewise.ops.labels.missing import REDUCTIONS, accumulated, is_missing, reduced, shifted
from lanewise.ops.labels.program import Label, LabelRun, misaligned, untraceable
from lanewise.ops.tensor import Tensor, as_tensor

xr: Any = sys.modules.get("xarray")


def split(value: Any) -> tuple[Hashable, tuple[Any, ...]]:
    """What a trace must know of a DataArray, and its array, if that holds numbers in memory."""
    data = value.data
    is_plain = type(data) is np.ndarray and data.dtype.char in "?bhilqBHILQfdFD"
    return (value.dims, xr.get_options()["keep_attrs"]), (data if is_plain else None,)


def stand_in(run: LabelRun, source: Label, structure: Any, arrays: Sequence[Any]) -> Any:
    if arrays[0] is None:
        untraceable("a DataArray whose data is no NumPy array of numbers")
    return TracedDataArray(run, arrays[0], source, structure[0], is_computed=False)


class TracedDataArray(LabelledArray):
    __slots__ = ("_data", "_dims", "_is_computed", "_shell")

    def __init__(
        self, run: LabelRun, data: Any, shell: Label, dims: Any, *, is_computed: bool = True
    ) -> None:
        self._run, self._data, self._shell, self._dims = run, data, shell, dims
        self._is_computed = is_computed  # xarray then forgets how the values were stored

    __class__ = property(lambda self: xr.DataArray)
    dims = property(lambda self: self._dims)
    dtype = property(lambda self: self._data.dtype)
    sizes = property(lambda self: dict(zip(self._dims, self._data.shape, strict=True)))
    name = property(lambda self: self._run.ask(getattr, self._shell, "name"))
    values = data = property(lambda self: self._data)
    T = property(lambda self: self.transpose())
    real = property(lambda self: self._viewed(self._data.real, self._shell))
    imag = property(lambda self: self._viewed(self._data.imag, self._shell))

    def to_numpy(self) -> Any:
        return self._data

    def _values(self) -> Tensor:
        return self._data  # type: ignore[no-any-return]

    def _like(self, values: Any) -> Any:
        return TracedDataArray(self._run, values, self._shell, self._dims)

    def _viewed(self, values: Any, shell: Label) -> Any:
        dims = self._run.ask(getattr, shell, "dims")
        return TracedDataArray(self._run, values, shell, dims, is_computed=self._is_computed)

    def _result(self) -> Any:
        return _filled, (self._shell, self._is_computed), [self._data]

    def _along(self, dims: Sequence[Any]) -> Any:
        """The values, with an axis for each of these dimensions."""
        order = [self._dims.index(dim) for dim in dims if dim in self._dims]
        return self._data.transpose(order)[
            (*[slice(None) if d in self._dims else None for d in dims], ...)
        ]

    def _map(self, function: Any, operands: Sequence[Any], real: Any = None) -> Any:
        """`real` is what is called for real DataArrays, if that is not `function`."""
        run, arrays = self._run, [x for x in operands if type(x) is TracedDataArray]
        operands = [x if type(x) is TracedDataArray else unlabelled(x) for x in operands]
        dtype, keeps, is_named = None, "override", True
        if real is not None or type(function) is not FunctionType:  # else one of our operations
            dtype, keeps, is_named = _behaviour(real or function, operands)
        shell, dims, shells = arrays[0]._shell, arrays[0]._dims, [x._shell for x in arrays]
        if keeps == "drop" or len(set(shells)) > 1:
            shell = run.step(_merged, keeps, is_named, *shells)
            try:
                dims = run.ask(getattr, shell, "dims")
            except ValueError as error:
                misaligned(f"the operands have labels that do not align ({error})", "xr.align")
        values = [x._along(dims) if type(x) is TracedDataArray else x for x in operands]
        result = as_tensor(function(*values), "the result")
        sizes = {dim: size for x in arrays for dim, size in x.sizes.items()}
        if result.shape != tuple([sizes[dim] for dim in dims]):
            self._refuse("an operand with more elements")
        if real is None and dtype not in (None, result.dtype):
            untraceable(f"an operation for which xarray gives {dtype}, and NumPy {result.dtype},")
        return TracedDataArray(run, _as_array(result, dtype), shell, dims)

    def _in_place(self, function: Callable[..., Any], other: Any) -> Any:
        if type(other) is TracedDataArray:
            merged = self._map(function, [self, other])._shell
            if not self._run.ask(_adds_nothing, self._shell, merged):
                self._refuse("a change in place that adds coordinates")
            other = other._along(self._dims)
        getattr(operator, f"i{function.__name__.rstrip('_')}")(self._data, unlabelled(other))
        return self

    def _method(self, name: str, function: Callable[..., Any], *others: Any) -> Any:
        return self._map(function, [self, *others], lambda x, *y: getattr(x, name)(*y))

    def where(self, cond: Any, other: Any = ...) -> Any:
        others = [] if other is ... else [other]
        return self._method("where", lambda x, test, y=np.nan: np.where(test, x, y), cond, *others)

    def fillna(self, value: Any) -> Any:
        return self._method("fillna", lambda x, y: np.where(is_missing(x), y, x), value)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return self._method("clip", np.clip, min, max)

    def round(self, decimals: int = 0) -> Any:
        return self._method("round", np.round, decimals)

    def isnull(self) -> Any:
        return self._method("isnull", is_missing)

    def notnull(self) -> Any:
        return self._method("notnull", lambda x: ~is_missing(x))

    def conj(self) -> Any:
        return self._method("conj", np.conjugate)

    def astype(self, dtype: Any) -> Any:
        return self._method("astype", lambda x, _: x.astype(dtype), dtype)

    def copy(self, deep: bool = True, data: Any = None) -> Any:
        values = self._data.copy() if deep else self._data
        if data is not None:
            values = as_tensor(unlabelled(data), "data")
        if values.shape != self.shape:
            self._refuse("a copy with data of another shape")
        return self._viewed(values, self._shell)

    def rename(self, new_name_or_name_dict: Any = None, **names: Any) -> Any:
        shell = self._run.step(_called, self._shell, "rename", (new_name_or_name_dict,), names)
        return self._viewed(self._data, shell)

    def assign_attrs(self, *args: Any, **kwargs: Any) -> Any:
        shell = self._run.step(_called, self._shell, "assign_attrs", args, kwargs)
        return self._viewed(self._data, shell)

    def transpose(self, *dims: Any) -> Any:
        shell = self._run.step(_called, self._shell, "transpose", dims, {})
        return self._viewed(self._along(self._run.ask(getattr, shell, "dims")), shell)

    def isel(self, indexers: Any = None, drop: bool = False, **named: Any) -> Any:
        places = {**(indexers or {}), **named}
        if not all(type(each) is slice or each.__class__ is int for each in places.values()):
            self._refuse("a key that is no number or slice")
        shell = self._run.step(_called, self._shell, "isel", (places,), {"drop": drop})
        key = [places.get(dim, slice(None)) for dim in self._dims]
        return self._viewed(self._data[(*key, ...)], shell)

    def sel(
        self, indexers: Any = None, method: Any = None, drop: bool = False, **named: Any
    ) -> Any:
        labels = {**(indexers or {}), **named}.items()
        places = {
            dim: self._run.ask(_located, self._shell, dim, key, method) for dim, key in labels
        }
        return self.isel(places, drop)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            shell = self._run.step(operator.getitem, self._shell, key)
            if not self._run.ask(_has_numbers, shell):
                self._refuse(f"the coordinate {key!r}, which holds no numbers,")
            values = self._run.feed(self._run.step(getattr, shell, "values"))
            dims = self._run.ask(getattr, shell, "dims")
            return TracedDataArray(self._run, values, shell, dims, is_computed=False)
        if type(key) is dict:
            return self.isel(key)
        keys = key if type(key) is tuple else (key,)
        dots = next((i for i, each in enumerate(keys) if each is ...), None)
        if dots is not None:
            keys = (*keys[:dots], *[slice(None)] * (self.ndim + 1 - len(keys)), *keys[dots + 1 :])
        return self.isel(dict(zip(self._dims[: len(keys)], keys, strict=True)))

    def __getattr__(self, name: str) -> Any:
        is_free = not name.startswith("_") and not hasattr(xr.DataArray, name)
        is_coordinate = is_free and self._run.ask(_has_coordinate, self._shell, name)
        return self[name] if is_coordinate else super().__getattr__(name)

    def shift(self, shifts: Any = None, **named: Any) -> Any:
        dtype = xr.DataArray(np.ones(2, self.dtype), dims="x").shift(x=1).dtype
        values = self._data.astype(dtype)
        for dim, periods in {**(shifts or {}), **named}.items():
            values = shifted(values, periods, self._dims.index(dim))
        return self._viewed(values, self._shell)

    def diff(self, dim: Any, n: int = 1) -> Any:
        if n < 1:
            self._refuse("a diff of order 0")
        later, values = (
            self.isel({dim: slice(n, None)}),
            np.diff(self._data, n, self._dims.index(dim)),
        )
        return later._map(lambda _: values, [later], lambda x: x.expand_dims(_=2).diff("_"))

    def _accumulate(self, name: str, dim: Any) -> Any:
        values = accumulated(name, self._data, self._dims.index(dim))
        return self._map(lambda _: values, [self], lambda x: getattr(x, name)())

    def _reduce(self, name: str, dim: Any = None, *, axis: Any = None, **options: Any) -> Any:
        skips = options.pop("skipna", None) is not False
        ddof = options.pop("ddof", 0) if name in ("var", "std") else 0
        keeps = options.pop("keep_attrs", None)
        if any(each is not None for each in options.values()):
            self._refuse(f"{name} with {', '.join(options)}")
        if axis is not None:
            dim = [self._dims[each] for each in np.atleast_1d(axis)]
        dims = self._dims if dim is None or dim is ... else [dim] if isinstance(dim, str) else dim
        axes = tuple(map(self._dims.index, dims))
        sample = xr.DataArray(np.ones(2, self.dtype), attrs={"kept": True})
        sample = getattr(sample, name)(keep_attrs=keeps)
        values = _as_array(reduced(name, self._data, axes, skips, ddof), sample.dtype)
        shell = self._run.step(_without, self._shell, list(dims), bool(sample.attrs))
        return TracedDataArray(self._run, values, shell, self._run.ask(getattr, shell, "dims"))


for _name in REDUCTIONS:
    setattr(TracedDataArray, _name, partialmethod(TracedDataArray._reduce, _name))
for _name in ("cumsum", "cumprod"):
    setattr(TracedDataArray, _name, partialmethod(TracedDataArray._accumulate, _name))


def _as_array(values: Any, dtype: Any) -> Tensor:
    """Not a scalar, even if it has no axes."""
    result = Tensor(values.astype(dtype or values.dtype).node)
    result.is_scalar = False
    return result


def _behaviour(function: Callable[..., Any], operands: Sequence[Any]) -> tuple[Any, str, bool]:
    """xarray's versions differ, so small samples show the type that it gives, what it does with
    attributes, and whether the first operand's name wins."""
    samples = [
        xr.DataArray(np.ones(1, x.dtype), name=f"name{i}", attrs={"shared": i, "kept": True})
        if type(x) is TracedDataArray
        else np.reshape(sample_of(x), -1)
        if rank(x)
        else sample_of(x)
        for i, x in enumerate(operands)
    ]
    with np.errstate(all="ignore"):
        result = function(*samples)
    keeps = "override" if "shared" in result.attrs else "drop_conflicts" if result.attrs else "drop"
    return result.dtype, keeps, result.name is not None


# The steps of label programs, and what makes the results.


def _hollow(shape: Sequence[int]) -> Any:
    return np.broadcast_to(False, shape)


def _merged(keeps: str, is_named: bool, *shells: Any) -> Any:
    def hollow(*arrays: Any) -> Any:
        return _hollow(np.broadcast_shapes(*map(np.shape, arrays)))

    merged = xr.apply_ufunc(hollow, *shells, join="exact", keep_attrs=keeps)
    agrees = is_named or all(each.name == shells[0].name for each in shells)
    merged.name = shells[0].name if agrees else None
    return merged


def _without(shell: Any, dims: Sequence[Any], keeps: bool) -> Any:
    kept = [size for dim, size in shell.sizes.items() if dim not in dims]
    return shell.reduce(lambda data, axis=None: _hollow(kept), dims, keep_attrs=keeps)


def _called(shell: Any, method: str, args: Any, kwargs: Any) -> Any:
    return getattr(shell, method)(*args, **kwargs)


def _adds_nothing(shell: Any, merged: Any) -> bool:
    return shell.dims == merged.dims and set(merged.coords) <= set(shell.coords)


def _has_coordinate(shell: Any, name: str) -> bool:
    return name in shell.coords


def _has_numbers(shell: Any) -> bool:
    return split(shell)[1][0] is not None


def _located(shell: Any, dim: Any, key: Any, method: Any) -> Any:
    """The position of a label, a slice for a run of them, or else None."""
    numbered = xr.DataArray(np.arange(shell.sizes[dim]), {dim: shell[dim].variable}, dim)
    found = numbered.sel({dim: key}, method=method)
    if not found.ndim:
        return int(found)
    is_run = found.dims == (dim,) and found.size and (np.diff(found) == 1).all()
    return slice(int(found[0]), int(found[-1]) + 1) if is_run else None


def _filled(arrays: Sequence[Any], shell: Any, is_computed: bool) -> Any:
    result = shell.copy(deep=False, data=arrays[0])
    if is_computed:
        result.encoding = {}
    return result
