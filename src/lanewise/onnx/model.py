"""What `lanewise.onnx.load` returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from lanewise.base.errors import (
    ArgumentError,
    DTypeError,
    IndexRangeError,
    ShapeError,
    UnsupportedError,
    is_from_kernel,
)
from lanewise.dispatch.dispatcher import Dispatcher
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.symbols import Names
from lanewise.dispatch.varying import Varying
from lanewise.graph.nodes import active_graph, current_graph, refusal
from lanewise.onnx.arguments import checked, converted, run_into
from lanewise.onnx.culprits import culprit
from lanewise.onnx.file.reader import read_model
from lanewise.onnx.file.sources import path_or_contents
from lanewise.onnx.network import Network
from lanewise.onnx.planning_inputs import as_key, from_key
from lanewise.onnx.randomness import SEEDS, seeds_of_runs
from lanewise.onnx.rewrites import simplify
from lanewise.onnx.structure import ModelError, ModelMetadata, OnnxGraph, Port
from lanewise.onnx.validation import validate
from lanewise.ops.calls import Parameters
from lanewise.runtime.memory.views import Array
from lanewise.targets.options import Options
from lanewise.targets.options import options as using

if TYPE_CHECKING:
    from lanewise.dispatch.primitive import Primitive


Source: TypeAlias = Any  # a path, bytes, a ModelProto or an open file


def load(source: Source = None, *, path: Source = None, **options: Any) -> Model:
    """Reads a model from a path, from bytes, from a ModelProto or from an open file.

    The options are those of `lanewise.options`, and hold for each run of this model. A model that
    needs operators or types which Lanewise lacks is refused with all of them listed.
    `path` is another name for `source`.

    >>> from onnx.parser import parse_model  # to make a model; a path serves as well
    >>> head = '<ir_version: 10, opset_import: ["" : 20, "my" : 1]>'
    >>> model = lw.onnx.load(parse_model(head + "g (float[n] x) => (float[n] y) { y = Relu(x) }"))
    >>> model.run({"x": np.float32([-1, 2])})
    {'y': array([0., 2.], dtype=float32)}
    """
    if unknown := sorted(options.keys() - set(Options._fields)):
        raise ArgumentError(f"{unknown[0]} is no option; expected one of {list(Options._fields)}")
    with using(**options):
        contents = path_or_contents(path if source is None else source)
        try:
            graph = read_model(contents)
            validate(graph)
            simplify(graph)
        except (ModelError, UnsupportedError) as error:
            if isinstance(contents, bytes):
                raise
            raise type(error)(f"{contents}: {error}") from None
    return Model(graph, options)


class Model:
    """The sizes that it leaves open are run-time values. Threads may share it.

    `inputs` and `outputs` map names to the types and shapes that the model declares.
    `metadata` maps the keys that its author added to their strings.
    `data_files` names the files of its external data, relative to its folder.
    """

    def __init__(self, graph: OnnxGraph, options: Mapping[str, Any] | None = None) -> None:
        files = tuple(sorted(graph.data_files))
        parts = graph.inputs, graph.outputs, graph.metadata, files, dict(options or {})
        self.__setstate__((Network(graph), *parts))

    def __getstate__(self) -> tuple[Any, ...]:
        """It holds the weights, and no plan."""
        ports = dict(self.inputs), dict(self.outputs)
        return self._network, *ports, self.about, self.data_files, self._options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._network, inputs, outputs, about, self.data_files, self._options = state
        self.about: ModelMetadata = about
        self.inputs: Mapping[str, Port] = MappingProxyType(inputs)
        self.outputs: Mapping[str, Port] = MappingProxyType(outputs)
        self.metadata: Mapping[str, str] = dict(self.about.custom_metadata_map)
        self._planning_inputs = self._network.planning_inputs
        self._function, self._all_outputs = _as_function(self._network), tuple(outputs)
        self._dispatcher = self._new_dispatcher()
        self._seeds = seeds_of_runs()

    def __copy__(self) -> Model:
        copied = object.__new__(type(self))
        copied.__dict__.update(self.__dict__, metadata=dict(self.metadata))
        return copied

    def __deepcopy__(self, memo: Any) -> Model:
        """Nothing changes the weights or the plans, so a copy shares them."""
        return self.__copy__()

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        *,
        out: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The outputs by name: all of them, or only those that `outputs` lists.

        `out` has arrays, for some or all of them, that receive the results.
        """
        if self._options:
            with using(**self._options):
                return self._run(inputs, outputs, out)
        return self._run(inputs, outputs, out)

    def _run(self, inputs: Any, outputs: Any, out: Any) -> dict[str, Any]:
        # A guard and the native entry check all that matters, so the usual call needs no more.
        is_usual = outputs is None and out is None and type(inputs) is dict
        try:
            if is_usual and not self._planning_inputs and inputs.keys() == self.inputs.keys():
                given = {name: inputs[name] for name in self.inputs}
                arguments = given, self._all_outputs, (), (), True
                result = self._dispatcher.recent(self._function, arguments, {})
                if result is not None and result is not NotImplemented:
                    return result  # type: ignore[no-any-return]
            inputs = self._converted(inputs)
            call = partial(self._invoke, self._dispatcher.call, inputs, outputs)
            return call() if out is None else run_into(out, self._checked_outputs(outputs), call)
        except (IndexRangeError, ArgumentError) as error:
            if not is_from_kernel(error):
                raise
            arguments = self._arguments(self._converted(inputs), None)
            place = culprit(self._network, self.inputs, partial(self._probe, arguments))
            raise type(error)(f"{place}{error}") from None

    def _probe(self, arguments: tuple[Any, ...], outputs: tuple[str, ...]) -> None:
        """Runs only the nodes that these values need."""
        self._dispatcher.call(self._function, (arguments[0], outputs, *arguments[2:]), {})

    def _new_dispatcher(self) -> Dispatcher:
        ports = [port for name, port in self.inputs.items() if name not in self._planning_inputs]
        ports += [Port(None, (2,))] * self._network.draws
        varying = Varying(partial(_axis_names, ports), is_public=False)
        return Dispatcher(Parameters(), is_trusted=True, varying=varying)

    def _converted(self, inputs: Any) -> dict[str, Any]:
        self._check_names(inputs)
        return {name: converted(name, inputs[name], port) for name, port in self.inputs.items()}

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
        if self._network.is_cut:
            _needs_data()

        def without_data(*arguments: Any) -> Any:
            current_graph().state.evaluator = _needs_data
            return self._function(*arguments)

        arguments = partial(self._arguments, outputs=None)
        with using(**self._options):
            warm_up(self._dispatcher, without_data, arguments, self.inputs, sizes)

    def prepare(self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Primitive:
        """Plans and compiles this call. The result has `run`, `explain` and `profile`."""
        with using(**self._options):
            return self._invoke(self._dispatcher.prepare, inputs, outputs)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<ONNX model from {_listed(self.inputs)} to {_listed(self.outputs)}>"

    def _invoke(self, call: Callable[..., Any], inputs: Any, outputs: Any, **out: Any) -> Any:
        arguments = self._arguments(inputs, outputs)
        try:
            return call(self._function, arguments, out)
        except ShapeError as error:
            conflict = self._conflict(self._arrays(inputs))
            if conflict is None or str(error).startswith("out"):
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
        if self._network.draws:
            if active_graph() is not None:
                raise refusal("a model that draws random numbers cannot be traced; call it outside")
            given[SEEDS] = next(self._seeds)
        return given, self._checked_outputs(outputs), keys, tuple(carriers), active_graph() is None

    def _arrays(self, inputs: Any) -> dict[str, Array]:
        return {name: checked(name, inputs[name], port) for name, port in self.inputs.items()}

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


def retargeted(model: Model, target: str | None) -> Model:
    """The same weights and plans, with another option `target`."""
    copied = model.__copy__()
    copied._options = {name: value for name, value in model._options.items() if name != "target"}
    copied._options |= {} if target is None else {"target": target}
    return copied


def _needs_data() -> NoReturn:
    raise UnsupportedError(
        "shapes inside the model depend on its data; expected only on the inputs' sizes, to warm "
        "up. Run it on examples instead"
    )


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
