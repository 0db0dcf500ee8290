"""NumPy's functions that are decompositions give NumPy's shapes, types, values and errors."""

import ast
import warnings

import numpy as np
import pytest

import lanewise as lw
from support.numpy_calls import CALLS, arrays, changed, function_of, put, windows

DTYPES = ["f8", "f4", "f2", "i8", "i1", "u1", "?"]
NAMES = [f"{i}-{line.partition('(')[0]}" for i, line in enumerate(CALLS)]
each_line = pytest.mark.parametrize("line", CALLS, ids=NAMES)


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.filterwarnings("ignore", "Mean of|Degrees of|All-NaN", RuntimeWarning)
        yield


def leaves(value):
    is_nested = type(value) in (list, tuple)
    return [leaf for each in value for leaf in leaves(each)] if is_nested else [value]


def types_of(results):
    typed = [x if hasattr(x, "dtype") else np.asarray(x) for x in leaves(results)]
    return [(x.shape, x.dtype) for x in typed]


def traced_types(function, arguments):
    """Nothing is compiled."""

    class Traced(Exception):
        pass

    def stopped(*arguments):
        raise Traced(types_of(function(*arguments)))

    with pytest.raises(Traced) as caught:
        lw.jit(stopped)(*arguments)
    return caught.value.args[0]


def calls_in(line):
    return [ast.unparse(call) for call in ast.parse(line).body[0].value.elts]


def runs_in_numpy(call, made):
    names, function = function_of(call)
    try:
        function(*map(made.get, names))
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def check_values(calls, *inputs, dynamic=False):
    names, function = function_of(", ".join(calls) + ",")
    compiled = lw.jit(lambda *arguments: leaves(function(*arguments)), dynamic=dynamic)
    for made in inputs:
        arguments = [made[name] for name in names]
        found = iter(compiled(*arguments))
        for call, results in zip(calls, function(*arguments), strict=True):
            for expected in map(np.asarray, leaves(results)):
                bound = 1e-5 if expected.dtype in ("f4", "c8") else 1e-13
                np.testing.assert_allclose(next(found), expected, bound, bound, True, call, strict=True)


@each_line
def test_shapes_and_types(line):
    for call in calls_in(line):
        names, function = function_of(call)
        accepted = [dtype for dtype in DTYPES if runs_in_numpy(call, arrays(dtype))]
        assert accepted, call
        for dtype in DTYPES:
            arguments = [arrays(dtype)[name] for name in names]
            if dtype in accepted:
                expected = types_of(function(*arguments))
                assert traced_types(function, arguments) == expected, (call, dtype)
            else:
                with pytest.raises(lw.Error):
                    traced_types(function, arguments)


@each_line
def test_values(line):
    """In f64 where NumPy takes that, and otherwise in integers."""
    calls, floats = calls_in(line), arrays("f8")
    of_floats = [call for call in calls if runs_in_numpy(call, floats)]
    of_integers = [call for call in calls if call not in of_floats]
    for some, made in (of_floats, floats), (of_integers, arrays("i2")):
        if some:
            check_values(some, made)
