"""A piece that is compiled for the layouts of its inputs, and the test whether a call fits it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch._C._dynamo.guards import TensorGuards

from lanewise.base.errors import ArgumentError
from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.addressed import CARRIED, AddressedCall, CarriedSymbols, carrier
from lanewise.dispatch.compiled import settings_of
from lanewise.dispatch.tracing import NumberProgram
from lanewise.runtime.memory.huge_pages import LEAST_HUGE_BYTES
from lanewise.runtime.memory.layouts import Layout
from lanewise.targets.options import Options
from lanewise.torch.interpreter import PieceGraph, interpret
from lanewise.torch.operators import DTYPES
from lanewise.torch.overlap import span_of
from lanewise.torch.symbolic import SymbolicLayout, atoms_of, evaluated
from lanewise.torch.threads import team_for

if TYPE_CHECKING:
    from lanewise.torch.gpu_piece import GpuPieceCall

_SEED = Layout((1,), (8,), DTYPES[torch.int64])


class TensorMismatchError(ArgumentError):
    """A tensor is not what the graph was captured for. Dynamo may not check parameters again."""


class PieceBinding(NamedTuple):
    """A trace, for the sizes of a call."""

    call: Callable[..., Any]  # with its carriers
    numbers: NumberProgram
    results: Sequence[tuple[Any, ...]]  # shape, strides and type
    large_sizes: Sequence[int]  # their bytes, if together they deserve huge pages
    spans: Sequence[int]  # the bytes that the call touches at each address, if it writes to any
    trace: PieceTrace


class PieceTrace:
    """A piece, compiled for one form of its inputs' strides. It needs the compile lock."""

    owners: Sequence[Any] = ()

    def __init__(
        self,
        graph: PieceGraph,
        chosen: Options,
        tensors: Sequence[Any],
        atoms: Sequence[int],
        floats: Sequence[float],
        *,
        has_symbols: bool,
    ) -> None:
        self.options, self._graph, self._symbols = chosen, graph, CarriedSymbols()
        self._frozen = _identities(tensors[: graph.frozen])
        self._has_symbols = has_symbols
        self._devices = [node.meta["val"].device for node in graph.inputs]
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
        self._fixed, self._checked = forms[: graph.fixed], forms[graph.fixed :]
        # A quick test that the fixed inputs fit. `bound` makes the real one.
        self.guard: Callable[..., bool] = lambda *tensors: False
        arrays = [_in_bytes(*form) for form in forms]
        if graph.draws:
            arrays.append(_SEED)
        exact = [layout and _evaluated_layout(layout, known) for _, layout in graph.results]
        function = partial(interpret, graph, known, tensors[: graph.frozen])
        outs = [form and _in_bytes(*form) for form in exact]
        self.is_on_gpu = graph.device.type != "cpu" or settings_of(chosen).target.is_gpu
        self.compiled: AddressedCall | GpuPieceCall
        if self.is_on_gpu:
            from lanewise.torch import gpu_piece

            self.compiled = gpu_piece.GpuPieceCall(function, graph, arrays, floats, outs, chosen)
        else:
            team = team_for(chosen.threads)
            self.compiled = AddressedCall(
                function, self._symbols, arrays, floats, outs, chosen, team
            )
        self._results = [
            form or _in_elements(layout, node.meta["val"].dtype)
            for form, layout, (node, _) in zip(
                exact, self.compiled.outputs, graph.results, strict=True
            )
        ]

    def takes(self, floats: Sequence[float]) -> bool:
        return all(floats[at].hex() == text for at, text in self.compiled.fixed.items())

    def bound(self, tensors: Sequence[Any], atoms: Sequence[int]) -> PieceBinding | None:
        """None if the trace does not hold for the call."""
        graph = self._graph
        if self._frozen != _identities(tensors[: graph.frozen]):
            return None
        if self._devices != [tensor.device for tensor in tensors]:
            return None
        if not self.guard(*(fixed := tensors[: graph.fixed])):
            if not all(map(_has_form, fixed, self._fixed)):
                return None
            self.guard = TensorGuards(
                *fixed, dynamic_dims_sizes=None, dynamic_dims_strides=None
            ).check
        values = [atoms[i] if at is None else tensors[at].stride(i) for at, i in self._sources]
        if not all(value in CARRIED for value in values):
            return None
        forms = [*self._checked, *self._results]
        parts = [self._atoms, *[part for form in forms for part in form[:2]]]
        own_atoms, *parts = self._symbols.evaluated(values, parts)
        found = list(zip(parts[::2], parts[1::2], [form[2] for form in forms], strict=True))
        if own_atoms != atoms or not all(map(_has_form, tensors[graph.fixed :], found)):
            return None
        carriers = list(map(carrier, values))
        if not self.compiled.serves(carriers):
            return None
        call: Callable[..., Any] = self.compiled.call
        call = partial(call, *carriers) if carriers else call
        results = found[len(self._checked) :]
        sizes = [math.prod(shape) * dtype.itemsize for shape, _, dtype in results]
        large_sizes = sizes if sum(sizes) >= LEAST_HUGE_BYTES else ()
        spans = (
            [0] * graph.frozen + [*map(span_of, tensors[graph.frozen :])] if graph.written else ()
        )
        return PieceBinding(call, self.compiled.numbers, results, large_sizes, spans, self)

    def _symbol(self, value: int, tensor: int | None, position: int) -> Any:
        if value not in CARRIED or not self._has_symbols:
            return value
        self._sources.append((tensor, position))
        return self._symbols.new(value)

    def _form(
        self, position: int, tensor: Any, expected: SymbolicLayout, known: Any, hints: Any
    ) -> tuple[Any, Any, Any]:
        """The tensor's shape, strides and type, in terms of the symbols."""
        shape, strides = tuple([evaluated(n, known) for n in expected.shape]), tensor.stride()
        sizes = tuple([evaluated(n, hints) for n in expected.shape])
        device = self._devices[position]
        if (sizes, expected.dtype, device) != (tensor.shape, tensor.dtype, tensor.device):
            raise TensorMismatchError(
                f"a compiled graph got a tensor of {tensor.dtype} and shape {tuple(tensor.shape)} "
                f"on {tensor.device}; expected {expected.dtype} and {sizes} on {device}. "
                "After such a change of a parameter, call torch.compiler.reset()"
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
