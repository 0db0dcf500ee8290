"""What test_cuda_driver.py runs on the stand-in for NVIDIA's library."""

import gc
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.ops.checks import require
from lanewise.runtime.cache.gpu_kernels import gpu_kernel
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.resident import to_device, zeros_on_device
from support.stand_in_arrays import OldProducer, Producer, TorchOnStandIn

X = np.arange(-8, 8, dtype=np.float32).reshape(4, 4)
SIDE = 0x5000  # a stream of the application's
WAITS = ("cuStreamSynchronize", "cuCtxSynchronize")


@pytest.fixture
def driver(cuda, stand_in):
    cache.clear()
    gc.collect()
    return stand_in


@pytest.fixture
def torch(driver, monkeypatch):
    pytest.importorskip("torch")
    return TorchOnStandIn(driver, monkeypatch)


@contextmanager
def counted(driver):
    before, calls = driver.calls.copy(), Counter()
    yield calls
    calls.update(driver.calls - before)


def centred(x, scale):
    """Four kernels, with temporaries between them."""
    y = x - np.max(x, 0)
    return y * scale - y.sum(1, keepdims=True).max()


def checked(x):
    require(x < 100, "an index is too large", is_of_index=True)
    return centred(x, 2)


def test_memory_is_freed_with_what_owns_it(driver):
    before, x = len(driver.live), X.astype(np.float16)
    weights = lw.constant(x.T)
    primitive = lw.matmul.prepare(x, weights, post=lambda z: z * 0.5)
    assert primitive.impl.endswith(":cuda+sm_90")
    np.testing.assert_array_equal(primitive.run(), x @ x.T / 2)
    assert len(driver.live) == before + 1, "only the constant stays"
    with pytest.raises(lw.OutOfMemoryError, match="OUT_OF_MEMORY") as caught:
        lw.relu(np.broadcast_to(x[0], (1 << 28, 4)))
    del primitive, weights, caught
    gc.collect()
    assert len(driver.live) == before


def test_a_repeated_call_is_one_graph_that_follows_its_arrays(driver, torch):
    function, tensors = lw.jit(centred), [torch.put(X * n) for n in range(4)]
    results = [function(tensors[0], 0.0)]
    with counted(driver) as calls:
        results += [function(tensors[n], float(n)) for n in range(1, 4)]
    assert (calls["cuGraphInstantiateWithFlags"], calls["cuGraphLaunch"]) == (1, 3)
    assert not any(calls[name] for name in ("cuLaunchKernel", *WAITS))
    for n, result in enumerate(results):
        np.testing.assert_array_equal(torch.get(result), centred(X * n, n))
    primitive = function.prepare(tensors[1], 1.0)
    primitive.run()
    with counted(driver) as calls:
        result = primitive.run()
    assert (calls["cuGraphLaunch"], calls["cuGraphExecKernelNodeSetParams"]) == (1, 0)
    np.testing.assert_array_equal(torch.get(result), centred(X, 1))


def test_a_call_with_a_check_waits_only_for_that(driver, torch):
    function, good, bad = lw.jit(checked), torch.put(X), torch.put(X + 100)
    for _ in range(3):
        with pytest.raises(lw.IndexRangeError, match="too large"):
            function(bad)
        result = function(good)
        assert driver.streams[0].queue, "what follows the check is only queued"
        np.testing.assert_array_equal(torch.get(result), centred(X, 2))


def test_a_captured_call_is_replayed_after_all_else_has_gone(driver, torch):
    weights, x, out = lw.constant(X), torch.put(X), torch.put(0 * X)
    function = lw.jit(lambda x, w, scale: centred(x + w, scale))
    torch.stream = SIDE
    for _ in range(3):
        function(x, weights, 1.0, out=out)
    driver.finish()
    with driver.capture(SIDE) as replay:
        function(x, weights, 3.0, out=out)
    function(torch.put(X), weights, 5.0, out=torch.put(X))
    del function, weights
    cache.clear(), gpu_kernel.cache_clear(), gc.collect()
    lw.relu(X[0, :3].astype(np.int8))  # loading a kernel unloads those that were dropped
    x.mul_(2)
    replay()
    np.testing.assert_array_equal(torch.get(out), centred(3 * X, 3))


def test_what_a_capture_cannot_hold_is_refused_and_leaves_it_valid(driver, torch):
    x, on_host, resident = torch.put(X), lw.jit(lambda a, b: a + b), to_device(X)
    looping = lw.jit(lambda x: lw.while_loop(lambda s: s.max() < 20, lambda s: s * 2, x))
    refused = [
        ("copy a host array", lambda: on_host(x, X)),
        ("wait for another stream", lambda: on_host(x, resident)),
        ("check indices", lambda check=lw.jit(checked): check(x)),  # noqa: B008
        ("decide a loop", lambda: looping(x)),
    ]
    torch.stream = SIDE
    for _, call in refused:
        call()
    refused += [("once before", lambda: lw.tanh(x)), ("cannot be read", lambda: lw.constant(x))]
    with driver.capture(SIDE):
        for cause, call in refused:
            with pytest.raises(lw.UnsupportedError, match=cause):
                call()
        assert driver.streams[SIDE].captured == []


def test_finalizers_neither_wait_nor_free_too_early_during_a_capture(driver, torch):
    torch.stream, before = SIDE, len(driver.live)
    x, weights, function = torch.put(X), lw.constant(X), lw.jit(lambda x, w: centred(x * w, 2))
    results = [function(x, weights) for _ in range(2)]
    with driver.capture(SIDE + 1), counted(driver) as calls:
        del weights, function
        cache.clear(), gpu_kernel.cache_clear(), gc.collect()
    assert len(driver.live) == before and not any(calls[name] for name in WAITS)
    with counted(driver) as calls:
        lw.relu(X[0, :3].astype(np.int16))
    assert calls["cuModuleUnload"] and calls["cuGraphExecDestroy"]
    np.testing.assert_array_equal(torch.get(results[1]), centred(X * X, 2))


def test_registered_memory_has_been_read_when_the_call_returns(driver, torch):
    x, out = X.copy(), torch.put(X)
    driver.page_locked.append(x)
    lw.relu(x, out=out)
    x[:] = 0
    np.testing.assert_array_equal(torch.get(out), np.maximum(X, 0))


def test_residents_are_ordered_with_other_streams_and_with_their_release(driver, torch):
    add, torch.stream = lw.jit(lambda a, b: a + b), SIDE
    total = zeros_on_device(X.shape, X.dtype)
    for _ in range(3):
        total = add(total, add(torch.put(X), to_device(X)))
    np.testing.assert_array_equal(total.to_host(), 6 * X)


@pytest.mark.parametrize("kind", [OldProducer, Producer])
def test_any_dlpack_producer_serves_with_out(driver, kind):
    source, out = kind(driver, X), kind(driver, 0 * X)
    for _ in range(3):
        assert lw.relu(source, out=out) is out
    np.testing.assert_array_equal(out.array, np.maximum(X, 0))
    np.testing.assert_array_equal(np.asarray(lw.constant(source)), X)
    with pytest.raises(lw.UnsupportedError, match="expected out="):
        lw.relu(source)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it has no such capsules")
def test_a_read_only_producer_is_read_and_not_written(driver):
    source, out = Producer(driver, X), Producer(driver, 0 * X)
    source.array.flags.writeable = False
    for _ in range(3):
        lw.relu(source, out=out)
    np.testing.assert_array_equal(out.array, np.maximum(X, 0))
    with pytest.raises(lw.ArgumentError, match="out is read-only"):
        lw.relu(out, out=source)


def test_a_driver_that_is_older_than_the_bindings_is_named(driver, monkeypatch):
    monkeypatch.setattr("cuda.bindings.driver.CUDA_VERSION", 13000)
    monkeypatch.setattr(driver, "version", 12080)
    discovery.device_openers.cache_clear()
    with pytest.raises(lw.UnsupportedError, match=r"needs driver 580.*cuda-bindings<13"):
        lw.relu(X)


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
def test_a_call_that_would_work_on_another_stream_leaves_a_capture_valid(driver, torch):
    x, resident, other = torch.put(X), to_device(X), Producer(driver, X)
    add = lw.jit(lambda a, b: a + b)
    in_pieces = lw.jit(lambda x: x * 2 if x.max() > 0 else x, fallback=True)
    calls = [lambda: in_pieces(x), lambda: add(resident, x), lambda: lw.relu(other, out=x)]
    torch.stream = SIDE
    for call in calls * 3:
        call()
    with driver.capture(SIDE):
        for call in calls:
            with pytest.raises(lw.UnsupportedError, match="being captured"):
                call()
        assert driver.streams[SIDE].captured == []


def test_a_device_on_the_cpus_page_tables_has_read_any_memory(cuda, driver, torch, monkeypatch):
    monkeypatch.setattr(cuda.device, "_reads_in_place", True)
    monkeypatch.setattr(driver, "stages_copies", False)
    x, out = X.copy(), torch.put(X)
    lw.relu(x, out=out)
    x[:] = 0
    np.testing.assert_array_equal(torch.get(out), np.maximum(X, 0))
