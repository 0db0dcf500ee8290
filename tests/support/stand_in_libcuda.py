"""A strict libcuda whose device is the IR interpreter, under the real cuda-bindings.

Queued work runs as late as the driver's manual allows: when something waits for it. A call without
a context, one that a stream capture forbids, and a use of freed memory, code or graphs all go into
`errors`. Parameters are laid out as the PTX declares them.

A process has one libcuda, so `LANEWISE_STAND_IN=1 pytest tests/gpu -k cuda` installs it for a run.
"""

import ctypes
import itertools
import re
import subprocess
import threading
import traceback
from collections import Counter, defaultdict, deque
from contextlib import contextmanager

import numpy as np

from lanewise.ir.gpu.interpreter import run_groups
from lanewise.ir.interpreter import MemoryFault
from lanewise.runtime.cache.gpu_kernels import GpuKernel

_SOURCE = b"""
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int v, long long f, void *status) {
    *function = resolve(name);
    return 0;
}
int nothing(void) { return 0; }
int give_address(long long *result) { *result = 1 << 20; return 0; }
int say_no(void *stream, int *result) { *result = 0; return 0; }
"""
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 11)
_INVALID_VALUE, _OUT_OF_MEMORY, _UNKNOWN = 1, 2, 999
# Capability 9.0, shared memory, page tables of its own, and pools.
_ATTRIBUTES = {75: 9, 76: 0, 97: 227 << 10, 100: 0, 115: 1}
_WITHOUT_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtxPush", "cuThreadExchange")
_RELAXED = 2
_UNSAFE = {  # during a capture, unless the thread's mode is relaxed
    *("cuMemAlloc", "cuMemFree", "cuStreamSynchronize", "cuModuleUnload"),
    *("cuMemPoolCreate", "cuMemPoolSetAttribute", "cuGraphDestroy", "cuGraphExecDestroy"),
}
_IDLE = {  # what repeated calls use, as C functions that do nothing
    "cuStreamIsCapturing": "say_no",
    "cuMemAllocFromPoolAsync": "give_address",
    **dict.fromkeys(["cuCtxPushCurrent", "cuCtxPopCurrent", "cuEventRecord"], "nothing"),
    **dict.fromkeys(["cuLaunchKernel", "cuGraphLaunch", "cuMemFreeAsync"], "nothing"),
    **dict.fromkeys(["cuGraphExecKernelNodeSetParams", "cuMemsetD32Async"], "nothing"),
}


class _NodeParameters(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_uint64),
        ("geometry", ctypes.c_uint32 * 7),
        *[(name, ctypes.c_uint64) for name in ("parameters", "extra", "kernel", "context")],
    )


def _put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


def _word(address):
    return ctypes.c_uint64.from_address(address).value


def _int(word):
    return word & 0xFFFFFFFF


def _host_bytes(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class _DeviceMemory(dict):
    """The live allocations, by their addresses, which are the host's."""

    def bytes_at(self, address, size):
        for start, data in reversed(self.items()):
            if start <= address and address + size <= start + data.size:
                return data[address - start : address - start + size]
        raise MemoryFault(f"{size} bytes at {address:#x} lie in no live allocation")


class _Stream:
    def __init__(self):
        self.queue, self.done = deque(), 0
        self.captured = None  # the work of a capture that is under way

    def run(self, until=None):
        while self.queue and (until is None or self.done < until):
            self.done += 1
            self.queue.popleft()()


class _Thread(threading.local):
    contexts = mode = 0


class StandIn:
    """Each `cu` method is the driver's function of that name, with every argument as a word."""

    stages_copies = True  # of ordinary memory

    def __init__(self, library_path, is_idle=False):
        """If it `is_idle`, calls take no time and compute nothing."""
        self.memory, self.live, self.page_locked = _DeviceMemory(), {}, []
        self.errors, self.calls, self.thread, self.version = [], Counter(), _Thread(), 13000
        self.streams, self.handles = defaultdict(_Stream), {}
        self._kernels, self._callbacks, self._numbers = {}, {}, itertools.count(16)
        self._freed, self._freeing = defaultdict(list), set()
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1"]
        subprocess.run([*command, "-o", library_path], input=_SOURCE, check=True)
        self._library, self.is_idle = ctypes.CDLL(library_path), is_idle
        self._resolver = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(self._resolve)
        hook = ctypes.c_void_p.in_dll(self._library, "resolve")
        hook.value = ctypes.cast(self._resolver, ctypes.c_void_p).value
        create = GpuKernel.__init__

        def remember(kernel, *arguments):
            create(kernel, *arguments)
            self._kernels[kernel.code] = kernel.spec, kernel.target

        GpuKernel.__init__, self._create_kernel = remember, create

    def _resolve(self, encoded):
        name = encoded.decode()
        if name == "cuGetProcAddress":
            return ctypes.cast(self._library.cuGetProcAddress_v2, ctypes.c_void_p).value
        if self.is_idle and name in _IDLE:
            return ctypes.cast(getattr(self._library, _IDLE[name]), ctypes.c_void_p).value
        method = getattr(self, name, None)
        if method is None:
            return None

        def call(*words):
            self.calls[name] += 1
            try:
                has_context = self.thread.contexts or self.is_idle
                assert has_context or name.startswith(_WITHOUT_CONTEXT), "no context is current"
                if name in _UNSAFE:
                    self._check_unsafe()
                return method(*words[: method.__code__.co_argcount - 1]) or 0
            except Exception:
                self.errors.append(f"{name}: {traceback.format_exc()}")
                return _UNKNOWN

        callback = self._callbacks.setdefault(name, _FUNCTION(call))
        return ctypes.cast(callback, ctypes.c_void_p).value

    # What a test does as the application.

    def adopt(self, array):
        """Makes the memory of a contiguous host array the device's."""
        self.memory[array.ctypes.data] = array.ravel("K").view(np.uint8)

    def finish(self):
        for stream in list(self.streams):
            self._wait(stream)

    @contextmanager
    def capture(self, stream):
        """Gives a function that replays the work that the block queues on the stream."""
        work = self.streams[stream].captured = []
        try:
            yield lambda: self.streams[stream].queue.extend(work)
        finally:
            self.streams[stream].captured = None

    def _check_unsafe(self):
        is_capturing = any(each.captured is not None for each in self.streams.values())
        assert not is_capturing or self.thread.mode == _RELAXED, "a capture forbids this call"

    def _queue(self, stream, work, may_be_captured=True):
        stream = self.streams[stream]
        assert may_be_captured or stream.captured is None, "a graph must not hold this"
        (stream.queue if stream.captured is None else stream.captured).append(work)

    def _wait(self, stream):
        """Streams that only free go first, so that a free that lacks its order is found."""
        for each in [*(self._freeing - {stream}), stream]:
            self.streams[each].run()

    def _give(self, result, thing=None):
        self.handles[handle := next(self._numbers)] = thing
        _put(result, handle)

    def _drop(self, handle):
        del self.handles[handle]

    def _succeed(self):
        pass

    def _give_handle(self, result):
        self._give(result)

    cuInit = cuMemPoolSetAttribute = _succeed
    cuDevicePrimaryCtxRetain = cuMemPoolCreate = _give_handle
    cuLinkDestroy = cuModuleUnload = cuGraphDestroy = cuGraphExecDestroy = _drop

    def cuDeviceGetCount(self, result):
        _put(result, 1, ctypes.c_int)

    def cuDeviceGet(self, result):
        _put(result, 0, ctypes.c_int)

    def cuDriverGetVersion(self, result):
        _put(result, self.version, ctypes.c_int)

    def cuDeviceGetName(self, result):
        ctypes.memmove(result, b"Stand-in\0", 9)

    def cuDeviceGetAttribute(self, result, attribute):
        _put(result, _ATTRIBUTES[_int(attribute)], ctypes.c_int)

    def cuCtxPushCurrent(self, context):
        assert context in self.handles
        self.thread.contexts += 1

    def cuCtxPopCurrent(self):
        self.thread.contexts -= 1

    def cuThreadExchangeStreamCaptureMode(self, mode):
        mode = ctypes.c_int.from_address(mode)
        mode.value, self.thread.mode = self.thread.mode, mode.value

    def cuStreamCreate(self, result, flags):
        assert _int(flags) == 1, "a blocking stream would join the default stream's order"
        self._give(result)
        self._freeing.add(_word(result))

    def cuStreamIsCapturing(self, stream, result):
        _put(result, self.streams[stream].captured is not None, ctypes.c_int)

    def cuStreamSynchronize(self, stream):
        assert self.streams[stream].captured is None, "this ends the capture"
        self._wait(stream)

    def cuCtxSynchronize(self):
        assert all(each.captured is None for each in self.streams.values()), "this ends a capture"
        self.finish()

    def cuEventCreate(self, result):
        self._give(result, (_Stream(), 0))

    def cuEventRecord(self, event, stream):
        stream = self.streams[stream]
        assert event in self.handles and stream.captured is None
        self.handles[event] = stream, stream.done + len(stream.queue)

    def cuStreamWaitEvent(self, stream, event):
        other, until = self.handles[event]
        self._queue(stream, lambda: other.run(until), may_be_captured=False)

    def _new_memory(self, size):
        raw = np.empty(size + 256, np.uint8)
        return raw[-raw.ctypes.data % 256 :][:size]

    def _revive(self, data):
        data[:] = 0xCD
        self.adopt(data)

    def cuMemAlloc(self, result, size):
        if size > 1 << 30:
            return _OUT_OF_MEMORY
        self._revive(data := self._new_memory(size))
        self.live[data.ctypes.data] = data
        _put(result, data.ctypes.data)

    def cuMemFree(self, address):
        del self.live[address], self.memory[address]

    def cuMemAllocFromPoolAsync(self, result, size, pool, stream):
        assert size and pool in self.handles
        if size > 1 << 30:
            return _OUT_OF_MEMORY
        is_captured = self.streams[stream].captured is not None
        if not is_captured:
            self._check_unsafe()
        freed = [] if is_captured else self._freed[stream, size]
        data = freed.pop() if freed else self._new_memory(size)
        self.live[data.ctypes.data] = data
        self._queue(stream, lambda: self._revive(data))
        _put(result, data.ctypes.data)

    def cuMemFreeAsync(self, address, stream):
        if self.streams[stream].captured is None:
            self._check_unsafe()
            if stream not in self._freeing:
                self._freed[stream, self.live[address].size].append(self.live[address])
        del self.live[address]
        self._queue(stream, lambda: self.memory.pop(address))

    def _is_page_locked(self, address):
        return any(0 <= address - each.ctypes.data < each.nbytes for each in self.page_locked)

    def cuMemHostGetFlags(self):
        """It knows only what cuMemHostAlloc gave, and `page_locked` memory is registered."""
        return _INVALID_VALUE

    def cuPointerGetAttribute(self, result, attribute, address):
        assert _int(attribute) == 2  # the memory's type
        if not self._is_page_locked(address):
            return _INVALID_VALUE
        _put(result, 1, ctypes.c_int)

    def _write(self, address, size, source, stream, may_be_captured=True):
        def work():
            self.memory.bytes_at(address, size)[:] = source()

        self._queue(stream, work, may_be_captured)

    def cuMemcpyHtoDAsync(self, device, host, size, stream):
        data = _host_bytes(host, size)
        data = data.copy() if self.stages_copies and not self._is_page_locked(host) else data
        self._write(device, size, lambda: data, stream, may_be_captured=False)

    def cuMemcpyDtoHAsync(self, host, device, size, stream):
        def work():
            _host_bytes(host, size)[:] = self.memory.bytes_at(device, size)

        self._queue(stream, work, may_be_captured=False)

    def cuMemcpyDtoDAsync(self, destination, source, size, stream):
        self._write(destination, size, lambda: self.memory.bytes_at(source, size), stream)

    def cuMemsetD8Async(self, address, value, count, stream):
        self._write(address, count, lambda: value & 0xFF, stream)

    def cuMemsetD32Async(self, address, value, count, stream):
        assert address % 4 == 0
        words = np.full(count, _int(value), np.uint32)
        self._write(address, 4 * count, lambda: words.view(np.uint8), stream)

    def cuLinkCreate(self, count, options, values, result):
        self._give(result)

    def cuLinkAddData(self, state, kind, data, size):
        self.handles[state] = ctypes.create_string_buffer(ctypes.string_at(data, size))

    def cuLinkComplete(self, state, data, size):
        _put(data, ctypes.addressof(self.handles[state]))
        _put(size, len(self.handles[state]))

    def cuModuleLoadData(self, result, image):
        kernel = GpuKernel.__new__(GpuKernel)  # not the product's own, which must be free to go
        self._create_kernel(kernel, *self._kernels[ctypes.string_at(image)])
        self._give(
            result, {"kernel": kernel, "selected": kernel.lowered().selected, "limit": 48 << 10}
        )

    def cuModuleGetFunction(self, result, module, name):
        assert b".entry " + ctypes.string_at(name) + b"(" in self.handles[module]["kernel"].code
        _put(result, module)

    def cuFuncSetAttribute(self, function, attribute, value):
        assert _int(attribute) == 8 and _int(value) <= _ATTRIBUTES[97]
        self.handles[function]["limit"] = _int(value)

    def _launch(self, function, geometry, parameters, extra):
        """The work, with the parameters as they are now."""
        groups, gy, gz, *shape, shared = map(_int, geometry)
        kernel = self.handles[function]["kernel"]
        assert (extra, gy, gz) == (0, 1, 1) and groups and 0 < np.prod(shape) <= 1024
        assert kernel.local_bytes <= shared <= self.handles[function]["limit"]
        entry = kernel.code.partition(b".entry ")[2].partition(b")")[0]
        widths = [int(bits) // 8 for bits in re.findall(rb"\.param \.[usb](\d+)", entry)]
        words = [ctypes.string_at(_word(parameters + 8 * i), n) for i, n in enumerate(widths)]
        values = (int.from_bytes(word, "little", signed=True) for word in words)
        arguments = [
            next(values) + (next(values) if pointer else 0) for _, pointer in kernel.parameters
        ]
        assert next(values, None) is None
        return lambda: run_groups(
            self.handles[function]["selected"], self.memory, arguments, groups, shape
        )

    def cuLaunchKernel(self, function, gx, gy, gz, x, y, z, shared, stream, parameters, extra):
        self._queue(
            stream, self._launch(function, (gx, gy, gz, x, y, z, shared), parameters, extra)
        )

    def _node_work(self, address):
        node = _NodeParameters.from_address(address)
        assert (node.kernel, node.context) == (0, 0)
        return self._launch(node.function, node.geometry, node.parameters, node.extra)

    def cuGraphCreate(self, result):
        self._give(result, {})

    def cuGraphAddKernelNode(self, result, graph, dependencies, count, parameters):
        nodes = self.handles[graph]
        before = [_word(dependencies + 8 * i) for i in range(count)]
        assert before == list(nodes)[-1:], "nodes without an order may run at the same time"
        _put(result, node := next(self._numbers))
        nodes[node] = self._node_work(parameters)

    def cuGraphInstantiateWithFlags(self, result, graph):
        self._give(result, (graph, dict(self.handles[graph])))

    def cuGraphExecKernelNodeSetParams(self, executable, node, parameters):
        graph, nodes = self.handles[executable]
        assert node in self.handles[graph]
        nodes[node] = self._node_work(parameters)

    def cuGraphLaunch(self, executable, stream):
        for work in self.handles[executable][1].values():
            self._queue(stream, work, may_be_captured=False)
