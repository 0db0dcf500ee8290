"""NVIDIA's driver, through cuda-bindings, in the primary context that PyTorch and CuPy use."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

from lanewise.base.errors import UnsupportedError
from lanewise.runtime.gpu.cuda_calls import CurrentContext, checked
from lanewise.runtime.gpu.cuda_disposal import Disposal
from lanewise.runtime.gpu.cuda_launches import CudaRecording
from lanewise.runtime.gpu.device import Buffer, Device, DriverError, KernelLaunch, Stream
from lanewise.runtime.memory.views import Array
from lanewise.runtime.system.current import system
from lanewise.targets.gpu import CUDA_ARCHITECTURES, PORTABLE, gpu_target

if TYPE_CHECKING:
    from lanewise.runtime.cache.gpu_kernels import GpuKernel

_LOG_BYTES = 4096
_PARAMETER_BYTES = 4096  # before PTX 8.1
_POOL_BYTES = 1 << 30  # of calls' memory that is kept for later ones


class _CudaFunction:
    def __init__(self, handle: Any, kernel: GpuKernel) -> None:
        self.handle, self.local_bytes = handle, kernel.local_bytes


class CudaDevice(Device):
    code_format = "PTX"
    stream = 0  # the legacy default stream

    def __init__(self, index: int) -> None:
        self.index, self._handle = index, checked(driver.cuDeviceGet, index)
        self.name = checked(driver.cuDeviceGetName, 256, self._handle).split(b"\0")[0].decode()
        self.driver = _driver_version()
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR"))
        self.architecture = f"sm_{major}{minor}"
        self.is_known = self.architecture in CUDA_ARCHITECTURES
        self.target = gpu_target(f"cuda+{self.architecture if self.is_known else PORTABLE}")
        self._local_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._reads_in_place = self._attribute("PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES")
        self._context = CurrentContext(checked(driver.cuDevicePrimaryCtxRetain, self._handle))
        self._disposal = Disposal(self._context)
        self._pool = self._lasting_pool = None
        if self._attribute("MEMORY_POOLS_SUPPORTED"):
            # A pool's threshold counts its live memory too, so weights have a pool to themselves.
            self._pool, self._lasting_pool = self._create_pool(_POOL_BYTES), self._create_pool(0)

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute, attribute, self._handle))

    def _create_pool(self, kept_bytes: int) -> Any:
        """Our own, since the settings of the default pool belong to the application."""
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        with self._disposal.relaxed():
            pool = checked(driver.cuMemPoolCreate, properties)
            threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            checked(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(kept_bytes))
        return pool

    def active(self) -> CurrentContext:
        return self._context

    def is_capturing(self, stream: Stream) -> bool:
        return bool(checked(driver.cuStreamIsCapturing, stream))

    def mark(self, stream: Stream) -> None:
        self._disposal.mark(stream)

    def objection(self, kernel: GpuKernel) -> str | None:
        if not kernel.target.features <= self.target.features:
            return f"it is {self.architecture}"
        if kernel.local_bytes > self._local_bytes:
            return f"it has {self._local_bytes} bytes of shared memory, not {kernel.local_bytes}"
        if kernel.parameter_bytes > _PARAMETER_BYTES:
            return f"it takes {_PARAMETER_BYTES} bytes of parameters, not {kernel.parameter_bytes}"
        return None

    def allocate(self, size: int, stream: Stream) -> Buffer:
        if self._pool is not None:
            return int(checked(driver.cuMemAllocFromPoolAsync, size, self._pool, stream))
        if self.is_capturing(stream):
            raise UnsupportedError(f"{self.name} has no memory pools, which a captured call needs")
        return int(checked(driver.cuMemAlloc, size))

    def release(self, buffer: Buffer, stream: Stream) -> None:
        if self._pool is None:
            driver.cuStreamSynchronize(stream)
            driver.cuMemFree(buffer)
        else:
            driver.cuMemFreeAsync(buffer, stream)

    def reserve(self, size: int, owner: object, *, is_lasting: bool) -> Buffer:
        if self._pool is None:
            self._disposal.collect()
            buffer = int(checked(driver.cuMemAlloc, size))
            self._disposal.destroy_after(owner, driver.cuMemFree, buffer)
            return buffer
        pool = self._lasting_pool if is_lasting else self._pool
        buffer = int(checked(driver.cuMemAllocFromPoolAsync, size, pool, self.stream))
        self.mark(self.stream)
        self._disposal.free_with(owner, buffer)
        return buffer

    def clear(self, buffer: Buffer, start: int, size: int, stream: Stream) -> None:
        checked(driver.cuMemsetD8Async, buffer + start, 0, size, stream)

    def store(self, buffer: Buffer, start: int, number: bytes, stream: Stream) -> None:
        """A capture keeps the value of a fill, and only the address of a copy's source."""
        for at in range(0, len(number), 4):
            word = int.from_bytes(number[at : at + 4], "little")
            checked(driver.cuMemsetD32Async, buffer + start + at, word, 1, stream)

    def upload(self, buffer: Buffer, data: Array, stream: Stream, start: int = 0) -> None:
        address = data.ctypes.data
        checked(driver.cuMemcpyHtoDAsync, buffer + start, address, data.nbytes, stream)
        # Ordinary memory has been staged by now, unless the device shares the CPU's page tables.
        # What the driver has allocated or registered has not.
        memory_type = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        is_unknown, _ = driver.cuPointerGetAttribute(memory_type, address)
        if self._reads_in_place or not is_unknown:
            self.finish(stream)

    def download(self, data: Array, buffer: Buffer, stream: Stream, start: int = 0) -> None:
        checked(driver.cuMemcpyDtoHAsync, data.ctypes.data, buffer + start, data.nbytes, stream)
        self.finish(stream)

    def copy(
        self, destination: Buffer, source: Buffer, start: int, size: int, stream: Stream
    ) -> None:
        checked(driver.cuMemcpyDtoDAsync, destination, source + start, size, stream)

    def build(self, kernel: GpuKernel) -> tuple[_CudaFunction, bytes | None]:
        log, text = bytearray(_LOG_BYTES), kernel.code + b"\0"
        options = [
            driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        state = checked(driver.cuLinkCreate, len(options), options, [log, _LOG_BYTES])
        try:
            ptx = driver.CUjitInputType.CU_JIT_INPUT_PTX
            checked(driver.cuLinkAddData, state, ptx, text, len(text), b"kernel", 0, [], [])
            address, size = checked(driver.cuLinkComplete, state)
            binary = ctypes.string_at(int(address), size)
        except DriverError as error:
            reason = log.partition(b"\0")[0].decode(errors="replace")
            raise DriverError(f"{error}: {reason}") from None
        finally:
            driver.cuLinkDestroy(state)
        return self.load(kernel, binary), binary

    def load(self, kernel: GpuKernel, binary: bytes) -> _CudaFunction:
        self._disposal.collect()
        module = checked(driver.cuModuleLoadData, binary)
        function = _CudaFunction(
            checked(driver.cuModuleGetFunction, module, kernel.name.encode()), kernel
        )
        self._disposal.destroy_after(function, driver.cuModuleUnload, module)
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute, function.handle, limit, kernel.local_bytes)
        return function

    def record(self, launches: Sequence[KernelLaunch]) -> CudaRecording:
        return CudaRecording(launches, self._disposal)

    def finish(self, stream: Stream) -> None:
        checked(driver.cuStreamSynchronize, stream)


def _driver_version() -> str:
    major, rest = divmod(checked(driver.cuDriverGetVersion), 1000)
    version = f"CUDA {major}.{rest // 10}"
    # The library's name holds the driver's own release, which the API does not give.
    for path in sorted(system.loaded_libraries()):
        if "/libcuda.so." in path:
            return f"{version}, driver {path.rpartition('libcuda.so.')[2]}"
    return version
