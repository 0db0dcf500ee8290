import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array, scrambled
from support.layers import check_with_any_post
from support.machines import far_apart, some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")


@pytest.mark.parametrize("seed", range(24))
def test_any_axis_and_layout_match_numpy(seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice(["f4", "f4", "f8", "f2", "u1", "i8", "?"])
    x = random_array(rng, tuple(rng.choice([1, 3, 10, 45], rng.integers(1, 4))), dtype)
    axis, index_type = int(rng.integers(-x.ndim, x.ndim)), rng.choice(["i8", "i4", "i1", "u2"])
    lowest = 0 if index_type == "u2" else -x.shape[axis]
    shape = [(), (1,), (7,), (3, 5), (600,)][rng.integers(5)]
    indices = np.asarray(rng.integers(lowest, x.shape[axis], shape)).astype(index_type)
    arrays, expected = [scrambled(x, rng), scrambled(indices, rng)], np.take(x, indices, axis)
    with some_machine(seed):
        check_with_any_post(
            rng, lambda *a: lw.take(*a, axis), arrays, np.asarray(expected), x.dtype
        )


@pytest.mark.core
@pytest.mark.parametrize("shape", [(10,), (10, 40)])
def test_an_index_out_of_range_raises(shape):
    x = guarded(np.ones(shape, np.float32))
    for bad in (np.int64(10), np.int64(-11), np.int64(-(2**63)), np.uint64(2**64 - 1)):
        indices = np.zeros(100, bad.dtype)
        indices[77] = bad
        with pytest.raises(
            IndexError, match=f"indices holds {bad}, .* -10 and less than 10"
        ) as caught:
            lw.take(x, indices)
        assert isinstance(caught.value, lw.Error)
    assert lw.take(x, np.array([9, -10])).all()


@pytest.mark.parametrize(("shape", "axis"), [((5, 0), 0), ((0, 5), 1)])
def test_indices_are_checked_even_if_the_result_is_empty(shape, axis):
    x = np.zeros(shape)
    assert lw.take(x, np.array([4, -5]), axis).shape == np.take(x, [4, -5], axis).shape
    for indices in (7, [1, 7], np.array([1, 7])):
        with pytest.raises(lw.IndexRangeError, match="indices holds 7"):
            lw.take(x, indices, axis)


def test_plain_python_indices_and_no_axis():
    x = np.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(lw.take(x, 2), x[2])
    np.testing.assert_array_equal(lw.take(x, [3, 0], 1), x[:, [3, 0]])
    np.testing.assert_array_equal(lw.take(x.T, np.array([5, 11]), None), np.take(x.T, [5, 11]))
    assert lw.take(x, np.zeros(0, int)).shape == (0, 4)


def test_offsets_beyond_32_bits():
    x, indices = random_array(np.random.default_rng(0), (4, 50), np.float32), np.int32([3, -2, 0])
    np.testing.assert_array_equal(lw.take(far_apart(x), indices), x[indices])


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="indices has the element type float64"):
        lw.take(np.ones(3), np.ones(2))
    with pytest.raises(IndexError, match=r"x has the shape \(0, 3\)"):
        lw.take(np.ones((0, 3)), np.zeros(2, int))
    with pytest.raises(ValueError, match="axis is 1"):
        lw.take(np.ones(3), np.zeros(2, int), 1)
