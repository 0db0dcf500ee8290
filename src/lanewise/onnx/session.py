"""A model behind ONNX Runtime's interface."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lanewise.base.errors import ArgumentError, DTypeError, FallbackWarning, UnsupportedError
from lanewise.dispatch.outputs import device_copy
from lanewise.onnx.bindings import IOBinding, OrtValue, moved, type_name, unwrapped
from lanewise.onnx.model import Model, Source, load, retargeted
from lanewise.onnx.providers import CPU, CUDA, chosen_device, numbered_device
from lanewise.onnx.session_options import RunOptions, SessionOptions
from lanewise.onnx.structure import ModelMetadata, Port
from lanewise.runtime.intake import is_array_without_dlpack as is_resident
from lanewise.runtime.memory.views import Array

_NO_FALLBACK = "session.disable_cpu_ep_fallback"


class NodeArg(NamedTuple):
    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


class InferenceSession:
    """ONNX Runtime's class of this name. `model` is what `load` returns."""

    _device_id: int | None = None  # of the GPU that runs it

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
        self._device_id = chosen_device(providers, provider_options)
        for name in ("optimized_model_filepath", "enable_profiling"):
            if getattr(options, name):
                warnings.warn(f"{name} is ignored: Lanewise writes no such file", stacklevel=2)
        settings: dict[str, Any] = {} if self._device_id is None else {"target": "cuda"}
        if options.intra_op_num_threads:
            settings["threads"] = options.intra_op_num_threads
        self.model = load(path_or_bytes if source is None else source, **settings)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """NumPy arrays in C order: those that `output_names` lists, or else all."""
        return self._run(output_names, input_feed, run_options, {}, {})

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
        names, devices = list(iobinding.outputs), iobinding.devices
        iobinding.results = self._run(names, iobinding.inputs, run_options, out, devices)

    def _run(
        self, names: Any, feed: Any, options: RunOptions | None, out: Any, devices: Any
    ) -> list[Any]:
        """`devices` says where new results lie, by name. The others are on the CPU."""
        if options is not None and options.terminate:
            raise ArgumentError("run_options.terminate is set; expected False, to run")
        if isinstance(feed, Mapping):
            feed = {name: unwrapped(x) for name, x in feed.items()}
        asked = None if not names or names == list(self.model.outputs) else names
        if self._device_id is None:
            results = _on_cpu(self.model, feed, asked, out)
        else:
            results = self._on_gpu(feed, asked, out, any(devices.values()))
        return [
            out[name] if name in out else moved(results[name], devices.get(name))
            for name in names or results
        ]

    def _on_gpu(self, feed: Any, names: Any, out: Any, keeps_results: bool) -> dict[str, Any]:
        from lanewise.runtime.gpu.discovery import default_device

        device, inputs = numbered_device(self._device_id), feed
        if keeps_results or device is not default_device("cuda"):  # the inputs decide both
            inputs = {name: moved(x, device) for name, x in self.model._converted(feed).items()}
        try:
            return self.model.run(inputs, names, out=out or None)
        except UnsupportedError as error:
            if getattr(self._options, "_entries", {}).get(_NO_FALLBACK) == "1":
                raise
            model = retargeted(self.model, "host")
            results = _on_cpu(model, feed, names, out)
            warnings.warn(f"{CPU!r} runs this model from now on: {error}", FallbackWarning, 4)
            self.model, self._device_id = model, None
            return results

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
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        gpu = {} if self._device_id is None else {CUDA: {"device_id": str(self._device_id)}}
        return gpu | {CPU: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        self._device_id = chosen_device(providers, provider_options)
        self.model = retargeted(self.model, None if self._device_id is None else "cuda")

    def disable_fallback(self) -> None:
        """It has no effect. In ONNX Runtime too, the CPU still runs what a GPU lacks."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of no file. `model.prepare(inputs).profile()` has the time of each step."""
        return ""


def _on_cpu(model: Model, feed: Any, names: Any, out: Mapping[str, Any]) -> dict[str, Any]:
    """Values that are bound on a device are copied, as in ONNX Runtime."""
    if isinstance(feed, Mapping):
        feed = {name: moved(x, None) if is_resident(x) else x for name, x in feed.items()}
    own = {name: array for name, array in out.items() if not is_resident(array)}
    results = model.run(feed, names, out=own or None)
    for name in out.keys() - own.keys():
        device_copy(results[name], out=out[name])
    return results
