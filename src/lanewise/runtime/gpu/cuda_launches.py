"""Launches on CUDA, whose parameters are laid out once: one by one, or as a graph."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from lanewise.runtime.gpu.cuda_calls import checked
from lanewise.runtime.gpu.cuda_disposal import Disposal
from lanewise.runtime.gpu.device import KernelLaunch, Place, RecordedLaunches, Stream

_FEWEST_IN_GRAPH = 3  # a graph takes about as long to launch, and to update, as a kernel does
_WORD = ctypes.sizeof(ctypes.c_int64)
_GEOMETRY = (
    *("func", "gridDimX", "gridDimY", "gridDimZ"),
    *("blockDimX", "blockDimY", "blockDimZ", "sharedMemBytes"),
)


class _Parameters:
    """The driver takes a table of the parameters' addresses, and copies what they point to.

    Each has a word of its own, of which a narrow one is the low end. All that name one of a call's
    places point to the same word of `addresses`, so one store moves them all.
    """

    def __init__(self, launch: KernelLaunch, addresses: int) -> None:
        count, function = len(launch.values), launch.function
        self._words = (ctypes.c_int64 * count)(*[int(value or 0) for value in launch.values])
        pointers = [ctypes.addressof(self._words) + _WORD * slot for slot in range(count)]
        for slot, place in launch.open:
            pointers[slot] = addresses + _WORD * place
        self._table = (ctypes.c_void_p * count)(*pointers)
        self.table = ctypes.addressof(self._table)
        self.geometry = function.handle, launch.groups, 1, 1, *launch.shape, function.local_bytes

    def of_node(self) -> Any:
        parameters = driver.CUDA_KERNEL_NODE_PARAMS()
        for name, value in zip(_GEOMETRY, self.geometry, strict=True):
            setattr(parameters, name, value)
        parameters.kernelParams = self.table
        return parameters


class CudaRecording(RecordedLaunches):
    """Its second run makes the graph, so a call that is made once does not pay for that."""

    def __init__(self, launches: Sequence[KernelLaunch], disposal: Disposal) -> None:
        self._launches, self._disposal = launches, disposal
        self._users: dict[int, set[int]] = {}  # by place, the launches that name it
        for number, launch in enumerate(launches):
            for _, place in launch.open:
                self._users.setdefault(place, set()).add(number)
        self._addresses = (ctypes.c_int64 * (max(self._users, default=0) + 1))()
        start = ctypes.addressof(self._addresses)
        self._parameters = [_Parameters(launch, start) for launch in launches]
        self._places: list[Place] | None = None  # those of the latest run
        self._graph: Any = None
        self._nodes: list[tuple[Any, Any]] = []  # each with its parameters
        self._stale: set[int] = set()  # the nodes that hold other addresses
        self._lock = threading.Lock()

    def run(self, places: list[Place], stream: Stream, is_captured: bool) -> None:
        with self._lock:
            is_first = self._places is None
            if places != self._places:
                self._move_to(places)
            if is_first or is_captured or len(self._parameters) < _FEWEST_IN_GRAPH:
                for each in self._parameters:
                    checked(driver.cuLaunchKernel, *each.geometry, stream, each.table, 0)
                return
            if self._graph is None:
                self._instantiate()
            for number in self._stale:
                checked(driver.cuGraphExecKernelNodeSetParams, self._graph, *self._nodes[number])
            self._stale.clear()
            checked(driver.cuGraphLaunch, self._graph, stream)

    def _move_to(self, places: list[Place]) -> None:
        addresses, self._places = self._addresses, []  # in case Ctrl-C stops this halfway
        for place, users in self._users.items():
            buffer, offset = places[place]
            if addresses[place] != buffer + offset:
                self._stale |= users
                addresses[place] = buffer + offset
        self._places = places

    def _instantiate(self) -> None:
        disposal, nodes = self._disposal, list[tuple[Any, Any]]()
        disposal.collect()
        graph = checked(driver.cuGraphCreate, 0)
        disposal.destroy_after(self, driver.cuGraphDestroy, graph)  # updates name its nodes
        for each in self._parameters:
            before, parameters = [node for node, _ in nodes[-1:]], each.of_node()
            node = checked(driver.cuGraphAddKernelNode, graph, before, len(before), parameters)
            nodes.append((node, parameters))
        executable = checked(driver.cuGraphInstantiate, graph, 0)
        disposal.destroy_after(self, driver.cuGraphExecDestroy, executable)
        self._nodes, self._graph, self._stale = nodes, executable, set()
