"""OpenCL drivers, through pyopencl."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from lanewise.base.errors import OutOfMemoryError
from lanewise.runtime.gpu.device import Buffer, Device, DriverError, KernelLaunch, Stream
from lanewise.runtime.gpu.opencl_launches import (
    OpenclProgram,
    OpenclRecording,
    OwnBuffer,
    is_out_of_order,
)
from lanewise.runtime.memory.views import Array
from lanewise.targets.gpu import GROUP_LIMIT, gpu_target

if TYPE_CHECKING:
    from lanewise.runtime.cache.gpu_kernels import GpuKernel

_INTEL = 0x8086
_SPARE_BYTES, _MOST_SPARES = 1 << 30, 4  # of the buffers that are kept for later calls
_EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"


class _Translation:
    """Turns pyopencl's errors into ours."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cl.MemoryError):
            raise OutOfMemoryError(f"the OpenCL device is out of memory: {error}") from None
        if isinstance(error, cl.Error):
            raise DriverError(str(error).strip()) from None


_TRANSLATION = _Translation()


def list_devices() -> list[Any]:
    """The GPUs first."""
    with _TRANSLATION:
        platforms = cl.get_platforms()
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:  # a driver without its hardware
            continue
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


class OpenClDevice(Device):
    code_format = "SPIR-V"

    def __init__(self, device: Any, context: Any = None) -> None:
        with _TRANSLATION:
            self._device, self._context = device, context or cl.Context([device])
            self.stream = cl.CommandQueue(self._context, device)
        self.name, self.target = device.name.strip(), gpu_target("opencl")
        self.driver = f"{device.platform.name} {device.driver_version}"
        self.largest_block = device.max_mem_alloc_size
        self._spares: dict[Stream, Buffer] = {}
        is_cpu = bool(device.type & cl.device_type.CPU)
        self.is_known = is_cpu or device.vendor_id == _INTEL
        self.architecture = "CPU" if is_cpu else f"{device.vendor.strip()} GPU"
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = _EXACT_DIVISION if exact else ""

    def active(self) -> Any:
        return _TRANSLATION

    def objection(self, kernel: GpuKernel) -> str | None:
        device = self._device
        if kernel.uses_f64 and not device.double_fp_config:
            return "it has no f64 arithmetic"
        if device.max_work_group_size < GROUP_LIMIT or device.local_mem_size < kernel.local_bytes:
            return "its work-groups or their local memory are too small"
        return None

    def allocate(self, size: int, stream: Stream) -> Buffer:
        """Mostly the buffer that the queue's last call had, to which its kernels are still set."""
        spare = self._spares.pop(stream, None)
        return spare if spare is not None and spare.size >= size else self._buffer(size)

    def release(self, buffer: Buffer, stream: Stream) -> None:
        """The driver frees a buffer that we drop only once the work on it has ended."""
        spare = self._spares.get(stream)
        if buffer.size <= _SPARE_BYTES and (spare is None or spare.size < buffer.size):
            if len(self._spares) >= _MOST_SPARES:
                self._spares.clear()
            self._spares[stream] = buffer

    def reserve(self, size: int, owner: object, *, is_lasting: bool) -> Buffer:
        return self._buffer(size)

    def _buffer(self, size: int) -> Buffer:
        if size > (most := self.largest_block):
            raise OutOfMemoryError(f"a buffer has {size} bytes; {self.name} takes {most} at most")
        return OwnBuffer(self._context, cl.mem_flags.READ_WRITE, size)

    def store(self, buffer: Buffer, start: int, number: bytes, stream: Stream) -> None:
        self._in_order(stream)
        cl.enqueue_fill_buffer(stream, buffer, number, start, len(number))

    def clear(self, buffer: Buffer, start: int, size: int, stream: Stream) -> None:
        self._in_order(stream)
        cl.enqueue_fill_buffer(stream, buffer, b"\0", start, size)

    def upload(self, buffer: Buffer, data: Array, stream: Stream, start: int = 0) -> None:
        self._in_order(stream)
        cl.enqueue_copy(stream, buffer, data, dst_offset=start)

    def download(self, data: Array, buffer: Buffer, stream: Stream, start: int = 0) -> None:
        self._in_order(stream)
        cl.enqueue_copy(stream, data, buffer, src_offset=start)

    def copy(
        self, destination: Buffer, source: Buffer, start: int, size: int, stream: Stream
    ) -> None:
        self._in_order(stream)
        cl.enqueue_copy(stream, destination, source, byte_count=size, src_offset=start)

    def _in_order(self, stream: Stream) -> None:
        if is_out_of_order(stream):
            cl.enqueue_barrier(stream)

    def _takes_spirv(self) -> bool:
        try:
            return "SPIR-V" in self._device.get_info(cl.device_info.IL_VERSION)
        except cl.Error:
            return False

    def build(self, kernel: GpuKernel) -> tuple[OpenclProgram, bytes | None]:
        if not self._takes_spirv():
            raise DriverError("the driver takes no SPIR-V")
        # pyopencl's public Program would add its own cache, options and warnings.
        program = cl._cl._create_program_with_il(self._context, kernel.code)
        function = self._built(program, kernel)
        devices = program.get_info(cl.program_info.DEVICES)
        binaries = program.get_info(cl.program_info.BINARIES)
        return function, bytes(binaries[devices.index(self._device)]) or None

    def load(self, kernel: GpuKernel, binary: bytes) -> OpenclProgram:
        return self._built(cl._cl._Program(self._context, [self._device], [binary]), kernel)

    def _built(self, program: Any, kernel: GpuKernel) -> OpenclProgram:
        try:
            program._build(self._options.encode(), [self._device])
        except cl.Error as error:
            log = program.get_build_info(self._device, cl.program_build_info.LOG)
            raise DriverError(f"{error}: {log}".strip()) from None
        cl.Kernel(program, kernel.name)  # a damaged binary may lack it
        return OpenclProgram(program, kernel.name, kernel.signature)

    def record(self, launches: Sequence[KernelLaunch]) -> OpenclRecording:
        return OpenclRecording(launches)

    def finish(self, stream: Stream) -> None:
        stream.finish()
