"""What a GPU driver must offer."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lanewise.base.errors import Error
from lanewise.base.frozen import NamedTuple
from lanewise.runtime.memory.views import Array
from lanewise.targets.target import Target

if TYPE_CHECKING:
    from lanewise.runtime.cache.gpu_kernels import GpuKernel

# The driver's own handles.
Buffer: TypeAlias = Any
Function: TypeAlias = Any
Stream: TypeAlias = Any
Place: TypeAlias = tuple[Buffer, int]  # a buffer, and an offset in it
GroupShape: TypeAlias = tuple[int, int, int]
LEAST_BYTES = 64  # drivers refuse empty buffers, and a kernel may load and drop a first element


class DriverError(Error, RuntimeError):
    """A GPU driver refused a request."""


class KernelLaunch(NamedTuple):
    function: Function
    values: Sequence[Any]  # a buffer or an integer for each letter of the kernel's signature
    # The slots whose buffers each call gives, with the numbers of their places. Offsets add up.
    open: Sequence[tuple[int, int]]
    groups: int
    shape: GroupShape


class RecordedLaunches(ABC):
    """Launches that are made ready once, and queued in order any number of times."""

    @abstractmethod
    def run(self, places: list[Place], stream: Stream, is_captured: bool) -> None:
        """The list must not change afterwards. Any thread may call this."""


class Device(ABC):
    """One device in one context. Work on a stream runs in order; errors are DriverErrors."""

    name: str
    driver: str  # its name and version
    architecture: str
    is_known: bool  # whether the schedules were made for this architecture
    target: Target  # the best that it runs
    code_format: str  # what it is given: PTX or SPIR-V
    stream: Stream  # for calls that bring none of their own
    largest_block: float = math.inf  # the most bytes that one allocation can have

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
    def reserve(self, size: int, owner: object, *, is_lasting: bool) -> Buffer:
        """Memory for the device's own stream. It lives as long as `owner`, and then until all
        marked work has ended. It `is_lasting` unless each call makes more of its kind."""

    def mark(self, stream: Stream) -> None:  # noqa: B027
        """Says that the stream's work so far may use reserved memory, and kernels."""

    def is_capturing(self, stream: Stream) -> bool:
        """Whether work on the stream goes into a graph of the application's, and does not run."""
        return False

    def keep(self, data: Array, owner: object) -> Buffer:
        """A copy of these bytes for every stream, which lives at least as long as `owner`."""
        buffer = self.reserve(data.nbytes, owner, is_lasting=True)
        self.upload(buffer, data, self.stream)
        self.finish(self.stream)
        return buffer

    @abstractmethod
    def clear(self, buffer: Buffer, start: int, size: int, stream: Stream) -> None:
        """Writes zeros."""

    @abstractmethod
    def upload(self, buffer: Buffer, data: Array, stream: Stream, start: int = 0) -> None:
        """`data` is contiguous bytes, which may change once this returns."""

    def store(self, buffer: Buffer, start: int, number: bytes, stream: Stream) -> None:
        """Four or eight bytes, without waiting."""
        self.upload(buffer, np.frombuffer(number, np.uint8), stream, start)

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
    def record(self, launches: Sequence[KernelLaunch]) -> RecordedLaunches: ...

    def launch(
        self,
        function: Function,
        values: Sequence[Any],
        groups: int,
        shape: GroupShape,
        stream: Stream,
    ) -> None:
        self.record([KernelLaunch(function, values, (), groups, shape)]).run([], stream, False)

    @abstractmethod
    def finish(self, stream: Stream) -> None:
        """Waits for the stream's work."""
