"""NVIDIA's driver, through cuda-bindings, in the primary context that PyTorch and CuPy use."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

from lanewise.base.errors import OutOfMemoryError
from lanewise.runtime.gpu.device import Buffer, Device, DriverError, GroupShape, Stream
from lanewise.runtime.memory.views import Array
from lanewise.runtime.system.current import system
from lanewise.targets.gpu import CUDA_ARCHITECTURES, PORTABLE, gpu_target

if TYPE_CHECKING:
    from lanewise.runtime.cache.gpu_kernels import GpuKernel

_LOG_BYTES = 4096
_POOL_BYTES = 1 << 30  # of freed memory that is kept for later calls
# cuLaunchKernel's list: the tag and address of the parameters, those of their size, and the end.
_LAUNCH_LIST = "5QQ"
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0
_LIST_BYTES = struct.calcsize(_LAUNCH_LIST)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        kind = OutOfMemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DriverError
        raise kind(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def device_count() -> int:
    try:
        _call(driver.cuInit, 0)
    except (RuntimeError, OSError) as error:  # also where the driver's library is missing
        raise DriverError(str(error).splitlines()[0]) from None
    return int(_call(driver.cuDeviceGetCount))


class _CudaFunction:
    def __init__(self, handle: Any, kernel: GpuKernel) -> None:
        self.handle, self.local_bytes = handle, kernel.local_bytes
        # Native alignment pads the parameters as the device does.
        self.layout = struct.Struct(f"@{_LAUNCH_LIST}{kernel.signature}")
        self.block_type = ctypes.c_uint64 * -(-self.layout.size // 8)


class CudaDevice(Device):
    code_format = "PTX"
    stream = 0  # the legacy default stream

    def __init__(self, index: int) -> None:
        self.index, self._handle = index, _call(driver.cuDeviceGet, index)
        self.name = _call(driver.cuDeviceGetName, 256, self._handle).split(b"\0")[0].decode()
        self.driver = _driver_version()
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR"))
        self.architecture = f"sm_{major}{minor}"
        self.is_known = self.architecture in CUDA_ARCHITECTURES
        self.target = gpu_target(f"cuda+{self.architecture if self.is_known else PORTABLE}")
        self._local_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._context = _call(driver.cuDevicePrimaryCtxRetain, self._handle)
        self._pool = self._create_pool() if self._attribute("MEMORY_POOLS_SUPPORTED") else None

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call(driver.cuDeviceGetAttribute, attribute, self._handle))

    def _create_pool(self) -> Any:
        """Our own, since the settings of the default pool belong to the application."""
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        with self.active():
            pool = _call(driver.cuMemPoolCreate, properties)
            threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            _call(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(_POOL_BYTES))
        return pool

    @contextmanager
    def active(self) -> Iterator[None]:
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def _free_with(self, owner: object, free: Callable[[Any], Any], handle: Any) -> None:
        def free_when_idle() -> None:
            with suppress(DriverError), self.active():
                _call(driver.cuCtxSynchronize)
                free(handle)

        weakref.finalize(owner, free_when_idle).atexit = False

    def objection(self, kernel: GpuKernel) -> str | None:
        if not kernel.target.features <= self.target.features:
            return f"it is {self.architecture}"
        if kernel.local_bytes > self._local_bytes:
            return f"it has {self._local_bytes} bytes of shared memory, not {kernel.local_bytes}"
        return None

    def allocate(self, size: int, stream: Stream) -> Buffer:
        if self._pool is None:
            return int(_call(driver.cuMemAlloc, size))
        return int(_call(driver.cuMemAllocFromPoolAsync, size, self._pool, stream))

    def release(self, buffer: Buffer, stream: Stream) -> None:
        if self._pool is None:
            driver.cuStreamSynchronize(stream)
            driver.cuMemFree(buffer)
        else:
            driver.cuMemFreeAsync(buffer, stream)

    def reserve(self, size: int, owner: object) -> Buffer:
        buffer = int(_call(driver.cuMemAlloc, size))
        self._free_with(owner, driver.cuMemFree, buffer)
        return buffer

    def clear(self, buffer: Buffer, start: int, size: int, stream: Stream) -> None:
        _call(driver.cuMemsetD8Async, buffer + start, 0, size, stream)

    def upload(self, buffer: Buffer, data: Array, stream: Stream) -> None:
        address = data.ctypes.data
        _call(driver.cuMemcpyHtoDAsync, buffer, address, data.nbytes, stream)
        # Ordinary memory has been read by now, and pinned memory, which the driver knows, has not.
        is_pinned = not driver.cuMemHostGetFlags(address)[0]
        if is_pinned:
            self.finish(stream)

    def download(self, data: Array, buffer: Buffer, stream: Stream, start: int = 0) -> None:
        _call(driver.cuMemcpyDtoHAsync, data.ctypes.data, buffer + start, data.nbytes, stream)
        self.finish(stream)

    def copy(
        self, destination: Buffer, source: Buffer, start: int, size: int, stream: Stream
    ) -> None:
        _call(driver.cuMemcpyDtoDAsync, destination, source + start, size, stream)

    def build(self, kernel: GpuKernel) -> tuple[_CudaFunction, bytes | None]:
        log, text = bytearray(_LOG_BYTES), kernel.code + b"\0"
        options = [
            driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        state = _call(driver.cuLinkCreate, len(options), options, [log, _LOG_BYTES])
        try:
            ptx = driver.CUjitInputType.CU_JIT_INPUT_PTX
            _call(driver.cuLinkAddData, state, ptx, text, len(text), b"kernel", 0, [], [])
            address, size = _call(driver.cuLinkComplete, state)
            binary = ctypes.string_at(int(address), size)
        except DriverError as error:
            reason = log.partition(b"\0")[0].decode(errors="replace")
            raise DriverError(f"{error}: {reason}") from None
        finally:
            driver.cuLinkDestroy(state)
        return self.load(kernel, binary), binary

    def load(self, kernel: GpuKernel, binary: bytes) -> _CudaFunction:
        module = _call(driver.cuModuleLoadData, binary)
        function = _CudaFunction(
            _call(driver.cuModuleGetFunction, module, kernel.name.encode()), kernel
        )
        self._free_with(function, driver.cuModuleUnload, module)
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call(driver.cuFuncSetAttribute, function.handle, limit, kernel.local_bytes)
        return function

    def launch(
        self,
        function: _CudaFunction,
        values: Sequence[Any],
        groups: int,
        shape: GroupShape,
        stream: Stream,
    ) -> None:
        block = function.block_type()
        start, size = ctypes.addressof(block), function.layout.size - _LIST_BYTES
        header = _BUFFER_POINTER, start + _LIST_BYTES, _BUFFER_SIZE, start + _LIST_BYTES - 8, _END
        function.layout.pack_into(block, 0, *header, size, *values)
        geometry = groups, 1, 1, *shape, function.local_bytes
        _call(driver.cuLaunchKernel, function.handle, *geometry, stream, 0, start)

    def finish(self, stream: Stream) -> None:
        _call(driver.cuStreamSynchronize, stream)


def _driver_version() -> str:
    major, rest = divmod(_call(driver.cuDriverGetVersion), 1000)
    version = f"CUDA {major}.{rest // 10}"
    # The library's name holds the driver's own release, which the API does not give.
    for path in sorted(system.loaded_libraries()):
        if "/libcuda.so." in path:
            return f"{version}, driver {path.rpartition('libcuda.so.')[2]}"
    return version
