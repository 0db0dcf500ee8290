"""pyopencl's arrays, which are used in their own context and on their own queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl as cl
import pyopencl.array

from lanewise.base.errors import ArgumentError
from lanewise.runtime.gpu.arrays import DeviceArray, Library, check_aligned
from lanewise.runtime.gpu.device import Device, Stream
from lanewise.runtime.gpu.discovery import opencl_device
from lanewise.runtime.layouts import Layout


class _PyOpenCl(Library):
    engine = "opencl"

    def device(self, value: Any) -> Device:
        device = value.context.devices[0] if value.queue is None else value.queue.device
        return opencl_device(device, value.context)

    def stream(self, value: Any) -> Stream:
        return self.device(value).stream if value.queue is None else value.queue

    def borrow(self, value: Any, name: str, stream: Stream) -> DeviceArray:
        memory, region, position, writeable = value.base_data, None, value.offset, True
        if memory is not None:
            if not isinstance(memory, cl.MemoryObjectHolder):
                raise ArgumentError(
                    f"{name} lies in a {type(memory).__name__}; expected an array in a Buffer"
                )
            parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
            region = (parent or memory).int_ptr
            position += memory.get_info(cl.mem_info.OFFSET)
            writeable = not memory.get_info(cl.mem_info.FLAGS) & cl.mem_flags.READ_ONLY
        if value.queue is not None and value.queue != stream:
            value.queue.finish()
        if value.events:
            cl.enqueue_barrier(stream, wait_for=value.events)
        layout = Layout(value.shape, value.strides, value.dtype)
        array = DeviceArray(layout, memory, value.offset, region, position, writeable, value)
        return check_aligned(array, name)

    def empty(self, like: Any, layout: Layout) -> Any:
        shape, strides, dtype = layout
        where = like.context if like.queue is None else like.queue
        return pyopencl.array.Array(where, shape, dtype, strides=strides, allocator=like.allocator)

    def hand_back(self, values: Sequence[Any], device: Device, stream: Stream) -> None:
        done = cl.enqueue_marker(stream)
        stream.flush()
        for value in values:
            value.add_event(done)


PYOPENCL = _PyOpenCl()
