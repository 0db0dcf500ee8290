"""Each ONNX operator alone in a model, at a realistic size, beside ONNX Runtime.

python benchmarks/onnx_operators.py [--prepare] [--profile] [PATTERN]

PATTERN is a regular expression for the start of the cases' names, such as `[A-C]` or `Resize`. Each
row has the least of three medians of a whole call on all cores. The exit status is 1 if
an operator has no case, gives another result, or takes over twice ONNX Runtime's time.
"""

import argparse
import os
import re
import statistics
import sys
import time

import numpy as np
import onnx
import onnxruntime

import lanewise as lw
import onnx_contrib_cases  # noqa: F401
from lanewise.onnx.operators import OPERATORS
from onnx_operator_cases import ARRAYS, CASES

LIMIT, TURNS, TURN_SECONDS = 2.0, 3, 0.008
REST_SECONDS = 0.06  # for ONNX Runtime's idle threads to stop spinning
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


def contenders(node, opset, given):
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


def agree(ours, theirs, operator):
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    if re.search("Random|Bernoulli|Multinomial", operator):
        return True
    ours, theirs = ours.astype("f8"), theirs.astype("f8")
    step = 1 if re.search("Quantize|QLinear|QGemm", operator) else 0
    scale = np.abs(theirs).max(initial=0)
    return np.abs(ours - theirs).max(initial=0) <= max(2e-3 * scale, step, 1e-30)


def turn(run):
    samples, end = [], time.perf_counter() + TURN_SECONDS
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def measured(title, options):
    """Prints a row, and returns what is wrong with it, or None."""
    operator, *case = CASES[title]
    inputs, file, session = contenders(*case)
    model = lw.onnx.load(file)
    results, runs = model.run(inputs).values(), [lambda: model.run(inputs)]
    if session is not None:
        expected = session.run(None, inputs)  # on several threads, its ScatterND loses updates
        if not all(agree(*pair, operator) for pair in zip(results, expected, strict=True)):
            return "the results differ"
        session = session_of(file, len(os.sched_getaffinity(0)))
        runs.append(lambda: session.run(None, inputs))
    if options.prepare:
        return None
    time.sleep(REST_SECONDS)
    ours, *theirs = (1e6 * min(turn(run) for _ in range(TURNS)) for run in runs)
    peer = f"{theirs[0]:10.1f} us {ours / theirs[0]:6.2f}" if theirs else "   lacks it"
    print(f"{title:48}{ours:10.1f} us{peer}", flush=True)
    if options.profile:
        time.sleep(REST_SECONDS)
        for step in model.prepare(inputs).profile(5):
            print(f"{step.seconds * 1e6:58.1f} us  {step.title}")
    return f"{ours / theirs[0]:.1f} times as slow" if theirs and ours > LIMIT * theirs[0] else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--prepare", action="store_true", help="compile and compare, but not time")
    parser.add_argument("--profile", action="store_true", help="also time each of our steps")
    options = parser.parse_args()
    covered = {operator for operator, *_ in CASES.values()}
    faults = {operator: "it has no case" for operator in sorted(set(OPERATORS) - covered)}
    print(f"{'':48}{'Lanewise':>13}{'ONNX Runtime':>13}{'ratio':>7}")
    for title in sorted(filter(re.compile(options.pattern).match, CASES)):
        try:
            faults[title] = measured(title, options)
        except lw.Error as error:
            faults[title] = str(error)
    for title, fault in faults.items():
        if fault:
            print(f"{title}: {fault}")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
