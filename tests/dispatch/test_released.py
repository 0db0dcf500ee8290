"""What release dda924a stored or accepted still works. It wrote the files in `format1`."""

import pickle
from importlib import import_module
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.table import TABLE
from support import pickled
from support.processes import run_python

FOLDER = Path(__file__).with_name("format1")
X = np.array([[-1, 0.5, 2]], np.float32)
W = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


def stored(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_jit_functions():
    decorated, plain, of_operation, gradient, from_output = stored("jit")
    assert decorated is pickled.decorated
    np.testing.assert_array_equal(decorated(X), [[0, 1, 4]])
    np.testing.assert_array_equal(plain(X), [[2, 1.25, 5]])
    np.testing.assert_allclose(of_operation(X), np.tanh(X), rtol=1e-6)
    np.testing.assert_array_equal(gradient(X, X), 2 * X * X)
    np.testing.assert_array_equal(from_output(X, X), X * X)


def test_constants():
    plain, transposed, narrow = stored("constant")
    np.testing.assert_array_equal(X @ plain, X @ W)
    np.testing.assert_array_equal(np.asarray(transposed), W.T)
    np.testing.assert_array_equal(np.asarray(narrow), W.astype(ml_dtypes.bfloat16), strict=True)


def test_quantized_operands():
    symmetric, per_column = stored("quantized")
    np.testing.assert_array_equal(X @ symmetric, X @ (W * 0.5))
    np.testing.assert_array_equal(X @ per_column, X @ ((W - 3) * [1, 2, 3, 4]))


def test_a_profile():
    (row,) = stored("profile")
    assert (row.title, row.flops, row.dtype) == ("matmul float32[1, 4]", 24, np.float32)


def test_every_operation_and_other_public_name():
    names = stored("names")
    assert len(names) == 62
    assert [name for name, value in names.items() if value is not getattr(lw, name)] == []
    assert set(names) <= set(lw.__all__)


@pytest.mark.parametrize("name", ["jit", "constant", "quantized", "names"])
def test_a_pickle_opens_before_lanewise_is_imported(name):
    path = str(FOLDER / f"{name}.pickle")
    assert int(run_python(f"import pickle; print(len(pickle.load(open({path!r}, 'rb'))))")) > 1


_FORWARD = (
    "stacked planar depthwise banded grouped brgemm few_channels winograd polyphase "
    "winograd_int16 narrow by_taps direct"
)
IMPLEMENTATIONS = {
    ("map", "cpu"): "map",
    ("map", "gpu"): "map",
    ("reduce", "cpu"): "reduce",
    ("reduce", "gpu"): "reduce",
    ("matmul", "cpu"): "split_sum dot brgemm",
    ("matmul", "gpu"): "wgmma mma_sync tiled",
    ("conv", "cpu"): _FORWARD,
    ("conv", "gpu"): "implicit_wgmma implicit_mma_sync implicit_tiled",
    ("conv_backward_data", "cpu"): _FORWARD,
    ("conv_backward_weights", "cpu"): "depthwise direct",
    ("softmax", "cpu"): "lines",
    ("log_softmax", "cpu"): "lines",
    ("layer_norm", "cpu"): "lines",
    ("rms_norm", "cpu"): "lines",
    ("attention", "cpu"): "single brgemm",
    ("max_pool", "cpu"): "rows channels",
    ("avg_pool", "cpu"): "rows channels",
    ("take", "cpu"): "gather",
}


@pytest.mark.parametrize("key", IMPLEMENTATIONS, ids="-".join)
def test_the_names_of_implementations(key):
    row = TABLE[key]
    names = {each.name for each in getattr(import_module(row.module), row.attribute)}
    assert set(IMPLEMENTATIONS[key].split()) <= names


def test_impl_still_picks_an_implementation_by_its_name():
    x, w = np.ones((1, 40, 40, 32), np.uint8), lw.constant(np.ones((3, 3, 4, 32), np.int8))
    with lw.options(target="avx2", impl="banded"):
        assert lw.conv.prepare(x, w, groups=8).impl == "banded:avx2"
    with lw.options(target="avx2", impl="direct"):
        assert lw.conv.prepare(x, w, groups=8).impl == "direct:avx2"
