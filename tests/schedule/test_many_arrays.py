"""A call with very many arrays, as an optimiser's step has."""

import sys

import numpy as np
import pytest

import lanewise as lw


def step(parameters, gradients):
    return [p - 0.5 * g for p, g in zip(parameters, gradients, strict=True)]


def arrays(count, start=0):
    return [np.full(3, start + i, np.float32) for i in range(count)]


def lines_run(count):
    """Of Python, for a first call and one in place. Unlike a time, it repeats."""
    parameters, gradients, lines = arrays(count), arrays(count), 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    compiled, before = lw.jit(step), sys.gettrace()
    sys.settrace(trace)
    try:
        compiled(parameters, gradients)
        compiled(parameters, gradients, out=tuple(parameters))
    finally:
        sys.settrace(before)
    return lines


def test_planning_grows_linearly():
    lines_run(90)  # compiles the kernel
    assert lines_run(400) < 4.5 * lines_run(100)


@pytest.mark.parametrize("count", [5, 100])
@pytest.mark.parametrize("outs", ["apart", "in place", "shifted", "gradients", "one of them"])
def test_outputs_that_overlap_inputs(count, outs):
    compiled = lw.jit(step)
    for is_prepared in (False, False, False, True):  # a guard serves the third call
        parameters, gradients = arrays(count), arrays(count, 7)
        out = {
            "apart": arrays(count),
            "in place": parameters,
            "shifted": parameters[1:] + parameters[:1],
            "gradients": gradients,
            "one of them": [parameters[-1], *arrays(count - 1)],
        }[outs]
        expected = step(parameters, gradients)
        if is_prepared:
            compiled.prepare(parameters, gradients, out=tuple(out)).run()
        else:
            compiled(parameters, gradients, out=tuple(out))
        np.testing.assert_array_equal(out, expected)


def test_outputs_that_overlap_each_other_are_refused():
    out = arrays(99)
    with pytest.raises(lw.ArgumentError, match=r"out\[4\] overlaps out\[99\]"):
        lw.jit(step)(arrays(100), arrays(100), out=(*out, out[4]))
