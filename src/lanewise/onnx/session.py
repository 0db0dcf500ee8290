"""A model behind ONNX Runtime's interface."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.onnx.bindings import IOBinding, OrtValue, type_name
from lanewise.onnx.model import Source, load
from lanewise.onnx.session_options import CPU, RunOptions, SessionOptions
from lanewise.onnx.structure import ModelMetadata, Port
from lanewise.runtime.memory.arrays import as_ndarray
from lanewise.runtime.memory.views import Array


class NodeArg(NamedTuple):
    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


class InferenceSession:
    """ONNX Runtime's class of this name. `model` is what `load` returns."""

    def __init__(
        self,
        source: Source = None,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        path_or_bytes: Source = None,
        disabled_optimizers: Any = None,
        enable_fallback: bool = True,
    ) -> None:
        self._options = options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(options, "intra_op_num_threads"):
            raise DTypeError(f"sess_options is {options!r}; expected a SessionOptions")
        self._fixed_sizes = dict(getattr(options, "fixed_sizes", {}))
        _warn_of_devices(providers)
        for name in ("optimized_model_filepath", "enable_profiling"):
            if getattr(options, name):
                warnings.warn(f"{name} is ignored: Lanewise writes no such file", stacklevel=2)
        threads = options.intra_op_num_threads
        source = path_or_bytes if source is None else source
        self.model = load(source, threads=threads) if threads else load(source)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """NumPy arrays in C order: those that `output_names` lists, or else all."""
        return self._run(output_names, input_feed, run_options, None)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding.outputs:
            raise ArgumentError("the binding has no output; expected bind_output first")
        out = {name: array for name, array in iobinding.outputs.items() if array is not None}
        iobinding.results = self._run(list(iobinding.outputs), iobinding.inputs, run_options, out)

    def _run(self, names: Any, feed: Any, options: RunOptions | None, out: Any) -> list[Array]:
        if options is not None and options.terminate:
            raise ArgumentError("run_options.terminate is set; expected False, to run")
        if isinstance(feed, Mapping):
            feed = {name: x.numpy() if type(x) is OrtValue else x for name, x in feed.items()}
        is_all = not names or names == list(self.model.outputs)
        results = self.model.run(feed, None if is_all else names, out=out or None)
        return [
            out[name] if out and name in out else _in_c_order(results[name])
            for name in names or results
        ]

    def get_inputs(self) -> list[NodeArg]:
        return [self._described(*each) for each in self.model.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [self._described(*each) for each in self.model.outputs.items()]

    def _described(self, name: str, port: Port) -> NodeArg:
        shape = [self._fixed_sizes.get(size, size) for size in port.shape or ()]
        return NodeArg(name, type_name(port.dtype), shape)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none, since weights are packed once."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self.model.about._replace(custom_metadata_map=dict(self.model.metadata))

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        _warn_of_devices(providers)

    def disable_fallback(self) -> None:
        """It has no effect, since there is one provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of no file. `model.prepare(inputs).profile()` has the time of each step."""
        return ""


def _in_c_order(result: Any) -> Array:
    return np.asarray(as_ndarray(result, "an output"), order="C")


def _warn_of_devices(providers: Any) -> None:
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != CPU:
            warnings.warn(f"the provider {name!r} is not available; {CPU!r} runs", stacklevel=3)
