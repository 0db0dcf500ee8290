import contextlib
import random

import numpy as np
import onnx
import pytest

import lanewise as lw
from support.onnx_models import assert_close, build, floats, load, reference
from support.systems import needs_links

INPUTS = {"x": floats(2, 40), "z": floats(2, 30)}


def layer():
    text = """g (float[n, 40] x, float[n, 30] z) => (float[n, 30] y) {
        p = MatMul(x, w)  s = Softmax<axis = 1>(p)  y = Add(s, z) }"""
    return build(text, w=floats(40, 30))


def save_with_external_data(folder, location="weights.bin"):
    """The weights go to weights.bin, whatever location the model then names."""
    folder.mkdir(exist_ok=True)
    model = layer()
    (weights,) = model.graph.initializer
    (folder / "weights.bin").write_bytes(bytes(100) + weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, location, 100, len(weights.raw_data))
    weights.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_weights_in_the_file_and_beside_it(tmp_path):
    onnx.save(layer(), tmp_path / "whole.onnx")
    for path in (str(tmp_path / "whole.onnx"), save_with_external_data(tmp_path)):
        assert_close(lw.onnx.load(path).run(INPUTS), reference(layer(), INPUTS))


@needs_links
def test_a_download_cache_of_links(tmp_path):
    save_with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    results = lw.onnx.load(tmp_path / "snapshot" / "model.onnx").run(INPUTS)
    assert_close(results, reference(layer(), INPUTS))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4", "i8", "u1", "u4", "u8", "bool"])
def test_tensors_in_typed_fields(dtype):
    values = np.array([[-3, 0, 1], [100, 7, -1]]).astype(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model = build("g () => (float[] y) { y = Identity(w) }")
    model.graph.output[0].type.tensor_type.elem_type = code
    model.graph.initializer.append(onnx.helper.make_tensor("w", code, values.shape, values))
    np.testing.assert_array_equal(load(model).run({})["y"], values, strict=True)


def test_external_data_missing_or_short(tmp_path):
    path = save_with_external_data(tmp_path)
    with pytest.raises(lw.onnx.ModelError, match="expected a path"):
        lw.onnx.load(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(bytes(200))
    with pytest.raises(lw.onnx.ModelError, match=r"'w' is truncated.*has 200 bytes.*4,900"):
        lw.onnx.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(lw.onnx.ModelError, match=r"'w' is missing.*weights\.bin"):
        lw.onnx.load(path)


@pytest.mark.parametrize("location", ["../other/weights.bin", "{other}/weights.bin", "link.bin"])
@needs_links
def test_external_data_outside_the_folder(tmp_path, location):
    other = save_with_external_data(tmp_path / "other").parent
    path = save_with_external_data(tmp_path / "model", location.format(other=other))
    (path.parent / "link.bin").symlink_to(other / "weights.bin")
    with pytest.raises(lw.onnx.ModelError, match="outside the model's folder"):
        lw.onnx.load(path)


def test_truncated_files(tmp_path):
    data, path = layer().SerializeToString(), tmp_path / "cut.onnx"
    for size in [*range(20), *range(20, len(data) - 40, 97)]:
        path.write_bytes(data[:size])
        with pytest.raises(lw.onnx.ModelError, match=r"cut\.onnx: the file is truncated"):
            lw.onnx.load(path)


def test_damaged_files_raise_only_our_errors():
    text = """g (float[n, 2] x) => (float[] y) {
        w = Constant<value = float[2, 2] {1, 2, 3, 4}>()  t = Transpose<perm = [1, 0]>(w)
        p = MatMul(x, t)  m = ReduceMean<axes = [-1]>(p)  d = Sub(p, m)  q = Pow(d, two)
        v = ReduceMean<axes = [-1]>(q)  e = Add(v, two)  s = Sqrt(e)  y = Div(d, s) }"""
    data, chance, refused = build(text, 13, two=2.0).SerializeToString(), random.Random(0), 0
    for _ in range(1500):
        changed = bytearray(data)
        changed[chance.randrange(len(data))] = chance.randrange(chance.choice([12, 256]))
        refused += 1
        with contextlib.suppress(lw.Error):
            lw.onnx.load(bytes(changed))
            refused -= 1
    assert refused > 100


def test_all_that_is_lacking_is_listed():
    model = build("""g (float[n] x, string[n] s) => (float[] y) {
        a = StringSplit(x)  b = StringSplit(a)  c = StringConcat(s, s)  d = com.example.Magic(c)
        e = Relu<power = 2>(d)  y = Cast<to = 17>(e) }""")
    with pytest.raises(lw.UnsupportedError) as caught:
        load(model)
    expected = [
        "StringSplit (2 nodes)",
        "StringConcat (1 node)",
        "com.example.Magic",
        "attribute power",
    ]
    for part in [*expected, "type string", "type float8e4m3fn"]:
        assert part in str(caught.value)


@pytest.mark.parametrize(("opset", "message"), [(1, "Pad of opset 1"), (99, "opset 99")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(lw.UnsupportedError, match=message):
        load(build("g (float[n] x) => (float[] y) { y = Pad<pads = [1, 1]>(x) }", opset))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(t)", "reads 't', which nothing before it defines"),
        ("y = Relu(t)  t = Neg(t)", "Neg node 't' depends on its own output"),
        ("t = Relu(x)", "nothing defines the output 'y'"),
        ("y = Relu(x)  y = Neg(x)", "already defined"),
        ("y = Add(x)", "lacks its input"),
        ("y = Relu(x, x)", "has 2 inputs; expected at most 1"),
    ],
)
def test_malformed_graphs(body, message):
    with pytest.raises(lw.onnx.ModelError, match=message):
        load(build(f"g (float[n] x) => (float[] y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"X": INPUTS["x"], "z": INPUTS["z"]}, lw.ArgumentError, r"no use for 'X'.*not given 'x'"),
        (INPUTS | {"x": floats(2, 41)}, lw.ShapeError, r"'x'.*\(2, 41\).*float32\[n, 40\]"),
        (INPUTS | {"x": floats(40)}, lw.ShapeError, r"'x' has the shape \(40,\)"),
        (INPUTS | {"z": floats(3, 30)}, lw.ShapeError, "'z'.*expected n to be 2, as it is in 'x'"),
        (INPUTS | {"x": np.ones((2, 40), "u1")}, lw.DTypeError, "'x'.*uint8; expected float32"),
        (INPUTS | {"x": "text"}, lw.DTypeError, "'x'"),
        ([INPUTS["x"]], lw.DTypeError, "expected a dict"),
    ],
)
def test_wrong_inputs(inputs, error, message):
    with pytest.raises(error, match=message):
        load(layer()).run(inputs)


def test_a_wrong_output_name():
    with pytest.raises(lw.ArgumentError, match=r"\['p'\]; expected a list of names among \['y'\]"):
        load(layer()).run(INPUTS, ["p"])


def test_an_error_inside_names_the_node():
    model = load(build("g (float[n] x) => (float[] y) { y = Reshape(x, shape) }", shape=[2, -1]))
    with pytest.raises(lw.ShapeError, match=r"Reshape node 'y', whose inputs are float32\[5\]"):
        model.run({"x": floats(5)})


def reverse(nodes):
    backwards = list(nodes)[::-1]
    del nodes[:]
    nodes.extend(backwards)


def test_nodes_in_any_order():
    model = build("""g (float[n] x, bool c) => (float[] y) {
        a = Neg(x)  b = local.twice(a)
        y = If(c)<then_branch = t () => (float[] u) { e = Exp(b)  u = Add(e, a) },
                  else_branch = f () => (float[] w) { w = Identity(b) }> }
        <domain: "local", opset_import: ["" : 18]> twice (p) => (r) {
            q = Abs(p)  r = Add(q, q) }""")
    inputs = {"x": floats(3), "c": np.array(True)}
    expected = reference(model, inputs)
    reverse(model.graph.node[2].attribute[0].g.node)
    reverse(model.functions[0].node)
    reverse(model.graph.node)
    assert_close(load(model).run(inputs), expected)


@pytest.mark.parametrize(("own", "outer"), [(11, None), (13, None), (11, 18), (18, 11)])
def test_a_function_with_its_own_opset(own, outer):
    """Before opset 13, Softmax takes all axes from the given one on. The model's opset wins."""
    model = build(
        f"""g (float[] x) => (float[] y) {{ y = local.f(x) }}
        <domain: "local", opset_import: ["" : {own}]> f (p) => (r) {{
            r = Softmax<axis = 0>(p) }}""",
        outer or 18,
    )
    if outer is None:
        del model.opset_import[0]
    x = floats(2, 3)
    expected = np.exp(x) / np.exp(x).sum(None if (outer or own) < 13 else 0)
    assert_close(load(model).run({"x": x}), {"y": expected})


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    model = build("g () => (float[] y) { c = Constant()  y = Add(w, c) }")
    parts = map(onnx.numpy_helper.from_array, (np.float32([3, 4]), np.array(indices)), "wi")
    sparse = onnx.helper.make_sparse_tensor(*parts, [2, 3])
    model.graph.sparse_initializer.append(sparse)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    assert load(model).run({})["y"].tolist() == [[0, 6, 0], [0, 0, 8]]
    model.graph.sparse_initializer[0].dims[0] = 1
    with pytest.raises(lw.onnx.ModelError, match="'w' has indices that do not fit"):
        load(model)


def test_what_tools_leave_behind():
    model = build(
        """g (float[n, 40] x, float[n, 30] z) => (float[] y) {
            w = Constant<value_float = 2.0>()  y = Add(z, w) }
        <domain: "local", opset_import: ["" : 18]> unused () => (r) {
            r = Constant<value = string[1] {"a"}>() }""",
        w=1.0,
    )
    model.graph.initializer.append(onnx.helper.make_tensor("labels", 8, [1], [b"cat"]))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("__origin", "layer 1"))
    assert_close(load(model).run(INPUTS), reference(model, INPUTS))


def hub_snapshot(cache, model_blobs, data_blobs, location="weights.bin"):
    folder = cache / "models--a--b" / "snapshots" / "123" / "onnx"
    folder.mkdir(parents=True)
    save_with_external_data(folder, location)
    for name, blobs in (("model.onnx", model_blobs), ("weights.bin", data_blobs)):
        (cache / blobs).mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to((folder / name).rename(cache / blobs / name))
    return folder / "model.onnx"


@pytest.mark.parametrize(
    "blobs",
    [
        ("blobs/ab", "blobs/cd"),
        ("models--a--b/blobs", "blobs/cd"),
        ("blobs/ab", "models--a--b/blobs"),
    ],
)
@needs_links
def test_links_into_two_folders_of_blobs(tmp_path, blobs):
    results = lw.onnx.load(hub_snapshot(tmp_path, *blobs)).run(INPUTS)
    assert_close(results, reference(layer(), INPUTS))


@pytest.mark.parametrize(
    ("data", "location"),
    [("blobs/ab", "../../../../blobs/ab/weights.bin"), ("../private", "weights.bin")],
)
@needs_links
def test_what_leaves_a_cache(tmp_path, data, location):
    with pytest.raises(lw.onnx.ModelError, match="outside the model's folder"):
        lw.onnx.load(hub_snapshot(tmp_path / "hub", "blobs/ab", data, location))
