"""A run of ATen operators that becomes one native call, and what each call does around that."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import fx

from lanewise.base.errors import ArgumentError
from lanewise.dispatch.varying import can_bind
from lanewise.runtime.memory.huge_pages import prefer_huge_pages
from lanewise.runtime.system.locks import compile_lock
from lanewise.schedule.planning import NodeRefusedError
from lanewise.targets.options import Options, options
from lanewise.torch.interpreter import OperatorRefusedError, PieceGraph
from lanewise.torch.operators import new_seed
from lanewise.torch.overlap import overwritten
from lanewise.torch.piece_trace import PieceBinding, PieceTrace, TensorMismatchError
from lanewise.torch.settings import BackendSettings

_MOST_BINDINGS, _MOST_TRACES = 256, 32
_address, _shape, _strides = torch.Tensor.data_ptr, torch.Tensor.size, torch.Tensor.stride
_type_of, _is_negated = operator.attrgetter("dtype"), torch.Tensor.is_neg
_allocate = torch._C._dynamo.guards._empty_strided_cpu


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
        self._count, self._fixed, self._frozen = len(graph.inputs), graph.fixed, graph.frozen
        self._draws, self._written = graph.draws, graph.written
        self._floats = [i for i, atom in enumerate(graph.atoms) if not atom.is_integer]
        self._integers = [i for i, atom in enumerate(graph.atoms) if atom.is_integer]
        self._bindings: dict[Any, PieceBinding] = {}
        self.traces: list[PieceTrace] = []  # the latest first

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        if self._replaced is not None:
            return self._replaced(list(arguments))  # type: ignore[no-any-return]
        tensors, atoms = arguments[: self._count], arguments[self._count :]
        addresses = list(map(_address, tensors))
        checked, floats = tensors[self._fixed :], []
        if 0 in addresses and any(map(_is_lazy, compress(tensors, map(operator.not_, addresses)))):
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
            *map(_is_negated, checked),
        )
        binding = self._bindings.get(key)
        if (
            binding is None
            or not binding.trace.guard(*tensors[: self._fixed])
            or (floats and not binding.trace.takes(floats))
        ):
            if any(map(_is_negated, tensors)):
                return self(*map(_materialized, tensors), *arguments[self._count :])
            binding = self._bind(key, chosen, tensors, atoms, floats)
            if binding is None:
                return self(*arguments)
        if binding.spans and (unsafe := overwritten(addresses, binding.spans, self._written)):
            return self(*[x.clone() if i in unsafe else x for i, x in enumerate(arguments)])
        if binding.trace.is_on_gpu:
            seeds = [new_seed()] if self._draws else []
            return binding.call(tensors, addresses, seeds, binding.numbers(floats), binding.results)  # type: ignore[no-any-return]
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
    ) -> PieceBinding | None:
        """None if the piece has been replaced."""
        with compile_lock, options(**chosen._asdict()):
            try:
                binding = self._found(chosen, tensors, atoms, floats)
            except OperatorRefusedError as error:
                # One by one, each layer of a model would cost a trace.
                alike = [node for node in self._graph.nodes if node.target is error.node.target]
                self._replaced = self._replacement(alike, str(error))
                return None
            except NodeRefusedError as error:
                nodes = self._graph.nodes
                targets = {node.target for node in nodes if node.name in error.names}
                alike = [node for node in nodes if node.target in targets]
                self._replaced = self._replacement(alike or nodes, str(error))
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
    ) -> PieceBinding:
        for trace in self.traces:
            fits = trace.options is chosen and trace.takes(floats)
            if fits and (binding := trace.bound(tensors, atoms)):
                return binding
        is_on_cpu = self._graph.device.type == "cpu"
        make = partial(PieceTrace, self._graph, chosen, tensors, atoms, floats)
        try:
            binding = make(has_symbols=is_on_cpu and can_bind(chosen)).bound(tensors, atoms)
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

    def forget(self, trace: PieceTrace) -> None:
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
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    raise ArgumentError(
        f"a tensor of shape {tuple(tensor.shape)} has no memory; expected one that has elements"
    )
