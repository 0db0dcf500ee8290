"""Sessions, custom operators, sources, conversions, `out`, pickles, and errors at run time."""

import copy
import io
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import lanewise as lw
from lanewise.onnx.operators import table
from support.onnx_models import assert_close, build, floats, reference

X, IDS = floats(3, 40), np.array([4, 0, 2])
FEED = {"x": X, "ids": IDS}


def two_outputs():
    model = build(
        """net (float[n, 40] x, int64[n] ids) => (float[n, 30] y, float[n, 30] z) {
            rows = Gather(table, ids)
            p = MatMul(x, w)
            s = Sigmoid(p)
            y = Mul(p, s)
            z = Add(rows, y)
        }""",
        w=floats(40, 30),
        table=floats(5, 30),
    )
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    model.producer_name, model.doc_string, model.model_version = "maker", "what it does", 7
    model.domain, model.graph.doc_string = "org.example", "its graph"
    model.graph.node[0].name = "embedding"
    return model


MODEL = two_outputs()
EXPECTED = reference(MODEL, FEED)


def script(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = 1, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.execution_mode, options.log_severity_level = ort.ExecutionMode.ORT_SEQUENTIAL, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert "CPUExecutionProvider" in ort.get_available_providers() and ort.__version__
    session = ort.InferenceSession(
        MODEL.SerializeToString(),
        sess_options=options,
        providers=["CPUExecutionProvider"],
        provider_options=[{}],
    )
    meta = session.get_modelmeta()
    facts = [(x.name, x.shape, x.type) for x in session.get_inputs() + session.get_outputs()]
    facts += [meta.custom_metadata_map, meta.producer_name, meta.version, meta.graph_name]
    facts += [meta.description, meta.domain, meta.graph_description]
    assert ort.get_device() == (
        "GPU" if "CUDAExecutionProvider" in ort.get_available_providers() else "CPU"
    )
    facts += [session.get_providers(), session.get_session_options().intra_op_num_threads]
    arrays = session.run(None, FEED) + session.run(["z", "y"], FEED, ort.RunOptions())
    arrays += session.run([], {"x": X.tolist(), "ids": ort.OrtValue.ortvalue_from_numpy(IDS)})
    arrays += session.run(output_names=["z"], input_feed=FEED, run_options=None)

    binding, place = session.io_binding(), np.zeros((3, 30), np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_input("ids", ort.OrtValue.ortvalue_from_numpy(IDS))
    binding.bind_output("y")
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(place))
    session.run_with_iobinding(binding)
    return facts, dict(enumerate([*arrays, *binding.copy_outputs_to_cpu(), place]))


def test_a_script_changes_only_its_import():
    (our_facts, ours), (their_facts, theirs) = script(lw.onnx), script(onnxruntime)
    assert our_facts == their_facts
    assert_close(ours, theirs)


def test_a_session_gives_c_order_and_warns_of_what_it_ignores():
    text = "g (float[1,3,5,5] x) => (float[1,4,5,5] y) { y = Conv(x, w) }"
    model = build(text, w=floats(4, 3, 1, 1))
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = lw.onnx.InferenceSession(
            model, providers=[("CUDAExecutionProvider", {"device_id": 99})]
        )
    assert session.run(None, {"x": floats(1, 3, 5, 5)})[0].flags.c_contiguous
    with pytest.raises(AttributeError):
        lw.onnx.SessionOptions().intra_op_threads = 1


def test_sources(tmp_path):
    data, path = MODEL.SerializeToString(), tmp_path / "m.onnx"
    onnx.save(two_outputs(), path, save_as_external_data=True, size_threshold=0)
    shifted = io.BytesIO(b"head" + data)
    shifted.seek(4)
    with path.open("rb") as file:
        models = [lw.onnx.load(source) for source in (MODEL, file, shifted, bytearray(data))]
    for model in [*models, lw.onnx.load(path=path)]:
        assert_close(model.run(FEED), EXPECTED)
        assert model.metadata == {"labels": "cat, dog"}
    with path.open() as text, pytest.raises(lw.DTypeError, match="'rb'"):
        lw.onnx.load(text)


@pytest.fixture
def operators():
    before = dict(table.OPERATORS)
    yield lw.onnx.operator
    table.OPERATORS.clear()
    table.OPERATORS.update(before)
    table.CUSTOM_NAMES.clear()


def test_nodes_whose_tensor_attributes_differ_only_in_shape_are_not_merged(operators):
    operators("Shift", "local")(lambda x, *, by: x + by)
    source = build(
        """g (float[2, 2] x) => (float[2, 2] y) {
            a = local.Shift <by = float[1, 2] {1, 2}> (x)
            b = local.Shift <by = float[2, 1] {1, 2}> (x)
            y = Sub(a, b)
        }"""
    )
    y = lw.onnx.load(source).run({"x": np.zeros((2, 2), np.float32)})["y"]
    assert y.tolist() == [[0, 1], [-1, 0]]


def test_options_hold_for_one_model(operators):
    seen = []

    @operators("Look", "local")
    def look(x):
        with lw.options() as options:
            seen.append((options.threads, options.precision))
        return x + 1

    source = build("g (float[3,40] x) => (float[3,40] y) { y = local.Look(x) }")
    model = lw.onnx.load(source, threads=3)
    with lw.options(threads=1, precision="high"):
        model.run({"x": X})
        assert set(seen) == {(3, "high")}
        lw.onnx.load(source).run({"x": X})
    assert seen[-1] == (1, "high")
    with pytest.raises(lw.ArgumentError, match="thread is no option"):
        lw.onnx.load(source, thread=1)
    with pytest.raises(lw.ArgumentError, match="threads is 0"):
        lw.onnx.load(source, threads=0)


def test_custom_operators(operators):
    source = build(
        """g (float[n, 40] x) => (float[n, 40] y, float[n] z) {
            c, unused = local.Mix <gain = 1.0, to = 8> (w)
            y, z = local.Mix <gain = 2.5> (x, "", c)
        }""",
        w=floats(40),
    )
    with pytest.raises(lw.UnsupportedError, match=r"local.Mix \(2 nodes\).*onnx.operator"):
        lw.onnx.load(source)

    @operators("Mix", domain="local")
    def mix(x, skipped=None, shift=0, *, gain, **others):
        assert skipped is None
        return [np.tanh(x) * gain + shift, x.sum(-1)]

    model = lw.onnx.load(source)
    for x in (X, floats(5, 40)):
        y = np.tanh(x) * np.float32(2.5) + np.tanh(floats(40))
        assert_close(model.run({"x": x}), {"y": y, "z": x.sum(-1)})
    pickled = pickle.dumps(model)
    del table.OPERATORS["custom.local.Mix"]
    with pytest.raises(lw.UnsupportedError, match=r"Mix.*onnx.operator"):
        pickle.loads(pickled)


def test_a_custom_operator_reads_constant_integers(operators):
    operators("Roll", "local")(lambda x, shift, axes: np.roll(x, int(shift), axes.tolist()))
    text = "g (float[n, 40] x) => (float[n, 40] y) { y = local.Roll(x, shift, axes) }"
    model = lw.onnx.load(build(text, shift=7, axes=[1]))
    assert_close(model.run({"x": X}), {"y": np.roll(X, 7, 1)}, 0)


def test_a_replaced_operator_is_not_rewritten(operators):
    operators("Sigmoid")(lambda x: x * 0 + 2)
    assert_close(lw.onnx.load(MODEL).run(FEED, ["y"]), {"y": X @ floats(40, 30) * 2})


@pytest.mark.parametrize("names", ["y", "z", "zy"])
def test_out(names):
    model = lw.onnx.load(MODEL)
    for _ in range(4):
        out = {name: np.zeros((30, 3), np.float32).T for name in names}
        results = model.run(FEED, out=out)
        assert_close(results, EXPECTED)
        assert all(results[name] is out[name] for name in names)
    with pytest.raises(lw.ShapeError, match=rf"out\['{names[0]}'\] has the shape \(3, 31\)"):
        model.run(FEED, out=out | {names[0]: np.zeros((3, 31), np.float32)})
    with pytest.raises(lw.DTypeError, match=rf"out\['{names[0]}'\] has the element type float64"):
        model.run(FEED, out=out | {names[0]: np.zeros((3, 30))})
    with pytest.raises(lw.ArgumentError, match="out has the key 'w'"):
        model.run(FEED, out=out | {"w": X})


def test_pickles_and_copies_need_no_file(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    model = lw.onnx.load(tmp_path / "m.onnx", threads=1)
    (tmp_path / "m.onnx").unlink()
    results = model.run(FEED)  # which packs the weights
    for other in (pickle.loads(pickle.dumps(model)), copy.copy(model), copy.deepcopy(model)):
        assert_close(other.run(FEED), results, 0)
        assert (other.inputs, other.metadata) == (model.inputs, model.metadata)


def test_block_quantised_weights_are_pickled():
    text = """g (float[n, 64] x) => (float[n, 16] y) {
        y = com.microsoft.MatMulNBits <K = 64, N = 16, bits = 4, block_size = 32> (x, b, s)
    }"""
    b = np.random.default_rng(0).integers(0, 256, (16, 2, 16), np.uint8)
    model, feed = lw.onnx.load(build(text, b=b, s=floats(32))), {"x": floats(3, 64)}
    assert_close(pickle.loads(pickle.dumps(model)).run(feed), model.run(feed), 0)


@pytest.mark.parametrize(
    "feed",
    [
        {"x": X.astype(np.float64), "ids": IDS.astype(np.int32)},
        {"x": X.astype(">f8"), "ids": IDS.astype(np.uint8)},
        {"x": X.tolist(), "ids": (4, 0, 2)},
    ],
)
def test_other_widths_are_converted(feed):
    model = lw.onnx.load(MODEL)
    for each in (FEED, FEED, FEED, feed, feed, feed):
        assert_close(model.run(each), EXPECTED)


def test_a_converted_tensor_gives_tensors():
    torch = pytest.importorskip("torch")
    y = lw.onnx.load(MODEL).run({"x": torch.from_numpy(X).double(), "ids": [4, 0, 2]})["y"]
    assert_close({"y": y.numpy()}, {"y": EXPECTED["y"]})


@pytest.mark.parametrize(
    ("kind", "value", "error", "message"),
    [
        ("float", np.array([np.inf, -1e39]), lw.ArgumentError, "holds -1e\\+39"),
        ("float16", [70000], lw.ArgumentError, "holds 70000"),
        ("float", [10**400], lw.ArgumentError, "vast"),
        ("int32", np.array([1, 2**31]), lw.ArgumentError, "holds 2147483648.*int32"),
        ("uint8", [3, -1], lw.ArgumentError, "holds -1"),
        ("int64", [2**70], lw.ArgumentError, "fit int64"),
        ("int64", [1.5], lw.DTypeError, "float64; expected int64"),
        ("bool", [2], lw.DTypeError, "int64; expected bool"),
        ("float", np.ones(2, np.uint8), lw.DTypeError, "uint8; expected float32"),
        ("float", [[1], [1, 2]], lw.ShapeError, "ragged"),
        ("float", [None], lw.DTypeError, "objects"),
    ],
)
def test_what_does_not_fit_is_refused(kind, value, error, message):
    model = lw.onnx.load(build(f"g ({kind}[n] x) => ({kind}[n] y) {{ y = Identity(x) }}"))
    with pytest.raises(error, match=f"the input 'x' .*{message}"):
        model.run({"x": value})


def test_infinities_and_nans_fit():
    model = lw.onnx.load(build("g (float[n] x) => (float[n] y) { y = Identity(x) }"))
    x = np.array([np.inf, np.nan, 1e-60])
    np.testing.assert_array_equal(model.run({"x": x})["y"], [np.inf, np.nan, 0])


def test_a_bad_index_names_its_node_and_input():
    names = "abcde"
    ports = ", ".join(f"int64[n] {name}" for name in names)
    rows = " ".join(f"{name}_rows = Gather(table, {name})" for name in names)
    total = f"y = Sum({', '.join(f'{name}_rows' for name in names)})"
    source = build(f"g ({ports}) => (float[n, 3] y) {{ {rows} {total} }}", table=floats(5, 3))
    model, good = lw.onnx.load(source), dict.fromkeys(names, IDS)
    for name in names:
        for _ in range(3):
            assert_close(model.run(good), reference(source, good))
        with pytest.raises(lw.IndexRangeError, match=f"Gather node '{name}_rows'.*'{name}': .*5"):
            model.run(good | {name: IDS + 1})
