"""`Size`: an integer that is known only when a call runs, and that code takes for an int.

Arithmetic on it is recorded. A comparison gives the answer for the present value and becomes a
condition, and anything else pins the value. So any code gives a right result, for all the sizes
that meet the conditions; code that pins less serves more of them.

Where the user's arithmetic gives a float, the algebra's `on_floats` records it.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from types import FrameType
from typing import Any, TypeVar

from lanewise.base.conditions import Point
from lanewise.base.polynomials import Terms, as_linear

T = TypeVar("T")
WORD_LIMIT = 1 << 63  # the binder computes in signed words
_HIGHEST_POWER = 4
_USUAL_SIZE = 128
_LEAVES = frozenset({int, bool, str, float, bytes, type(None)})


def _on_value(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Size, *others: Any) -> Any:
        if others and getattr(type(others[0]), "takes_sizes", False):
            return NotImplemented
        plains = [each.pinned() if type(each) is Size else each for each in others]
        return function(*plains, self.pinned()) if reflected else function(self.pinned(), *plains)

    return method


def _with_floats(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    otherwise = _on_value(function, reflected=reflected)

    def method(self: Size, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if _records_floats(self, operands):
            return self.algebra.on_floats(function, operands)
        return otherwise(self, other)

    return method


def _records_floats(size: Size, operands: Sequence[Any]) -> bool:
    """Our own code needs real floats."""
    if size.algebra.on_floats is None or _any_takes_sizes(map(type, operands)):
        return False
    frame: Any = sys._getframe(1)
    while frame.f_globals is globals():
        frame = frame.f_back
    return not _is_ours(frame) and all(isinstance(n, Real) for n in operands)


def _any_takes_sizes(kinds: Iterable[type]) -> bool:
    return any(getattr(kind, "takes_sizes", False) for kind in kinds)


def _recorded(name: str, function: Callable[..., Any], *, reflected: bool = False) -> Any:
    """`name` is the method of Algebra that does what `function` does for ints."""
    otherwise = _with_floats(function, reflected=reflected)
    divides = name in ("divide", "remainder")
    tags = f"{name} {reflected}", f"{name} {reflected} size"

    def method(self: Size, other: Any) -> Any:
        if (type(other) is int and -WORD_LIMIT <= other < WORD_LIMIT) or type(other) is bool:
            key = tags[0], other
        elif type(other) is Size and other.algebra is self.algebra:
            key = tags[1], other.number
        else:
            return otherwise(self, other)
        if divides and (self if reflected else other) <= 0:
            return otherwise(self, other)
        result = self.results.get(key)
        if result is None:
            operands = (+other, self) if reflected else (self, +other)
            result = self.results[key] = getattr(self.algebra, name)(*operands)
        return result

    return method


def _ordered(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    otherwise = _on_value(function)
    is_upwards, shift = function(1, 0), int(function(1, 0) != function(0, 0))

    def method(self: Size, other: Any) -> Any:
        if type(other) is int:
            return self.is_at_least(other + shift) is is_upwards
        if type(other) is Size and other.algebra is self.algebra:
            return function(self - other, 0)
        if type(other) is float and not math.isfinite(other):
            return function(0, other)
        if type(other) is float:
            return method(self, math.floor(other) if shift else math.ceil(other))
        return otherwise(self, other)

    return method


def _as_text(function: Callable[..., str]) -> Callable[..., str]:
    """Our own code writes sizes only into notes and error messages."""

    def method(self: Size, *others: Any) -> str:
        is_exposed = self.algebra.is_public and not _is_called_by_us()
        return function(self.pinned() if is_exposed else self.value, *others)

    return method


class Size:
    __slots__ = ("_linear", "_point", "_value", "algebra", "low", "number", "results", "terms")

    def __init__(self, algebra: Any, terms: Terms, number: int, low: float) -> None:
        """Only an Algebra makes one. `low` bounds it wherever the symbols are within theirs."""
        self.algebra, self.terms, self.number, self.low = algebra, terms, number, low
        self.results: dict[object, Any] = {}  # of arithmetic with other integers
        self._linear: tuple[Size, int, int] | None = None
        self._point: Point | None = None
        self._value = 0

    @property
    def value(self) -> int:
        """At the algebra's present point. Reading it records nothing."""
        if self._point is not self.algebra.point:
            self._value, self._point = self.algebra.evaluate(self.terms), self.algebra.point
        return self._value

    @property
    def linear(self) -> tuple[Size, int, int]:
        """`(base, scale, offset)`. Conditions are kept on bases, so that they merge."""
        if self._linear is None:
            base, scale, offset = as_linear(self.terms)
            self._linear = self.algebra.of(base), scale, offset
        return self._linear

    def pinned(self) -> int:
        """The plain value. What follows holds only where the expression has that value."""
        base = self.linear[0]
        condition = self.algebra.point.condition(base)
        condition.low = condition.high = base.value
        return self.value

    @property
    def is_pinned(self) -> bool:
        found = self.algebra.point.conditions.get(self.linear[0].number)
        return found is not None and found.low == found.high

    def is_at_least(self, bound: int) -> bool:
        if self.low >= bound:
            return True
        (base, scale, offset), holds = self.linear, self.value >= bound
        scale, least = (scale, bound - offset) if holds else (-scale, offset + 1 - bound)
        condition = self.algebra.point.condition(base)
        if scale > 0:
            condition.low = max(condition.low, -(-least // scale))
        else:
            condition.high = min(condition.high, least // scale)
        return holds

    def __eq__(self, other: Any) -> Any:
        if type(other) is int:
            if other < self.low:
                return False
            if other == self.value:
                return self.pinned() == other
            base, scale, offset = self.linear
            if (other - offset) % scale == 0:
                self.algebra.point.condition(base).excluded.add((other - offset) // scale)
            return False
        if type(other) is Size and other.algebra is self.algebra:
            return other is self or self - other == 0
        if other is None or type(other) in (str, tuple, slice) or other is ...:
            return False
        return _equals(self, other)

    def __ne__(self, other: Any) -> Any:
        if type(other) is int or type(other) is Size:
            return not self == other
        return _differs(self, other)

    def __hash__(self) -> int:
        """By its form while our code builds a graph, where a miss only loses some sharing. A
        planner's cache, or a user's dict, must find the entry of the plain value."""
        if self.algebra.point.is_planning or (self.algebra.is_public and not _is_called_by_us()):
            return hash(self.pinned())
        return id(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` holds. A real subclass would leak its value."""
        return int

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(self.pinned(), name)

    def bit_length(self) -> int:
        magnitude: Size = abs(self)
        length = magnitude.value.bit_length()
        magnitude.is_at_least(1 << length >> 1)  # for the conditions
        magnitude.is_at_least(1 << length)
        return length

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return sys.modules["numpy"].array(self.pinned(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if _any_takes_sizes(map(type, inputs)):
            return NotImplemented
        if method == "__call__" and not kwargs and _records_floats(self, inputs):
            return self.algebra.on_floats(ufunc, inputs)
        return getattr(ufunc, method)(*plain(inputs), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy must see a real int, which unlike an array takes the type of those beside it."""
        if _any_takes_sizes(types):
            return NotImplemented
        return function(*plain(args), **{name: plain(each) for name, each in kwargs.items()})

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        if type(other) is int and 0 <= other <= _HIGHEST_POWER and modulus is None:
            return math.prod([self] * other)
        if modulus is None and type(other) is not Size:
            return _float_power(self, other)
        return _power(self, other, modulus)

    def __rpow__(self, other: Any) -> Any:
        """Whether a power of an int is an int depends on the sign of the exponent."""
        return (_as_exponent if isinstance(other, int) else _as_float_exponent)(self, other)

    def __lshift__(self, other: Any) -> Any:
        return self * (1 << other) if type(other) is int else _shifted_left(self, other)

    def __rshift__(self, other: Any) -> Any:
        return self // (1 << other) if type(other) is int else _shifted_right(self, other)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return self if self.is_at_least(0) else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __pos__(self) -> Size:
        return self

    def __deepcopy__(self, memo: object) -> Size:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (self.pinned(),)

    __copy__ = __floor__ = __ceil__ = __trunc__ = __pos__
    __index__ = __int__ = pinned
    __add__ = _recorded("add", operator.add)
    __sub__ = _recorded("subtract", operator.sub)
    __mul__ = _recorded("multiply", operator.mul)
    __floordiv__ = _recorded("divide", operator.floordiv)
    __mod__ = _recorded("remainder", operator.mod)
    __radd__ = _recorded("add", operator.add, reflected=True)
    __rsub__ = _recorded("subtract", operator.sub, reflected=True)
    __rmul__ = _recorded("multiply", operator.mul, reflected=True)
    __rfloordiv__ = _recorded("divide", operator.floordiv, reflected=True)
    __rmod__ = _recorded("remainder", operator.mod, reflected=True)
    __lt__, __le__ = _ordered(operator.lt), _ordered(operator.le)
    __gt__, __ge__ = _ordered(operator.gt), _ordered(operator.ge)
    __float__, __complex__, __round__ = _on_value(float), _on_value(complex), _on_value(round)
    __truediv__ = _with_floats(operator.truediv)
    __and__, __or__ = _on_value(operator.and_), _on_value(operator.or_)
    __xor__ = _on_value(operator.xor)
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __rtruediv__ = _with_floats(operator.truediv, reflected=True)
    __rlshift__ = _on_value(operator.lshift, reflected=True)
    __rrshift__ = _on_value(operator.rshift, reflected=True)
    __repr__, __str__, __format__ = _as_text(repr), _as_text(str), _as_text(format)


_equals, _differs, _power = _on_value(operator.eq), _on_value(operator.ne), _on_value(pow)
_float_power, _as_float_exponent = _with_floats(pow), _with_floats(pow, reflected=True)
_as_exponent = _on_value(pow, reflected=True)
_shifted_left, _shifted_right = map(_on_value, (operator.lshift, operator.rshift))
_least, _most = _recorded("least", min), _recorded("most", max)


def _is_called_by_us() -> bool:
    return _is_ours(sys._getframe(2))


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("lanewise.")


def _public_attribute(size: Size, name: str) -> Any:
    if name[:2] != "__" and not hasattr(int, name) and not _is_called_by_us():
        raise AttributeError(name)  # Python then asks `__getattr__`
    return object.__getattribute__(size, name)


@contextmanager
def fields_hidden(arrays: Sequence[Any]) -> Iterator[None]:
    """While code other than ours sees the Sizes of these arrays, they have just an int's
    attributes. For all the time, that would slow down planning. Needs the compile lock."""
    sizes = (size for array in arrays for size in array.shape if type(size) is Size)
    if "__getattribute__" in vars(Size) or not any(size.algebra.is_public for size in sizes):
        yield
        return
    Size.__getattribute__ = _public_attribute  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        del Size.__getattribute__


def is_size(value: object) -> bool:
    return type(value) is Size


def has_sizes(values: Sequence[object]) -> bool:
    return Size in map(type, values)


def least(a: int, b: int) -> int:
    """`min`, without a condition on which is less."""
    if is_size(a) or is_size(b):
        return _least(a, b) if is_size(a) else _least(b, a)  # type: ignore[no-any-return]
    return a if a <= b else b


def most(a: int, b: int) -> int:
    """`max`, without a condition on which is greater."""
    if is_size(a) or is_size(b):
        return _most(a, b) if is_size(a) else _most(b, a)  # type: ignore[no-any-return]
    return a if a >= b else b


def bucket(count: int) -> int:
    """The largest power of two that is at most `count`, or 0."""
    return 1 << count.bit_length() >> 1


def estimate(count: int, exact_below: int = 2) -> int:
    """A plain count, for a choice that only speed depends on. It is never above the true one."""
    if not is_size(count):
        return count
    return int(count) if count < exact_below else bucket(count)


def surely_equal(a: Sequence[int], b: Sequence[int]) -> bool:
    """`a == b` for shapes, where a wrong "no" does no harm. Only "yes" becomes a condition, so
    sizes that agree by chance need no trace of their own."""
    if not has_sizes(a) and not has_sizes(b):
        return a == b
    return len(a) == len(b) and list(map(present, a)) == list(map(present, b)) and a == b


def present(n: Any) -> Any:
    """The value of this moment, on which no result may depend."""
    return n.value if type(n) is Size else n


def nominal(size: int) -> int:
    """A plain size to count costs with in a trace, whose next call may have a far larger one."""
    return max(present(size), _USUAL_SIZE) if is_size(size) else size


def plain(value: T) -> T:
    """With each Size pinned and replaced, also inside tuples, lists and dataclasses."""
    return replaced_sizes(value, Size.pinned)  # type: ignore[no-any-return]


def is_plain(value: object) -> bool:
    return replaced_sizes(value, lambda size: None) is value


def replaced_sizes(value: Any, change: Callable[[Any], Any], wanted: type = Size) -> Any:
    """`value` itself if it holds no Size. A dataclass that `is_opaque` is not looked into.

    `wanted` is the type that stands for sizes in it.
    """
    kind = type(value)
    if kind is wanted:
        return change(value)
    if issubclass(kind, tuple | list):
        parts = value
    elif hasattr(kind, "__dataclass_fields__") and not getattr(kind, "is_opaque", False):
        parts = [getattr(value, name) for name in kind.__match_args__]
    else:
        return value
    changed = [
        each if type(each) in _LEAVES else replaced_sizes(each, change, wanted) for each in parts
    ]
    if all(map(operator.is_, changed, parts)):
        return value
    return kind(changed) if kind is tuple or kind is list else kind(*changed)
