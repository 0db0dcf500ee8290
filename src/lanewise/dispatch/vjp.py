"""Gradients of whole functions: `vjp`, `grad` and `value_and_grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import index
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError, TraceError
from lanewise.dispatch.attempts import final
from lanewise.dispatch.jit import Jit
from lanewise.graph.control import Cond, Loop
from lanewise.graph.dtypes import FLOAT64, is_float
from lanewise.graph.nodes import DETACHED, Node, NodeKind, active_graph, current_graph
from lanewise.graph.shaping import broadcasts_to
from lanewise.ops.autodiff import (
    BLOCK_GRADIENTS,
    SHORTCUTS,
    gradient_from_output,
    gradients,
    summed_to,
    variable,
    widened,
)
from lanewise.ops.backward.control import cond_gradient, loop_gradient
from lanewise.ops.backward.norms import shortcut
from lanewise.ops.calls import called
from lanewise.ops.expressions import typed
from lanewise.ops.operands import to_operand
from lanewise.ops.promotion import common_type
from lanewise.ops.public import operation
from lanewise.ops.pytrees import flatten
from lanewise.ops.tensor import Tensor, as_tensor

__all__ = ["grad", "stop_gradient", "value_and_grad", "vjp"]

BLOCK_GRADIENTS.update({Loop: loop_gradient, Cond: cond_gradient})
SHORTCUTS.append(shortcut)


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Jit:
    """The jit function that takes the arguments of `f`, and gives the gradient of its one number.

    `argnums` is the position of the argument to differentiate by, or a tuple of positions for a
    tuple of gradients. Such an argument holds floats: an array or a number, or tuples, lists and
    dicts of them, which its gradient is nested like. With `has_aux`, `f` returns `(number, aux)`,
    and this gives `(gradient, aux)`.

    >>> lw.grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
    array([2., 6.])
    """
    return Jit(_ScalarGradient(_function(f), _positions(argnums), bool(has_aux), False))


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Jit:
    """As `grad`, but it gives `(what f returns, gradient)`.

    >>> loss, slope = lw.value_and_grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
    >>> float(loss), slope
    (10.0, array([2., 6.]))
    """
    return Jit(_ScalarGradient(_function(f), _positions(argnums), bool(has_aux), True))


def vjp(f: Callable[..., Any], *, use_output: bool = False) -> Jit:
    """The jit function from `(*inputs, dy)` to the inputs' gradients.

    One input gives one gradient, and several give a tuple. Each has its input's type, and is
    summed to its input's shape; that of an input which holds no floats is None. Keyword arguments
    are passed on to `f`, and get no gradient. Inputs and the result may be tuples, lists and dicts
    of arrays; `dy` is nested as the result is.

    With `use_output` it takes `(y, dy)`, where `y` is what `f` returned. `f` must then be one
    call of relu, elu, tanh, sqrt, sigmoid, exp, clip, softmax or log_softmax.

    >>> lw.vjp(lambda x: x**2)(np.array([1.0, 3.0]), np.array([10.0, 1.0]))
    array([20.,  6.])
    """
    return Jit(_Gradient(_function(f), bool(use_output)))


@operation
def stop_gradient(x: Any) -> Any:
    """A copy of an array, or of a tuple, list or dict of them. Gradients take it for a constant.

    >>> lw.grad(lambda x: (x * lw.stop_gradient(x)).sum())(np.array([1.0, 3.0]))
    array([1., 3.])
    """
    tree, leaves = flatten(x)
    graph, nodes = current_graph(), [as_tensor(leaf, "x").node for leaf in leaves]
    marked = [graph.add(NodeKind.ELEMENTWISE, (n,), n.shape, n.dtype, DETACHED) for n in nodes]
    return tree.unflatten(map(Tensor, marked))


def _function(f: Any) -> Callable[..., Any]:
    if not callable(f):
        raise DTypeError(f"f is a {type(f).__name__}; expected something callable")
    return f  # type: ignore[no-any-return]


def _positions(argnums: Any) -> int | tuple[int, ...]:
    try:
        return tuple(map(index, argnums)) if isinstance(argnums, Sequence) else index(argnums)
    except TypeError:
        raise DTypeError(
            f"argnums is {argnums!r}; expected an integer, or a tuple of integers"
        ) from None


@contextmanager
def _differentiating() -> Iterator[None]:
    state = current_graph().state
    outer, state.differentiates = state.differentiates, True
    try:
        yield
    except TraceError as error:
        final(error)  # plain Python has no gradients
        raise
    finally:
        state.differentiates = outer


def _compiled_anyway(gradient: Any, arguments: Sequence[Any], parameters: dict[str, Any]) -> Any:
    """Where `jit` would run a function as plain Python. `prepare` never does that."""
    return Jit(gradient).prepare(*arguments, **parameters).run()


class _Variables:
    """The arrays and numbers of some arguments that hold floats. A Python float takes the arrays'
    float type. The function gets copies, so its writes leave the caller's arrays as they are."""

    def __init__(self, arguments: Mapping[str, Any], all_floats: bool) -> None:
        self._tree, self._leaves = flatten(tuple(arguments.values()))
        names = [name for name, value in arguments.items() for _ in flatten(value)[1]]
        operands = {
            position: to_operand(leaf, names[position])
            for position, leaf in enumerate(self._leaves)
            if not isinstance(leaf, int | str)
        }
        arrays = [each.dtype for each in operands.values() if type(each) is Node]
        number_type = common_type(*arrays, float) if arrays else FLOAT64
        nodes = {i: typed(o, None if type(o) is Node else number_type) for i, o in operands.items()}
        self.nodes = {i: variable(node) for i, node in nodes.items() if is_float(node.dtype)}
        types = [str(getattr(leaf, "dtype", type(leaf).__name__)) for leaf in self._leaves]
        for position, name in enumerate(names):
            if all_floats and position not in self.nodes:
                raise DTypeError(
                    f"{name} holds {types[position]}; expected real floats, to differentiate by"
                )
        if not self.nodes and not all_floats:
            raise DTypeError(
                f"the inputs of a vjp are {', '.join(types)}; expected floats among them"
            )

    def stand_ins(self) -> tuple[Any, ...]:
        nodes, leaves = self.nodes, enumerate(self._leaves)
        return tuple(self._tree.unflatten(Tensor(nodes[i]) if i in nodes else x for i, x in leaves))

    def nested(self, found: Sequence[Tensor | None]) -> tuple[Any, ...]:
        """The gradients, nested as the arguments are."""
        summed = dict(zip(self.nodes, map(_finished, found, self.nodes.values()), strict=True))
        return tuple(self._tree.unflatten(map(summed.get, range(len(self._leaves)))))


class _Gradient:
    traced_parts = ("function", "use_output")

    def __init__(self, function: Callable[..., Any], use_output: bool) -> None:
        self.function, self.use_output = function, use_output

    def __repr__(self) -> str:
        return f"vjp({self.function!r})"

    def __call__(self, /, *arguments: Any, **parameters: Any) -> Any:
        if active_graph() is None:
            return _compiled_anyway(self, arguments, parameters)
        if len(arguments) < 2 or (self.use_output and len(arguments) > 2):
            expected = "y and dy" if self.use_output else "the function's inputs, and then dy"
            raise DTypeError(f"a vjp got {len(arguments)} arguments; expected {expected}")
        *inputs, dy = arguments
        with _differentiating():
            variables = _Variables({f"input {i}": x for i, x in enumerate(inputs)}, False)
            seeds = _seeds(called(self.function, variables.stand_ins(), parameters), dy)
            nodes = list(variables.nodes.values())
            if not self.use_output:
                found = gradients(seeds, nodes)
            elif len(seeds) == len(nodes) == 1:
                found = [gradient_from_output(*seeds[0], nodes[0])]
            else:
                raise DTypeError("use_output is set; expected a function of one array, to one")
            return variables.nested(found)[0 if len(inputs) == 1 else slice(None)]


class _ScalarGradient:
    traced_parts = ("function", "argnums", "has_aux", "gives_value")

    def __init__(
        self, function: Callable[..., Any], argnums: Any, has_aux: bool, gives_value: bool
    ) -> None:
        self.function, self.argnums = function, argnums
        self.has_aux, self.gives_value = has_aux, gives_value

    def __repr__(self) -> str:
        return f"{'value_and_' * self.gives_value}grad({self.function!r})"

    def __call__(self, /, *arguments: Any, **parameters: Any) -> Any:
        if active_graph() is None:
            return _compiled_anyway(self, arguments, parameters)
        is_several, count = isinstance(self.argnums, tuple), len(arguments)
        asked = self.argnums if is_several else (self.argnums,)
        positions = [i % count for i in asked if -count <= i < count]
        if len(set(positions)) != len(asked):
            raise ArgumentError(
                f"argnums is {self.argnums}, and the call has {count} positional arguments; "
                "expected different positions among them"
            )
        with _differentiating():
            variables = _Variables({f"argument {i}": arguments[i] for i in positions}, True)
            replaced = dict(zip(positions, variables.stand_ins(), strict=True))
            given = [replaced.get(i, each) for i, each in enumerate(arguments)]
            result = called(self.function, given, parameters)
            y = self._number(result)
            nested = variables.nested(gradients([(y, _seed(1.0, y))], [*variables.nodes.values()]))
        gradient = nested if is_several else nested[0]
        if self.gives_value:
            return result, gradient
        return (gradient, result[1]) if self.has_aux else gradient

    def _number(self, result: Any) -> Node:
        if self.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise DTypeError("has_aux is set; expected f to return a pair, (number, aux)")
        number = result[0] if self.has_aux else result
        if isinstance(number, tuple | list | dict) or number is None:
            raise DTypeError(
                f"f returned a {type(number).__name__}; expected one number, or has_aux=True"
            )
        y = as_tensor(number, "the result of f").node
        if y.shape:
            raise ShapeError(
                f"f returned the shape {y.shape}; expected (), one number: sum it, or use lw.vjp"
            )
        return y


def _seeds(result: Any, dy: Any) -> list[tuple[Node, Tensor]]:
    """Each array of the result with its gradient. One whose `dy` is None is left out."""
    if result is None:
        raise DTypeError("f returned None; expected arrays")
    if not isinstance(result, tuple | list | dict):
        y = as_tensor(result, "the result of f").node
        return [(y, _seed(dy, y))]
    keys = list(result) if isinstance(result, dict) else range(len(result))
    if isinstance(result, dict):
        fits = isinstance(dy, dict) and dy.keys() == result.keys()
    else:
        fits = isinstance(dy, tuple | list) and len(dy) == len(result)
    if not fits:
        raise DTypeError(
            f"f returned a {type(result).__name__} of {len(result)}; expected one array, "
            "or a dy that is nested alike"
        )
    return [pair for key in keys if dy[key] is not None for pair in _seeds(result[key], dy[key])]


def _seed(dy: Any, y: Node) -> Tensor:
    if not is_float(y.dtype):
        raise DTypeError(f"f returned {y.dtype}; expected floats, to differentiate")
    operand, real = to_operand(dy, "dy"), widened(y).dtype
    seed = typed(operand, common_type(operand.dtype, real) if type(operand) is Node else real)
    if not broadcasts_to(seed.shape, y.shape):
        raise ShapeError(f"dy has shape {seed.shape}; expected the result's, {y.shape}")
    return as_tensor(np.broadcast_to(Tensor(seed), y.shape), "dy")


def _finished(gradient: Tensor | None, like: Node) -> Tensor:
    if gradient is None:
        return as_tensor(np.zeros_like(Tensor(like)), "the gradient")
    return summed_to(gradient, like.shape).astype(like.dtype)
