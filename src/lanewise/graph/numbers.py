"""Floats and complex numbers that are run-time arguments, so that a new value compiles nothing."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.sizes import is_size, plain, present
from lanewise.graph.nodes import TraceState, active_graph, is_ours


def _arithmetic(
    function: Callable[..., Any], ufunc: np.ufunc, *, reflected: bool = False
) -> Callable[..., Any]:
    def method(self: TracedFloat, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if all(map(_is_scalar, others)):
            return computed_number(function, operands)
        return ufunc(*operands) if _is_plain_array(others[0]) else NotImplemented

    return method


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: TracedFloat, other: Any) -> Any:
        if _is_scalar(other):
            return decided(function, (self, other))
        if _is_plain_array(other):
            return function(self.fixed(), other)
        return NotImplemented

    return method


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.fixed(), *map(concrete, others))


def _decision(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: decided(function, (self,))


class TracedFloat:
    """Stands for a Python or NumPy float while a function is traced.

    Arithmetic among such numbers is recorded, and Python does it again before each call. Anything
    else takes the value, and the trace then holds for that value alone.
    """

    __slots__ = ("position", "state", "value")

    def __init__(self, state: TraceState, position: int) -> None:
        self.state, self.position, self.value = state, position, state.numbers[position]

    @staticmethod
    def added(state: TraceState, value: Any) -> TracedFloat:
        state.numbers.append(value)
        return traced_number(state, len(state.numbers) - 1)

    def fixed(self) -> Any:
        """The plain value. From now on the trace is valid only for that value."""
        pending, state = [self.position], self.state
        while pending:
            position = pending.pop()
            if position not in state.fixed_numbers:
                state.fixed_numbers.add(position)
                plain(state.numbers[position])  # pins a size
                pending += state.number_steps.get(position, (None, ()))[1]
        return self.value

    @property
    def is_of_sizes(self) -> bool:
        """Whether a trace with plain sizes would have a plain float in its place."""
        return self.position in self.state.size_numbers

    @property
    def is_of_data(self) -> bool:
        """Whether it comes from an array's contents, as by `float(x)` under `fallback`."""
        return self.position in self.state.data_numbers

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(alpha, float)` holds. A real subclass would leak its value."""
        return type(self.value)

    def __getattribute__(self, name: str) -> Any:
        if name in _FIELDS and not is_ours(sys._getframe(1)):
            raise AttributeError(name)  # Python then asks `__getattr__`
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.value, name):
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        return getattr(self.value if name in ("dtype", "shape", "ndim") else self.fixed(), name)

    def __deepcopy__(self, memo: object) -> TracedFloat:
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.fixed(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and all(map(_is_scalar, inputs)):
            return computed_number(ufunc, inputs)
        if all(_is_scalar(value) or _is_plain_array(value) for value in inputs):
            return getattr(ufunc, method)(*map(concrete, inputs), **kwargs)
        return NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy must see a real float, which unlike an array takes the type of those beside it."""
        if any(getattr(kind, "takes_sizes", False) for kind in types):
            return NotImplemented
        return function(*concrete(args), **{name: concrete(each) for name, each in kwargs.items()})

    __add__ = _arithmetic(operator.add, np.add)
    __sub__ = _arithmetic(operator.sub, np.subtract)
    __mul__ = _arithmetic(operator.mul, np.multiply)
    __truediv__ = _arithmetic(operator.truediv, np.divide)
    __floordiv__ = _arithmetic(operator.floordiv, np.floor_divide)
    __mod__ = _arithmetic(operator.mod, np.remainder)
    __pow__ = _arithmetic(operator.pow, np.power)
    __radd__ = _arithmetic(operator.add, np.add, reflected=True)
    __rsub__ = _arithmetic(operator.sub, np.subtract, reflected=True)
    __rmul__ = _arithmetic(operator.mul, np.multiply, reflected=True)
    __rtruediv__ = _arithmetic(operator.truediv, np.divide, reflected=True)
    __rfloordiv__ = _arithmetic(operator.floordiv, np.floor_divide, reflected=True)
    __rmod__ = _arithmetic(operator.mod, np.remainder, reflected=True)
    __rpow__ = _arithmetic(operator.pow, np.power, reflected=True)
    __neg__ = _arithmetic(operator.neg, np.negative)
    __pos__ = _arithmetic(operator.pos, np.positive)
    __abs__ = _arithmetic(operator.abs, np.absolute)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __float__, __int__, __bool__ = _on_value(float), _decision(int), _decision(bool)
    __floor__, __ceil__ = _decision(math.floor), _decision(math.ceil)
    __trunc__, __round__ = _on_value(math.trunc), _on_value(round)
    __divmod__, __rdivmod__ = _on_value(divmod), _on_value(lambda a, b: divmod(b, a))
    __hash__ = _on_value(hash)
    __repr__, __str__, __format__ = _on_value(repr), _on_value(str), _on_value(format)


class TracedComplex(TracedFloat):
    """The same for a complex number. Kernels take its two parts."""

    __slots__ = ()

    __complex__ = _on_value(complex)

    @property
    def real(self) -> Any:
        return computed_number(operator.attrgetter("real"), [self])

    @property
    def imag(self) -> Any:
        return computed_number(operator.attrgetter("imag"), [self])

    def conjugate(self) -> Any:
        return computed_number(operator.methodcaller("conjugate"), [self])


TRACED_NUMBERS = TracedFloat, TracedComplex
_FIELDS = frozenset(name for name in vars(TracedFloat) if not name.startswith("__"))


def traced_number(state: TraceState, position: int) -> TracedFloat:
    is_complex = isinstance(state.numbers[position], complex | np.complexfloating)
    return (TracedComplex if is_complex else TracedFloat)(state, position)


def exact_text(number: Any) -> str:
    """Unlike the number itself, it tells 0.0 from -0.0, and a NaN equals itself."""
    return repr(complex(number))


def concrete(value: Any) -> Any:
    """`value` with each traced float or size in it, also in lists and tuples, made a plain one."""
    if type(value) in TRACED_NUMBERS:
        return value.fixed()
    if is_size(value):
        return value.pinned()
    return type(value)(map(concrete, value)) if type(value) in (list, tuple) else value


def _is_scalar(value: object) -> bool:
    return isinstance(value, int | float | complex | np.number | np.bool_)  # a traced one is, too


def _is_plain_array(value: object) -> bool:
    return issubclass(type(value), np.ndarray)  # a traced one passes isinstance


def _identity(number: Any) -> object:
    """Equal only for numbers that are the same in every call, to the sign of a zero."""
    if type(number) in TRACED_NUMBERS:
        return number.position
    return (id(number),) if is_size(number) else (type(number), repr(number))


def computed_number(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    graph = active_graph()
    state = None if graph is None else graph.state
    # The sizes of a trace that has ended no longer vary.
    operands = [n.pinned() if is_size(n) and n.algebra.on_floats is None else n for n in operands]
    try:
        value = function(*(n.value if type(n) in TRACED_NUMBERS else present(n) for n in operands))
    except Exception:
        concrete(operands)  # the function may catch this, and go a way that only these values go
        raise
    recordable = all(n.state is state for n in operands if type(n) in TRACED_NUMBERS)
    # A power of floats is complex for some of their values only.
    is_complex = any(isinstance(n, complex | np.complexfloating) for n in operands)
    kinds = (
        (float, np.floating, complex, np.complexfloating) if is_complex else (float, np.floating)
    )
    if state is None or not recordable or not isinstance(value, kinds):
        is_truth = isinstance(value, bool | np.bool_)
        return decided(function, operands) if is_truth else function(*map(concrete, operands))
    key = function, *map(_identity, operands)
    if key in state.computed_numbers:  # as in each round of a loop
        return state.computed_numbers[key]
    numbers = [n if type(n) in TRACED_NUMBERS else TracedFloat.added(state, n) for n in operands]
    result = state.computed_numbers[key] = TracedFloat.added(state, value)
    state.number_steps[result.position] = (function, tuple(n.position for n in numbers))
    if all(n.is_of_sizes for n in operands if type(n) in TRACED_NUMBERS):
        state.size_numbers.add(result.position)
    if any(n.is_of_data for n in numbers):
        state.data_numbers.add(result.position)
    return result


def decided(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """A truth or an integer from numbers. If one is of data, later calls work it out anew."""
    graph, traced = active_graph(), [n for n in operands if type(n) in TRACED_NUMBERS]
    if graph is None or not any(n.is_of_data for n in traced):
        return function(*map(concrete, operands))
    state = graph.state
    if state.evaluator is None or any(n.state is not state for n in traced):
        return function(*map(concrete, operands))
    numbers = [n if type(n) in TRACED_NUMBERS else TracedFloat.added(state, n) for n in operands]
    return state.evaluator().comparison(function, numbers)
