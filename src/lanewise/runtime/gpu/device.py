"""What a GPU driver must offer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

from lanewise.base.errors import Error
from lanewise.runtime.memory.views import Array
from lanewise.targets.target import Target

if TYPE_CHECKING:
    from lanewise.runtime.cache.gpu_kernels import GpuKernel

# The driver's own handles.
Buffer: TypeAlias = Any
Function: TypeAlias = Any
Stream: TypeAlias = Any
GroupShape: TypeAlias = tuple[int, int, int]
LEAST_BYTES = 64  # drivers refuse empty buffers, and a kernel may load and drop a first element


class DriverError(Error, RuntimeError):
    """A GPU driver refused a request."""


class Device(ABC):
    """One device in one context. Work on a stream runs in order; errors are DriverErrors."""

    name: str
    driver: str  # its name and version
    architecture: str
    is_known: bool  # whether the schedules were made for this architecture
    target: Target  # the best that it runs
    code_format: str  # what it is given: PTX or SPIR-V
    stream: Stream  # for calls that bring none of their own

    @property
    def identity(self) -> tuple[str, ...]:
        """All that a native binary, and the probe's verdict, depend on."""
        return self.code_format, self.name, self.architecture, self.driver

    def active(self) -> AbstractContextManager[Any]:
        """The context in which a thread calls the methods below."""
        return nullcontext()

    def objection(self, kernel: GpuKernel) -> str | None:
        """What the device lacks for this kernel."""
        return None

    @abstractmethod
    def allocate(self, size: int, stream: Stream) -> Buffer:
        """Memory for work on this stream, until `release`."""

    @abstractmethod
    def release(self, buffer: Buffer, stream: Stream) -> None:
        """Frees the buffer once the stream's work so far has ended."""

    @abstractmethod
    def reserve(self, size: int, owner: object) -> Buffer:
        """Memory for the device's own stream, which lives at least as long as `owner`."""

    def keep(self, data: Array, owner: object) -> Buffer:
        """A copy of these bytes for every stream, which lives at least as long as `owner`."""
        buffer = self.reserve(data.nbytes, owner)
        self.upload(buffer, data, self.stream)
        self.finish(self.stream)
        return buffer

    @abstractmethod
    def clear(self, buffer: Buffer, start: int, size: int, stream: Stream) -> None:
        """Writes zeros."""

    @abstractmethod
    def upload(self, buffer: Buffer, data: Array, stream: Stream) -> None:
        """`data` is contiguous bytes, which may change once this returns."""

    @abstractmethod
    def download(self, data: Array, buffer: Buffer, stream: Stream, start: int = 0) -> None:
        """Returns once the bytes have arrived."""

    @abstractmethod
    def copy(
        self, destination: Buffer, source: Buffer, start: int, size: int, stream: Stream
    ) -> None:
        """From `start` bytes into `source` to the beginning of `destination`."""

    @abstractmethod
    def build(self, kernel: GpuKernel) -> tuple[Function, bytes | None]:
        """The function from PTX or SPIR-V, and its native binary if the driver gives one."""

    @abstractmethod
    def load(self, kernel: GpuKernel, binary: bytes) -> Function:
        """The function from a native binary."""

    @abstractmethod
    def launch(
        self,
        function: Function,
        values: Sequence[Any],
        groups: int,
        shape: GroupShape,
        stream: Stream,
    ) -> None:
        """`values` has a buffer or an integer for each letter of the kernel's signature."""

    @abstractmethod
    def finish(self, stream: Stream) -> None:
        """Waits for the stream's work."""
