"""Arrays that live on the device: pyopencl's, PyTorch's and CuPy's."""

import gc
import os

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.gpu import launches
from support.arrays import random_array
from support.gpu_checks import BF16, assert_close, f64
from support.systems import needs_fork


class PyOpenCl:
    def __init__(self, request):
        request.getfixturevalue("opencl")
        import pyopencl.array

        self._array = pyopencl.array
        context = pyopencl.Context([pyopencl.get_platforms()[0].get_devices()[0]])
        self.queue = PyOpenCl.queue = getattr(PyOpenCl, "queue", None) or pyopencl.CommandQueue(
            context
        )

    def put(self, array):
        return self._array.to_device(self.queue, array)

    def get(self, array):
        return array.get()


class Torch:
    def __init__(self, request):
        request.getfixturevalue("cuda")
        self._torch = pytest.importorskip("torch")

    def put(self, array):
        return self._torch.from_numpy(array).cuda()

    def get(self, array):
        return array.cpu().numpy()


class CuPy:
    def __init__(self, request):
        request.getfixturevalue("cuda")
        self.put = pytest.importorskip("cupy").asarray

    def get(self, array):
        return array.get()


@pytest.fixture(params=[PyOpenCl, Torch, CuPy])
def library(request):
    """With no target chosen, so that the arrays choose it."""
    made = request.param(request)
    with lw.options(target="host"):
        yield made


@pytest.fixture
def uploads(monkeypatch):
    """The sizes of what is copied from the host."""
    sizes = []

    def watch(device):
        upload = device.upload

        def counted(buffer, data, *others):
            sizes.append(data.size)
            upload(buffer, data, *others)

        monkeypatch.setitem(vars(device), "upload", counted)
        return sizes

    return watch


def device_of(primitive):
    return primitive._compiled.residence.device


def test_they_are_used_in_place_and_give_their_kind(library, uploads):
    x = np.arange(-6, 6, dtype=np.float32)
    on_device = library.put(x)
    primitive = lw.relu.prepare(on_device)
    copied = uploads(device_of(primitive))
    for result in (primitive.run(), primitive(on_device), lw.relu(on_device)):
        assert type(result) is type(on_device)
        np.testing.assert_array_equal(library.get(result), np.maximum(x, 0))
    assert lw.relu(on_device, out=on_device) is on_device
    np.testing.assert_array_equal(library.get(on_device), np.maximum(x, 0))
    assert copied == []


@pytest.mark.parametrize("shift", [1, 4])
def test_an_overlapping_out_at_any_alignment(library, shift):
    x = np.arange(-3000, 3000, dtype=np.float32)
    on_device = library.put(x)
    lw.relu(on_device[1:-shift], out=on_device[1 + shift :])
    np.testing.assert_array_equal(library.get(on_device)[1 + shift :], np.maximum(x[1:-shift], 0))


def test_products_and_sums_of_views_that_are_not_aligned(library):
    rng = np.random.default_rng(1)
    flat = random_array(rng, 1 + 64 * 64, np.float16)
    a, host = library.put(flat)[1:].reshape(64, 64), f64(flat[1:].reshape(64, 64))
    assert_close(library.get(lw.matmul(a, a.T)), host @ host.T, np.float16)
    assert_close(library.get(lw.sum(a, axis=1)), host.sum(1), np.float16)


def test_a_prepared_call_takes_an_array_that_is_not_aligned(library):
    x = np.arange(-32, 33, dtype=np.float32)
    on_device = library.put(x)
    result = lw.relu.prepare(on_device[:64])(on_device[1:])
    np.testing.assert_array_equal(library.get(result), np.maximum(x[1:], 0))


def test_host_arrays_and_floats_mix_in(library):
    x, bias = np.ones((3, 4), np.float32), np.arange(4, dtype=np.float32)
    scaled = lw.jit(lambda x, bias, scale: x * scale + bias)
    np.testing.assert_array_equal(library.get(scaled(library.put(x), bias, 2.0)), 2 * x + bias)
    np.testing.assert_array_equal(scaled(x, library.put(bias), 3.0), 3 * x + bias)
    out = library.put(0 * x)
    for _ in range(3):
        scaled(x, bias, 4.0, out=out)
    np.testing.assert_array_equal(library.get(out), 4 * x + bias)


def test_a_constant_stays_on_the_device_while_it_lives(library, uploads):
    x, w = np.ones((2, 8), np.float32), np.arange(24, dtype=np.float32).reshape(8, 3)
    on_device, weights = library.put(x), lw.constant(library.put(w))
    copied = uploads(device_of(lw.relu.prepare(on_device)))
    gc.collect()
    resident = len(launches._constants)
    for rows in (2, 1, 2):
        np.testing.assert_array_equal(
            library.get(lw.matmul(on_device[:rows], weights)), x[:rows] @ w
        )
    assert copied == [w.nbytes]
    del weights
    gc.collect()
    assert len(launches._constants) == resident


def test_mistakes_are_refused(library):
    x = np.ones(4, np.float32)
    on_device = library.put(x)
    with lw.options(target="generic"), pytest.raises(lw.ArgumentError, match="target is 'generic'"):
        lw.relu(on_device)
    with pytest.raises(lw.ArgumentError, match="another device"):
        lw.relu.prepare(on_device)(x)
    with pytest.raises(lw.ArgumentError, match=r"out\[0\] overlaps out\[1\]"):
        lw.jit(lambda x: (x + x, x * x))(on_device, out=(on_device, on_device))


def test_pyopencl_arrays_of_two_contexts_are_refused(opencl):
    import pyopencl as cl
    import pyopencl.array

    chip = cl.get_platforms()[0].get_devices()[0]
    queues = [cl.CommandQueue(cl.Context([chip])) for _ in range(2)]
    a, b = (pyopencl.array.to_device(queue, np.ones(4, np.float32)) for queue in queues)
    with pytest.raises(lw.ArgumentError, match="one device and one context"):
        lw.maximum(a, b)


def test_work_is_ordered_on_the_streams_of_torch_and_cupy(cuda):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    x, y = torch.zeros(1 << 20, device="cuda"), cupy.zeros(1 << 20, cupy.float32)
    add = lw.jit(lambda a, b: a + b)
    add(x, y), add(y, x), add(x, x), torch.cuda.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side), cupy.cuda.Stream(non_blocking=True):
        for value, first, second in [(1, x, x), (2, y, x), (3, x, y)]:
            torch.cuda._sleep(200_000_000)  # on any other stream the sum would come too early
            x.fill_(value)
            total = add(first, second)
            assert side.query() == (value != 1), "only a call on one stream returns at once"
            assert float(total.min()) == float(total.max()) == (2 if value == 1 else value)


def test_a_call_inside_a_graph_of_pytorchs(cuda):
    torch = pytest.importorskip("torch")
    x, weights = torch.ones(8, 8, device="cuda"), lw.constant(np.ones((8, 8), np.float32))
    function = lw.jit(lambda x, w, scale: lw.softmax(x @ w) * scale + np.sum(x))
    for _ in range(3):
        function(x, weights, 1.0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(x, weights, 8.0)
        with pytest.raises(lw.UnsupportedError, match="being captured"):
            function(x, np.ones((8, 8), np.float32), 8.0)
    x.fill_(2)
    graph.replay()
    np.testing.assert_allclose(result.cpu().numpy(), 129, rtol=1e-6)


def test_torch_bfloat16_gradients_and_other_producers(cuda):
    torch = pytest.importorskip("torch")
    a = torch.randn(300, 200, device="cuda", dtype=torch.bfloat16)
    result = lw.matmul(a, a.T, post=lw.relu)
    assert result.dtype is torch.bfloat16 and result.is_cuda
    expected = (a.double() @ a.double().T).relu().cpu().numpy()
    assert_close(result.float().cpu().numpy().astype(BF16), expected, BF16)
    with pytest.raises(lw.ArgumentError, match="requires a gradient"):
        lw.relu(a.clone().requires_grad_())

    class Producer:
        def __dlpack__(self, **options):
            return a.__dlpack__(**options)

        def __dlpack_device__(self):
            return a.__dlpack_device__()

    assert torch.equal(lw.relu(Producer(), out=torch.empty_like(a)), a.relu())
    with pytest.raises(lw.UnsupportedError, match="expected out="):
        lw.relu(Producer())


def test_more_than_two_to_the_32_elements(cuda):
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("this GPU has too little memory")
    x = torch.ones((1 << 32) + 17, dtype=torch.uint8, device="cuda")
    lw.saturating_add(x[1:], x[1:], out=x[1:])
    assert int(lw.sum(x)) == 2 * x.numel() - 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@needs_fork
def test_a_forked_child_gets_an_error(opencl):
    x = np.ones(4, np.float32)
    lw.relu(x)
    if (child := os.fork()) == 0:
        try:
            lw.relu(x)
        except lw.UnsupportedError as error:
            os._exit(0 if "forked" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
