"""Small ONNX models written as text, and ONNX Runtime as their reference."""

import numpy as np
import onnx
import onnxruntime

import lanewise as lw


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def build(text, opset=18, **constants):
    """Python's floats become f32 constants, and its integers and lists int64."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n'
    model = onnx.parser.parse_model(header + text)
    for name, value in constants.items():
        array = np.asarray(value, np.float32 if type(value) is float else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def with_open_sizes(model):
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    for port in opened.graph.input:
        for size in port.type.tensor_type.shape.dim:
            size.Clear()
    return opened


def load(model):
    return lw.onnx.load(model.SerializeToString())


def reference(source, inputs):
    """`source` is a path or a ModelProto. ONNX Runtime runs its nodes as they stand."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    given = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    session = onnxruntime.InferenceSession(given, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_close(results, expected, tolerance=1e-5):
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        assert (results[name].dtype, results[name].shape) == (wanted.dtype, wanted.shape), name
        limit = tolerance * float(np.abs(wanted).max(initial=0)) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(results[name], wanted, rtol=0, atol=limit, err_msg=name)


def checked_steps(model, tolerance=1e-5, **inputs):
    """Compares the model with the reference, and returns the titles of its fused steps."""
    primitive = load(model).prepare(inputs)
    assert_close(primitive.run(), reference(model, inputs), tolerance)
    return [stage.title for stage in primitive.profile(1)]


def kinds(steps):
    return [title.split()[0] for title in steps]


def results_both_ways(body, opset=23, **arrays):
    """`y` with the arrays as inputs, and with them as constants, which are folded at load."""
    ports = ", ".join(f"float[] {name}" for name in arrays)
    fed = build(f"g ({ports}) => (float[] y) {{ {body} }}", opset)
    for port in fed.graph.input:
        code = onnx.helper.np_dtype_to_tensor_dtype(arrays[port.name].dtype)
        port.type.tensor_type.elem_type = code
    folded = build(f"g () => (float[] y) {{ {body} }}", opset, **arrays)
    return load(fed).run(arrays)["y"], load(folded).run({})["y"]


def assert_gives(body, expected, opset=23, **arrays):
    for result in results_both_ways(body, opset, **arrays):
        np.testing.assert_array_equal(result, expected, strict=True)
