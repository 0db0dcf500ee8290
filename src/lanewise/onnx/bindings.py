"""ONNX Runtime's wrapper of an array, and its way to give a run arrays to write to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.dispatch.outputs import device_copy
from lanewise.onnx.providers import numbered_device
from lanewise.runtime.intake import is_array_without_dlpack as is_resident
from lanewise.runtime.intake import take_array
from lanewise.runtime.memory.views import Array

if TYPE_CHECKING:
    from lanewise.runtime.gpu.device import Device

_TYPE_NAMES = {"float32": "float", "float64": "double", None: "undefined"}


def type_name(dtype: np.dtype[Any] | None) -> str:
    name = None if dtype is None else dtype.name
    return f"tensor({_TYPE_NAMES.get(name, name)})"


def _device(device_type: str, device_id: int) -> Device | None:
    if device_type not in ("cpu", "cuda"):
        raise UnsupportedError(f"device_type is {device_type!r}; expected 'cpu' or 'cuda'")
    return None if device_type == "cpu" else numbered_device(device_id)


def moved(value: Any, device: Device | None) -> Any:
    """An array on that device, or with None in the CPU's memory and in C order."""
    if device is None:
        array = take_array(value, "an array")
        return np.asarray(array if type(array) is np.ndarray else array.to_host(), order="C")
    from lanewise.runtime.gpu.resident import to_device

    array = take_array(value, "an array")
    if type(array) is np.ndarray:
        return to_device(array, device)
    return value if array.device is device else to_device(array.to_host(), device)


class OrtValue:
    """On the CPU it shares the array's memory."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        device = _device(device_type, device_id)
        return cls(numpy_obj if device is None else moved(numpy_obj, device))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, element_type), device_type, device_id)

    def numpy(self) -> Array:
        return moved(self._array, None) if is_resident(self._array) else self._array  # type: ignore[no-any-return]

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def device_name(self) -> str:
        return "cuda" if is_resident(self._array) else "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        if is_resident(self._array):
            device_copy(np_arr.reshape(self._array.shape), out=self._array)
        else:
            np.copyto(self._array, np_arr.reshape(self._array.shape), "no")


def unwrapped(value: Any) -> Any:
    return value._array if type(value) is OrtValue else value


class IOBinding:
    """The arrays of a run, by name. An output that is bound to no array gets a new one."""

    def __init__(self, session: Any = None) -> None:
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Any] = {}
        self.devices: dict[str, Device | None] = {}  # of the outputs that get new arrays
        self.results: list[Any] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = unwrapped(ortvalue)

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        self.devices[name], self.outputs[name] = _device(device_type, device_id), None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = unwrapped(ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        if self.results is None:
            raise ArgumentError("the binding has no outputs yet; expected run_with_iobinding first")
        return list(map(OrtValue, self.results))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs, self.devices, self.results = {}, {}, None

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for, since copies and runs are made in order."""

    synchronize_outputs = synchronize_inputs
