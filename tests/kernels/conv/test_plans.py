"""What plans promise: small code, few kernels, bounded scratch, even division, a way back."""

import math
import time
import warnings
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.base.errors import FallbackWarning
from lanewise.dispatch import cache
from lanewise.graph.convolution import Conv, ConvBackwardData, ConvBackwardWeights
from lanewise.kernels.conv import tasks
from lanewise.kernels.conv.direct import DirectSpec
from lanewise.kernels.conv.winograd.kernel import WinogradSpec
from lanewise.kernels.partition import MOST_WORK_PER_TASK, useful_threads
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Plan, Problem, Settings
from lanewise.kernels.table import implementations_of
from lanewise.ops.conv_checks import checked_layer
from lanewise.runtime.cache import kernel_cache
from lanewise.runtime.memory.views import Argument, Temporary, View, dense_strides
from lanewise.schedule import choose
from lanewise.targets.table import target_named
from support.arrays import random_array
from support.convolution import conv_reference

BF16 = ml_dtypes.bfloat16
F32 = np.dtype(np.float32)
BUDGET = 64 << 10


def gelu(y):
    return y * (1 + np.vectorize(math.erf)(y / math.sqrt(2))) / 2


def gelu_tanh(y):
    return y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))) / 2


LARGE = {  # x, w, padding, dilation, the post-op and its reference
    "dilated": (
        (2, 1000, 1000, 64),
        (3, 3, 64, 64),
        [(128, 128)] * 2,
        128,
        lw.gelu_tanh,
        gelu_tanh,
    ),
    "deep": (
        *((1, 1000, 1000, 1000), (2, 2, 1000, 1000), [(0, 1)] * 2, 1),
        *(lambda y: lw.gelu(lw.gelu_tanh(y)), lambda y: gelu(gelu_tanh(y))),
    ),
    "long": ((2, 4096, 64), (511, 64, 64), [(255, 255)], 1, lw.gelu, gelu),
}


def large_weights(name, dtype):
    shape = LARGE[name][1]
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return (values / math.sqrt(math.prod(shape[:-1]))).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "target"), [("f4", "avx2"), ("f4", "avx512"), (BF16, "avx2"), (BF16, "avx512_bf16")]
)
@pytest.mark.parametrize("name", LARGE)
def test_large_padding_compiles_quickly_into_little_code(name, dtype, target):
    x_shape, w_shape, padding, dilation, post, _ = LARGE[name]
    x, w = np.zeros(x_shape, dtype), np.zeros(w_shape, dtype)  # never touched, so never mapped
    start = time.process_time()
    with lw.options(target=target):
        primitive = lw.conv.prepare(x, w, padding=padding, dilation=dilation, post=post)
    assert 0 < primitive.code_size < BUDGET
    assert time.process_time() - start < 10  # the benchmark `service` has the real figure


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "f4") for name in LARGE), ("dilated", BF16), ("long", BF16)]
)
def test_large_padding_is_right(name, dtype):
    x_shape, _, padding, dilation, post, reference = LARGE[name]
    x_shape = {"deep": (1, 8, 1000, 1000), "dilated": (1, 1000, 1000, 64)}.get(name, x_shape)
    rng, w = np.random.default_rng(1), large_weights(name, dtype)
    x = np.resize(random_array(rng, 100_003, dtype), x_shape)
    y = lw.conv(x, lw.constant(w), padding=padding, dilation=dilation, post=post)
    assert y.shape[:-1] == x.shape[:-1]
    corners = [(0,) * (x.ndim - 1), tuple(size - 1 for size in x.shape[:-1])]
    for image, *pixel in [*corners, *rng.integers(x.shape[:-1], size=(12, x.ndim - 1))]:
        total = np.zeros(w.shape[-1])
        for tap in np.ndindex(w.shape[:-2]):
            source = np.add(pixel, np.multiply(tap, dilation)) - [before for before, _ in padding]
            if ((source >= 0) & (source < x.shape[1:-1])).all():
                total += x[(image, *source)].astype(float) @ w[tap].astype(float)
        error = abs(y[(image, *pixel)].astype(float) - reference(total)).max()
        assert error < (2e-2 if dtype is BF16 else 5e-5)


@pytest.mark.usefixtures("split_small_work")  # which also forgets the plans
def test_a_post_op_over_the_budget_gets_a_kernel_of_its_own(monkeypatch):
    monkeypatch.setattr(tasks, "CODE_BUDGET", 1000)
    rng = np.random.default_rng(0)
    x, w = random_array(rng, (1, 8, 8, 16), F32), random_array(rng, (3, 3, 16, 16), F32) / 12
    primitive = lw.conv.prepare(x, w, algorithm="winograd", post=lw.gelu_tanh)
    assert primitive.impl.startswith("direct")
    assert "over the budget" in primitive.explain() and "a pass of its own" in primitive.explain()
    expected = gelu_tanh(conv_reference(x, w, (1, 1), [(0, 0)] * 2, (1, 1)))
    np.testing.assert_allclose(primitive.run(), expected, atol=1e-5)


@pytest.fixture
def breaking(monkeypatch):
    """A function that makes a kind of kernel fail while it is built."""

    def fail(self, target):
        raise RuntimeError("a branch cannot reach its label")

    def forget():
        cache.clear()
        kernel_cache.clear_memory_cache()

    monkeypatch.setenv("LANEWISE_CACHE_DIR", "off")
    monkeypatch.setattr(choose, "_warned", set())
    forget()
    yield lambda spec: monkeypatch.setattr(spec, "build", fail)
    forget()


def test_the_next_implementation_takes_over(breaking):
    rng = np.random.default_rng(0)
    x, w = random_array(rng, (2, 24, 24, 32), F32), random_array(rng, (3, 3, 32, 32), F32)
    breaking(WinogradSpec)
    with pytest.warns(FallbackWarning, match="winograd"):
        primitive = lw.conv.prepare(x, w, padding=1)
    assert primitive.impl.startswith("direct") and "cannot reach its label" in primitive.explain()
    expected = conv_reference(x, w, (1, 1), [(1, 1)] * 2, (1, 1))
    np.testing.assert_allclose(primitive.run(), expected, atol=1e-3)
    with warnings.catch_warnings(action="error"):
        lw.conv(x[:1], w, padding=1)

    breaking(DirectSpec)
    with pytest.warns(FallbackWarning), pytest.raises(lw.Error, match="cannot reach its label"):
        lw.conv(x, w, padding=0)


def planned(kind, layer, target="avx2", threads=2, dtypes=(F32, F32)):
    """The name of the first implementation that accepts, and its plan. Nothing is compiled."""
    *inputs, result = {
        Conv: (layer.x_shape, layer.w_shape, layer.y_shape),
        ConvBackwardData: (layer.y_shape, layer.w_shape, layer.x_shape),
        ConvBackwardWeights: (layer.x_shape, layer.y_shape, layer.w_shape),
    }[kind]
    a, b, out = (
        View(Argument(i), 0, shape, dense_strides(shape, dtype.itemsize), dtype)
        for i, (shape, dtype) in enumerate(zip([*inputs, result], [*dtypes, F32], strict=True))
    )
    named = target_named(target)
    # These tests' layers are sized for an L2 of up to 1 MiB, and a target takes the host's.
    settings = Settings(replace(named, l2_bytes=min(named.l2_bytes, 1 << 20)), threads)
    operation = kind(result, F32, layer)
    for implementation in implementations_of(operation, settings.target):
        plan = implementation.plan(Problem(operation, (a, b), Post.store(out), settings))
        if isinstance(plan, Plan):
            return implementation.name, plan
    raise AssertionError("the last implementation takes any problem")


def square(size, inputs, outputs, kernel, stride=1, groups=1, batch=1, layout="channels_last"):
    height, width = size if isinstance(size, tuple) else (size, size)
    x, w = (batch, height, width, inputs), (kernel, kernel, inputs // groups, outputs)
    if layout == "channels_first":
        x, w = (batch, inputs, height, width), (outputs, inputs // groups, kernel, kernel)
    return checked_layer(x, w, stride, kernel // 2, 1, groups, layout)


LAYERS = {
    "winograd": [(56, 64, 64, 3), (28, 128, 128, 3), (35, 48, 64, 5)],
    "direct": [(224, 3, 64, 7, 2), (56, 256, 512, 1, 2)],
    "by_taps": [(14, 128, 128, 9, 2)],
    "depthwise": [(112, 32, 32, 3, 1, 32), (14, 512, 512, 3, 1, 512), (7, 1024, 1024, 5, 1, 1024)],
    "polyphase": [(56, 128, 128, 3, 2), (56, 32, 96, 5, 2)],
    "grouped": [(56, 128, 128, 3, 1, 32)],
    "few_channels": [(224, 1, 32, 3, 2), (128, 3, 64, 3)],
    "narrow": [(64, 320, 1, 3)],
    "planar": [(512, 1, 1, 5)],
}
ALL_LAYERS = [(name, sizes) for name, layers in LAYERS.items() for sizes in layers]


@pytest.mark.parametrize("target", ["avx2", "avx512", "sse41"])
@pytest.mark.parametrize(("name", "sizes"), ALL_LAYERS)
def test_the_choice_ignores_batch_and_threads(name, sizes, target):
    for batch, threads in [(1, 1), (3, 64), (64, 2)]:
        assert planned(Conv, square(*sizes, batch=batch), target, threads)[0] == name


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize("sizes", [(64, 64, 3), (64, 128, 3, 2), (96, 96, 3, 1, 96), (64, 256, 1)])
def test_200_image_sizes_share_few_kernels(sizes, target):
    plans = (planned(Conv, square(size, *sizes), target)[1] for size in range(1, 201))
    assert len({step.spec for plan in plans for step in plan.steps}) <= 32


def workspace(plan):
    views = (v for step in plan.steps for v in step.arguments.values() if isinstance(v, View))
    temporaries = {view.buffer for view in views if isinstance(view.buffer, Temporary)}
    return sum(t.size for t in temporaries) + max(s.scratch_bytes * s.threads for s in plan.steps)


def grown(sizes, batch, area):
    """`area` is 1, 10 or 100."""
    tall, wide = {1: (1, 1), 10: (2.5, 4), 100: (10, 10)}[area]
    return partial(square, (int(sizes[0] * tall), sizes[0] * wide), *sizes[1:], batch=batch)


@pytest.mark.parametrize("kind", [Conv, ConvBackwardData, ConvBackwardWeights])
@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize("sizes", [(56, 64, 64, 3), (56, 64, 128, 3, 2), (56, 96, 96, 3, 1, 96)])
def test_scratch_stops_growing_at_the_size_of_the_caches(sizes, layout, kind):
    """Up to there, a larger problem gets larger blocks and more shares."""
    tenfold, hundredfold = (
        [workspace(planned(kind, grown(sizes, *growth)(layout=layout))[1]) for growth in growths]
        for growths in ([(10, 1), (1, 10)], [(100, 1), (1, 100)])
    )
    assert max(hundredfold) <= 1.5 * max(tenfold) and max(hundredfold) < 12 << 20
    if kind is not ConvBackwardWeights:
        assert hundredfold[0] <= tenfold[0]


@pytest.mark.parametrize("sizes", [(56, 64, 64, 3), (14, 512, 512, 3), (112, 32, 32, 3, 1, 32)])
def test_weight_gradient_tasks_stay_short_on_a_huge_batch(sizes):
    layer = square(*sizes, batch=8192)
    _, plan = planned(ConvBackwardWeights, layer)
    multiply_adds = layer.flops / 2 / target_named("avx2").lanes(32)
    assert multiply_adds / sum(step.tasks for step in plan.steps[:-1]) <= MOST_WORK_PER_TASK
    assert workspace(plan) < 2 * workspace(
        planned(ConvBackwardWeights, square(*sizes, batch=819))[1]
    )


@pytest.mark.parametrize("threads", [16, 32, 64])
@pytest.mark.parametrize("target", ["avx2", "avx512", "neon", "sve_256"])
@pytest.mark.parametrize(
    "sizes", [(14, 256, 256, 3), (7, 512, 512, 3), *(sizes for _, sizes in ALL_LAYERS)]
)
def test_one_image_divides_evenly(sizes, target, threads):
    """The slowest thread gets the largest task last. Idle threads count against the plan, as far
    as there is enough work for each to pay for calling it."""
    layer = square(*sizes)
    step = planned(Conv, layer, target, threads)[1].steps[-1]
    dimensions = [name[: -len("_total")] for name in step.arguments if name.endswith("_total")]
    totals, blocks = (
        [step.arguments[d + end] for d in dimensions] for end in ("_total", "_blocks")
    )
    mean = math.prod(totals) / step.tasks
    largest = math.prod(-(-total // count) for total, count in zip(totals, blocks, strict=True))
    slowest = (-(-step.tasks // step.threads) - 1) * mean + largest
    settings = Settings(target_named(target), threads)
    useful = useful_threads(layer.flops / 2 / settings.target.lanes(32), settings)
    assert math.prod(totals) / useful >= 0.75 * slowest


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_narrow_does_not_copy_wide_pixels_to_spare_the_borders(target):
    x, w = np.ones((2, 19, 19, 32), F32), lw.constant(np.ones((3, 3, 32, 3), F32))
    with lw.options(target=target):
        primitive = lw.conv.prepare(x, w, stride=2, padding=1)
    assert primitive.impl.startswith("narrow") and "copied" not in primitive.explain()


@pytest.mark.parametrize(
    ("target", "dtypes", "taps", "impl", "expected"),
    [
        ("avx2", (np.uint8, np.int8), 3, (), "few_channels"),
        ("avx512_vnni", (np.uint8, np.int8), 3, (), "direct"),
        ("avx512_vnni", (np.uint8, np.int8), 3, "few_channels", "few_channels"),
        ("avx512_bf16", (BF16, BF16), 7, (), "few_channels"),
    ],
)
def test_one_channel_takes_the_dot_unit_only_if_it_fills_it(target, dtypes, taps, impl, expected):
    x, w = np.ones((1, 64, 64, 1), dtypes[0]), lw.constant(np.ones((taps, taps, 1, 32), dtypes[1]))
    with lw.options(target=target, impl=impl):
        assert lw.conv.prepare(x, w, padding="same").impl == f"{expected}:{target}"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("channels", "outputs"), [(34, 1), (35, 3), (67, 1), (131, 3)])
def test_narrow_with_bytes_that_do_not_fill_its_vectors(channels, outputs):
    rng = np.random.default_rng(channels)
    x, w = (
        random_array(rng, (1, 40, channels), np.uint8),
        random_array(rng, (5, channels, outputs), np.int8),
    )
    primitive = lw.conv.prepare(x, lw.constant(w), padding=2)
    assert "failed" not in primitive.explain()
    np.testing.assert_array_equal(primitive.run(), conv_reference(x, w, (1,), [(2, 2)], (1,)))


def test_a_widely_dilated_depthwise_layer_is_planned_once_for_nearby_lengths():
    rng = np.random.default_rng(0)
    w = random_array(rng, (3, 1, 32), F32)
    weights, planned = lw.constant(w), []
    layer = lw.jit(lambda x: lw.conv(x, weights, dilation=128, groups=32), dynamic=True)
    for length in (1400, 1411, 1420):
        x = random_array(rng, (1, length, 32), F32)
        expected = conv_reference(x, w, (1,), [(0, 0)], (128,), 32)
        np.testing.assert_allclose(layer(x), expected, atol=1e-5)
        planned.append(counters.planned)
    assert planned[0] == planned[-1]


@pytest.mark.parametrize(("order", "impl"), [((3, 2, 0, 1), "winograd"), ((3, 0, 1, 2), "by_taps")])
def test_plain_weights_that_are_slow_to_transform_are_multiplied_directly(order, impl):
    w = np.zeros((3, 3, 512, 512), F32).transpose(order).copy().transpose(np.argsort(order))
    with lw.options(target="avx2"):
        assert lw.conv.prepare(np.zeros((1, 7, 7, 512), F32), w, padding=1).impl == f"{impl}:avx2"
