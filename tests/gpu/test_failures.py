"""Errors that kernels report, and arrays that stay on the device."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ops.checks import require
from lanewise.runtime.gpu.resident import Resident, to_device, zeros_on_device


def checked(x):
    require(x < 100, "an index is too large", is_of_index=True)
    y = x + x.max()
    require(y > 0, "y is not positive")
    return y


def test_the_first_failure_is_raised_and_the_next_call_is_clean(gpu):
    function = lw.jit(checked)
    for place in (np.asarray, to_device):
        with pytest.raises(lw.IndexRangeError, match="an index is too large"):
            function(place(np.array([-500, 100], np.int32)))
        with pytest.raises(lw.ArgumentError, match="y is not positive"):
            function(place(np.array([-5, 1], np.int32)))
        result = function(place(np.array([1, 2], np.int32)))
        assert (result if place is np.asarray else result.to_host()).tolist() == [3, 4]


def test_residents_stay_on_the_device(gpu):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    on_device, out = to_device(x), zeros_on_device((3, 3), np.float32)
    with lw.options(target="host"):
        result = lw.jit(lambda a, b: a[0] * 2 + b)([on_device[1, ::-1, 1:3]], x[0, :, :2])
        lw.relu(result, out=out[:, 1:])
    assert type(result) is Resident
    expected = x[1, ::-1, 1:3] * 2 + x[0, :, :2]
    np.testing.assert_array_equal(out.to_host(), np.pad(expected, [(0, 0), (1, 0)]))


def test_the_indices_of_an_empty_result_are_checked(gpu):
    x = np.zeros((5, 0), np.float32)
    assert lw.take(x, np.array([1, 2])).shape == (2, 0)
    with pytest.raises(lw.IndexRangeError, match="holds 5"):
        lw.take(x, np.array([1, 5]))
