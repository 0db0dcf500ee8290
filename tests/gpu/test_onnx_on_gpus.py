"""ONNX models on a GPU, by `load`, by ONNX Runtime's interface and by the command."""

import numpy as np
import onnx
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.cli.main import main
from lanewise.kernels.table import TABLE
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.resident import to_device
from support import gpu_tools
from support.gpu_checks import copies  # noqa: F401
from support.minilm import example  # noqa: F401
from support.onnx_models import assert_close, build, floats, reference

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
CNN = build(
    """g (float[n,3,12,12] x) => (float[n,5] y) {
        a = Conv<pads=[1,1,1,1]>(x, stem)
        b = BatchNormalization(a, gain, shift, mean, variance)
        c = Relu(b)
        d = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)
        e = Conv<group=8, pads=[1,1,1,1]>(d, depthwise)
        f = GlobalAveragePool(e)
        h = Flatten(f)
        y = MatMul(h, head)
    }""",
    stem=floats(8, 3, 3, 3),
    depthwise=floats(8, 1, 3, 3),
    head=floats(8, 5),
    variance=floats(8) ** 2 + 1,
    **{name: floats(8, seed=i) for i, name in enumerate(["gain", "shift", "mean"])},
)
LAYER = build(
    "g (float[n,4] x) => (float[n,3] y, float[n,3] z) { y = MatMul(x, w) z = Relu(y) }",
    w=floats(4, 3),
)
FEED = {"x": floats(2, 4)}


def test_minilm_agrees_with_the_cpu_and_stays_on_the_device(hardware, example, copies):  # noqa: F811
    path, inputs = example["paths"][0], example["tokenize"](example["SENTENCES"][::2])
    model = lw.onnx.load(path, target=hardware.name)
    assert_close(model.run(inputs), reference(path, inputs), 1e-4)
    made = copies(hardware.device)
    (result,) = model.run(inputs).values()
    assert sorted(made["upload"]) == sorted(array.nbytes for array in inputs.values())
    # Beside the result, only the records of indices that were out of range come back.
    assert not made["keep"] and 0 <= sum(made["download"]) - result.nbytes <= 128


def test_a_cnn_takes_device_arrays_without_a_copy(hardware, copies):  # noqa: F811
    model, x = lw.onnx.load(CNN, target=hardware.name), floats(2, 3, 12, 12)
    expected, inputs = reference(CNN, {"x": x}), {"x": to_device(x)}
    out = {"y": to_device(np.zeros((2, 5), np.float32))}
    assert_close({"y": model.run(inputs)["y"].to_host()}, expected, 1e-4)
    made = copies(hardware.device)
    assert model.run(inputs, out=out)["y"] is out["y"] and not any(made.values())
    assert_close({"y": out["y"].to_host()}, expected, 1e-4)


def test_some_outputs_go_to_the_device_and_wrong_arrays_are_named(interpreter):
    model, z = lw.onnx.load(LAYER), to_device(np.zeros((2, 3), np.float32))
    y = model.run(FEED, out={"z": z})["y"]
    assert_close({"y": y, "z": z.to_host()}, reference(LAYER, FEED))
    with pytest.raises(lw.DTypeError, match="'x' has the element type float64"):
        model.run({"x": to_device(np.zeros((2, 4)))})


@pytest.mark.parametrize("most", [3, 1000])
def test_warming_up_compiles_for_open_axes(interpreter, most):
    model = lw.onnx.load(LAYER, target="cuda")
    model.warm_up(n=(1, most))
    before = counters.compiled, counters.planned
    for rows in (1, 2, 3, min(most, 77)):
        feed = {"x": floats(rows, 4)}
        assert_close(model.run(feed), reference(LAYER, feed))
    assert counters.compiled == before[0] and (most > 3 or counters.planned == before[1])


def resnet50():
    """In f16 inside. A stage's later blocks are all alike, so it has only two of them."""
    lines, weights = ["h = Cast<to=10>(x)"], {"head": np.zeros((2048, 1000), np.float16)}

    def conv(source, inputs, outputs, taps=1, stride=1):
        name = f"c{len(weights)}"
        weights[f"{name}w"] = np.zeros((outputs, inputs, taps, taps), np.float16)
        weights[f"{name}b"] = np.zeros(outputs, np.float16)
        options = f"pads={[taps // 2] * 4}, strides={[stride] * 2}"
        lines.append(f"{name} = Conv<{options}>({source}, {name}w, {name}b)")
        return name

    def node(operator, *inputs):
        lines.append(f"{(name := f'n{len(lines)}')} = {operator}({', '.join(inputs)})")
        return name

    x, channels = node("Relu", conv("h", 3, 64, 7, 2)), 64
    x = node("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>", x)
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 2 if channels == 2 * width else 1
        y = node("Relu", conv(node("Relu", conv(x, channels, width)), width, width, 3, stride))
        x = x if channels == 4 * width else conv(x, channels, 4 * width, 1, stride)
        x, channels = node("Relu", node("Add", conv(y, width, 4 * width), x)), 4 * width
    x = node("MatMul", node("Flatten", node("GlobalAveragePool", x)), "head")
    ports = "(float[32,3,224,224] x) => (float[32,1000] y)"
    return build(f"g {ports} {{ {' '.join(lines)} y = Cast<to=1>({x}) }}", **weights)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_resnet_in_f16_is_a_step_for_each_layer_on_the_tensor_cores(architecture):
    model = lw.onnx.load(resnet50(), target=f"cuda+{architecture}")
    primitive = model.prepare({"x": np.zeros((32, 3, 224, 224), np.float32)})
    account = primitive.explain()
    assert account.startswith("33 fused steps") and "tiled" not in account
    assert account.count("first copied") == 1, "the image is, and no weights are"
    gpu_tools.assert_plan_assembles(primitive)


def test_minilm_in_f16_is_a_step_for_each_layer_on_the_tensor_cores(example):  # noqa: F811
    from onnxruntime.transformers.float16 import convert_float_to_float16

    halved = convert_float_to_float16(onnx.load(example["paths"][0]), disable_shape_infer=True)
    for architecture in ("sm_80", "sm_90"):
        model = lw.onnx.load(halved, target=f"cuda+{architecture}")
        primitive = model.prepare(dict.fromkeys(model.inputs, np.ones((32, 128), np.int64)))
        account = primitive.explain()
        assert int(account.split()[0]) <= 46 and "tiled" not in account and "copied" not in account
        gpu_tools.assert_plan_assembles(primitive)


def test_shapes_may_depend_on_data_and_on_inputs_that_lie_on_the_device(interpreter):
    model = build("""g (float[6] x, int64[2] shape) => (int64[2,n] y) {
        a = Reshape(x, shape)
        b = Relu(a)
        y = NonZero(b)
    }""")
    feed = {"x": floats(6), "shape": np.array([2, 3])}
    y = lw.onnx.load(model).run({name: to_device(x) for name, x in feed.items()})["y"]
    np.testing.assert_array_equal(y.to_host(), reference(model, feed)["y"])


def test_what_a_gpu_lacks_is_refused_by_its_node(interpreter, monkeypatch):
    monkeypatch.delitem(TABLE, ("matmul", "gpu"))
    with pytest.raises(lw.UnsupportedError, match=r"in .*MatMul.*: matmul does not run on a GPU"):
        lw.onnx.load(LAYER).run(FEED)


@pytest.fixture
def provider(interpreter, monkeypatch):
    """The interpreter as the machine's GPU, with no target chosen."""
    monkeypatch.setattr(discovery, "device_openers", lambda engine: [lambda: interpreter.device])
    with lw.options(target="host"):
        yield interpreter.device


def test_a_session_runs_on_the_cuda_provider(provider):
    ort, expected = lw.onnx, reference(LAYER, FEED)
    assert (ort.get_available_providers(), ort.get_device()) == ([CUDA, CPU], "GPU")
    session = ort.InferenceSession(LAYER, providers=[(CUDA, {"device_id": 0}), CPU])
    provider.launched.clear()
    assert_close(dict(zip("yz", session.run(None, FEED), strict=True)), expected)
    assert session.get_providers() == [CUDA, CPU] and provider.launched

    x, binding = ort.OrtValue.ortvalue_from_numpy(0 * FEED["x"], "cuda", 0), session.io_binding()
    x.update_inplace(FEED["x"])
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y", "cuda")
    binding.bind_output("z")
    for providers in ([CUDA], [CPU, CUDA]):
        session.set_providers(providers)
        provider.launched.clear()
        session.run_with_iobinding(binding)
        assert bool(provider.launched) == (providers[0] == CUDA)
        assert [each.device_name() for each in binding.get_outputs()] == ["cuda", "cpu"]
        assert_close(dict(zip("yz", binding.copy_outputs_to_cpu(), strict=True)), expected)


def test_a_session_finds_a_real_gpu(cuda):
    with lw.options(target="host"):
        session, feed = lw.onnx.InferenceSession(CNN, None, [CUDA]), {"x": floats(2, 3, 12, 12)}
        assert_close({"y": session.run(None, feed)[0]}, reference(CNN, feed), 1e-4)
    assert session.get_providers() == [CUDA, CPU]


def test_a_session_says_when_the_cpu_takes_over(provider, monkeypatch):
    with pytest.warns(UserWarning, match="since device_id is 1"):
        session = lw.onnx.InferenceSession(LAYER, None, [CUDA], [{"device_id": 1}])
    assert session.get_providers() == [CPU]
    monkeypatch.delitem(TABLE, ("matmul", "gpu"))
    session, options = lw.onnx.InferenceSession(LAYER, None, [CUDA]), lw.onnx.SessionOptions()
    with pytest.warns(lw.FallbackWarning, match="runs this model from now on: in .*MatMul"):
        assert_close(dict(zip("yz", session.run(None, FEED), strict=True)), reference(LAYER, FEED))
    assert session.get_providers() == [CPU]
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(lw.UnsupportedError, match="MatMul"):
        lw.onnx.InferenceSession(LAYER, options, [CUDA]).run(None, FEED)


def test_the_command_takes_a_gpu(provider, tmp_path):
    model, feed, results = (str(tmp_path / name) for name in ("m.onnx", "in.npz", "out.npz"))
    (tmp_path / "m.onnx").write_bytes(LAYER.SerializeToString())
    np.savez(feed, **FEED)
    assert main(["run", model, feed, "--target", "cuda", "-o", results]) == 0
    assert provider.launched
    assert_close(dict(np.load(results)), reference(LAYER, FEED))
