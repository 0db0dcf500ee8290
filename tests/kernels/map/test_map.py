"""The map kernel, run from plans, on every kind of layout."""

from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.formula import Formula, Term
from lanewise.kernels.map.blocks import BlockMapSpec
from lanewise.kernels.map.kernel import Staging
from lanewise.kernels.map.plan import plan_copy, plan_map
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.native.executable import run_steps
from lanewise.targets.host import host_target
from lanewise.targets.table import target_named
from support.arrays import guarded, random_array, scrambled
from support.emulation import emulated_targets
from support.machines import LENGTHS, far_apart
from support.targets import RUNNABLE

INTEGERS = [np.uint8, np.int16, np.int32, np.int64]


def views_of(arrays):
    return [View(Argument(i), 0, a.shape, a.strides, a.dtype) for i, a in enumerate(arrays)]


def run(formula, operands, outputs, target=None, threads=1):
    """Gives the step that ran."""
    arrays, target = [*operands, *outputs], target or host_target()
    views = [view.broadcast_to(outputs[0].shape) for view in views_of(arrays)]
    post = Post(formula, tuple(views[: len(operands)]), tuple(views[len(operands) :]))
    (step,) = plan_map(post, Settings(target, threads)).steps
    run_steps([step], target, arrays)
    return step


def copy(source, destination, target=None, threads=1):
    target = target or host_target()
    plan = plan_copy(*views_of([source, destination]), Settings(target, threads))
    run_steps(plan.steps, target, [source, destination])
    return plan.steps[0]


def binary(dtype, *functions):
    dtype = np.dtype(dtype)
    terms = tuple(Term(function, (0, 1), dtype) for function in functions)
    return Formula((dtype, dtype), terms, tuple(range(2, 2 + len(terms))))


def random_shape(rng):
    rank = rng.integers(0, 5)
    shape = rng.choice([1, 2, 3, 4, 5, 8, 17, 33, 70, 130], rank)
    while shape.prod() > 40_000:
        shape[rng.integers(rank)] //= 2
    return tuple(max(int(size), 1) for size in shape)


@pytest.mark.parametrize("seed", range(24))
def test_any_layout_matches_numpy(seed, split_small_work):
    rng = np.random.default_rng(seed)
    target = target_named([*RUNNABLE, "avx512"][seed % (len(RUNNABLE) + 1)])
    with emulated_targets():
        for _ in range(4):
            shape, dtype = random_shape(rng), INTEGERS[rng.integers(4)]
            squeezed = tuple(size if rng.random() < 0.6 else 1 for size in shape)
            a = scrambled(random_array(rng, shape, dtype), rng)
            b = scrambled(random_array(rng, squeezed, dtype), rng)
            functions = ["subtract", "bitwise_xor"][: 1 + (rng.random() < 0.3)]
            outputs = [scrambled(np.zeros(shape, dtype), rng) for _ in functions]
            run(binary(dtype, *functions), [a, b], outputs, target, int(rng.choice([1, 2, 7])))
            for function, output in zip(functions, outputs, strict=True):
                np.testing.assert_array_equal(output, getattr(np, function)(a, b))


@pytest.mark.parametrize("sizes", LENGTHS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("at_end", [True, False])
def test_lengths_up_to_65_stay_inside_the_arrays(dtype, at_end, sizes):
    for size in sizes:
        a, out = (
            guarded(np.arange(size, dtype=dtype), at_end),
            guarded(np.ones(size, dtype), at_end),
        )
        run(binary(dtype, "add"), [a, a], [out])
        np.testing.assert_array_equal(out, a + a)


@pytest.mark.parametrize("step", [-1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_small_steps_read_nothing_past_the_last_element(step, dtype):
    for size in (64, 96, 99):
        source = guarded(np.arange((size - 1) * abs(step) + 1).astype(dtype))[::step]
        out = guarded(np.zeros(size, dtype))
        copy(source, out)
        np.testing.assert_array_equal(out, source)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_transposes_go_through_tiles(dtype, split_small_work):
    rng = np.random.default_rng(0)
    for shape in [(300, 517), (65, 33), (70, 17), (3, 70, 90)]:
        source = guarded(random_array(rng, shape, dtype)).swapaxes(-1, -2)
        out = guarded(random_array(rng, source.shape, dtype))
        expected = out - source
        spec = run(binary(dtype, "subtract"), [out, source], [out], threads=3).spec
        assert spec.staging == (Staging.NONE, Staging.TRANSPOSED)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", [*RUNNABLE[-2:], "avx512"])
def test_cheap_work_is_transposed_in_registers(dtype, name, split_small_work):
    rng = np.random.default_rng(0)
    # With a small last cache, the stores to the aligned rows bypass it.
    target = replace(target_named(name), l3_bytes=4096)
    for shape in [(301, 517), (65, 33), (3, 192, 17)]:
        source = guarded(random_array(rng, shape, dtype)).swapaxes(-1, -2)
        row = guarded(random_array(rng, source.shape[-1:], dtype))
        out = guarded(np.zeros(source.shape, dtype))
        with emulated_targets():
            step = run(binary(dtype, "subtract"), [source, row], [out], target, threads=3)
        assert isinstance(step.spec, BlockMapSpec) or target.registers // 2 * out.itemsize < 16
        np.testing.assert_array_equal(out, source - row)


def test_rows_of_one_vector_move_in_blocks(split_small_work):
    rng, lanes = np.random.default_rng(0), host_target().lanes(32)
    source = guarded(random_array(rng, (11, 37, lanes), np.int32)).swapaxes(0, 1)
    column, out = (
        guarded(random_array(rng, (11, 1), np.int32)),
        guarded(np.zeros(source.shape, np.int32)),
    )
    assert isinstance(copy(source, out, threads=2).spec, BlockMapSpec)
    np.testing.assert_array_equal(out, source)
    run(binary(np.int32, "subtract"), [source, column], [out], threads=2)
    np.testing.assert_array_equal(out, source - column)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("other", "staging"),
    [
        (lambda image: guarded(image[0, 0]), Staging.PERIODIC),
        (lambda image: guarded(image[..., :1]), Staging.PLANES),
        (lambda image: guarded(image.transpose(2, 0, 1)).transpose(1, 2, 0), Staging.PLANES),
        (lambda image: guarded(np.dstack([image, image[..., 0]]))[..., 1:], Staging.SHORT_ROWS),
    ],
    ids=["per_channel", "per_pixel", "planar", "padded_pixels"],
)
@pytest.mark.parametrize("channels", [3, 5])
def test_a_few_channels_are_unrolled_or_walked_as_one_row(
    dtype, other, staging, channels, split_small_work, monkeypatch
):
    monkeypatch.setattr("lanewise.kernels.map.layout._spreads", lambda *_: False)  # on any host
    rng, shape = np.random.default_rng(0), (37, 53, channels)
    a, b = guarded(random_array(rng, shape, dtype)), other(random_array(rng, shape, dtype))
    out = guarded(np.zeros_like(a))
    spec = run(binary(dtype, "subtract"), [a, b], [out], threads=2).spec
    if channels == 3 and staging is not Staging.PERIODIC:
        assert spec.schedule.bundles == ((0, 1, 2),)
    else:
        assert spec.staging[1] is staging
    np.testing.assert_array_equal(out, a - b)


@pytest.mark.parametrize("shape", [(5,), (3001,), (50, 7), (9, 2050)])
def test_in_place_changes_each_element_once(shape, split_small_work):
    rng = np.random.default_rng(0)
    a, b = guarded(random_array(rng, shape, np.int32)), random_array(rng, shape[-1:], np.int32)
    expected = a + b
    run(binary(np.int32, "add"), [a, b], [a], threads=3)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("offsets", [(0, 0), (4, 4), (60, 8), (1, 3)])
def test_streaming_stores_take_any_alignment(offsets, split_small_work):
    rng, size = np.random.default_rng(0), 20_011
    a, b = (guarded(random_array(rng, size, np.float32)) for _ in range(2))
    memories = [guarded(np.full(4 * size + 64, 7, np.uint8), at_end=False) for _ in offsets]
    outputs = [np.ndarray(size, np.float32, *pair) for pair in zip(memories, offsets, strict=True)]
    target = replace(host_target(), l3_bytes=1024)
    assert run(
        binary(np.float32, "add", "multiply"), [a, b], outputs, target, 2
    ).spec.schedule.streams
    np.testing.assert_array_equal(outputs, [a + b, a * b])
    for memory, offset in zip(memories, offsets, strict=True):
        assert (np.delete(memory, slice(offset, offset + 4 * size)) == 7).all()


def test_bits_do_not_depend_on_position_layout_or_threads(split_small_work):
    dtype = np.dtype(np.float32)
    terms = (Term("exp", (0,), dtype), Term("multiply", (0, 1), dtype), Term("add", (2, 0), dtype))
    formula = Formula((dtype,), terms, (3,))
    x = random_array(np.random.default_rng(0), (61, 67), dtype)
    expected, out = np.empty_like(x), np.empty_like(x)
    run(formula, [x], [expected])
    for source, threads in [(x, 5), (np.asfortranarray(x), 2), (x[:, ::-1].copy()[:, ::-1], 1)]:
        run(formula, [source], [out], threads=threads)
        assert out.tobytes() == expected.tobytes()
    for size in (1, 3, 9):
        run(formula, [x[7, 40 : 40 + size]], [out[0, :size]])
        assert out[0, :size].tobytes() == expected[7, 40 : 40 + size].tobytes()


@pytest.mark.parametrize("axis", [0, 1])
def test_offsets_beyond_32_bits(axis):
    dense = random_array(np.random.default_rng(0), (4, 100) if axis == 0 else (100, 4), np.float32)
    source, out = far_apart(dense, axis), np.empty_like(dense)
    copy(source, out)
    np.testing.assert_array_equal(out, dense)
    copy(dense + 1, source)
    np.testing.assert_array_equal(source, dense + 1)


def test_a_copy_converts_and_broadcasts():
    source, out = np.arange(-20, 20, dtype=np.int8), guarded(np.zeros((3, 40), np.float64))
    copy(source, out)
    np.testing.assert_array_equal(out, np.broadcast_to(source, out.shape))


@pytest.mark.parametrize("shape", [(1 << 22,), (3, 1 << 21), (65, 1 << 16), (1 << 16, 65)])
def test_work_divides_evenly_among_many_threads(shape):
    source, out = (View.temporary(shape, np.dtype(np.float32)) for _ in range(2))
    row = source.sliced(0, 0, 1) if len(shape) > 1 else source
    (step,) = plan_copy(row, out, Settings(host_target(), 64)).steps
    box = [min(step.arguments[f"box{axis}"], size) for axis, size in enumerate(shape)]
    share = np.prod(box) / out.size
    assert step.threads == 64
    assert -(-step.tasks // 64) * share <= 1.3 / 64


@pytest.mark.parametrize(("target", "is_spread"), [("avx2", True), ("neon", False)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_value_for_each_pixel_is_spread_where_shuffles_are_slow(target, is_spread, dtype):
    rng = np.random.default_rng(0)
    image, alpha = (guarded(random_array(rng, (37, 41, n), dtype)) for n in (3, 1))
    with emulated_targets(), lw.options(target=target):
        primitive = lw.jit(np.multiply).prepare(image, alpha)
        np.testing.assert_array_equal(primitive.run(), image * alpha, strict=True)
    assert ("interleaved in registers" not in primitive.explain()) == is_spread
