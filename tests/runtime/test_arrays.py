"""Taking in other libraries' arrays."""

import array
import ctypes
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.runtime.memory.arrays import as_ndarray, is_array, is_on_device, result_converter


class Foreign:
    """An array of a library that speaks only DLPack."""

    def __init__(self, source, device=(1, 0)):
        self.source, self._device = source, device

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Foreign)


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("wrap", [Foreign, OldForeign, memoryview, lambda x: x.view(np.recarray)])
def test_memory_is_shared_and_strides_are_kept(wrap):
    source = np.arange(24, dtype=np.float32).reshape(4, 6)[::2, 1::2].T
    foreign = wrap(source)
    taken = as_ndarray(foreign, "x")
    assert is_array(foreign) and type(taken) is np.ndarray
    assert (taken.ctypes.data, taken.strides) == (source.ctypes.data, source.strides)
    np.testing.assert_array_equal(taken, source, strict=True)


def test_buffers_of_the_standard_library():
    numbers = array.array("d", [1, 2])
    as_ndarray(numbers, "x")[0] = 5
    assert numbers[0] == 5
    assert as_ndarray((ctypes.c_int16 * 2)(3, 4), "x").tolist() == [3, 4]
    assert not as_ndarray(b"ab", "x").flags.writeable
    assert result_converter(numbers) is None


@pytest.mark.parametrize("value", [None, "text", [1.0], {}, 2.0])
def test_what_is_no_array_is_refused(value):
    assert not is_array(value)
    with pytest.raises(DTypeError, match=f"bias is a {type(value).__name__}; expected an array"):
        as_ndarray(value, "bias")


def test_masked_and_device_arrays_are_refused():
    with pytest.raises(DTypeError, match="a is a masked array"):
        as_ndarray(np.ma.masked_array([1.0], mask=[True]), "a")
    on_gpu = Foreign(np.ones(1), device=(2, 1))
    assert is_on_device(on_gpu)
    with pytest.raises(ArgumentError, match="b is on the device CUDA:1"):
        as_ndarray(on_gpu, "b")


def test_a_result_goes_back_through_the_array_s_namespace():
    result = np.ones(3)
    assert result_converter(Foreign(np.zeros(1)))(result).source is result


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int8", "bool"])
def test_tensors_pass_both_ways_without_a_copy(torch, name):
    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, name)).T
    taken = as_ndarray(tensor, "x")
    assert taken.dtype.name == name and taken.tolist() == tensor.tolist()
    back = result_converter(tensor)(taken)
    assert back.data_ptr() == tensor.data_ptr() and back.dtype == tensor.dtype
    assert torch.equal(back, tensor)


@pytest.mark.parametrize("wrap", [Foreign, OldForeign])
def test_bfloat16_passes_through_dlpack(torch, wrap):
    tensor = torch.tensor([1.5, -3.0], dtype=torch.bfloat16)
    taken = as_ndarray(wrap(tensor), "x")
    assert taken.dtype == ml_dtypes.bfloat16 and taken.tolist() == [1.5, -3.0]
    back = torch.from_dlpack(result_converter(wrap(tensor))(taken))
    assert back.data_ptr() == tensor.data_ptr() and torch.equal(back, tensor)


def test_tensors_that_cannot_be_read_are_refused(torch):
    with pytest.raises(ArgumentError, match=r"w is a tensor that requires a gradient.*w\.detach"):
        as_ndarray(torch.ones(2, requires_grad=True), "w")
    with pytest.raises(ArgumentError, match="w is on the device meta"):
        as_ndarray(torch.ones(2, device="meta"), "w")
    with pytest.raises(DTypeError, match="sparse"):
        as_ndarray(torch.ones(2).to_sparse(), "w")
