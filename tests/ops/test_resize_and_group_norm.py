"""`resize` and `group_norm` beside PyTorch."""

from functools import partial

import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded
from support.machines import some_machine
from support.targets import RUNNABLE

torch = pytest.importorskip("torch")
F = torch.nn.functional


def image(*shape, dtype="f4"):
    return np.random.default_rng(shape).uniform(0, 255, shape).astype(dtype)


def their_mode(mode, rank):
    linear = ["linear", "bilinear", "trilinear"][rank - 3]
    return {"nearest": "nearest-exact", "linear": linear, "cubic": "bicubic"}[mode]


def resized(x, size, mode, antialias=False):
    """Of a channels-first image, in f64."""
    name = their_mode(mode, x.ndim)
    return F.interpolate(
        torch.from_numpy(x.astype("f8")), size, mode=name, antialias=antialias
    ).numpy()


def channels_last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("nearest", False), ("linear", False), ("linear", True), ("cubic", False), ("cubic", True)],
)
@pytest.mark.parametrize(
    ("shape", "size"),
    [((2, 3, 53, 301), (11, 17)), ((1, 21, 5, 9), (13, 270)), ((1, 1, 1, 40), (3, 7))],
)
def test_resize_in_both_layouts(mode, antialias, shape, size):
    x = image(*shape)
    expected, options = resized(x, size, mode, antialias), {"mode": mode, "antialias": antialias}
    first = lw.resize(x, size, layout="channels_first", **options)
    np.testing.assert_allclose(first, expected, atol=2e-4)
    np.testing.assert_array_equal(
        lw.resize(channels_last(x), size, **options), channels_last(first)
    )


@pytest.mark.parametrize(("dtype", "error"), [("u1", 0.501), ("f2", 0.13), ("f8", 1e-11)])
def test_resize_keeps_the_type_and_saturates(dtype, error):
    x = image(1, 3, 20, 30, dtype=dtype)
    y, expected = lw.resize(channels_last(x), 45, mode="cubic"), resized(x, (45, 45), "cubic")
    assert y.dtype == dtype
    assert expected.max() > 256
    expected = expected.clip(0, 255) if dtype == "u1" else expected
    np.testing.assert_allclose(y, channels_last(expected), atol=error, rtol=0)


@pytest.mark.parametrize(("shape", "size"), [((2, 3, 17), (40,)), ((1, 2, 4, 5, 6), (7, 5, 3))])
def test_resize_of_one_and_three_axes_with_odd_strides(shape, size):
    x = image(*shape[:-1], 2 * shape[-1])[::-1, ..., ::-2]
    y = lw.resize(x, size, layout="channels_first")
    np.testing.assert_allclose(y, resized(x, size, "linear"), atol=1e-4)


@pytest.mark.parametrize("target", RUNNABLE)
def test_resize_on_each_target(target):
    x = image(2, 5, 31, 270, dtype="f2")
    with lw.options(target=target):
        y = lw.resize(x, (9, 300), mode="cubic", antialias=True, layout="channels_first")
    np.testing.assert_allclose(y, resized(x, (9, 300), "cubic", True), atol=0.13)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i8", "?"])
def test_the_nearest_pixels_are_copied_exactly(dtype):
    special = [-0.0, np.nan, np.inf, -np.inf] if dtype[0] == "f" else [0, -1, 2**62 + 1, 127]
    x = np.resize(np.array(special).astype(dtype), (1, 3, 9, 1))
    assert lw.resize(x, (6, 18), mode="nearest").tobytes() == x.repeat(2, 1).repeat(2, 2).tobytes()
    assert lw.resize(x, (1, 3), mode="nearest").tobytes() == x[:, 1:2, 1::3].tobytes()


@pytest.mark.parametrize("size", [(10, 74), (5, 111), (15, 148), (7, 185)])
def test_whole_factors_with_work_fused_behind(size):
    def shifted(x, addend):
        return lw.resize(x, size, mode="nearest", layout="channels_first") + addend

    x = image(2, 3, 5, 37)
    for function in (lw.jit(shifted), lw.jit(shifted, dynamic=True)):
        for addend in (image(3, 1, 1), image(*size)):
            for given in (x, np.moveaxis(channels_last(x), -1, 1)):
                expected = resized(x, size, "nearest").astype("f") + addend
                np.testing.assert_array_equal(function(given, addend), expected)


def test_resize_fuses_and_takes_run_time_sizes():
    def prepared(x):
        return lw.resize(x, (8, 8), antialias=True, layout="channels_first") / 255 - 0.5

    steps = lw.jit(prepared).prepare(image(1, 3, 30, 40)).profile(1)
    assert [step.title.split()[0] for step in steps] == ["separable_resample"]
    dynamic = lw.jit(prepared, dynamic=True)
    for shape in [(1, 3, 30, 40), (2, 3, 31, 37), (2, 3, 5, 8)]:
        x = image(*shape)
        np.testing.assert_allclose(dynamic(x), resized(x, 8, "linear", True) / 255 - 0.5, atol=1e-6)


@pytest.mark.usefixtures("split_small_work")
@pytest.mark.parametrize(
    ("seed", "shape", "size", "mode"),
    [
        (0, (2, 64, 5, 7), (10, 14), "linear"),
        (1, (2, 21, 5, 60), (33, 470), "linear"),
        (2, (1, 80, 40, 90), (9, 31), "cubic"),
        (3, (1, 9, 4, 30), (9, 11), "cubic"),
        (4, (1, 40, 3, 4, 5), (7, 8, 9), "linear"),
        (5, (1, 32, 7, 9), (14, 17), "nearest"),
        (6, (2, 10, 7, 9), (14, 27), "nearest"),
        (7, (1, 16, 30, 9), (4, 20), "nearest"),
    ],
)
def test_many_channels_and_the_gradient(seed, shape, size, mode):
    x, g = image(*shape), image(*shape[:2], *size) / 255
    theirs = torch.from_numpy(x.astype("f8")).requires_grad_()
    y = F.interpolate(theirs, size, mode=their_mode(mode, x.ndim))
    y.backward(torch.from_numpy(g.astype("f8")))

    def both(x, g):
        resize = partial(lw.resize, size=g.shape[2:], mode=mode, layout="channels_first")
        return resize(x) - g, lw.vjp(resize)(x, g) + x

    interleaved = [np.moveaxis(guarded(channels_last(each)), -1, 1) for each in (x, g)]
    with some_machine(seed):
        found = lw.jit(both, dynamic=seed % 2 == 1)(*interleaved)
        for ours, planes in zip(found, lw.jit(both)(x, g), strict=True):
            np.testing.assert_allclose(ours, planes, rtol=1e-6)
    np.testing.assert_allclose(found[0], y.detach().numpy() - g, atol=2e-4)
    np.testing.assert_allclose(found[1], theirs.grad.numpy() + x, atol=2e-4)


def test_an_infinite_gradient_reaches_only_the_pixels_that_were_read():
    g = np.zeros((1, 11, 11, 8), "f4")
    g[0, 0, 0] = np.inf
    found = lw.vjp(lambda x: lw.resize(x, 11))(image(1, 4, 4, 8), g)
    assert np.argwhere(found[0, ..., 0]).tolist() == [[0, 0]]


@pytest.mark.parametrize("shape", [(2, 12, 5, 7), (3, 12), (1, 12, 33)])
@pytest.mark.parametrize("groups", [1, 4, 12])
def test_group_norm(shape, groups):
    x, scale, shift = image(*shape) + 1000, image(12) / 100, image(12)[::-1] / 50
    wide = [torch.from_numpy(each.astype("f8")) for each in (x, scale, shift)]
    expected = torch.group_norm(wide[0], groups, *wide[1:], 1e-3).numpy()
    first = lw.group_norm(x, groups, scale, shift, 1e-3, layout="channels_first")
    np.testing.assert_allclose(first, expected, atol=1e-4)
    last = lw.group_norm(channels_last(x), groups, scale, shift, 1e-3)
    np.testing.assert_allclose(last, channels_last(expected), atol=1e-4)


def test_group_norm_has_a_gradient():
    x, g = image(2, 6, 9), image(2, 9, 6).swapaxes(1, 2)
    theirs = torch.from_numpy(x).requires_grad_()
    F.group_norm(theirs, 3).backward(torch.from_numpy(g))
    ours = lw.vjp(lambda x: lw.group_norm(x, 3, layout="channels_first"))(x, g)
    np.testing.assert_allclose(ours, theirs.grad.numpy(), atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: lw.resize(x, 0), "size"),
        (lambda x: lw.resize(x, (2, 3, 4)), "size"),
        (lambda x: lw.resize(x, 1 << 30), "at most"),
        (lambda x: lw.resize(x[0, 0], 2), "spatial axes"),
        (lambda x: lw.resize(x, 2, mode="area"), "mode"),
        (lambda x: lw.resize(x, 2, mode="nearest", antialias=True), "antialias"),
        (lambda x: lw.resize(x > 0, 2), "bool"),
        (lambda x: lw.group_norm(x, 4), "4 equal groups"),
        (lambda x: lw.group_norm(x, 3, x[0, 0, 0, :3]), "scale"),
        (lambda x: lw.group_norm(x.astype(int), 3), "float"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(lw.Error, match=message):
        call(image(1, 4, 4, 6))


@pytest.mark.parametrize(
    ("dtype", "base"), [("i4", 1 - 2**31), ("u4", 2**32 - 5000), ("i8", 2**45)]
)
def test_wide_integers_keep_their_digits(dtype, base):
    small = 16 * image(1, 4, 6, 3, dtype="i8") + 1
    x, planes = (small + base).astype(dtype), torch.from_numpy(small).permute(0, 3, 1, 2).double()
    for ours, theirs in [
        (lw.resize(x, (8, 3)), F.interpolate(planes, (8, 3), mode="bilinear")),
        (lw.avg_pool(x, 2), F.avg_pool2d(planes, 2)),
    ]:
        wanted = (theirs.permute(0, 2, 3, 1).numpy() + base).astype(dtype)
        np.testing.assert_array_equal(ours, wanted, strict=True)
