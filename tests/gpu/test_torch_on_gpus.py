"""`torch.compile` on a GPU: for CUDA tensors, for fakes of those, and for CPU tensors on OpenCL."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.table import TABLE
from lanewise.runtime.gpu import discovery
from support.compiled_torch import assert_same, compiled, torch, traces  # noqa: F401
from support.gpu_checks import copies  # noqa: F401
from support.minilm import example  # noqa: F401

nn = torch.nn
pytestmark = [
    pytest.mark.filterwarnings("error::lanewise.PerformanceWarning"),
    pytest.mark.usefixtures("traces"),
]


@pytest.fixture
def place(hardware):
    """The tensors' device. CUDA tensors choose the target themselves."""
    is_cuda = hardware.name == "cuda"
    if is_cuda and not torch.cuda.is_available():
        pytest.skip("this PyTorch lacks CUDA")
    with lw.options(target="host") if is_cuda else nullcontext():
        yield "cuda" if is_cuda else "cpu"


def on_cpu(value):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, value)


def cnn():
    stem = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()
    middle = nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, 2, 1, groups=8)
    return nn.Sequential(*stem, *middle, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))


def test_a_cnn_trains_as_on_the_cpu(place):
    theirs, x = cnn(), torch.randn(2, 3, 12, 12)
    ours = copy.deepcopy(theirs).to(place)
    found = []
    for model, run, image in (ours, compiled(ours), x.to(place)), (theirs, theirs, x):
        (y := run(image)).square().sum().backward()
        found.append([y, *[p.grad for p in model.parameters()], *model.buffers()])
    assert {each.device.type for each in found[0]} == {place}
    assert_same(on_cpu(found[0]), found[1], 1e-4)


def test_minilm_agrees_with_the_cpu_and_its_weights_stay(hardware, place, example, copies):  # noqa: F811
    hf = pytest.importorskip("transformers")
    model = hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    inputs = example["tokenize"](example["SENTENCES"][::2])
    with torch.no_grad():
        expected = model(**{name: torch.tensor(x) for name, x in inputs.items()})[0]
        run = compiled(model.to(place), {"freeze": True})
        inputs = {name: torch.tensor(x, device=place) for name, x in inputs.items()}
        assert_same(on_cpu(run(**inputs)[0]), expected, 1e-4)
        made = copies(hardware.device)
        run(**inputs)
    assert not made["keep"] and sum(made["upload"]) < 4096
    assert sum(made["download"]) < (4096 if place == "cuda" else 1.2 * expected.nbytes)


def test_pytorch_runs_only_what_the_gpu_lacks(place, hardware, monkeypatch, copies):  # noqa: F811
    def function(x):
        return (x.sin() @ x).exp()

    monkeypatch.delitem(TABLE, ("matmul", "gpu"))
    x = torch.randn(40, 40) / 8
    with pytest.warns(lw.PerformanceWarning, match="leaves aten.mm.default to PyTorch"):
        assert_same(on_cpu(compiled(function)(x.to(place))), function(x))


def test_work_is_queued_on_the_current_stream(cuda):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch lacks CUDA")
    run, x = compiled(lambda x: x * 2), torch.zeros(1 << 20, device="cuda")
    run(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert run(x.fill_(3)).sum().item() == 6 << 20


class FakeCuda:
    """Fake CUDA tensors, with memory in the interpreter. PyTorch computes nothing on them."""

    def __init__(self, device):
        self.device, self._storages = device, {}

    def address(self, tensor):
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            self._storages[storage._cdata] = self.device.memory.allocate(storage.nbytes()), storage
        return self._storages[storage._cdata][0] + tensor.storage_offset() * tensor.itemsize

    def array(self, tensor):
        data = self.device.memory.bytes_at(self.address(tensor), tensor.nbytes)
        return np.ndarray(tensor.shape, np.float32, data, 0, [4 * n for n in tensor.stride()])

    def tensor(self, array):
        made = torch.empty(array.shape, device="cuda")
        self.array(made)[...] = array
        return made


@pytest.fixture
def fake(interpreter, monkeypatch):
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

    from lanewise.runtime.gpu.cuda_arrays import TORCH
    from lanewise.torch import piece

    made = FakeCuda(interpreter.device)
    monkeypatch.setattr(discovery, "device_openers", lambda engine: [lambda: interpreter.device])
    monkeypatch.setattr(piece, "_address", made.address)
    monkeypatch.setattr(FakeTensor, "data_ptr", lambda tensor: made.address(tensor))
    monkeypatch.setitem(vars(TORCH), "stream", lambda array: 7)
    with FakeTensorMode(), lw.options(target="host"), torch.no_grad():
        yield made


def test_cuda_tensors_are_used_in_place(fake, copies):  # noqa: F811
    x, w = np.random.default_rng(0).standard_normal((2, 6, 9), np.float32)
    tensors = fake.tensor(x), nn.Parameter(fake.tensor(w), requires_grad=False)
    run = compiled(lambda x, w: (x @ w.T).relu(), {"freeze": True})
    run(*tensors)
    made = copies(fake.device)
    y = run(*tensors)
    assert y.is_cuda and not any(made.values())
    np.testing.assert_allclose(fake.array(y), np.maximum(x @ w.T, 0), atol=1e-5)


def test_a_cuda_tensor_may_start_anywhere(fake):
    x, run = np.arange(9, dtype=np.float32), compiled(lambda x: x + 1)
    whole = fake.tensor(x)
    for start in (0, 1):
        y = run(whole.narrow(0, start, 8))
        np.testing.assert_array_equal(fake.array(y), x[start:][:8] + 1)


@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
def test_the_attentions_of_cuda_are_compiled(fake, kind):
    attend = getattr(torch.ops.aten, f"_scaled_dot_product_{kind}_attention")
    q, k, v, bias = np.random.default_rng(1).standard_normal((4, 1, 2, 8, 8), np.float32)
    others = () if kind == "flash" else (fake.tensor(bias), False)
    run = compiled(lambda *x: attend(*x, 0.0, True, scale=0.3)[0])
    y = run(*map(fake.tensor, (q, k, v)), *others)
    weights = np.tril(np.exp(0.3 * q @ k.swapaxes(2, 3) + bias * bool(others)))
    np.testing.assert_allclose(fake.array(y), weights / weights.sum(3)[..., None] @ v, atol=1e-5)


def test_what_is_left_to_pytorch_stays_on_its_device(fake):
    def function(x, host):
        return x.exp().digamma() + 1, host.cos()

    x = fake.tensor(np.ones((2, 3)))
    with pytest.warns(lw.PerformanceWarning, match="leaves aten.cos.default, aten.digamma.default"):
        y, host = compiled(function)(x, torch.empty(4))
    assert y.is_cuda and host.is_cpu and len(fake.device.launched) >= 2
