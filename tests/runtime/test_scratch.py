"""A kernel writes only the scratch that its step declares, and never relies on what it held."""

import ctypes

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.runtime.memory.views import aligned_empty
from lanewise.runtime.native import program, records
from support.arrays import random_array
from support.emulation import emulated_targets

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 4)
_MARGIN = 1 << 20
_POISON = 0xFF  # a NaN in every float type


def run_in_watched_scratch(call, monkeypatch, withheld=0):
    """The result, and the kernels that wrote outside their scratch, less `withheld` bytes."""
    pack_step, strays = program.Tables._step, []

    def pack_watched_step(tables, step, kernel):
        size = max(int(step.scratch_bytes) - withheld, 0)
        memory = aligned_empty((size + 2 * _MARGIN,), np.dtype(np.uint8))
        memory[:] = _POISON
        before, scratch, after = np.split(memory, [_MARGIN, _MARGIN + size])

        @_KERNEL
        def all_tasks(words, buffers, _task, _scratch):
            for task in range(step.tasks):
                scratch[:] = _POISON
                _KERNEL(kernel.address)(words, buffers, task, memory.ctypes.data + _MARGIN)
            if min(before.min(), after.min()) != _POISON:
                strays.append(type(step.spec).__name__)
            return 0

        tables._kept.append(all_tasks)
        fields = dict(zip(records.STEP.offsets, pack_step(tables, step, kernel), strict=True))
        address = ctypes.cast(all_tasks, ctypes.c_void_p).value
        return records.STEP.pack(**fields | {"kernel": address, "tasks": 1, "threads": 1})

    with monkeypatch.context() as patch:
        patch.setattr(program.Tables, "_step", pack_watched_step)
        cache.clear()
        result = call()
    cache.clear()
    return result, strays


def conv(**options):
    return lambda x, w: lw.conv(x, w, padding=1, **options)


CASES = {  # a function, its operands' type, and their shapes
    "packed": (lambda a, b: lw.matmul(a.T, b, post=lw.gelu), "f4", (1100, 51), (1100, 75)),
    "streamed": (lw.matmul, "f2", (3, 130), (130, 1091)),
    "bytes": (lw.matmul, "i1", (51, 131), (131, 203)),
    "widened": (lambda a, b: a.view("u1") @ lw.constant(b), "i1", (51, 131), (131, 203)),
    "dots": (lw.matmul, "f4", (71, 131), (131, 3)),
    "direct": (conv(stride=2, algorithm="direct"), "f4", (2, 17, 19, 21), (3, 3, 21, 37)),
    "winograd": (conv(algorithm="winograd"), "f4", (1, 13, 15, 21), (3, 3, 21, 37)),
    "depthwise": (conv(groups=37, post=lw.gelu), "f4", (1, 9, 19, 37), (3, 3, 1, 37)),
    "conv of bytes": (conv(), "i1", (1, 13, 15, 32), (3, 3, 32, 37)),
    "long norm": (lw.layer_norm, "f4", (1, 70_001)),
    "softmax": (lambda x: lw.softmax(x, 0), "f2", (37, 131)),
    "attention": (lw.attention, "f4", (2, 37, 24), (2, 153, 24), (2, 153, 24)),
    "decoding": (lw.attention, "f4", (1, 24), (2100, 24), (2100, 24)),
    "sum": (lambda x: lw.sum(x, 0), "f4", (131, 601)),
}


@pytest.mark.parametrize("target", ["host", "avx512_bf16", "neon+dotprod+i8mm"])
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_keeps_within_its_scratch(name, target, monkeypatch, split_small_work):
    function, dtype, *shapes = CASES[name]
    arrays = [random_array(np.random.default_rng(0), shape, dtype) for shape in shapes]
    with emulated_targets(), lw.options(target=target, threads=3):
        result, strays = run_in_watched_scratch(lambda: function(*arrays), monkeypatch)
        assert not strays
        np.testing.assert_array_equal(result, function(*arrays))


def test_too_little_scratch_is_noticed(monkeypatch):
    a = np.ones((64, 64), np.float32)
    _, strays = run_in_watched_scratch(lambda: lw.matmul(a, a.T), monkeypatch, withheld=512)
    assert strays == ["TiledMatmul"]
