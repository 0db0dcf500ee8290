"""A run of ATen operators that becomes one native call, and what each call does around that."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from lanewise.base.errors import ArgumentError
from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.addressed import AddressedCall, CarriedSymbols, carrier
from lanewise.dispatch.symbols import LEAST_SIZE
from lanewise.dispatch.tracing import NumberProgram
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.huge_pages import LEAST_HUGE_BYTES, prefer_huge_pages
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.options import Options, options
from lanewise.torch.frozen import constant_of
from lanewise.torch.operators import DTYPES, apply, draws, new_seed
from lanewise.torch.settings import BackendSettings
from lanewise.torch.symbolic import Expression, SymbolicLayout, atoms_of, evaluated
from lanewise.torch.threads import team_for

_MOST_BINDINGS, _MOST_TRACES = 256, 32
_COPY = torch.ops.aten.copy_.default
_SEED = Layout((1,), (8,), DTYPES[torch.int64])
_address, _shape, _strides = torch.Tensor.data_ptr, torch.Tensor.size, torch.Tensor.stride
_type_of, _is_negated = operator.attrgetter("dtype"), torch.Tensor.is_neg
_allocate = torch._C._dynamo.guards._empty_strided_cpu


class PieceGraph(NamedTuple):
    """A piece is called with its inputs, and then with the values of its atoms."""

    nodes: Sequence[fx.Node]  # in order, with the views that they read
    inputs: Mapping[fx.Node, SymbolicLayout]  # first the frozen ones, then other guarded ones
    frozen: int
    guarded: int  # how many have a layout that is fixed, and that Dynamo checks
    atoms: Sequence[Expression]  # from which all its sizes follow
    numbers: Mapping[fx.Node, Expression]  # the symbolic operands
    results: Sequence[tuple[fx.Node, SymbolicLayout | None]]  # None if any layout will do


class OperatorRefusedError(Exception):
    """The trace of this node failed, so PyTorch must run it."""

    def __init__(self, node: fx.Node, cause: Exception) -> None:
        super().__init__(str(cause).partition("\n")[0])
        self.node = node


class TensorMismatchError(ArgumentError):
    """A tensor is not what the graph was captured for, as after a hook on saved tensors."""


class _Binding(NamedTuple):
    """A trace, for the sizes of a call."""

    call: Callable[..., Any]  # with its carriers
    numbers: NumberProgram
    results: Sequence[tuple[Any, ...]]  # shape, strides and type
    large_sizes: Sequence[int]  # their bytes, if together they deserve huge pages
    trace: _PieceTrace


class NativePiece:
    """It is traced on its first call, since only that shows the strides of what was saved."""

    __name__ = "lanewise_piece"

    def __init__(
        self,
        graph: PieceGraph,
        settings: BackendSettings,
        replacement: Callable[[Sequence[fx.Node], str], Callable[..., Any]],
    ) -> None:
        """`replacement` compiles the piece anew, and leaves some of its nodes to PyTorch."""
        self._graph, self._options, self._replacement = graph, settings.options, replacement
        self._replaced: Callable[..., Any] | None = None
        self._count, self._guarded, self._frozen = len(graph.inputs), graph.guarded, graph.frozen
        self._draws = any(
            draws(n) for n in graph.nodes if n.target not in (operator.getitem, _COPY)
        )
        self._floats = [i for i, atom in enumerate(graph.atoms) if not atom.is_integer]
        self._integers = [i for i, atom in enumerate(graph.atoms) if atom.is_integer]
        self._bindings: dict[Any, _Binding] = {}
        self.traces: list[_PieceTrace] = []  # the latest first

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        if self._replaced is not None:
            return self._replaced(list(arguments))  # type: ignore[no-any-return]
        tensors, atoms = arguments[: self._count], arguments[self._count :]
        addresses = list(map(_address, tensors))
        checked, floats = tensors[self._guarded :], []
        if (0 in addresses or any(map(_is_negated, checked))) and any(map(_is_lazy, tensors)):
            return self(*map(_materialized, tensors), *atoms)
        if self._floats:
            floats = [float(atoms[i]) for i in self._floats]
            atoms = tuple([atoms[i] for i in self._integers])
        chosen = self._options()
        key = (
            chosen,
            atoms,
            *addresses[: self._frozen],
            *map(id, tensors[: self._frozen]),
            *map(_shape, checked),
            *map(_strides, checked),
            *map(_type_of, checked),
        )
        binding = self._bindings.get(key)
        if binding is None or (floats and not binding.trace.takes(floats)):
            binding = self._bind(key, chosen, tensors, atoms, floats)
            if binding is None:
                return self(*arguments)
        if self._draws:
            seed = new_seed()
            addresses.append(seed.ctypes.data)
        results = [_allocate(*each) for each in binding.results]
        places = list(map(_address, results))
        if binding.large_sizes:
            prefer_huge_pages(places, binding.large_sizes)
        outcome = binding.call(*addresses, *binding.numbers(floats), *places)
        assert outcome == (), "the native call declined arguments that it was bound to"
        return results

    def _bind(
        self, key: Any, chosen: Options, tensors: Sequence[Any], atoms: Any, floats: list[float]
    ) -> _Binding | None:
        """None if the piece has been replaced."""
        with compile_lock, options(**chosen._asdict()):
            try:
                binding = self._found(chosen, tensors, atoms, floats)
            except OperatorRefusedError as error:
                # One by one, each layer of a model would cost a trace.
                alike = [node for node in self._graph.nodes if node.target is error.node.target]
                self._replaced = self._replacement(alike, str(error))
                return None
            except (MemoryError, TensorMismatchError):
                raise
            except Exception as error:
                self._replaced = self._replacement(self._graph.nodes, str(error))
                return None
            if len(self._bindings) >= _MOST_BINDINGS:
                self._bindings.clear()
            self._bindings[key] = binding
            return binding

    def _found(
        self, chosen: Options, tensors: Sequence[Any], atoms: Any, floats: list[float]
    ) -> _Binding:
        for trace in self.traces:
            fits = trace.options is chosen and trace.takes(floats)
            if fits and (binding := trace.bound(tensors, atoms)):
                return binding
        make = partial(_PieceTrace, self._graph, chosen, tensors, atoms, floats, self._draws)
        try:
            binding = make(has_symbols=True).bound(tensors, atoms)
        except Exception:
            if not self._graph.atoms:
                raise
            binding = None
        binding = binding or make(has_symbols=False).bound(tensors, atoms)
        assert binding is not None
        self.traces = [binding.trace, *self.traces[: _MOST_TRACES - 1]]
        forget = partial(_forget, weakref.ref(self), weakref.ref(binding.trace))
        binding.trace.owners = [weakref.ref(each, forget) for each in tensors[: self._frozen]]
        return binding

    def forget(self, trace: _PieceTrace) -> None:
        self.traces = [each for each in self.traces if each is not trace]
        self._bindings = {}


def _forget(piece: Any, trace: Any, tensor: Any) -> None:
    """A frozen tensor has gone, and another may come to have its id."""
    if (alive := piece()) is not None and (gone := trace()) is not None:
        alive.forget(gone)


def _is_lazy(tensor: Any) -> bool:
    """Whether its memory does not hold its values."""
    return bool(tensor.is_neg() or (not tensor.data_ptr() and tensor.numel()))


def _materialized(tensor: Any) -> Any:
    if not _is_lazy(tensor):
        return tensor
    if tensor.is_neg():
        return tensor.resolve_neg()
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    raise ArgumentError(
        f"a tensor of shape {tuple(tensor.shape)} has no memory; expected one that has elements"
    )


class _PieceTrace:
    """A piece, compiled for one form of its inputs' strides. It needs the compile lock."""

    owners: Sequence[Any] = ()

    def __init__(
        self,
        graph: PieceGraph,
        chosen: Options,
        tensors: Sequence[Any],
        atoms: Sequence[int],
        floats: Sequence[float],
        takes_seed: bool,
        *,
        has_symbols: bool,
    ) -> None:
        self.options, self._graph, self._symbols = chosen, graph, CarriedSymbols()
        self._frozen = _identities(tensors[: graph.frozen])
        self._has_symbols = has_symbols
        # The atoms and then the strides that are symbols, each by its tensor and axis.
        self._sources: list[tuple[int | None, int]] = []
        self._atoms = [self._symbol(value, None, i) for i, value in enumerate(atoms)]
        names = [atom for atom in graph.atoms if atom.is_integer]
        known = dict(zip(names, self._atoms, strict=True))
        hints = dict(zip(names, atoms, strict=True))
        forms = [
            self._form(i, tensors[i], expected, known, hints)
            for i, expected in enumerate(graph.inputs.values())
        ]
        self._checked = forms[graph.guarded :]
        arrays = [_in_bytes(*form) for form in forms]
        if takes_seed:
            arrays.append(_SEED)
        exact = [layout and _evaluated_layout(layout, known) for _, layout in graph.results]
        self.compiled = AddressedCall(
            partial(_interpret, graph, known, tensors[: graph.frozen]),
            self._symbols,
            arrays,
            floats,
            [form and _in_bytes(*form) for form in exact],
            chosen,
            team_for(chosen.threads),
        )
        self._results = [
            form or _in_elements(layout, node.meta["val"].dtype)
            for form, layout, (node, _) in zip(
                exact, self.compiled.outputs, graph.results, strict=True
            )
        ]

    def takes(self, floats: Sequence[float]) -> bool:
        return all(floats[at].hex() == text for at, text in self.compiled.fixed.items())

    def bound(self, tensors: Sequence[Any], atoms: Sequence[int]) -> _Binding | None:
        """None if the trace does not hold for the call."""
        graph = self._graph
        if self._frozen != _identities(tensors[: graph.frozen]):
            return None
        values = [atoms[i] if at is None else tensors[at].stride(i) for at, i in self._sources]
        if min(values, default=LEAST_SIZE) < LEAST_SIZE:
            return None
        forms = [*self._checked, *self._results]
        parts = [self._atoms, *[part for form in forms for part in form[:2]]]
        own_atoms, *parts = self._symbols.evaluated(values, parts)
        found = list(zip(parts[::2], parts[1::2], [form[2] for form in forms], strict=True))
        if own_atoms != atoms or not all(map(_has_form, tensors[graph.guarded :], found)):
            return None
        carriers = list(map(carrier, values))
        if not self.compiled.serves(carriers):
            return None
        call = partial(self.compiled.call, *carriers) if carriers else self.compiled.call
        results = found[len(self._checked) :]
        sizes = [math.prod(shape) * dtype.itemsize for shape, _, dtype in results]
        large_sizes = sizes if sum(sizes) >= LEAST_HUGE_BYTES else ()
        return _Binding(call, self.compiled.numbers, results, large_sizes, self)

    def _symbol(self, value: int, tensor: int | None, position: int) -> Any:
        if value < LEAST_SIZE or not self._has_symbols:
            return value
        self._sources.append((tensor, position))
        return self._symbols.new(value)

    def _form(
        self, position: int, tensor: Any, expected: SymbolicLayout, known: Any, hints: Any
    ) -> tuple[Any, Any, Any]:
        """The tensor's shape, strides and type, in terms of the symbols."""
        shape, strides = tuple([evaluated(n, known) for n in expected.shape]), tensor.stride()
        sizes = tuple([evaluated(n, hints) for n in expected.shape])
        if (sizes, expected.dtype) != (tensor.shape, tensor.dtype) or not tensor.is_cpu:
            raise TensorMismatchError(
                f"a compiled graph got a tensor of {tensor.dtype} and shape {tuple(tensor.shape)} "
                f"on {tensor.device}; expected {expected.dtype} and {sizes} on the CPU"
            )
        if expected.is_static:
            return shape, strides, tensor.dtype
        if all(atoms_of(n, hints) is not None for n in expected.strides) and _has_form(
            tensor, (sizes, [evaluated(n, hints) for n in expected.strides], tensor.dtype)
        ):
            return shape, tuple([evaluated(n, known) for n in expected.strides]), tensor.dtype
        steps, inner = [0] * len(shape), None
        stepped = [axis for axis, size in enumerate(sizes) if size > 1 and strides[axis]]
        for axis in sorted(stepped, key=strides.__getitem__):
            if inner is not None and strides[axis] == strides[inner] * sizes[inner]:
                steps[axis] = steps[inner] * shape[inner]
            else:
                steps[axis] = self._symbol(strides[axis], position, axis)
            inner = axis
        return shape, tuple(steps), tensor.dtype


def _identities(tensors: Sequence[Any]) -> list[tuple[int, int]]:
    return [(id(each), each.data_ptr()) for each in tensors]


def _has_form(tensor: Any, form: tuple[Any, Any, Any]) -> bool:
    shape, strides, dtype = form
    if tensor.shape != shape or tensor.dtype != dtype:
        return False
    if tensor.stride() == strides or 0 in shape:
        return True
    return all(n == 1 or a == b for n, a, b in zip(shape, tensor.stride(), strides, strict=True))


def _evaluated_layout(layout: SymbolicLayout, known: Any) -> tuple[Any, Any, Any]:
    shape, strides = (tuple([evaluated(n, known) for n in part]) for part in layout[:2])
    return shape, strides, layout.dtype


def _in_bytes(shape: Any, strides: Any, dtype: Any) -> Layout:
    return Layout(shape, tuple([step * dtype.itemsize for step in strides]), DTYPES[dtype])


def _in_elements(layout: Layout, dtype: Any) -> tuple[Any, Any, Any]:
    return layout.shape, tuple([step // dtype.itemsize for step in layout.strides]), dtype


def _interpret(
    graph: PieceGraph,
    sizes: Mapping[Expression, Any],
    frozen: Sequence[Any],
    arrays: list[Tensor],
    floats: list[Any],
) -> tuple[list[Any], dict[int, Any]]:
    """Runs the nodes on traced values."""
    names = [atom for atom in graph.atoms if not atom.is_integer]
    known = {**sizes, **dict(zip(names, floats, strict=True))}
    values = {node: evaluated(expression, known) for node, expression in graph.numbers.items()}
    values |= zip(graph.inputs, arrays, strict=False)
    for node, tensor in zip(graph.inputs, frozen, strict=False):
        values[node] = as_tensor(constant_of(tensor), node.name)
    seed = arrays[-1] if len(arrays) > len(graph.inputs) else None
    positions, changed = {node: i for i, node in enumerate(graph.inputs)}, {}
    for node in graph.nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.target is operator.getitem:
            values[node] = args[0][args[1]]
        elif node.target is _COPY:
            values[node] = values[node.args[0]] = args[1]
            if 0 not in args[1].shape:
                changed[positions[node.args[0]]] = args[1]
        else:
            try:
                values[node] = apply(node, args, kwargs, seed=seed)
            except MemoryError:
                raise
            except Exception as error:
                raise OperatorRefusedError(node, error) from error
    return [values[node] for node, _ in graph.results], changed
