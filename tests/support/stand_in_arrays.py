"""Other libraries' CUDA arrays, in the memory of the stand-in for NVIDIA's library."""

import ctypes

import numpy as np

from lanewise.runtime.system.libc import python_function


def aligned_copy(array):
    raw = np.empty(array.nbytes + 256, np.uint8)
    copy = raw[-raw.ctypes.data % 256 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class OldProducer:
    """It offers nothing but DLPack, as that was before it had versions."""

    def __init__(self, driver, array):
        self.array = aligned_copy(array)
        driver.adopt(self.array)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        return self._capsule(stream, b"dltensor", 0)

    def _capsule(self, stream, name, start, **options):
        assert stream != 0, "DLPack has no stream 0"
        capsule = self.array.__dlpack__(**options)
        types = ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p
        tensor = python_function("PyCapsule_GetPointer", *types)(capsule, name) + start
        ctypes.c_int.from_address(tensor + 8).value = 2
        return capsule


class Producer(OldProducer):
    """As NumPy, it exports a read-only array only in a capsule that can say so."""

    def __dlpack__(self, *, stream, max_version=None):
        if max_version is None:
            return super().__dlpack__(stream)
        return self._capsule(stream, b"dltensor_versioned", 32, max_version=max_version)


class TorchOnStandIn:
    """Makes CPU tensors that pass for CUDA's. `stream` is PyTorch's current one."""

    def __init__(self, driver, monkeypatch):
        import torch

        class StandInTensor(torch.Tensor):
            __torch_function__ = torch._C._disabled_torch_function_impl
            is_cpu, is_cuda, device = False, True, "the stand-in"

            def get_device(self):
                return 0

        def empty_strided(*arguments, device=None, **keywords):
            if device is StandInTensor.device:
                return self._adopted(on_cpu(*arguments, **keywords))
            return on_cpu(*arguments, device=device, **keywords)

        self.stream, self._driver, self._kind, on_cpu = (
            0,
            driver,
            StandInTensor,
            torch.empty_strided,
        )
        self._torch = torch
        monkeypatch.setattr(torch, "empty_strided", empty_strided)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: self.stream, False)

    def _adopted(self, tensor):
        if not self._driver.is_idle:
            self._driver.adopt(
                self._torch.tensor([], dtype=self._torch.uint8)
                .set_(tensor.untyped_storage())
                .numpy()
            )
        return tensor.as_subclass(self._kind)

    def put(self, array):
        return self._adopted(self._torch.from_numpy(array).clone())

    def get(self, tensor):
        self._driver.finish()
        return tensor.as_subclass(self._torch.Tensor).numpy().copy()
