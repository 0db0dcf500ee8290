"""Launches on OpenCL. Each has a kernel object of its own, which keeps its arguments."""

from __future__ import annotations

import itertools
import struct
import threading
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from lanewise.base.frozen import NamedTuple
from lanewise.runtime.gpu.device import KernelLaunch, Place, RecordedLaunches, Stream

_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
_OFFSET = struct.Struct("q")
_serials = itertools.count()


def is_out_of_order(queue: Stream) -> bool:
    return bool(queue.get_info(cl.command_queue_info.PROPERTIES) & _OUT_OF_ORDER)


class OpenclProgram(NamedTuple):
    program: Any
    name: str
    signature: str


class OwnBuffer(cl.Buffer):  # type: ignore[misc, unused-ignore]
    """A kernel does not keep its buffers alive, and a new one may get the handle of an old one.
    The `serial` tells whether a kernel is still set to this very buffer."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.serial = next(_serials)


class OpenclRecording(RecordedLaunches):
    def __init__(self, launches: Sequence[KernelLaunch]) -> None:
        self._launches = launches  # which hold the constants' buffers
        self._enqueued: list[tuple[Any, ...]] = []
        self._users: dict[int, list[tuple[Any, int, int]]] = {}  # by place: kernel, slot, offset
        for (program, name, signature), values, open_, groups, shape in launches:
            kernel = cl.Kernel(program, name)
            for slot, (letter, value) in enumerate(zip(signature, values, strict=True)):
                kernel.set_arg(slot, value if letter == "P" else struct.pack(letter, value))
            for slot, place in open_:
                self._users.setdefault(place, []).append((kernel, slot, values[slot + 1]))
            self._enqueued.append((kernel, (groups * shape[0], *shape[1:]), shape))
        self._serials: dict[int, int | None] = {}  # by place, of the buffer that the kernels have
        self._offsets = dict.fromkeys(self._users, 0)
        self._lock = threading.Lock()

    def run(self, places: list[Place], stream: Stream, is_captured: bool) -> None:
        enqueue, needs_barriers = cl.enqueue_nd_range_kernel, is_out_of_order(stream)
        with self._lock:
            for place, users in self._users.items():
                buffer, offset = places[place]
                serial = buffer.serial if type(buffer) is OwnBuffer else None
                if serial is None or serial != self._serials.get(place):
                    self._serials[place] = None  # in case Ctrl-C stops this halfway
                    for kernel, slot, _ in users:
                        kernel.set_arg(slot, buffer)
                    self._serials[place] = serial
                if offset != self._offsets[place]:
                    self._offsets[place] = -1
                    for kernel, slot, own in users:
                        kernel.set_arg(slot + 1, _OFFSET.pack(own + offset))
                    self._offsets[place] = offset
            for kernel, grid, shape in self._enqueued:
                if needs_barriers:
                    cl.enqueue_barrier(stream)
                enqueue(stream, kernel, grid, shape)
