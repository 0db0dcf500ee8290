"""A libcuda whose device is the IR interpreter, so that the real cuda-bindings can be driven.

It takes the layout of a launch's parameters from the PTX, as NVIDIA's driver does. Install it in a
process of its own.
"""

import ctypes
import re
import struct
import subprocess
import sys
import traceback

import numpy as np

from lanewise.ir.gpu.interpreter import run_groups
from lanewise.ir.interpreter import Memory
from lanewise.runtime.cache.gpu_kernels import GpuKernel

_SOURCE = b"""
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int v, long long f, void *status) {
    *function = resolve(name);
    return 0;
}
"""
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 11)
_INVALID_VALUE, _OUT_OF_MEMORY, _INVALID_CONTEXT, _UNKNOWN = 1, 2, 201, 999
_ATTRIBUTES = {75: 9, 76: 0, 97: 227 << 10, 115: 1}  # capability 9.0, shared memory, pools
_WITHOUT_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtxPush")


def _put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


def _int(word):
    return word & 0xFFFFFFFF


class StandIn:
    """Each method is the driver's function of that name, with every argument as a word."""

    def __init__(self, library_path):
        self.memory, self.live, self.streams, self.contexts = Memory(), set(), [], 0
        self._kernels, self._modules, self._limits, self._callbacks = {}, [], {}, {}
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1"]
        subprocess.run([*command, "-o", library_path], input=_SOURCE, check=True)
        self._library = ctypes.CDLL(library_path)
        self._resolver = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(self._resolve)
        hook = ctypes.c_void_p.in_dll(self._library, "resolve")
        hook.value = ctypes.cast(self._resolver, ctypes.c_void_p).value
        create = GpuKernel.__init__

        def remember(kernel, *arguments):
            create(kernel, *arguments)
            self._kernels[kernel.code] = kernel

        GpuKernel.__init__ = remember

    def _resolve(self, encoded):
        name = encoded.decode()
        method = getattr(self, name, None)
        if method is None:
            return None

        def call(*words):
            if not self.contexts and not name.startswith(_WITHOUT_CONTEXT):
                return _INVALID_CONTEXT
            try:
                return method(*words[: method.__code__.co_argcount - 1]) or 0
            except Exception:
                traceback.print_exc(file=sys.stderr)
                return _UNKNOWN

        callback = self._callbacks.setdefault(name, _FUNCTION(call))
        return ctypes.cast(callback, ctypes.c_void_p).value

    def _succeed(self):
        pass

    cuInit = cuCtxSynchronize = cuStreamSynchronize = _succeed
    cuMemPoolSetAttribute = cuLinkDestroy = cuModuleUnload = _succeed

    def _give_handle(self, result):
        _put(result, 1)

    cuDevicePrimaryCtxRetain = cuMemPoolCreate = _give_handle

    def cuDeviceGetCount(self, result):
        _put(result, 1, ctypes.c_int)

    def cuDeviceGet(self, result):
        _put(result, 0, ctypes.c_int)

    def cuDriverGetVersion(self, result):
        _put(result, 13000, ctypes.c_int)

    def cuDeviceGetName(self, result):
        ctypes.memmove(result, b"Stand-in\0", 9)

    def cuDeviceGetAttribute(self, result, attribute):
        _put(result, _ATTRIBUTES[_int(attribute)], ctypes.c_int)

    def cuCtxPushCurrent(self):
        self.contexts += 1

    def cuCtxPopCurrent(self):
        self.contexts -= 1

    def cuMemAlloc(self, result, size):
        if size > 1 << 30:
            return _OUT_OF_MEMORY
        self.live.add(address := self.memory.allocate(size))
        _put(result, address)

    def cuMemFree(self, address):
        self.live.remove(address)

    cuMemAllocFromPoolAsync, cuMemFreeAsync = cuMemAlloc, cuMemFree

    def cuMemHostGetFlags(self):
        return _INVALID_VALUE

    def cuMemcpyHtoDAsync(self, device, host, size):
        ctypes.memmove(self.memory.bytes_at(device, size).ctypes.data, host, size)

    def cuMemcpyDtoHAsync(self, host, device, size):
        ctypes.memmove(host, self.memory.bytes_at(device, size).ctypes.data, size)

    def cuMemcpyDtoDAsync(self, destination, source, size):
        self.memory.bytes_at(destination, size)[:] = self.memory.bytes_at(source, size)

    def cuLinkCreate(self, count, options, values, result):
        _put(result, 1)

    def cuLinkAddData(self, state, kind, data, size):
        self._linked = ctypes.create_string_buffer(ctypes.string_at(data, size))

    def cuLinkComplete(self, state, data, size):
        _put(data, ctypes.addressof(self._linked))
        _put(size, len(self._linked))

    def cuModuleLoadData(self, result, image):
        self._modules.append(self._kernels[ctypes.string_at(image)])
        _put(result, len(self._modules))

    def cuModuleGetFunction(self, result, module, name):
        assert b".entry " + ctypes.string_at(name) + b"(" in self._modules[module - 1].code
        _put(result, module)

    def cuFuncSetAttribute(self, function, attribute, value):
        self._limits[function] = _int(value)

    def cuLaunchKernel(self, function, groups, gy, gz, x, y, z, shared, stream, parameters, extra):
        kernel = self._modules[function - 1]
        tag, start, size_tag, size, end = struct.unpack("5Q", ctypes.string_at(extra, 40))
        assert (tag, size_tag, end, parameters, _int(gy), _int(gz)) == (1, 2, 0, 0, 1, 1)
        assert kernel.local_bytes <= _int(shared) <= self._limits[function]
        block, words, offset = (
            ctypes.string_at(start, ctypes.c_size_t.from_address(size).value),
            [],
            0,
        )
        for bits in re.findall(rb"\.param \.[usb](\d+)", kernel.code):
            width = int(bits) // 8
            offset += -offset % width + width
            words.append(int.from_bytes(block[offset - width : offset], "little", signed=True))
        assert offset == len(block)
        values = iter(words)
        arguments = [
            next(values) + (next(values) if is_pointer else 0)
            for _, is_pointer in kernel.parameters
        ]
        self.streams.append(stream)
        shape = tuple(map(_int, (x, y, z)))
        run_groups(kernel.lowered().selected, self.memory, arguments, _int(groups), shape)


class DeviceProducer:
    """An array in the stand-in's memory that offers nothing but DLPack."""

    def __init__(self, driver, array):
        self.array, self._address = array, driver.memory.map(array)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        assert stream != 0, "DLPack has no stream 0"
        capsule = np.asarray(self.array).__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        _put(tensor, self._address)
        _put(tensor + 8, 2, ctypes.c_int)
        return capsule
