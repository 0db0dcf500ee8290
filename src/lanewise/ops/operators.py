"""Python's operators on traced values, and the conversions that tracing must refuse."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from lanewise.graph.nodes import Node, active_graph, refusal
from lanewise.ops.expressions import Operand, apply_function
from lanewise.ops.likeness import check_matrix_product, check_matrix_rank, inheriting
from lanewise.ops.numpy_names import numpy_function, numpy_results
from lanewise.ops.operands import TensorBase, listed, to_operand
from lanewise.ops.pytrees import holds
from lanewise.ops.sealed import Labelled
from lanewise.ops.strict_powers import numpy_power
from lanewise.ops.values import evaluator_for, node_of


def numpy_operand(value: Any, function: str) -> Operand:
    """NumPy's own calls take lists of numbers too."""
    if type(value) in (list, tuple):
        is_traced = any(holds(value, kind) for kind in Operators.__subclasses__())
        name = f"an operand of {function}"
        value = numpy_function("array")(value) if is_traced else listed(value, name)
    return to_operand(value, f"an operand of {function}")


def _operated(self: Any, function: str, *values: Any) -> Any:
    if issubclass(type(values[-1]), Labelled):
        return NotImplemented
    if self.graph.state.has_selections:
        lazy = numpy_function("mask.elementwise")(partial(_operated, self, function), values)
        if lazy is not None:
            return lazy
    if function != "power" and (plain := _plain_operands(self, values)):
        return self.wrap(apply_function(function, plain))
    if function in ("multiply", "power"):
        check_matrix_product(function, values)
    operands = [numpy_operand(value, function) for value in values]
    if function == "power":
        node = numpy_power(operands, is_operator=True)
    else:
        node = apply_function(function, operands)
    return inheriting(self.wrap(node), values, is_elementwise=True)


def _plain_operands(self: Any, values: Sequence[Any]) -> list[Operand]:
    """The operands, if the result inherits nothing from them, as mostly in a long loop."""
    operands, graph = [], active_graph()
    for each in values:
        kind = type(each)
        if kind is float or kind is int:
            operands.append(each)
        elif kind is type(self) and each.graph is graph and each.is_ordered and not each.library:
            operands.append(each.node)
        else:
            return []
    return operands


def _multiplied(left: Any, right: Any) -> Any:
    return numpy_results("matmul", numpy_function("matmul")(left, right), (left, right))


def _unary(function: str) -> Callable[[Any], Any]:
    return lambda self: _operated(self, function, self)


def _binary(function: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: _operated(self, function, self, other)


def _reflected(function: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: _operated(self, function, other, self)


def _in_place(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if self.selection and numpy_function("mask.in_place")(self, compute, other) is self:
            return self
        result = compute(self, other)
        # A rank-0 array that cannot take the result is rebound, as a scalar always is.
        is_rebound = self.is_scalar or not (self.ndim or self.can_receive(result))
        return result if is_rebound else self.receive(result)

    return method


def _needs_value(convert: Callable[..., Any], what: str, advice: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        evaluator = evaluator_for([self])
        if evaluator is None:
            if convert is _as_array and (made := self.graph.state.made_arrays):
                made.contents_were_asked_for()
            raise refusal(
                f"{what} needs the contents of a traced value, which has none yet; {advice}"
            )
        if convert in (bool, int, operator.index):  # which have few values
            return evaluator.decision(node_of(self), convert)
        array = evaluator.contents(node_of(self))
        if convert is _as_array:
            return self.lent(_as_array(array, *args, **kwargs))
        return convert(array[()] if self.is_surely_scalar else array, *args, **kwargs)

    return method


def _as_array(value: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    array = np.array(value, dtype)
    array.flags.writeable = bool(copy) or array.dtype != value.dtype  # or else it stands for a view
    return array


def _as_text(convert: Callable[..., str]) -> Callable[..., str]:
    def method(self: Any, *spec: str) -> str:
        evaluator = evaluator_for([self])
        if evaluator is None and any(spec):
            raise refusal("formatting needs the contents of a traced value, which has none yet")
        return (
            repr(self)
            if evaluator is None
            else convert(evaluator.contents(node_of(self))[()], *spec)
        )

    return method


class Operators(TensorBase):
    __slots__ = ()

    @classmethod
    def wrap(cls, node: Node) -> Self:
        raise NotImplementedError

    def __matmul__(self, other: Any) -> Self:
        return check_matrix_rank(_multiplied(self, other))  # type: ignore[no-any-return]

    def __rmatmul__(self, other: Any) -> Self:
        return check_matrix_rank(_multiplied(other, self))  # type: ignore[no-any-return]

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Self, Self]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("absolute"), _unary("invert")

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift"), _reflected("right_shift")

    __iadd__, __isub__, __imul__ = _in_place(__add__), _in_place(__sub__), _in_place(__mul__)
    __itruediv__, __ifloordiv__ = _in_place(__truediv__), _in_place(__floordiv__)
    __imod__, __ipow__, __imatmul__ = _in_place(__mod__), _in_place(__pow__), _in_place(__matmul__)
    __iand__, __ior__, __ixor__ = _in_place(__and__), _in_place(__or__), _in_place(__xor__)
    __ilshift__, __irshift__ = _in_place(__lshift__), _in_place(__rshift__)

    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __hash__ = object.__hash__

    __bool__ = _needs_value(
        bool,
        "a Python `if`, `while`, `and`, `or`, `not`, `min` or `max`",
        "use np.where, np.minimum, np.maximum, & or |",
    )
    __float__ = _needs_value(
        float, "float() or a function of `math`", "use NumPy's function instead"
    )
    __complex__ = _needs_value(
        complex, "complex() or a function of `cmath`", "write x + 1j * y instead"
    )
    __int__ = _needs_value(int, "int()", "use astype instead")
    __index__ = _needs_value(operator.index, "a size or an index", "pass it as a Python int")
    __round__ = _needs_value(round, "round()", "use np.round instead")
    __str__, __format__ = _as_text(str), _as_text(format)
    __array__ = _needs_value(
        _as_array,
        "a library's np.asarray or np.array, or a plain array that is indexed or assigned to,",
        "use NumPy's functions on the value itself",
    )
