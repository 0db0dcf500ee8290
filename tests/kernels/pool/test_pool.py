import itertools

import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array, scrambled
from support.layers import FLOATS, check_with_any_post, wide
from support.machines import far_apart, some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")


def pool(kind, x, window, stride, padding, dilation, ceil_mode=False, count_padding=True):
    """Channels first, in f64."""
    outputs, overhangs = [], []
    for size, taps, step, (before, after), gap in zip(
        x.shape[2:], window, stride, padding, dilation, strict=True
    ):
        room = before + size + after - (taps - 1) * gap - 1
        count = (-(-room // step) if ceil_mode else room // step) + 1
        outputs.append(count - (ceil_mode and (count - 1) * step >= before + size))
        overhangs.append((0, step))

    def padded(array, margins, value):
        return np.pad(array, [(0, 0), (0, 0), *margins], constant_values=value)

    fill = -np.inf if kind == "max" else 0
    values = padded(padded(wide(x), padding, fill), overhangs, fill)
    counted = padded(padded(np.ones(x.shape), padding, count_padding), overhangs, 0)
    picks = [
        (..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, n, s in axes))
        for tap in itertools.product(*map(range, window))
        for axes in [zip(tap, dilation, outputs, stride, strict=True)]
    ]
    if kind == "max":
        return np.max([values[pick] for pick in picks], axis=0)
    with np.errstate(invalid="ignore"):
        return sum(values[pick] for pick in picks) / sum(counted[pick] for pick in picks)


@pytest.mark.parametrize("seed", range(48))
def test_any_geometry_and_layout(seed):
    rng = np.random.default_rng(seed)
    rank, kind = int(rng.integers(1, 4)), ["max", "avg"][rng.integers(2)]
    window, dilation = rng.integers(1, 5, rank), rng.choice([1, 1, 2, 3], rank)
    padding = rng.integers(0, 5, (rank, 2)) * (rng.random() < 0.7)
    least = np.maximum((window - 1) * dilation + 1 - padding.sum(1), 1)
    image = least + rng.integers(0, [0, 5000, 70, 12][rank], rank)
    options = {
        "stride": tuple(rng.choice([1, 1, 2, 2, 3, 7], rank).tolist()),
        "padding": tuple(map(tuple, padding.tolist())),
        "dilation": tuple(dilation.tolist()),
        "ceil_mode": bool(rng.integers(2)),
    }
    if kind == "avg":
        options["count_padding"] = bool(rng.integers(2))
    dtype = np.dtype([*FLOATS, np.uint8, np.int8][rng.integers(len(FLOATS) + 2)])
    x = random_array(rng, (rng.integers(1, 3), rng.choice([1, 3, 8, 37, 70]), *image), dtype)
    window = tuple(window.tolist())
    expected = pool(kind, x, window, **options)
    if dtype.kind in "iu":
        expected = np.clip(np.rint(np.nan_to_num(expected)), np.iinfo(dtype).min, None)
    if rng.integers(2):
        x, expected = np.moveaxis(x, 1, -1), np.moveaxis(expected, 1, -1)
    else:
        options["layout"] = "channels_first"
    function, x = getattr(lw, f"{kind}_pool"), scrambled(x, rng)
    with some_machine(seed):
        check_with_any_post(rng, lambda x: function(x, window, **options), [x], expected, dtype)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_the_reference_agrees_with_pytorch(ceil_mode):
    torch = pytest.importorskip("torch")
    x = random_array(np.random.default_rng(0), (1, 2, 10, 9), np.float64)
    geometry, functions = ((3, 4), (2, 3), ((1, 1), (2, 2)), (1, 1), ceil_mode), torch.nn.functional
    theirs = functions.max_pool2d(torch.tensor(x), (3, 4), (2, 3), (1, 2), 1, ceil_mode)
    np.testing.assert_array_equal(pool("max", x, *geometry), theirs)
    for counts in (False, True):
        theirs = functions.avg_pool2d(torch.tensor(x), (3, 4), (2, 3), (1, 2), ceil_mode, counts)
        np.testing.assert_allclose(pool("avg", x, *geometry, counts), theirs)


@pytest.mark.core
@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_nan_wins_and_padding_never_does(layout):
    x = -1 - np.random.default_rng(0).random((1, 9, 9, 9), np.float32)
    x[0, 3, 3, 3] = x[0, 8, 8, 8] = np.nan
    expected = pool("max", x, (3, 3), (2, 2), [(1, 1)] * 2, (1, 1))
    if layout == "channels_last":
        x, expected = np.moveaxis(x, 1, -1), np.moveaxis(expected, 1, -1)
    result = lw.max_pool(guarded(x), 3, stride=2, padding=1, layout=layout)
    np.testing.assert_array_equal(result, expected)


def test_a_window_as_large_as_the_image():
    x = random_array(np.random.default_rng(0), (2, 7, 7, 600), np.float32)
    np.testing.assert_allclose(lw.avg_pool(x, 7), x.mean((1, 2), keepdims=True), atol=1e-6)
    np.testing.assert_array_equal(lw.max_pool(x, 7), x.max((1, 2), keepdims=True))
    np.testing.assert_array_equal(lw.max_pool(x, (7, 6))[:, 0, 0], x[:, :, :6].max((1, 2)))


def test_huge_strides_and_padding_need_no_memory():
    x = np.arange(40, dtype=np.float32).reshape(1, 1, 40)
    far = 2**30
    result = lw.max_pool(x, 2, stride=far, padding=far, dilation=7, layout="channels_first")
    np.testing.assert_array_equal(result.ravel(), [-np.inf, 7, -np.inf])


def test_offsets_beyond_32_bits():
    x = random_array(np.random.default_rng(0), (1, 4, 6, 20), np.float32)
    for layout in ("channels_last", "channels_first"):
        expected = lw.max_pool(x, 2, layout=layout)
        np.testing.assert_array_equal(lw.max_pool(far_apart(x, 1), 2, layout=layout), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: lw.max_pool(x[0, 0], 2), r"x has the shape \(4, 3\)"),
        (lambda x: lw.max_pool(x, 5), "window has spatial sizes"),
        (lambda x: lw.max_pool(x, (2, 2, 2)), r"window is \(2, 2, 2\)"),
        (lambda x: lw.avg_pool(x, 2, stride=0), "stride is 0"),
        (lambda x: lw.avg_pool(x, 2, layout="nhwc"), "layout is 'nhwc'"),
        (lambda x: lw.avg_pool(x > 0, 2), "x has the element type bool"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(lw.Error, match=message):
        call(np.ones((1, 4, 4, 3), np.float32))


def test_the_implementation_for_a_huge_window_does_not_depend_on_the_threads():
    x, chosen = np.empty((1, 1, 3, 263_800), np.float32), set()
    window = {"stride": 1, "dilation": (1, 200), "layout": "channels_first"}
    for threads in (1, 2, 64):
        with lw.options(threads=threads):
            chosen.add(lw.avg_pool.prepare(x, (3, 1310), **window).impl)
    assert len(chosen) == 1
