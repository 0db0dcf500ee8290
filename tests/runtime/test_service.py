"""The public interface inside a service: threads, forks, caches and other libraries."""

import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.processes import finish, run_python, start_python
from support.systems import linux_only, needs_fork

PRELUDE = """
        import os, signal, sys, threading, time
        import numpy as np
        import lanewise as lw

        a = (np.arange(200 * 200, dtype=np.float32) % 7).reshape(200, 200)
        expected = a.astype(np.int64) @ a.astype(np.int64)
"""


def whole_numbers(*shape):
    """Their products and sums are exact in every float type that accumulates in f32."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def test_eight_threads_share_one_constant():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        weights, together = lw.constant(a), threading.Barrier(8)

        def multiply(number):
            rows = slice(number, 20 * number + 25)
            together.wait()
            with lw.options(threads=1 + number % 3):
                return all((lw.matmul(a[rows], weights) == expected[rows]).all() for _ in range(50))

        print(all(ThreadPoolExecutor(8).map(multiply, range(8))))
    """
    assert run_python(PRELUDE + code) == "True"


@needs_fork
def test_a_threaded_matmul_before_and_after_a_fork():
    code = """
        lw.configure(threads=3)
        before = lw.matmul(a, a)
        child = os.fork()
        is_right = (lw.matmul(a, a) == expected).all() and (before == expected).all()
        if child == 0:
            sys.exit(0 if is_right else 1)
        print(is_right, os.waitpid(child, 0)[1])
    """
    assert run_python(PRELUDE + code) == "True 0"


@needs_fork
def test_forks_while_another_thread_makes_the_first_call():
    code = """
        first = threading.Thread(target=lambda: lw.matmul(a, a))
        first.start()
        children = []
        for pause in (0.002, 0.02, 0.05):
            time.sleep(pause)
            if (child := os.fork()) == 0:
                os._exit(0 if (lw.matmul(a, a) == expected).all() else 1)
            children.append(child)
        print([os.waitpid(child, 0)[1] for child in children])
    """
    assert run_python(PRELUDE + code, LANEWISE_CACHE_DIR="off") == "[0, 0, 0]"


def test_spawned_processes_take_operations_and_constants():
    code = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print((pool.submit(lw.matmul, a, lw.constant(a)).result() == expected).all())
    """
    assert run_python(PRELUDE + code) == "True"


def test_ctrl_c_ends_a_huge_matmul():
    code = """
        from support.systems import press_ctrl_c

        def interrupt_once_running():
            global sent_at
            while not out[0, 0].any():
                time.sleep(0.01)
            sent_at = time.process_time()
            press_ctrl_c()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        lw.configure(threads=2)
        x = np.ones((128, 60_000), np.float32)
        out = np.zeros((500, 128, 128), np.float32)
        primitive = lw.matmul.prepare(np.broadcast_to(x, (500, *x.shape)), x.T, out=out)
        threading.Thread(target=interrupt_once_running).start()
        try:
            primitive.run()
        except KeyboardInterrupt:
            print(time.process_time() - sent_at < 2, (lw.matmul(a, a) == expected).all())
    """
    assert run_python(PRELUDE + code) == "True True"


def test_six_processes_fill_one_cache_and_a_truncated_entry_is_rebuilt(tmp_path):
    code = """
        assert (lw.matmul(a, a) == expected).all()
        slow = {"llvmlite.binding", "lanewise.ir.printer"}  # the latter, if a key needed the IR
        print(lw.stats().compiled, bool(slow & {*sys.modules}))
    """

    def start():
        return start_python(PRELUDE + code, LANEWISE_CACHE_DIR=tmp_path)

    for process in [start() for _ in range(6)]:
        finish(process)
    warm = f"0 {sys.platform not in ('linux', 'win32')}"
    assert finish(start()) == warm
    entries = list(tmp_path.iterdir())
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert finish(start()) == f"{len(entries) - 1} True"  # the other entry is the runtime itself
    assert finish(start()) == warm


@linux_only
def test_no_page_is_both_writable_and_executable():
    code = """
        def mappings(rights):
            with open("/proc/self/maps") as maps:
                return {fields[0] for fields in map(str.split, maps) if rights in fields[1]}

        import llvmlite.binding  # it makes ctypes callbacks, for which libffi may map such a page

        executable, writable_too = mappings("x"), mappings("wx")
        lw.matmul(a, a, post=lw.gelu)
        print(bool(mappings("x") - executable), bool(mappings("wx") - writable_too))
    """
    assert run_python(PRELUDE + code, LANEWISE_CACHE_DIR="off") == "True False"


def test_a_result_too_large_for_memory_raises():
    column = np.broadcast_to(np.float32(1), (1 << 24, 1))
    with pytest.raises(MemoryError) as caught:
        lw.matmul(column, column.T)
    assert isinstance(caught.value, lw.Error)
    assert lw.matmul(column[:3].T, column[:3]) == 3


def test_packed_weights_go_with_their_constant():
    x, values = whole_numbers(8, 1024), whole_numbers(1024, 1024)
    lw.matmul(x, lw.constant(values))
    tracemalloc.start()
    try:
        weights = lw.constant(values)
        lw.matmul(x, weights)
        lw.jit(lambda x, w: x @ w)(x, weights)
        assert tracemalloc.get_traced_memory()[0] >= values.nbytes
        del weights
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < values.nbytes / 2
    finally:
        tracemalloc.stop()


def test_flush_denormals_holds_only_inside_its_block():
    tiny, double = np.full(100, 3, np.uint32).view(np.float32), lw.jit(lambda x: x + x)
    with lw.options(flush_denormals=True):
        assert not double(tiny).view(np.uint32).any()
        assert ((tiny + tiny).view(np.uint32) == 6).all()
    assert (double(tiny).view(np.uint32) == 6).all()


def test_an_unknown_target_is_refused_at_once():
    with pytest.raises(lw.Error, match="avx3"):
        lw.configure(target="avx3")


def test_threads_compile_different_functions_at_once():
    x = whole_numbers(100)

    def compile_and_run(number):
        return (lw.jit(lambda x: x * number + 1)(x) == x * number + 1).all()

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(compile_and_run, range(12)))


def test_memory_maps_and_swapped_and_unaligned_arrays(tmp_path):
    x, w = whole_numbers(9, 20), whole_numbers(20, 11)
    x.tofile(tmp_path / "x")
    mapped = np.memmap(tmp_path / "x", np.float32, "r", shape=x.shape)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    swapped = x.astype(x.dtype.newbyteorder())
    for form in (mapped, unaligned, swapped, memoryview(x)):
        np.testing.assert_array_equal(lw.matmul(form, w), x @ w, strict=True)
        np.testing.assert_array_equal(lw.relu(form), np.maximum(x, 0))
    outs = [
        np.memmap(tmp_path / "out", np.float32, "w+", shape=(9, 11)),
        np.frombuffer(bytearray(1 + 99 * 4), np.float32, offset=1).reshape(9, 11),
        np.zeros((9, 11), swapped.dtype),
    ]
    for out in outs:
        assert lw.matmul(x, w, out=out) is out
        np.testing.assert_array_equal(out, x @ w)
    with pytest.raises(lw.Error, match="masked"):
        lw.matmul(np.ma.masked_array(x), w)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_tensors_in_and_out(dtype):
    torch = pytest.importorskip("torch")
    element = getattr(torch, np.dtype(dtype).name)
    x, w = (torch.from_numpy(whole_numbers(*shape)).to(element) for shape in [(5, 12), (12, 7)])
    expected, out = (x.float() @ w.float()).to(element), torch.zeros(5, 7, dtype=element)
    for _ in range(2):
        result = lw.matmul(x, lw.constant(w))
        assert result.dtype == element and torch.equal(result, expected)
    assert lw.matmul(x, w, out=out) is out and torch.equal(out, expected)
    with pytest.raises(lw.Error, match="requires a gradient"):
        lw.matmul(x, w.requires_grad_())


def test_numba_and_pytorch_share_the_process():
    pytest.importorskip("numba"), pytest.importorskip("torch")
    code = """
        import numba, torch
        for round in range(2):
            assert numba.njit(lambda x, n: x[0, 1] + n)(a, round) == 1 + round
            assert ((torch.from_numpy(a) @ torch.from_numpy(a)).numpy() == expected).all()
            assert (lw.matmul(a, a, post=lambda z: z + round) == expected + round).all()
        print(lw.stats().compiled >= 2)
    """
    assert run_python(PRELUDE + code, LANEWISE_CACHE_DIR="off") == "True"


def test_the_dask_example_on_a_local_cluster():
    pytest.importorskip("distributed")
    example = Path(__file__).resolve().parents[2] / "examples" / "dask_layer.py"
    code = f"import subprocess, sys; sys.exit(subprocess.call([sys.executable, {str(example)!r}]))"
    output = run_python(code, DASK_LOGGING__DISTRIBUTED="critical")
    assert output.startswith("shape (4000, 128)")
    assert float(output.split()[-1]) < 1e-3
