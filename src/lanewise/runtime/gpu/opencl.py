"""OpenCL drivers, through pyopencl."""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from lanewise.base.errors import OutOfMemoryError
from lanewise.runtime.gpu.device import Buffer, Device, DriverError, GroupShape, Stream
from lanewise.runtime.memory.views import Array
from lanewise.targets.gpu import GROUP_LIMIT, gpu_target

if TYPE_CHECKING:
    from lanewise.runtime.cache.gpu_kernels import GpuKernel

_INTEL = 0x8086
_EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except cl.MemoryError as error:
        raise OutOfMemoryError(f"the OpenCL device is out of memory: {error}") from None
    except cl.Error as error:
        raise DriverError(str(error).strip()) from None


def list_devices() -> list[Any]:
    """The GPUs first."""
    with _translated():
        platforms = cl.get_platforms()
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:  # a driver without its hardware
            continue
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


class _OpenclKernel:
    def __init__(self, program: Any, kernel: GpuKernel) -> None:
        self.kernel, self.signature = cl.Kernel(program, kernel.name), kernel.signature
        self.lock = threading.Lock()  # an OpenCL kernel holds its arguments


class OpenClDevice(Device):
    code_format = "SPIR-V"

    def __init__(self, device: Any, context: Any = None) -> None:
        with _translated():
            self._device, self._context = device, context or cl.Context([device])
            self.stream = cl.CommandQueue(self._context, device)
        self.name, self.target = device.name.strip(), gpu_target("opencl")
        self.driver = f"{device.platform.name} {device.driver_version}"
        is_cpu = bool(device.type & cl.device_type.CPU)
        self.is_known = is_cpu or device.vendor_id == _INTEL
        self.architecture = "CPU" if is_cpu else f"{device.vendor.strip()} GPU"
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = _EXACT_DIVISION if exact else ""

    def active(self) -> Any:
        return _translated()

    def objection(self, kernel: GpuKernel) -> str | None:
        device = self._device
        if kernel.uses_f64 and not device.double_fp_config:
            return "it has no f64 arithmetic"
        if device.max_work_group_size < GROUP_LIMIT or device.local_mem_size < kernel.local_bytes:
            return "its work-groups or their local memory are too small"
        return None

    def allocate(self, size: int, stream: Stream) -> Buffer:
        if size > self._device.max_mem_alloc_size:
            most = self._device.max_mem_alloc_size
            raise OutOfMemoryError(f"a buffer has {size} bytes; {self.name} takes {most} at most")
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def release(self, buffer: Buffer, stream: Stream) -> None:
        buffer.release()

    def reserve(self, size: int, owner: object) -> Buffer:
        return self.allocate(size, self.stream)

    def clear(self, buffer: Buffer, start: int, size: int, stream: Stream) -> None:
        self._in_order(stream)
        cl.enqueue_fill_buffer(stream, buffer, b"\0", start, size)

    def upload(self, buffer: Buffer, data: Array, stream: Stream) -> None:
        self._in_order(stream)
        cl.enqueue_copy(stream, buffer, data)

    def download(self, data: Array, buffer: Buffer, stream: Stream, start: int = 0) -> None:
        self._in_order(stream)
        cl.enqueue_copy(stream, data, buffer, src_offset=start)

    def copy(
        self, destination: Buffer, source: Buffer, start: int, size: int, stream: Stream
    ) -> None:
        self._in_order(stream)
        cl.enqueue_copy(stream, destination, source, byte_count=size, src_offset=start)

    def _in_order(self, stream: Stream) -> None:
        if stream.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            cl.enqueue_barrier(stream)

    def _takes_spirv(self) -> bool:
        try:
            return "SPIR-V" in self._device.get_info(cl.device_info.IL_VERSION)
        except cl.Error:
            return False

    def build(self, kernel: GpuKernel) -> tuple[_OpenclKernel, bytes | None]:
        if not self._takes_spirv():
            raise DriverError("the driver takes no SPIR-V")
        # pyopencl's public Program would add its own cache, options and warnings.
        program = cl._cl._create_program_with_il(self._context, kernel.code)
        function = self._built(program, kernel)
        devices = program.get_info(cl.program_info.DEVICES)
        binaries = program.get_info(cl.program_info.BINARIES)
        return function, bytes(binaries[devices.index(self._device)]) or None

    def load(self, kernel: GpuKernel, binary: bytes) -> _OpenclKernel:
        return self._built(cl._cl._Program(self._context, [self._device], [binary]), kernel)

    def _built(self, program: Any, kernel: GpuKernel) -> _OpenclKernel:
        try:
            program._build(self._options.encode(), [self._device])
        except cl.Error as error:
            log = program.get_build_info(self._device, cl.program_build_info.LOG)
            raise DriverError(f"{error}: {log}".strip()) from None
        return _OpenclKernel(program, kernel)

    def launch(
        self,
        function: _OpenclKernel,
        values: Sequence[Any],
        groups: int,
        shape: GroupShape,
        stream: Stream,
    ) -> None:
        self._in_order(stream)
        with function.lock:
            for position, (letter, value) in enumerate(
                zip(function.signature, values, strict=True)
            ):
                argument = value if letter == "P" else struct.pack(letter, value)
                function.kernel.set_arg(position, argument)
            grid = (groups * shape[0], *shape[1:])
            cl.enqueue_nd_range_kernel(stream, function.kernel, grid, shape)

    def finish(self, stream: Stream) -> None:
        stream.finish()
