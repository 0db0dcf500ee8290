"""The traced value, and the calls with which operations are written."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.base.errors import DTypeError, TraceError
from lanewise.graph import shaping
from lanewise.graph.dtypes import BOOL, FLOAT16, checked_dtype, is_bfloat
from lanewise.graph.nodes import DType, Kind, Node, current_graph, refusal, users_line
from lanewise.ops.assignment import replaced
from lanewise.ops.expressions import apply_function, convert, typed
from lanewise.ops.hooks import public
from lanewise.ops.operands import to_operand
from lanewise.ops.operators import Operators, numpy_operand
from lanewise.runtime.memory.views import Shape

if TYPE_CHECKING:
    from lanewise.kernels.problem import Operation

_Derive = Callable[[Node], Node]  # a view from its base
_Write = Callable[[Node, Node], Node]  # the base, once the view has got a new value

# Methods of NumPy's arrays that do what the function of the same name does.
_NUMPY_METHODS = frozenset(
    "sum mean min max argmin argmax any all var std round dot squeeze swapaxes ravel "  # noqa: SIM905
    "take repeat".split()
)


class UntraceableAttributeError(TraceError, AttributeError):
    """As an AttributeError, it lets `hasattr` answer."""


class Tensor(Operators):
    """Stands for an array while a function is traced. Assignment points it at another node."""

    __slots__ = ("_origin", "_read_only", "_views", "is_scalar", "type_is_stated")

    def __init__(self, node: Node, *, read_only: bool = False) -> None:
        self.graph, self.node, self._read_only = current_graph(), node, read_only
        self._origin: tuple[Tensor, _Derive, _Write | None] | None = None
        self._views: list[Tensor] = []
        self.type_is_stated = False  # by a conversion, even one that changes nothing
        self.is_scalar = not node.shape  # NumPy's scalars are immutable, unlike arrays of rank 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.ndarray)` takes the same branch as it does for an array."""
        return np.ndarray

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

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

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError(f"len() got an array of rank 0; expected an axis{users_line()}")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True
    ) -> Tensor:
        """The planner lays out memory, so `order` changes nothing."""
        if casting != "unsafe":
            np.empty(0, self.dtype).astype(dtype, casting=casting)  # type: ignore[call-overload]
        node = convert(self._own_node(), checked_dtype(dtype, "dtype"), "astype")
        result = self[...] if node is self.node and not copy else Tensor(node)
        result.type_is_stated = True
        return result

    def view(self, dtype: Any = None) -> Tensor:
        own = self.dtype
        goal = own if dtype is None else checked_dtype(dtype, "dtype")
        return self.viewed(
            lambda node: convert(node, goal, "bitcast"), lambda _, new: convert(new, own, "bitcast")
        )

    def copy(self, order: str = "C") -> Tensor:
        return Tensor(self._own_node())

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy()

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Any:
        return np.clip(self, min, max, **options)  # NumPy 2.0's function lacks these two names

    @property
    def real(self) -> Tensor:
        return self

    def conjugate(self) -> Tensor:
        return self if self.is_writable else self.copy()

    conj = conjugate

    def flatten(self, order: str = "C") -> Tensor:
        return self.reshape(-1, order=order).copy()

    def reshape(self, *shape: Any, order: str = "C") -> Tensor:
        if order != "C":
            raise refusal(f"reshape with order={order!r} cannot be traced; expected 'C'")
        sizes = shaping.integers(shape[0] if len(shape) == 1 else shape, "shape")
        # Of a transposed or sliced array, NumPy's reshape may give a view or a copy.
        is_view = self._origin is None or _without_ones(sizes) == _without_ones(self.shape)
        return self.viewed(
            lambda node: shaping.reshape(node, sizes), _unreshape if is_view else None
        )

    def transpose(self, *axes: Any) -> Tensor:
        given = (axes[0] if len(axes) == 1 else axes) if axes else None

        def write(_: Node, new: Node) -> Node:
            undo = (
                None if given is None else np.argsort(shaping.checked_axes(given, len(new.shape)))
            )
            return shaping.transpose(new, undo)

        return self.viewed(lambda node: shaping.transpose(node, given), write)

    def __getitem__(self, key: Any) -> Tensor:
        entries = shaping.expanded_index(key, self.ndim)
        if any(_is_array_index(entry) for entry in entries):
            return self._gathered(entries)
        ranges, shape = shaping.index_ranges(self.shape, entries)
        view = self.viewed(
            lambda node: shaping.reshape(shaping.sliced(node, ranges), shape),
            lambda base, new: replaced(base, ranges, new),
        )
        has_ellipsis = any(each is ... for each in (key if isinstance(key, tuple) else (key,)))
        view.is_scalar = not shape and (self.is_scalar or not has_ellipsis)
        return view.copy() if view.is_scalar else view

    def __setitem__(self, key: Any, value: Any) -> None:
        new = convert(typed(numpy_operand(value, "="), self.dtype), self.dtype, "astype")
        if _is_array_index(key):
            mask = typed(numpy_operand(key, "="), None)
            if mask.dtype != BOOL or mask.shape != self.shape or new.shape:
                raise refusal("this assignment cannot be traced; use np.where")
            self._assign(apply_function("where", [mask, new, self._own_node()]))
            return
        ranges, shape = shaping.index_ranges(self.shape, shaping.expanded_index(key, self.ndim))
        if len(new.shape) > len(shape) and math.prod(new.shape) == math.prod(shape):
            new = shaping.reshape(new, new.shape[len(new.shape) - len(shape) :])
        self._assign(replaced(self._own_node(), ranges, shaping.broadcast(new, shape)))

    def __getattr__(self, name: str) -> Any:
        if name == "node" and self._origin is not None:  # the base has been assigned to
            base, derive, write = self._origin
            if write is None:
                raise refusal("a view whose base was changed in place cannot be traced; use copy()")
            self.node = derive(base.node)
            return self.node
        if name in _NUMPY_METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal(f"the array attribute {name!r} cannot be traced", UntraceableAttributeError)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        from lanewise.ops.ufuncs import call_ufunc

        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        from lanewise.ops.numpy_calls import call_function

        return call_function(function, args, kwargs)

    def viewed(self, derive: _Derive, write: _Write | None = None) -> Tensor:
        """A view, which follows assignments to this, and passes its own on through `write`."""
        view = Tensor(derive(self._own_node()))
        view._origin = (self, derive, write)
        self._views.append(view)
        self.graph.view_lists.append(self._views)
        return view

    @property
    def is_writable(self) -> bool:
        if self._origin is None:
            return not self._read_only
        base, _, write = self._origin
        return write is not None and base.is_writable

    def can_receive(self, result: Tensor) -> bool:
        return self.is_writable and result.shape == self.shape and self._takes_kind_of(result)

    def _takes_kind_of(self, result: Tensor) -> bool:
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

    def _assign(self, node: Node) -> None:
        root = self
        while root._origin is not None:
            root, _, write = root._origin
            if write is None:
                raise refusal("a change in place of this view cannot be traced; use copy()")
            node = write(root.node, node)
        if root._read_only:
            raise refusal(
                "a change in place of an argument or a captured array cannot be traced; "
                "write `x = x + 1` for `x += 1`, and pass out= to store the result"
            )
        root.node, stale = node, list(root._views)
        while stale:
            view = stale.pop()
            stale += view._views
            view.node = node  # so that there is something to delete
            del view.node

    def _own_node(self) -> Node:
        if self.graph is not current_graph():
            raise refusal("a traced value was used in a call other than the one that made it")
        return self.node

    def _gathered(self, entries: Sequence[Any]) -> Tensor:
        picks = [i for i, e in enumerate(entries) if e is not None and type(e) is not slice]
        indices = Tensor(typed(numpy_operand(entries[picks[0]], "indexing"), None))
        if len(picks) > 1 or indices.dtype.kind not in "iu":
            raise refusal(
                "indexing with a mask, or with an array beside other indices, cannot be traced; "
                "use np.where or lw.take"
            )
        rest = tuple(slice(None) if i == picks[0] else e for i, e in enumerate(entries))
        return public("take")(self[rest], indices, picks[0])  # type: ignore[no-any-return]


def _is_array_index(entry: object) -> bool:
    return isinstance(entry, Tensor | list) or getattr(entry, "ndim", 0) > 0


def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _unreshape(base: Node, new: Node) -> Node:
    return shaping.reshape(new, base.shape)


def as_tensor(value: Any, name: str) -> Tensor:
    """An array, constant, number or Tensor. A Python number alone is f64, int64 or bool."""
    if type(value) is Tensor and value.graph is current_graph():
        return value
    return Tensor(typed(to_operand(value, name), None))


def apply(operation: Operation, *inputs: Tensor) -> Tensor:
    """The raw result of an operation."""
    nodes = tuple([typed(to_operand(each, "an input"), None) for each in inputs])
    graph = current_graph()
    return Tensor(graph.add(Kind.OPERATION, nodes, operation.shape, operation.dtype, operation))


def elementwise(function: str, *operands: Any, dtype: Any = None) -> Tensor:
    """A function of kernels/elements/table.py on broadcast and promoted operands.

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
