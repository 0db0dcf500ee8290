"""pyopencl's arrays, which are used in their own context and on their own queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl as cl
import pyopencl.array

from lanewise.base.errors import ArgumentError
from lanewise.runtime.gpu.arrays import ArrayLibrary, DeviceArray
from lanewise.runtime.gpu.device import Stream
from lanewise.runtime.gpu.discovery import opencl_device
from lanewise.runtime.memory.layouts import Layout


class _PyOpenCl(ArrayLibrary):
    def describe(self, value: Any, name: str) -> DeviceArray:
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
        chip = value.context.devices[0] if value.queue is None else value.queue.device
        device = opencl_device(chip, value.context)
        layout = Layout(tuple(value.shape), tuple(value.strides), value.dtype)
        place = memory, value.offset, region, position
        return DeviceArray(layout, *place, writeable, self, device, value)

    def stream(self, array: DeviceArray) -> Stream:
        return array.device.stream if array.value.queue is None else array.value.queue

    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        (shape, strides, dtype), other = layout, like.value
        where = other.context if other.queue is None else other.queue
        value = pyopencl.array.Array(
            where, shape, dtype, strides=strides, allocator=other.allocator
        )
        return self.describe(value, "the result")

    def await_writers(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        for array in arrays:
            value = array.value
            if value.queue is not None and value.queue != stream:
                value.queue.finish()
            if events := _on_other_queues(value.events, stream):
                cl.enqueue_barrier(stream, wait_for=events)

    def hand_back(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        """The marker stands for all earlier events of its queue. `add_event` waits for old ones."""
        marker = cl.enqueue_marker(stream)
        for array in arrays:
            events = array.value.events
            events[:] = *_on_other_queues(events, stream), marker
        stream.flush()


def _on_other_queues(events: list[Any], queue: Stream) -> list[Any]:
    return [event for event in events if event.get_info(cl.event_info.COMMAND_QUEUE) != queue]


PYOPENCL = _PyOpenCl()
