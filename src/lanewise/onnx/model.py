"""What `lanewise.onnx.load` returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lanewise.dispatch.dispatcher import Dispatcher
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.symbols import Names
from lanewise.dispatch.varying import Varying
from lanewise.graph.nodes import active_graph, current_graph
from lanewise.onnx.file.reader import read_model
from lanewise.onnx.network import Network
from lanewise.onnx.planning_inputs import as_key, from_key
from lanewise.onnx.rewrites import simplify
from lanewise.onnx.structure import ModelError, OnnxGraph, Port
from lanewise.onnx.validation import validate
from lanewise.ops.calls import Parameters
from lanewise.runtime.memory.arrays import as_ndarray
from lanewise.runtime.memory.views import Array

if TYPE_CHECKING:
    from lanewise.dispatch.primitive import Primitive


def load(path: str | os.PathLike[str] | bytes) -> Model:
    """Reads a model from its file, or from that file's contents.

    A model that needs operators or types which Lanewise lacks is refused with all of them listed.
    """
    if not isinstance(path, str | os.PathLike | bytes):
        raise DTypeError(f"path is of type {type(path).__name__}; expected a path or bytes")
    source = path if isinstance(path, bytes) else Path(path)
    try:
        graph = read_model(source)
        validate(graph)
        simplify(graph)
    except (ModelError, UnsupportedError) as error:
        if isinstance(source, bytes):
            raise
        raise type(error)(f"{source}: {error}") from None
    return Model(graph)


class Model:
    """The sizes that it leaves open are run-time values. Threads may share it.

    `inputs` and `outputs` map names to the types and shapes that the model declares.
    `data_files` names the files of its external data, relative to its folder.
    """

    def __init__(self, graph: OnnxGraph) -> None:
        self.inputs: Mapping[str, Port] = MappingProxyType(graph.inputs)
        self.outputs: Mapping[str, Port] = MappingProxyType(graph.outputs)
        self.data_files = tuple(sorted(graph.data_files))
        network = Network(graph)
        self._planning_inputs = network.planning_inputs
        self._function, self._all_outputs = _as_function(network), tuple(graph.outputs)
        ports = [port for name, port in graph.inputs.items() if name not in self._planning_inputs]
        varying = Varying(partial(_axis_names, ports), is_public=False)
        self._dispatcher = Dispatcher(Parameters(), is_trusted=True, varying=varying)

    def run(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """The outputs by name: all of them, or only those that `outputs` lists."""
        # A guard and the native entry check all that matters, so the usual call needs no more.
        if outputs is None and type(inputs) is dict and inputs.keys() == self.inputs.keys():
            given = {name: inputs[name] for name in self.inputs}
            arguments = given, self._all_outputs, (), (), True
            result = self._dispatcher.recent(self._function, arguments, {})
            if result is not None and result is not NotImplemented:
                return result  # type: ignore[no-any-return]
        return self._invoke(self._dispatcher.call, inputs, outputs)  # type: ignore[no-any-return]

    def warm_up(self, /, **sizes: int | tuple[int, int] | str) -> None:
        """Plans and compiles for named sizes, so that no later request within them does.

        Each is an int, `(low, high)`, or a sum of others such as `"past + new"`. Combinations
        that the model refuses are left out.
        """
        from lanewise.onnx.warm_up import warm_up

        if self._planning_inputs:
            raise UnsupportedError(
                f"shapes inside the model depend on the values of {list(self._planning_inputs)}; "
                "expected only on the inputs' sizes, to warm up. Run it on examples instead"
            )
        arguments = partial(self._arguments, outputs=None)
        warm_up(self._dispatcher, self._function, arguments, self.inputs, sizes)

    def prepare(self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Primitive:
        """Plans and compiles this call. The result has `run`, `explain` and `profile`."""
        return self._invoke(self._dispatcher.prepare, inputs, outputs)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<ONNX model from {_listed(self.inputs)} to {_listed(self.outputs)}>"

    def _invoke(self, call: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
        arguments = self._arguments(inputs, outputs)
        try:
            return call(self._function, arguments, {})
        except ShapeError as error:
            conflict = self._conflict(self._arrays(inputs))
            if conflict is None:
                raise
            raise ShapeError(conflict) from error

    def _arguments(self, inputs: Any, outputs: Any) -> tuple[Any, ...]:
        self._check_names(inputs)
        arrays = self._arrays(inputs)
        carriers: list[Array] = []
        keys = tuple([as_key(name, arrays[name], carriers) for name in self._planning_inputs])
        # Arrays of other kinds are passed on as they came, so that the results are of that kind.
        given = {name: inputs[name] for name in arrays if name not in self._planning_inputs}
        given |= {name: arrays[name] for name in given if np.isscalar(given[name])}
        return given, self._checked_outputs(outputs), keys, tuple(carriers), active_graph() is None

    def _arrays(self, inputs: Any) -> dict[str, Array]:
        return {name: _checked(name, inputs[name], port) for name, port in self.inputs.items()}

    def _check_names(self, inputs: Any) -> None:
        if not isinstance(inputs, Mapping):
            raise DTypeError(
                f"inputs is of type {type(inputs).__name__}; "
                f"expected a dict of arrays: {_listed(self.inputs)}"
            )
        if inputs.keys() != self.inputs.keys():
            faults = [f"has no use for {name!r}" for name in inputs if name not in self.inputs]
            faults += [f"was not given {name!r}" for name in self.inputs if name not in inputs]
            raise ArgumentError(
                f"the model {' and '.join(faults)}; expected the inputs {_listed(self.inputs)}"
            )

    def _checked_outputs(self, outputs: Any) -> tuple[str, ...]:
        if outputs is None:
            return self._all_outputs
        is_list = isinstance(outputs, list | tuple) and len(outputs) > 0
        if not is_list or not all(type(name) is str and name in self.outputs for name in outputs):
            raise ArgumentError(
                f"outputs is {outputs!r}; expected a list of names among {list(self.outputs)}"
            )
        return tuple(outputs)

    def _conflict(self, arrays: Mapping[str, Array]) -> str | None:
        """Says which named size differs between two inputs. Exporters reuse names for sizes that
        may differ, so this only explains a failure and never causes one."""
        first: dict[str, tuple[str, int]] = {}
        for name, array in arrays.items():
            for label, size in zip(self.inputs[name].shape or (), array.shape, strict=False):
                if isinstance(label, str):
                    other, expected = first.setdefault(label, (name, size))
                    if size != expected:
                        return (
                            f"the input {name!r} has the shape {array.shape}; "
                            f"expected {label} to be {expected}, as it is in {other!r}"
                        )
        return None


def _as_function(network: Network) -> Callable[..., Any]:
    def model(
        inputs: dict[str, Any],
        outputs: tuple[str, ...],
        keys: tuple[Any, ...],
        carriers: tuple[Any, ...],
        owns_trace: bool,
    ) -> Any:
        # Inside `jit`, the patterns would also change the bits of the caller's own code.
        current_graph().state.allows_inexact |= owns_trace
        carried = iter(carriers)
        known = {key[0]: from_key(key, carried) for key in keys}
        return network.trace(inputs | known, outputs)

    return model


def _axis_names(ports: Sequence[Port], flat: FlatArguments) -> list[Names]:
    """The sizes that the model leaves open, and then those of the carriers."""
    shapes = [port.shape for port in ports] + [(0, None)] * (len(flat.arrays) - len(ports))
    return [
        [
            None if type(label) is int else label or (i, axis)
            for axis, label in enumerate(shape or [None] * array.ndim)
        ]
        for i, (shape, array) in enumerate(zip(shapes, flat.arrays, strict=True))
    ]


def _listed(ports: Mapping[str, Port]) -> str:
    return ", ".join(f"{name}: {port}" for name, port in ports.items()) or "nothing"


def _checked(name: str, value: Any, port: Port) -> Array:
    subject = f"the input {name!r}"
    array = np.asarray(value) if isinstance(value, int | float) else as_ndarray(value, subject)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if port.dtype is not None and dtype != port.dtype:
        raise DTypeError(f"{subject} has the element type {dtype}; expected {port.dtype}")
    if port.shape is not None:
        sizes = zip(array.shape, port.shape, strict=False)
        if array.ndim != len(port.shape) or any(type(b) is int and a != b for a, b in sizes):
            raise ShapeError(f"{subject} has the shape {array.shape}; expected {port}")
    return array
