"""Frees what Python has dropped, behind the work that may still use it.

A finalizer runs at any moment, also while a stream is being captured. Then it must not wait for
the context, touch the default stream, or free anything without relaxing its thread's capture mode.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cuda.bindings import driver

from lanewise.runtime.gpu.cuda_calls import CurrentContext, checked
from lanewise.runtime.gpu.device import Buffer, DriverError, Stream

_PER_THREAD = 2  # the one handle that names another stream on each thread


class Disposal:
    def __init__(self, context: CurrentContext) -> None:
        self._context, self._process = context, os.getpid()
        self._events: dict[int, Any] = {}  # for each stream, behind our latest work on it
        self._dropped: deque[tuple[Callable[[Any], Any], Any]] = deque()
        with self.relaxed():
            flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
            self._stream = checked(driver.cuStreamCreate, int(flags))

    @contextmanager
    def relaxed(self) -> Iterator[None]:
        """For calls that no capture should record, and that none may therefore forbid."""
        exchange = driver.cuThreadExchangeStreamCaptureMode
        with self._context:
            mode = checked(exchange, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                yield
            finally:
                exchange(mode)

    def mark(self, stream: Stream) -> None:
        key = -threading.get_ident() if stream == _PER_THREAD else stream
        if key not in self._events:
            flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
            self._events.setdefault(key, checked(driver.cuEventCreate, int(flags)))
        checked(driver.cuEventRecord, self._events[key], stream)

    def free_with(self, owner: object, buffer: Buffer) -> None:
        """For a pool's memory, whose release can be queued."""
        weakref.finalize(owner, self._free, buffer).atexit = False

    def destroy_after(self, owner: object, destroy: Callable[[Any], Any], handle: Any) -> None:
        """For all else, which waits for `collect`."""
        weakref.finalize(owner, self._dropped.append, (destroy, handle)).atexit = False

    def collect(self) -> None:
        """It waits for the device if anything was dropped, so call it where more is made."""
        dropped = []
        with suppress(IndexError):
            while True:
                dropped.append(self._dropped.popleft())
        if dropped:
            with self.relaxed():
                self._follow_all_work()
                checked(driver.cuStreamSynchronize, self._stream)
                for destroy, handle in dropped:
                    destroy(handle)

    def _free(self, buffer: Buffer) -> None:
        if os.getpid() == self._process:
            with suppress(DriverError), self.relaxed():
                self._follow_all_work()
                driver.cuMemFreeAsync(buffer, self._stream)

    def _follow_all_work(self) -> None:
        for event in self._events.copy().values():
            checked(driver.cuStreamWaitEvent, self._stream, event, 0)
