"""Each ONNX operator alone in a model, at a realistic size, beside ONNX Runtime."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime

import lanewise as lw
from benchmarks.runner.cases import Contenders, Race, Tolerance, Trial, threads
from benchmarks.workloads import onnx_contrib  # noqa: F401
from benchmarks.workloads.onnx_operators import ARRAYS, CASES

OPSETS = range(onnx.defs.onnx_opset_version(), 16, -1)


def operands(node, given):
    """The inputs and the constants that a node's text names."""
    rng, inputs, constants = np.random.default_rng(0), {}, {}
    known = ARRAYS | given
    for name in dict.fromkeys(re.findall(r"\w+", " ".join(re.findall(r"\((.*?)\)", node)))):
        if callable(known.get(name)):
            inputs[name] = known[name](rng)
        elif name in known:
            constants[name] = np.asarray(known[name])
    return inputs, constants


def model_of(node, opset, inputs, constants):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} g () => () {{ {node} }}")
    graph = model.graph
    for name, x in inputs.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in graph.node[-1].output if name)
    return model.SerializeToString()


def session_of(model, threads):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options)


def _model(node, opset, given):
    """The inputs, the model, and a session on one thread; None if no opset gives one."""
    inputs, constants = operands(node, given)
    for version in [opset] if opset else OPSETS:
        model = model_of(node, version, inputs, constants)
        try:
            session = session_of(model, 1)
        except Exception:  # its errors have no common class
            continue
        return inputs, model, session
    return inputs, model_of(node, opset or OPSETS[0], inputs, constants), None


def _contenders(title: str) -> Contenders:
    inputs, file, session = _model(*CASES[title][1:])

    def ours() -> Trial:
        model = lw.onnx.load(file)
        return Trial(partial(model.run, inputs), lambda: list(model.run(inputs).values()))

    def theirs() -> Trial:
        if session is None:
            raise NotImplementedError("it lacks this operator")
        # On several threads, its ScatterND loses updates.
        run = partial(session_of(file, threads()).run, None, inputs)
        return Trial(run, partial(session.run, None, inputs))

    return {"lanewise": ours, "onnxruntime": theirs}


def races() -> Iterator[Race]:
    for title, (operator, *_) in sorted(CASES.items()):
        is_random = re.search("Random|Bernoulli|Multinomial", operator)
        step = 1 if re.search("Quantize|QLinear|QGemm", operator) else 0
        tolerance = Tolerance(2e-3, step, outliers=bool(is_random), same_types=True)
        yield Race(title, partial(_contenders, title), tolerance)
