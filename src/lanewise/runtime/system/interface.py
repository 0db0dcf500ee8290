"""What each operating system provides. A method with a body suits a system that has no more."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

THREAD_STACK_BYTES = 8 << 20
CODE_REFUSED = (
    "the system refused to make generated code executable; "
    "expected a process that may compile at run time"
)


class System(ABC):
    # The machine

    @abstractmethod
    def machine(self) -> str:
        """The system's name for the architecture that this Python was built for."""

    def arm_features(self) -> frozenset[str]:
        """Of an AArch64 CPU, by LLVM's names. SVE comes with `vl=BITS` and its own `sve-NAME`."""
        return frozenset({"neon"})

    def cache_sizes(self) -> Sequence[int]:
        """The bytes of the first CPU's L1 data cache, L2 and L3, with 0 for what is not known.

        CPUID would answer for whichever kind of core the thread happens to be on.
        """
        return (0, 0, 0)

    def allowed_cpus(self) -> set[int]:
        """Those of the process, which can be more than the calling thread is bound to."""
        return set(range(os.cpu_count() or 1))

    def cpu_quota(self) -> int | None:
        """How many CPUs' worth of time the process may take, rounded up."""
        return None

    @abstractmethod
    def available_memory(self) -> int:
        """The bytes that can be had without swapping or passing a container's limit."""

    def prefer_huge_pages(self, start: int, stop: int) -> None:  # noqa: B027
        """A hint for the memory between these addresses."""

    # Machine code

    loads_elf = False  # whether `triple` gives ELF objects, which our own loader takes
    has_jit_link = True  # whether the newer of LLVM's two linkers works
    has_offset_table = True  # whether code reaches the data of a far library through a GOT

    @abstractmethod
    def triple(self, arch: str) -> str:
        """LLVM's name for this system. It fixes the calling convention and the stack probes."""

    @abstractmethod
    def allocate_pages(self, size: int) -> Any:
        """A buffer of zeros in pages of its own, which go with it. Raises OSError."""

    @abstractmethod
    def make_executable(self, address: int, size: int) -> None:
        """Makes such pages executable, and no longer writable."""

    @abstractmethod
    def symbol_address(self, name: str) -> int | None:
        """Of a function of Python, the C library or the system."""

    def loaded_libraries(self) -> set[str]:
        """Their paths, where the system tells them cheaply."""
        return set()

    # Threads and signals

    threads_file: str  # the .ll file with the native runtime's clock, locks and waiting

    def threads_constants(self) -> dict[str, int]:
        """What that file spells as `$NAME`."""
        return {}

    @abstractmethod
    def prepare_waiting(self, lock: int, condition: int) -> None:
        """Makes a lock and a condition variable at these addresses, which have 128 bytes each."""

    @abstractmethod
    def start_thread(self, function: int, argument: int, index: int) -> str | None:
        """Starts the pool's thread of this number, which never ends, or says why it cannot."""

    def unbound(self) -> AbstractContextManager[None]:
        """Threads and processes that start in this block may run on every allowed CPU."""
        return nullcontext()

    def signals_blocked(self) -> AbstractContextManager[None]:
        """Threads that start in this block leave signals to the threads of Python."""
        return nullcontext()

    # Pipes and processes

    @abstractmethod
    def filled_pipe(self, data: bytes) -> int:
        """The reading end of a pipe that holds as much of `data` as fits, and has no writer."""

    @abstractmethod
    def passing(self, descriptor: int) -> tuple[int, dict[str, Any]]:
        """A number for `received`, and the options of `Popen` for a Python that gets it."""

    @abstractmethod
    def received(self, number: int) -> int:
        """In the child, the descriptor that `passing` gave this number for."""

    @abstractmethod
    def survive_closed_pipes(self) -> None:
        """Makes it an error on this thread, and never fatal, to write to a pipe with no reader."""

    def is_closed_pipe(self, error: BaseException) -> bool:
        return isinstance(error, BrokenPipeError)

    # Files

    binary_flag = 0  # for `os.open`

    @abstractmethod
    def cache_home(self) -> str:
        """The folder of the user's caches. It is not absolute if the user has none."""

    @abstractmethod
    def make_private_folder(self, path: str) -> None:
        """Makes it and its parents, unless it is there."""

    @abstractmethod
    def create_private(self, path: str, flags: int) -> int:
        """An opener for the mode "xb". The file is the user's alone, whatever its folder allows."""

    @abstractmethod
    def open_entry(self, path: str, flags: int) -> int:
        """An opener for the mode "rb" that follows no link, never waits, and locks nobody out."""

    @abstractmethod
    def is_ours_alone(self, descriptor: int, status: os.stat_result) -> bool:
        """Whether no other user can have written the file, which matters for code that will run."""

    def replace(self, source: str, destination: str, patience: float) -> None:
        """As `os.replace`. Where an open file is in the way, it waits up to `patience` seconds."""
        os.replace(source, destination)
