"""The onnx package's node tests, run from the installed package.

`python -m support.onnx_cases [WORD...]`, in tests/, runs all of them and counts the outcomes.
"""

import functools
import importlib
import pkgutil
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
import onnx.backend.test.case.node as generators

import lanewise as lw
from lanewise.onnx.operators import OPERATORS
from support.onnx_models import reference, with_open_sizes

LISTED = sorted(name for name in OPERATORS if "." not in name)  # of the default domain
_TYPES_LEFT_OUT = re.compile(r"the element type \w+|inputs or outputs that are sequences")
_RANDOM = re.compile("test_(training_dropout|bernoulli|random|multinomial)")
# This one counts what hangs over the padding. ONNX Runtime and PyTorch, which exported models
# follow, do not, and neither do we.
_DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def _plain(name):
    return name.replace("_", "").lower()


@functools.cache
def _all_cases():
    """Importing a generator's module computes its cases, so only those of our operators load."""
    wanted = {_plain(name) for name in LISTED} | {"rangeop"}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(generators.__path__):
            if _plain(module.name) in wanted:
                importlib.import_module(f"{generators.__name__}.{module.name}")
    return generators._NodeTestCases


def cases_of(operator):
    nodes = ((case, case.model.graph.node) for case in _all_cases() if "_expanded" not in case.name)
    return [case for case, (*_, last) in nodes if last.op_type == operator]


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def run_case(case):
    """Returns why the case is left out, or None if it passes."""
    graph, ((inputs, expected),) = case.model.graph, case.data_sets
    try:
        model = lw.onnx.load(case.model.SerializeToString())
    except lw.UnsupportedError as error:
        found = _TYPES_LEFT_OUT.search(str(error))
        if found is None:
            raise
        return found.group()
    feed = {port.name: _array(value) for port, value in zip(graph.input, inputs, strict=True)}
    results = model.run(feed)
    if _RANDOM.match(case.name) and feed.get("r") != 0:
        kinds = [(x.dtype, x.shape) for x in map(_array, expected)]
        assert [(x.dtype, x.shape) for x in results.values()] == kinds, case.name
        return "random"  # the expected numbers are those of NumPy's generator
    opened = lw.onnx.load(with_open_sizes(case.model).SerializeToString())
    for name, bound in opened.run(feed).items():
        alone = results[name]
        assert (bound.shape, bound.tobytes()) == (alone.shape, alone.tobytes()), "run-time sizes"
    if case.name == _DISPUTED:
        np.testing.assert_allclose(results["y"], reference(case.model, feed)["y"], atol=1e-6)
        return "the expected values differ from ONNX Runtime's, and ours agree with those"
    for port, wanted in zip(graph.output, map(_array, expected), strict=True):
        got, title = results[port.name], f"{case.name}: {port.name}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), title
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(got, wanted, title)
            continue
        # The onnx package's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
        # These expect the rounding error of NumPy's f32 transform, 2e-7, where the true value is 0.
        atol = 1e-6 if case.name.startswith("test_dft_inverse") else case.atol
        np.testing.assert_allclose(
            got.astype(np.float64), wanted.astype(np.float64), rtol, atol, err_msg=title
        )
    return None


def main(words):
    cases = [case for name in LISTED for case in cases_of(name)]
    outcomes = Counter()
    for case in (c for c in cases if not words or any(word in c.name for word in words)):
        try:
            reason = run_case(case)
            outcomes["passed" if reason is None else f"left out: {reason}"] += 1
        except (AssertionError, lw.Error) as error:
            outcomes["failed"] += 1
            print(case.name, type(error).__name__, " ".join(str(error).split())[:400])
    print(f"{outcomes.total()} node tests for {len(LISTED)} operators, onnx {onnx.__version__}")
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
