"""What the stand-ins share: operators, NumPy's protocols, and giving up on all else."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.sizes import present
from lanewise.graph.nodes import Restart, current_graph
from lanewise.graph.numbers import TRACED_NUMBERS
from lanewise.ops.labels.program import LabelRun, untraceable
from lanewise.ops.sealed import Labelled, values_of
from lanewise.ops.tensor import Tensor, as_tensor

# NumPy's functions that take the values of such objects, by position, and give plain arrays.
_ON_VALUES = frozenset(
    """
    where select dot vdot inner outer einsum tensordot kron cross convolve correlate concatenate
    stack vstack hstack dstack column_stack tile pad roll diff gradient interp searchsorted digitize
    bincount histogram median percentile quantile cov corrcoef norm isclose allclose array_equal
    count_nonzero zeros_like ones_like empty_like full_like copy sort meshgrid broadcast_to
    """.split()  # noqa: SIM905
)
_SCALARS = int, float, complex, np.number, np.bool_, np.dtype, type, str, type(None)
_ELEMENTWISE_MODULES = "lanewise.ops.elementwise", "lanewise.ops.activations"


class LabelledArray(Labelled):
    """A subclass has the attributes that can be traced. Any other use abandons the trace."""

    __slots__ = ("_run",)

    _run: LabelRun

    def _map(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """An operator or a ufunc, of which this is an operand."""
        raise NotImplementedError

    def _like(self, values: Tensor) -> Any:
        """Other values of the same shape, with these labels."""
        raise NotImplementedError

    def _result(self) -> tuple[Callable[..., Any], tuple[Any, ...], list[Tensor]]:
        """`build(arrays, *labels)`, which makes the object, with its labels and its arrays."""
        raise NotImplementedError

    def _in_place(self, function: Callable[..., Any], other: Any) -> Any:
        raise NotImplementedError

    def _operated(self, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if kwargs.get("out") is None and operation.__module__ in _ELEMENTWISE_MODULES:
            names, count = list(kwargs), len(args)

            def positional(*given: Any) -> Any:
                return operation(*given[:count], **dict(zip(names, given[count:], strict=True)))

            return self._map(positional, [*args, *kwargs.values()])
        result = operation(*values_of(args), **values_of(kwargs))
        keeps = operation.__module__ == "lanewise.ops.normalize" and args and args[0] is self
        return self._like(result) if keeps and kwargs.get("out") is None else result

    def _refuse(self, what: str) -> Any:
        untraceable(f"{what} of a {self.__class__.__name__}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and not hasattr(self.__class__, name):
            raise AttributeError(name)
        return self._refuse(f"the attribute {name!r}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc is np.matmul:
            return self._product(*inputs)
        if method != "__call__" or kwargs or ufunc.nout != 1 or ufunc.signature:
            return self._refuse(f"this use of np.{ufunc.__name__}")
        return self._map(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ in _ON_VALUES:
            return function(*values_of(args), **values_of(kwargs))
        # NumPy's own code then calls the method of that name, as it does for the real object.
        return function.__wrapped__(*args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        if current_graph().state.made_arrays is None:
            raise Restart  # only in intercepted code does `np.asarray` reach us
        return self._refuse("this conversion to an array")

    def _product(self, left: Any, right: Any) -> Any:
        return self._refuse("a matrix product")

    def __matmul__(self, other: Any) -> Any:
        return self._product(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._product(other, self)

    def __len__(self) -> int:
        return len(self._values())

    def pipe(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    shape = property(lambda self: self._values().shape)
    ndim = property(lambda self: self._values().ndim)
    size = property(lambda self: self._values().size)


def unlabelled(value: Any) -> Any:
    """An operand that is no stand-in: a number, or else a Tensor."""
    if type(value) in (list, tuple):
        value = np.array(value)
    if type(value) is np.ndarray:
        return as_tensor(value, "an operand")
    if type(value) is not Tensor and not isinstance(value, _SCALARS):
        untraceable(f"an operand of type {value.__class__.__name__} beside labels")
    return value


def rank(value: Any) -> int:
    """Unlike `np.ndim`, it does not ask for the value of a traced number."""
    return np.ndim(value) if type(value) in (list, tuple) else getattr(value, "ndim", 0)


def sample_of(value: Any) -> Any:
    """What a library is shown in place of an operand, to learn the type of its result."""
    if type(value) is Tensor:
        ones = np.ones((1,) * value.ndim, value.dtype)
        return ones[()] if value.is_surely_scalar else ones
    return type(value.value)(1) if type(value) in TRACED_NUMBERS else present(value)


def _forward(function: Any, self: LabelledArray, *others: Any) -> Any:
    return self._map(function, [self, *others])


def _reflected(function: Any, self: LabelledArray, other: Any) -> Any:
    return self._map(function, [other, self])


def _add_method(name: str, method: Callable[..., Any], function: Any) -> None:
    bound = partial(method, function)
    setattr(LabelledArray, f"__{name}__", lambda self, *others, **_: bound(self, *others))


for _name in ["neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]:
    _add_method(_name, _forward, getattr(operator, _name))
for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]:
    _function = getattr(operator, f"__{_name}__")
    _add_method(_name, _forward, _function)
    _add_method(f"r{_name}", _reflected, _function)
    _add_method(f"i{_name}", lambda function, self, y: self._in_place(function, y), _function)
_OTHERS = "bool float int complex index iter contains getitem setitem delitem copy deepcopy"
for _name in f"{_OTHERS} reduce_ex repr str format hash".split():
    _add_method(_name, lambda name, self, *_: self._refuse(name), f"__{_name}__")
