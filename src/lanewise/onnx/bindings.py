"""ONNX Runtime's wrapper of an array, and its way to give a run arrays to write to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.runtime.memory.views import Array

_TYPE_NAMES = {"float32": "float", "float64": "double", None: "undefined"}


def type_name(dtype: np.dtype[Any] | None) -> str:
    name = None if dtype is None else dtype.name
    return f"tensor({_TYPE_NAMES.get(name, name)})"


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(f"device_type is {device_type!r}; expected 'cpu'")


class OrtValue:
    """It shares the array's memory."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return cls(np.zeros(shape, element_type))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        np.copyto(self._array, np_arr.reshape(self._array.shape), "no")


class IOBinding:
    """The arrays of a run, by name. An output that is bound to no array gets a new one."""

    def __init__(self, session: Any = None) -> None:
        self.inputs: dict[str, Array] = {}
        self.outputs: dict[str, Array | None] = {}
        self.results: list[Array] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue.numpy()

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        _check_device(device_type)
        self.outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        if self.results is None:
            raise ArgumentError("the binding has no outputs yet; expected run_with_iobinding first")
        return list(map(OrtValue, self.results))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs, self.results = {}, None

    def synchronize_inputs(self) -> None:
        """A run on the CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs
