"""The traced value, which stands for an array and records what is done with it."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, Self
from weakref import ref

import numpy as np

from lanewise.base.errors import DTypeError, TraceError
from lanewise.graph import shaping
from lanewise.graph.complex import from_parts, imaginary_part, real_part
from lanewise.graph.dtypes import FLOAT16, checked_dtype, is_bfloat
from lanewise.graph.nodes import DType, Node, NodeKind, current_graph, is_ours, refusal, users_line
from lanewise.graph.shaping import replaced
from lanewise.graph.spans import Span
from lanewise.graph.subscripts import Subscript
from lanewise.ops.aliasing import IN_DOUBT, Aliased, perhaps_copy
from lanewise.ops.expressions import apply_function, convert, typed
from lanewise.ops.likeness import check_inherited, check_matrix_rank, inheriting, warn_of_pytorch
from lanewise.ops.numpy_names import call_function, numpy_function
from lanewise.ops.operands import to_operand
from lanewise.ops.operators import Operators, numpy_operand
from lanewise.ops.sealed import Labelled, first_labelled
from lanewise.ops.values import REFUSALS, evaluator_for, in_numpy
from lanewise.runtime.memory.views import Shape

# Methods of NumPy's arrays that do what the function of the same name does.
_NUMPY_METHODS = frozenset(
    "sum mean min max argmin argmax any all var std round dot squeeze swapaxes "  # noqa: SIM905
    "take put choose repeat cumsum cumprod prod trace diagonal".split()
)
_NUMPY_METHODS |= {"argsort", "argpartition", "searchsorted"}
# Methods that differ from the function. Each is entered under a name like "ndarray.sort".
_OWN_METHODS = frozenset({"sort", "partition", "compress", "nonzero"})
# Attributes that describe where an array lies, which its contents do not tell.
_OF_MEMORY = frozenset({"base", "ctypes", "data", "flags", "flat", "resize", "setflags", "strides"})


class UntraceableAttributeError(TraceError, AttributeError):
    """As an AttributeError, it lets `hasattr` answer."""


class Tensor(Operators, Aliased):
    """Stands for an array while a function is traced. Assignment points it at another node."""

    __slots__ = (
        "__weakref__",
        "is_fresh",
        "original",
        "same_as",
        "selection",
        "type_is_stated",
    )

    def __init__(self, node: Node, *, read_only: bool = False) -> None:
        self.graph, self.node, self._read_only = current_graph(), node, read_only
        self._origin = None
        self._views = []
        self.is_assigned = False
        self.type_is_stated = False  # by a conversion, even one that changes nothing
        self.is_scalar = not node.shape
        self.is_surely_scalar = False
        self.is_fresh = False  # if NumPy's array surely has memory of its own
        self.is_dense = self.is_ordered = True
        self.library = ""
        self.original: Any = None  # NumPy's array that it stands for
        self.same_as: Tensor | None = None  # what NumPy would have returned in place of this copy
        self.selection: Any = None  # if so, it has no node yet: see ops/masks.py
        self.graph.state.tensors[id(self)] = ref(self)

    @classmethod
    def wrap(cls, node: Node) -> Self:
        """The result of a ufunc, which is a scalar if it has no axes."""
        result = cls(node)
        result.is_surely_scalar = result.is_scalar
        result.is_fresh = node.kind is NodeKind.ELEMENTWISE
        return result

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.ndarray)` takes the same branch as it does for an array."""
        # Our own code takes NumPy's scalars for numbers whose value it can read.
        return (
            self.numpy_type
            if self.is_surely_scalar and not is_ours(sys._getframe(1))
            else np.ndarray
        )

    @property
    def numpy_type(self) -> type:
        return self.dtype.type if self.is_surely_scalar else np.ndarray

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise refusal("an assignment to an array's shape cannot be traced; use reshape")

    @property
    def dtype(self) -> DType:
        return (self.selection.whole if self.selection else self).node.dtype

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        return math.prod(self.node.shape)

    @property
    def itemsize(self) -> int:
        return self.node.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def is_constant(self) -> bool:
        """Whether it depends on constants alone, and so is computed once."""
        return self.node.is_constant

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return np.swapaxes(self, -1, -2)  # type: ignore[return-value]

    @property
    def device(self) -> str:
        return "cpu"  # as for each of NumPy's arrays

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        np.empty(0).to_device(device, stream=stream)  # type: ignore[arg-type]  # NumPy rejects others
        return self

    @property
    def flat(self) -> Any:
        return numpy_function("ndarray.flat")(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    def fill(self, value: Any) -> None:
        numpy_function("ndarray.fill")(self, value)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError(f"len() got an array of rank 0; expected an axis{users_line()}")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))  # whose caller is then the user's code

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Tensor:
        """The planner lays out memory, so `order` only decides whether reshapes are views."""
        if self.selection and copy and casting == "unsafe":
            return numpy_function("mask.elementwise")(lambda x: x.astype(dtype), [self])  # type: ignore[no-any-return]
        if casting != "unsafe":
            np.empty(0, self.dtype).astype(dtype, casting=casting)  # type: ignore[call-overload]
        node = convert(self._own_node(), checked_dtype(dtype, "dtype"), "astype")
        stays = node is self.node and not copy and self.graph is current_graph()
        if stays and order in ("K", "A"):
            result = self
        elif node is self.node and not copy:
            is_c = order == "C" and self.is_ordered and self.is_dense
            result = self.viewed(_same, _replacing if is_c or order in ("K", "A") else perhaps_copy)
        else:
            result = self._new(node, order)
        result.type_is_stated = True
        return result

    def _new(self, node: Node, order: str | None) -> Tensor:
        """A copy, perhaps of another type, with NumPy's `order`."""
        if order not in ("C", "K"):
            np.empty(0).copy(order)  # type: ignore[arg-type]  # NumPy rejects a wrong one
        result, letter = Tensor(node), (order or "K").upper()
        result.is_scalar, result.is_surely_scalar = self.is_scalar, self.is_surely_scalar
        result.is_ordered = letter == "C" or self.ndim < 2 or (letter != "F" and self.is_ordered)
        result.library, result.is_fresh = self.library, True
        return result

    def view(self, dtype: Any = None) -> Tensor:
        own = self.dtype
        goal = own if dtype is None else checked_dtype(dtype, "dtype")
        return self.viewed(
            lambda node: convert(node, goal, "bitcast"),
            lambda _, new: convert(new, own, "bitcast"),
            keeps_scalar=True,
        )

    def copy(self, order: str = "C") -> Tensor:
        return self._new(self._own_node(), order)

    def __copy__(self) -> Tensor:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy("K")

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Any:
        return np.clip(self, min, max, **options)  # NumPy 2.0's function lacks these two names

    @property
    def real(self) -> Tensor:
        if self.dtype.kind != "c":
            return self
        return self.viewed(
            real_part, lambda base, new: from_parts(new, imaginary_part(base)), keeps_scalar=True
        )

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Tensor:
        write = (lambda z, new: from_parts(real_part(z), new)) if self.dtype.kind == "c" else None
        return self.viewed(imaginary_part, write, keeps_scalar=True)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def conjugate(self) -> Tensor:
        """NumPy returns the array itself. An argument is copied, so that the result may change."""
        if self.dtype.kind == "c":
            return np.conjugate(self)  # type: ignore[return-value]
        if self.is_surely_scalar or is_bfloat(self.dtype):
            return self.copy("K")
        if self.is_writable:
            return self
        result, state = self.copy("K"), self.graph.state
        result.same_as = self
        if state.tests_identity and not state.is_repeated:
            state.objection = "it uses both `is` and conj()"
        return result

    conj = conjugate

    def flatten(self, order: str = "C") -> Tensor:
        return check_matrix_rank(self.reshape(-1, order=order).copy())

    def ravel(self, order: str = "C") -> Tensor:
        """Unlike a reshape, NumPy's copies even a vector if that has gaps."""
        if order in ("F", "f"):
            return check_matrix_rank(self.T.ravel())
        flat = self.reshape(-1, order=order)
        if not self.is_dense and flat.is_writable and self.size > 1:
            flat = self.viewed(lambda node: shaping.reshape(node, (-1,)), perhaps_copy)
        return check_matrix_rank(flat)

    def reshape(self, *shape: Any, order: str = "C") -> Tensor:
        sizes = shaping.integers(shape[0] if len(shape) == 1 else shape, "shape")
        if order in ("F", "f"):
            return check_matrix_rank(self.T.reshape(sizes[::-1]).T)
        is_plain = self.ndim < 2 or (self.is_ordered and self.is_dense)
        if order not in ("C", "c", None) and not (order in ("A", "K") and is_plain):
            raise refusal(f"this reshape with order={order!r} cannot be traced; expected C or F")
        # Of a transposed or sliced array, NumPy's reshape may give a view or a copy.
        view = self.viewed(lambda node: shaping.reshape(node, sizes), _unreshape, keeps_scalar=True)
        view.is_dense = self.is_dense
        if view._origin is not None and _without_ones(view.shape) != _without_ones(self.shape):
            if not self.is_dense or not self.is_ordered:
                view._origin = (*view._origin[:2], perhaps_copy if self.is_dense else None)
            view.is_ordered |= view.ndim < 2
        return check_matrix_rank(view)

    def transpose(self, *axes: Any) -> Tensor:
        given = (axes[0] if len(axes) == 1 else axes) if axes else None
        if self.library == "torch":
            warn_of_pytorch("transpose", axes, {})

        def write(_: Node, new: Node) -> Node:
            undo = (
                None if given is None else np.argsort(shaping.checked_axes(given, len(new.shape)))
            )
            return shaping.transpose(new, undo)

        view = self.viewed(lambda node: shaping.transpose(node, given), write, keeps_scalar=True)
        order = range(self.ndim)[::-1] if given is None else shaping.checked_axes(given, self.ndim)
        moved = [axis for axis in order if self.shape[axis] != 1]
        view.is_ordered &= moved == sorted(moved)
        return view

    def _subscripted(self, subscript: Subscript) -> Tensor:
        if not subscript.shape:
            return Tensor.wrap(subscript.read(self._own_node()))
        view = self.viewed(subscript.read, subscript.write)
        view.is_dense = self.is_dense and self.is_ordered and subscript.is_one_run(self.shape)
        return view

    def __getitem__(self, key: Any) -> Tensor:
        is_plain = type(key) is not Tensor and not (self.library or self.graph.state.has_subclasses)
        if is_plain and (subscript := Subscript.of(key, self.node.shape)):
            return self._subscripted(subscript)
        check_inherited(self, "__getitem__", (key,), {})
        parts = key if isinstance(key, tuple) else (key,)
        if parts and _is_mask(parts[0]):
            selected: Tensor | None = numpy_function("mask.__getitem__")(self, key)
            if selected is not None:
                return selected
        result = self._indexed(key, any(each is ... for each in parts))
        # An array as an index gives a copy, even if it has no axes.
        is_copy = any(issubclass(type(each), np.ndarray) and not each.ndim for each in parts)
        return check_matrix_rank(result.copy("K") if is_copy else result)

    def _indexed(self, key: Any, has_ellipsis: bool) -> Tensor:
        if any(map(is_array_index, key if isinstance(key, tuple) else (key,))):
            picked: Tensor = numpy_function("ndarray.__getitem__")(self, key)
            if picked.shape or has_ellipsis:
                picked.is_scalar = picked.is_surely_scalar = False
                return picked
            return inheriting(Tensor.wrap(picked.node), [self])
        spans, shape = shaping.index_spans(self.shape, shaping.expanded_index(key, self.ndim))
        view = self.viewed(
            lambda node: shaping.reshape(shaping.sliced(node, spans), shape),
            lambda base, new: replaced(base, spans, new),
        )
        view.is_dense = self.is_dense and self.is_ordered and _is_one_run(spans, self.shape)
        return view if shape or has_ellipsis else inheriting(Tensor.wrap(view.node), [self])

    def __setitem__(self, key: Any, value: Any) -> None:
        is_masked = _is_mask(key[0] if isinstance(key, tuple) and key else key)
        if is_masked and numpy_function("mask.__setitem__")(self, key, value):
            return
        new = convert(typed(numpy_operand(value, "="), self.dtype), self.dtype, "astype")
        if subscript := Subscript.of(key, self.node.shape):
            self._assign(subscript.write(self._own_node(), assignable(new, subscript.shape)))
            return
        if any(map(is_array_index, key if isinstance(key, tuple) else (key,))):
            self._assign(numpy_function("ndarray.__setitem__")(self._own_node(), key, new))
            return
        spans, shape = shaping.index_spans(self.shape, shaping.expanded_index(key, self.ndim))
        self._assign(replaced(self._own_node(), spans, assignable(new, shape)))

    def __getattr__(self, name: str) -> Any:
        if name == "node" and self.selection:
            self.node, self.selection = self.selection.compacted(), None
            return self.node
        if name == "node":  # it has been assigned to through another name
            if self._origin is None or self._origin[2] is perhaps_copy:
                raise refusal(IN_DOUBT)
            base, derive, write = self._origin
            if write is None:
                raise refusal("a view whose base was changed in place cannot be traced; use copy()")
            with self.graph:  # and not that of a loop, which would keep the node to itself
                self.node = derive(base.node)
            base._views.append(ref(self))
            return self.node
        if name in _NUMPY_METHODS or (name in _OWN_METHODS and self.library != "torch"):
            return partial(self._call_method, name)
        if name.startswith("_") and (name != "__dlpack__" or is_ours(sys._getframe(1))):
            raise AttributeError(name)
        if name == "item" and self.graph.state.falls_back:
            return partial(numpy_function("ndarray.item"), self)
        evaluator = evaluator_for([self]) if hasattr(np.ndarray, name) else None
        if evaluator is not None and name not in _OF_MEMORY:
            if callable(getattr(np.ndarray, name)):
                method = partial(_call_on_contents, name)
                return lambda *args, **kwargs: evaluator.call(method, name, (self, *args), kwargs)
            return evaluator.call(getattr, name, (self, name), {})
        raise refusal(f"the array attribute {name!r} cannot be traced", UntraceableAttributeError)

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        check_inherited(self, name, args, kwargs)
        if self.library == "torch":
            warn_of_pytorch(name, args, kwargs)
        method = numpy_function(f"ndarray.{name}") if name in _OWN_METHODS else getattr(np, name)
        return check_matrix_rank(method(self, *args, **kwargs))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if first_labelled(inputs) is not None:
            return NotImplemented
        if self.graph.state.has_selections and method == "__call__" and not kwargs:
            lazy = None if ufunc.signature else numpy_function("mask.elementwise")(ufunc, inputs)
            if lazy is not None:
                return lazy
        try:
            return check_matrix_rank(numpy_function("ufunc")(ufunc, method, inputs, dict(kwargs)))
        except REFUSALS as error:
            function = ufunc if method == "__call__" else getattr(ufunc, method)
            return in_numpy(error, function, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, Labelled) for kind in types):
            return NotImplemented
        if function.__name__ in _NUMPY_METHODS:  # NumPy's function calls the method
            check_inherited(self, function.__name__, args[1:], _without_array(kwargs))
        if self.graph.state.has_selections:
            lazy = numpy_function("mask.function")(function, args, kwargs)
            if lazy is not None:
                return lazy
        try:
            return check_matrix_rank(call_function(function, args, kwargs))
        except REFUSALS as error:
            return in_numpy(error, function, args, kwargs)

    def can_receive(self, result: Tensor) -> bool:
        return self.is_writable and result.shape == self.shape and self._takes_kind_of(result)

    def _takes_kind_of(self, result: Tensor) -> bool:
        if result.dtype == self.dtype:
            return True
        types = [FLOAT16 if is_bfloat(each) else each for each in (result.dtype, self.dtype)]
        return bool(np.can_cast(types[0], types[1], "same_kind"))

    def receive(self, result: Tensor) -> Tensor:
        """Takes the value of `result`, as the `out` of a ufunc would."""
        if not self._takes_kind_of(result):
            raise DTypeError(
                f"the result is {result.dtype}, and is stored in place in {self.dtype}; "
                f"expected a type of the same kind{users_line()}"
            )
        self._assign(shaping.broadcast(convert(result.node, self.dtype, "astype"), self.shape))
        return self


def _call_on_contents(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _is_mask(entry: object) -> bool:
    return type(entry) is Tensor and entry.dtype.kind == "b"


def is_array_index(entry: object) -> bool:
    is_listed = isinstance(entry, Tensor | list | tuple | range | bool | np.bool_)
    return is_listed or getattr(entry, "ndim", 0) > 0


def assignable(value: Node, shape: Shape) -> Node:
    """Broadcast to the shape that it is assigned to. NumPy also drops leading axes of size 1."""
    extra = len(value.shape) - len(shape)
    if extra > 0 and math.prod(value.shape[:extra]) == 1:
        value = shaping.reshape(value, value.shape[extra:])
    return shaping.broadcast(value, shape)


def _is_one_run(spans: list[Span], shape: Shape) -> bool:
    """Whether these positions of a C-contiguous array follow one another in memory."""
    first = next((axis for axis, span in enumerate(spans) if span.length > 1), len(spans))
    is_full = all(spans[axis].length == shape[axis] for axis in range(first + 1, len(shape)))
    return is_full and all(span.step == 1 or span.length < 2 for span in spans)


def _same(node: Node) -> Node:
    return node


def _replacing(base: Node, new: Node) -> Node:
    return new


def _without_array(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name != "a"}


def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _unreshape(base: Node, new: Node) -> Node:
    return shaping.reshape(new, base.shape)


def as_tensor(value: Any, name: str) -> Tensor:
    """An array, constant, number or Tensor. A Python number alone is f64, int64 or bool."""
    if type(value) is Tensor and value.graph is current_graph():
        return value
    return Tensor(typed(to_operand(value, name), None))


def elementwise(function: str, *operands: Any, dtype: Any = None) -> Tensor:
    """An element-wise function, by its name, on broadcast and promoted operands.

    `dtype` is the goal of a conversion (`astype`, `promote`, `saturating_cast`, `bitcast`) or of
    `quantize`. Any other function's result is converted to it.
    """
    nodes = [to_operand(operand, f"an operand of {function}") for operand in operands]
    if dtype is None:
        return Tensor(apply_function(function, nodes))
    goal = checked_dtype(dtype, "dtype")
    result = Tensor(convert(apply_function(function, nodes, goal), goal, "astype"))
    result.type_is_stated = function != "promote"
    return result


def applied(function: str, dtype: Any = None, /, **operands: Any) -> Tensor:
    """As `elementwise`, for a public function: errors call the operands by these names."""
    nodes = [to_operand(value, name) for name, value in operands.items()]
    return Tensor(apply_function(function, nodes, dtype))
