"""What stencils fuse at real sizes, and that their results are NumPy's."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.dispatch import cache
from lanewise.schedule.tiling import gain, pipeline
from support.arrays import guarded, random_array
from support.differential import assert_like_numpy
from support.targets import RUNNABLE

RNG = np.random.default_rng(0)
IMAGE = random_array(RNG, (700, 900), "u1")
FIELD = RNG.random((500, 700))


@pytest.fixture(autouse=True)
def stencils_always_gain(monkeypatch):
    """Whether they do depends on the host's caches and threads. What can be fused does not."""
    monkeypatch.setattr(gain.GainEstimate, "is_faster", lambda *arguments: True)
    monkeypatch.setattr(pipeline.Pipeline, "_repays", lambda *arguments: True)
    cache.clear()
    with lw.options(threads=2):
        yield
    cache.clear()


def titles(function, *arguments):
    return [row.title.split()[0] for row in lw.jit(function).prepare(*arguments).profile(1)]


def temporary_bytes(function, *arguments):
    text = lw.jit(function).explain(*arguments)
    return int(text.partition("temporaries: ")[2].split()[0].replace(",", ""))


def blurred(image, mode="reflect"):
    h, w = image.shape[:2]
    p = np.pad(image, [(2, 2), (2, 2), (0, 0)][: image.ndim], mode).astype(np.uint16)
    rows = sum(k * p[:, i : i + w] for i, k in enumerate((1, 4, 6, 4, 1)))
    return (sum(k * rows[i : i + h] for i, k in enumerate((1, 4, 6, 4, 1))) >> 8).astype(np.uint8)


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def heat(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        u[0], u[:, -1] = u[1], 1.0
    return u


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("shape", [(700, 900), (700, 300, 3)])
def test_a_padded_blur_is_one_step(mode, shape):
    image = guarded(IMAGE.reshape(shape))
    assert titles(lambda a: blurred(a, mode), image) == ["stencil"]
    assert_like_numpy(lambda a: blurred(a, mode), image)


@pytest.mark.parametrize("target", RUNNABLE)
def test_on_each_target(target):
    with lw.options(target=target):
        assert_like_numpy(blurred, guarded(IMAGE))
        assert_like_numpy(lambda a: np.exp(laplacian(np.sin(laplacian(a)))), FIELD, rtol=1e-12)


def test_rolls_of_a_computed_array_need_no_copy_of_it():
    def twice(a):
        return laplacian(laplacian(a))

    assert titles(twice, FIELD) == ["stencil"]
    with lw.options(threads=1):
        assert temporary_bytes(twice, np.tile(FIELD, (4, 2))) < FIELD.nbytes


@pytest.mark.parametrize("steps", [3, 16, 37])
def test_time_steps_share_a_tile(steps):
    assert_like_numpy(heat, FIELD, steps, rtol=1e-14)
    text = lw.jit(heat).explain(FIELD, steps)
    assert "x float64[500, 700] for each tile" in text


def test_a_small_assignment_to_an_argument_stays_in_place():
    def step(a):
        a[0] = a[1] * 2
        a[5, 5] = 0
        return a[1:] - a[:-1]

    assert "stencil" not in titles(step, FIELD.copy())


def test_a_stencil_writes_into_the_part_that_it_is_assigned_to():
    def step(a, result):
        result[2:-2] = np.diff(np.diff(a, 2, 0) ** 2, 2, 0)

    found, expected = np.ones_like(FIELD), np.ones_like(FIELD)
    assert titles(step, FIELD, found) == ["stencil"]
    lw.jit(step)(FIELD, found), step(FIELD, expected)
    np.testing.assert_allclose(found, expected, atol=1e-13)


def test_results_of_any_layout():
    for out in (np.empty(IMAGE.shape, "u1", "F"), np.empty((700, 1800), "u1")[::-1, ::2]):
        lw.jit(blurred)(IMAGE, out=out)
        np.testing.assert_array_equal(out, blurred(IMAGE))
    same = IMAGE.copy()
    lw.jit(blurred)(same, out=same)
    np.testing.assert_array_equal(same, blurred(IMAGE))


def test_images_of_many_sizes_share_a_trace_and_its_kernels():
    compiled = lw.jit(lambda image: blurred(image), dynamic=True)
    compiled(IMAGE[:600, :800].copy())
    before = counters.traced, counters.compiled
    for h, w in ((601, 777), (530, 899), (700, 613)):
        image = guarded(IMAGE[:h, :w])
        np.testing.assert_array_equal(compiled(image), blurred(image))
    assert (counters.traced, counters.compiled) == before


FILTER = RNG.integers(-3, 4, (3, 4)).astype(np.float32)
ON_WINDOWS = {
    "sum": lambda w: w.sum((-1, -2)),
    "mean": lambda w: w.mean((2, 3), keepdims=True),
    "max": lambda w: w.max((-1, -2)),
    "min of a part": lambda w: w[::2, 1:, 1:].min((-1, -2)),
    "one axis": lambda w: w.sum(2),
    "weighted": lambda w: (w * FILTER).sum((-1, -2)),
    "variance": lambda w: w.var((-1, -2)),
    "any": lambda w: (w > 100).any((-1, -2)),
    "einsum": lambda w: np.einsum("ijkl,kl->ij", w, FILTER),
    "tensordot": lambda w: np.tensordot(FILTER, w, ((0, 1), (2, 3))),
}


@pytest.mark.parametrize("name", ON_WINDOWS)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_reductions_over_sliding_windows(name, dtype):
    def function(a):
        return ON_WINDOWS[name](sliding_window_view(np.pad(a, 1, "edge"), (3, 4)))

    image = IMAGE[:90, :110].astype(dtype) * (125 if dtype == "i2" and name == "sum" else 1)
    assert_like_numpy(function, guarded(image), rtol=1e-5)
    assert {"sum", "max", "min", "matmul"}.isdisjoint(titles(function, image))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("axes", [(0, 1), (1, 1)])
def test_the_gradient_of_small_windows_is_a_stencil(axes, dynamic):
    def function(a):
        return (sliding_window_view(a, (3, 4), axes) ** 2 * FILTER).sum((-1, -2))

    gradient = lw.jit(lw.vjp(function), dynamic=dynamic)
    for image in (IMAGE[:90, :110].astype("f4"), IMAGE[:70, :75].astype("f4")):
        dy = function(image).astype("f4") % 3
        places = sliding_window_view(np.arange(image.size).reshape(image.shape), (3, 4), axes)
        shares = 2 * image.ravel()[places] * FILTER * dy[..., None, None]
        right = np.bincount(places.ravel(), shares.ravel()).reshape(image.shape)
        assert np.abs(gradient(image, dy) - right).max() <= 1e-6 * np.abs(right).max()
        assert "scatter" not in gradient.explain(image, dy)


def test_a_box_sum_of_the_largest_bytes_does_not_overflow():
    for value in (np.uint8(255), np.int8(-128)):
        image = np.full((80, 80), value)
        for size in (16, 17):
            assert_like_numpy(lambda a, n=size: sliding_window_view(a, (n, n)).sum((2, 3)), image)


def test_downsampled_work_is_done_only_where_it_is_kept():
    def function(a):
        return np.exp(a * a[0] + 1)[::2, ::-3]

    assert_like_numpy(function, FIELD, rtol=1e-14)
    assert "float64[500, 700]" not in lw.jit(function).explain(FIELD)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_pyramid_blurs_only_the_pixels_that_it_keeps(dynamic):
    def pyramid(image):
        levels = [image]
        for _ in range(3):
            levels.append(blurred(levels[-1], "edge")[::2, ::2])
        return levels[1:]

    for image in (IMAGE, IMAGE[:301, :203]):
        assert_like_numpy(pyramid, guarded(image), dynamic=dynamic)
    assert "[700, 900]" not in lw.jit(pyramid).explain(IMAGE)


def test_rounds_that_were_rolled_as_two_loops_share_a_tile():
    def relax(a, b):
        for _ in range(13):
            for x, y in ((a, b), (b, a)):
                c = x[1:-1, 1:-1]
                across = 0.125 * (x[1:-1, 2:] - 2 * c + x[1:-1, :-2])
                along = 0.125 * (x[2:, 1:-1] - 2 * c + x[:-2, 1:-1])
                y[1:-1, 1:-1] = across + along + 0.01 * (x[2:, 2:] - 2 * c + x[:-2, :-2]) + c

    found, expected = RNG.random((1, 2, 900, 1100)).repeat(2, 0)
    found = [*map(np.copy, found)]
    assert "x float64[900, 1100] for each tile" in lw.jit(relax).explain(*found)
    lw.jit(relax)(*found), relax(*expected)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_no_bit_of_time_steps_depends_on_the_threads(dtype):
    def damped_wave(u, v):
        for _ in range(30):
            v = v + laplacian(u) * 0.1
            u, v = u + v, v * 0.93
        return np.stack([u, v])

    start, found = RNG.random((2, 400, 400)).astype(dtype), set()
    for threads in (1, 32):
        with lw.options(threads=threads):
            found.add(lw.jit(damped_wave)(*start).tobytes())
    assert len(found) == 1


def test_a_window_of_negative_zeros_has_a_positive_sum():
    def signs(a):
        windows = sliding_window_view(a, (2, 3))
        return np.signbit(windows.sum((2, 3))), np.signbit((windows * 2).sum((2, 3)))

    assert not np.any(lw.jit(signs)(np.full((60, 70), -0.0)))


def test_many_long_windows_stay_within_the_limit_of_operations():
    def features(series):
        windows = [sliding_window_view(s, n)[:1024] for s in series for n in range(70, 82)]
        return [each.max(1) for each in windows]

    assert_like_numpy(features, FIELD.reshape(-1, 1250)[:24])


def test_a_full_hd_blur_gains_by_the_model_of_any_host(monkeypatch):
    monkeypatch.undo()
    assert titles(blurred, np.zeros((1080, 1920, 3), np.uint8)) == ["stencil"]
