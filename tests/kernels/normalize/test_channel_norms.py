"""Batch norm as users spell it in NumPy, and the gradients of the norms' parameters."""

import numpy as np
import pytest

import lanewise as lw
from support.arrays import scrambled
from support.layers import wide
from support.machines import on_any_threads, some_machine

EPS = 1e-3


def plain(x, scale, shift, axes):
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + EPS) * scale + shift


def by_hand(x, scale, shift, axes):
    centred = x - np.expand_dims(np.mean(x, axes), axes)
    variance = (centred**2).mean(axes, keepdims=True)
    return shift + scale * centred * (variance + EPS) ** -0.5


def arrays(shape, axis, seed=0, dtype=np.float32):
    """x, the scale, the shift and dy, and then the axes of the statistics."""
    rng, axes = np.random.default_rng(seed), tuple(i for i in range(len(shape)) if i != axis)
    x, dy = rng.standard_normal((2, *shape)).astype(dtype)
    scale, shift = (
        np.expand_dims(rng.uniform(1, 2, shape[axis]).astype(dtype), axes) for _ in "ab"
    )
    return x, scale, shift, dy, axes


def gradients(x, scale, dy, axes, by=None):
    """Of a norm over `axes`, whose parameters are the same along the axes `by`."""
    x, scale, dy = map(wide, (x, scale, dy))
    deviation, g = np.sqrt(x.var(axes, keepdims=True) + EPS), dy * scale
    unit = (x - x.mean(axes, keepdims=True)) / deviation
    dx = g - g.mean(axes, keepdims=True) - unit * (g * unit).mean(axes, keepdims=True)
    return dx / deviation, *[a.sum(by or axes).reshape(scale.shape) for a in (dy * unit, dy)]


def assert_close(found, expected, tolerance=2e-6):
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(wide(each), wanted, 0, tolerance * abs(wanted).max())


def steps(function, *arguments):
    return [row.title.split()[0] for row in function.prepare(*arguments).profile()]


IMAGES = [((9, 13, 11, 53), 3), ((5, 37, 21, 19), 1), ((70, 2100), 1), ((33, 70, 5, 7), 1)]


@pytest.mark.parametrize("seed", range(8))
def test_spellings_and_layouts(seed):
    dtype = np.float64 if seed == 5 else np.float32
    (x, scale, shift, dy, axes), rng = (
        arrays(*IMAGES[seed % 4], seed, dtype),
        np.random.default_rng(0),
    )
    norm = [plain, by_hand][seed // 2 % 2]
    given = [scrambled(each, rng) if seed >= 4 else each for each in (x, scale, shift, dy)]

    def function(x, scale, shift, dy):
        return norm(x, scale, shift, axes), *lw.vjp(norm)(x, scale, shift, dy, axes=axes)

    with some_machine(seed):
        found = lw.jit(function)(*given)
        on_any_threads(lambda: np.hstack([each.ravel() for each in lw.jit(function)(*given)]))
    expected = plain(wide(x), scale, shift, axes), *gradients(x, scale, dy, axes)
    assert_close(found, expected, 20 * np.finfo(dtype).eps)


def test_the_image_is_read_twice_and_never_stored():
    x, scale, shift, dy, axes = arrays(*IMAGES[0])
    backward = lw.vjp(lambda *given: plain(*given, axes))
    assert steps(backward, x, scale, shift, dy).count("sums") == 1
    assert "stores float32[9, 13, 11, 53]" not in backward.prepare(x, scale, shift, dy).explain()


def test_deviations_are_computed_again_beside_a_gradient_that_is_stored():
    x, scale, shift, dy, axes = arrays(*IMAGES[0])
    backward = lw.vjp(lambda x, scale, shift: np.sin(plain(x, scale, shift, axes)))
    assert backward.prepare(x, scale, shift, dy).explain().count("stores float32[9, 13,") <= 1
    g = dy * np.cos(plain(wide(x), scale, shift, axes))
    assert_close(backward(x, scale, shift, dy), gradients(x, scale, g, axes))


@pytest.mark.parametrize("axis", [1, 3])
def test_a_channel_that_is_not_chosen_adds_nothing(axis):
    x, scale, shift, dy, axes = arrays((12, 20, 15, 20), axis)
    is_taken = np.expand_dims(np.arange(20) != 7, axes)
    dirty = np.where(is_taken, x, np.nan)
    backward = lw.vjp(lambda *given: np.where(is_taken, lw.relu(plain(*given, axes)), 0))
    passed = dy * (is_taken & (plain(wide(x), scale, shift, axes) > 0))
    assert_close(backward(dirty, scale, shift, dy), gradients(x, scale, passed, axes))


@pytest.mark.parametrize("order", ["C", "F"])
def test_variances_of_hard_columns(order):
    x = np.random.default_rng(0).standard_normal((4099, 16), np.float32)
    x[:, 0] += 1e4
    x[::8, 1] += 1e3  # the rows from which the mean is guessed
    x[:, 2] = np.linspace(1e3, 2e3, len(x))
    x[:, 3], x[:, 4], x[:, 5] = 3, 3e38, x[:, 5] * 1e30
    x[0, 6], x[1, 7], x[1, 8], x[2, 9] = np.inf, np.inf, -np.inf, np.nan
    x[8, 11] = 3e38  # the deviations from the guess overflow
    mean, variance = lw.jit(lambda x: (x.mean(0), x.var(0)))(np.asarray(x, order=order))
    finite = [0, 1, 2, 3, 10]
    np.testing.assert_allclose(mean[finite], wide(x[:, finite]).mean(0), 2e-7, 1e-8)
    np.testing.assert_allclose(variance[finite], wide(x[:, finite]).var(0), 2e-6)
    np.testing.assert_array_equal(mean[6:10], [np.inf, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(variance[4:10], [np.inf] * 2 + [np.nan] * 4)
    assert variance[11] == np.inf


def test_run_time_sizes_and_loops():
    def rounds(x, scale, shift):
        return lw.fori_loop(0, 2, lambda i, x: plain(x, scale, shift, (0, 1)) ** 2, x)

    def function(x, scale, shift, dy):
        return rounds(x, scale, shift), *lw.vjp(plain)(x, scale, shift, dy, axes=(0, 1))

    dynamic = lw.jit(function, dynamic=True)
    for shape in [(17, 130, 40), (23, 101, 40)]:
        x, scale, shift, dy, axes = arrays(shape, 2)
        found, y = dynamic(x, scale, shift, dy), wide(x)
        for each, wanted in zip(found, lw.jit(function)(x, scale, shift, dy), strict=True):
            np.testing.assert_array_equal(each, wanted)
        for _ in range(2):
            y = plain(y, scale, shift, axes) ** 2
        assert_close(found, [y, *gradients(x, scale, dy, axes)])


def test_a_second_derivative():
    x, scale, shift, dy, axes = arrays((4100, 16), 1, dtype=np.float64)

    def first(x):
        return lw.vjp(plain)(x, scale, shift, dy, axes=axes)[0]

    along = np.random.default_rng(1).standard_normal(x.shape)
    ahead, behind = (gradients(x + step * along, scale, dy, axes)[0] for step in (1e-5, -1e-5))
    assert_close([lw.vjp(first)(x, along)], [(ahead - behind) / 2e-5], 1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_a_layer_norms_parameters(seed):
    shape = [(3, 67, 37), (301, 96), (2, 5, 1030), (7, 3), (3, 17000)][seed]
    x, scale, shift, dy, outer = arrays(shape, len(shape) - 1, seed)
    rng, scale, shift = np.random.default_rng(seed), scale.ravel(), shift.ravel()
    given = [scrambled(each, rng) if seed % 2 else each for each in (x, scale, shift, dy)]
    backward = lw.vjp(lambda x, scale, shift: x + lw.layer_norm(x, scale, shift, EPS))
    with some_machine(seed), lw.options(strict_floats=seed == 0):
        assert steps(backward, *given) == ["norm_gradients"]
        found = backward(*given)
        on_any_threads(lambda: np.hstack([each.ravel() for each in backward(*given)]))
    dx, *others = gradients(x, scale, dy, -1, outer)
    assert_close(found, [dx + dy, *others])


def test_a_row_that_is_not_chosen_adds_nothing_to_the_scales_gradient():
    x, scale, _, dy, _ = arrays((9, 40), 1)
    x[4], taken = np.nan, np.arange(9) != 4
    backward = lw.vjp(lambda x, scale: np.where(taken[:, None], lw.rms_norm(x, scale, EPS), 0))
    unit = x[taken] / np.sqrt(np.mean(wide(x[taken]) ** 2, 1, keepdims=True) + EPS)
    assert_close(backward(x, scale, dy)[1], [(dy[taken] * unit).sum(0)])


@pytest.mark.parametrize("norm", [lw.layer_norm, lambda x, scale: lw.group_norm(x, 2, scale)])
def test_no_rows_give_the_scale_a_gradient_of_0(norm):
    x = np.ones((0, 3, 8), np.float32)
    assert lw.vjp(norm)(x, np.ones(8, np.float32), x)[1].tolist() == [0] * 8


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_from_its_result(axis):
    x, _, _, dy, _ = arrays((21, 9, 70), 0)
    y = np.exp(wide(x)) / np.exp(wide(x)).sum(axis, keepdims=True)
    found = [
        lw.vjp(lw.softmax, use_output=True)(y.astype(np.float32), dy, axis=axis),
        lw.vjp(lw.log_softmax, use_output=True)(np.log(y).astype(np.float32), dy, axis=axis),
    ]
    total, along = (each.sum(axis, keepdims=True) for each in (wide(dy), dy * y))
    assert_close(found, [y * (dy - along), dy - y * total])


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_share_their_vectors(seed):
    rng, dtype = np.random.default_rng(seed), [np.float32, np.float64, np.float16][seed % 3]
    x = rng.standard_normal((2, 67, 48 + 16 * seed)).astype(dtype)[..., :48]
    (a, b, c), each = rng.standard_normal((3, 48)).astype(dtype), x[..., :1].copy()

    def function(x, a, b, c, each):
        return (x - a) / b + c + each

    expected = function(x, a, b, c, each)
    with some_machine(seed), lw.options(strict_floats=True):
        call = lw.jit(function).prepare(x, a, b, c, each, out=x)
        assert " rows; " in call.explain()
        call.run()
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("size", [40, 700])
def test_lines_with_small_and_large_means_side_by_side(size):
    x, scale, shift, dy, outer = arrays((9, size), 1)
    x += np.float32([0, 0.6, 0.8, 3, 0, 30, -1e3, 0, 0])[:, None]
    y = lw.layer_norm(x, eps=EPS)
    for row, alone in zip(y, x, strict=True):
        np.testing.assert_array_equal(row, lw.layer_norm(alone, eps=EPS))
    assert_close([y], [plain(wide(x), 1, 0, 1)], 2e-5)
    assert_close([y[:5]], [plain(wide(x[:5]), 1, 0, 1)], 3e-7)
    found = lw.vjp(lw.layer_norm)(x, scale, shift, dy, eps=EPS)
    assert_close(found, gradients(x, scale, dy, 1, outer), 2e-5)
