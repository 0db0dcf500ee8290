"""The native call entry: its checks, its allocation and its failures."""

import gc
import pickle
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

from lanewise.base.errors import ArgumentError, Error, IndexRangeError, UnsupportedError
from lanewise.runtime.memory.layouts import FloatArgument, Layout
from lanewise.runtime.memory.views import Argument, View, dense_strides
from lanewise.runtime.native.executable import Executable, run_steps
from lanewise.runtime.steps import Step
from lanewise.targets.host import host_target, runs_here
from lanewise.targets.table import target_named
from support.arrays import scrambled
from support.steps import Scale, argument, scale_executable, tally, tally_executable

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def dense(shape, dtype=F32, order=None):
    return Layout(shape, dense_strides(shape, dtype.itemsize, order), dtype)


@pytest.mark.core
def test_writes_a_given_output_or_a_new_one():
    x, out = np.arange(6, dtype=F32), np.zeros(6, F32)
    executable = scale_executable(x)
    assert executable.call(x, out) is out
    np.testing.assert_array_equal(out, 2 * x)
    np.testing.assert_array_equal(executable.call(x), 2 * x, strict=True)


def test_declines_what_it_was_not_planned_for():
    x, out = np.ones((2, 3), F32), np.zeros((2, 3), F32)
    executable = scale_executable(x)
    others = [
        *(np.ones(shape, F32) for shape in [(3, 2), (6,), (2, 3, 1), (1, 3), ()]),
        *(np.ones((2, 3), dtype) for dtype in ["i4", ">f4", "f8", object]),
        np.ones((2, 3), F32, order="F"),
        np.ones((2, 6), F32)[:, ::2],
        np.ma.masked_array(x),
        *(x.tolist(), 1.0, None),
    ]
    for other in others:
        assert executable.call(other, out) is NotImplemented
        assert executable.call(x, other) is NotImplemented
    assert executable.call() is NotImplemented
    assert executable.call(x, out, out) is NotImplemented
    out.flags.writeable = False
    assert executable.call(x, out) is NotImplemented
    assert not out.any()


def test_accepts_what_differs_only_in_form():
    x = np.ones((1, 3), F32)
    executable = scale_executable(x)
    read_only = np.broadcast_to(x[0], (1, 3))
    unpickled = pickle.loads(pickle.dumps(x))
    for other in (np.ones((4, 9), F32)[:1, :3], read_only, unpickled):
        assert executable.call(other).tolist() == [[2, 2, 2]]


def test_finds_overlap_exactly_when_extents_meet():
    rng = np.random.default_rng(0)
    memory, seen = np.zeros(40, F32), set()
    for _ in range(400):
        x, out = (
            memory[rng.integers(40) :: rng.choice([1, 2, -1, -3])][: rng.integers(8)] for _ in "xo"
        )
        executable = Executable([], host_target(), [Layout.of(x)], [Layout.of(out)])
        overlaps = np.may_share_memory(x, out)
        assert executable.call(x, out) is (None if overlaps else out)
        seen.add(overlaps)
    assert seen == {False, True}


def test_in_place_allows_only_the_very_same_memory():
    memory = np.ones(5, F32)
    x = memory[:4]
    assert scale_executable(x).call(x, x) is None
    in_place = scale_executable(x, in_place=[(1, 0)])
    assert in_place.call(x, memory[1:]) is None
    assert in_place.call(x, x).tolist() == [2] * 4
    assert scale_executable(x, check_overlap=False).call(x, x).tolist() == [4] * 4


def test_outputs_must_not_overlap_each_other():
    counts = np.zeros(3, np.int64)
    assert tally_executable(3, 1).call(counts, counts) is None


@pytest.mark.core
def test_numbers():
    out = np.zeros(1, F32)
    step = Step(Scale(), {"x": View(Argument(0), 0, (), (), F32), "y": argument(1, out)}, 1)
    executable = Executable([step], host_target(), [FloatArgument(F32)], [dense((1,))])
    assert executable.call(0.1) == np.float32(0.1) * 2
    assert executable.call(1) is NotImplemented
    assert executable.call(np.float64(1)) is NotImplemented

    # Doubling the upper half of the f64 1.0, read as an f32, shows that all 8 bytes are there.
    step = Step(Scale(), {"x": View(Argument(0), 4, (), (), F32), "y": argument(1, out)}, 1)
    wide = Executable([step], host_target(), [FloatArgument(F64)], [dense((1,))])
    assert wide.call(1.0) == np.array([1.0]).view(F32)[1] * 2


def test_new_results_have_their_layouts():
    layouts = [
        dense((0, 3)),
        dense(()),
        dense((2, 3, 4), F64, (2, 0, 1)),
        dense((90, 70), F32, (1, 0)),
    ]
    executable = Executable([], host_target(), [], layouts)
    for _ in range(20):
        results = executable.call()
        assert [Layout.of(r) for r in results[1:]] == layouts[1:]
        assert results[0].shape == (0, 3)
        assert all(result.flags.writeable for result in results)
        assert results[3].flags.f_contiguous and not results[3].flags.c_contiguous
        assert results[3].ctypes.data % 64 == 0


def test_calls_leak_neither_references_nor_memory():
    x, out = np.ones(4096, F32), np.zeros(4096, F32)
    executable, failing = scale_executable(x), tally_executable(2000, 1, failing=0)
    bound = executable.bind(x, out, result=out)

    def exercise():
        for _ in range(300):
            executable.call(x), executable.call(x, out), executable.call(out, out), bound()
            executable.call(None)
            try:
                failing.call()
            except IndexRangeError:
                continue

    exercise()
    watched = (x, out, F32, np.dtype(np.uint8), NotImplemented)
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    tracemalloc.start()
    try:
        exercise()
        # Python's bounded cache of attribute look-ups keeps the names that native code asked for.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        gc.collect()  # which also empties the free lists
        grown, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert list(map(sys.getrefcount, watched)) == before
    assert grown < 2_000


def test_a_bound_call_keeps_all_that_it_needs():
    x, out = np.ones(4, F32), np.zeros(4, F32)
    run, reference = scale_executable(x, factor=7.0).bind(x, out, result="done"), weakref.ref(x)
    del x
    gc.collect()
    reference()[:] = 3
    assert run() == "done"
    assert out.tolist() == [21] * 4
    out.flags.writeable = False
    with pytest.raises(ArgumentError, match="read-only"):
        run()


def test_constants_live_as_long_as_the_call():
    values = np.arange(4, dtype=F32)
    step = Step(Scale(), {"x": View.stored(values), "y": argument(0, values)}, 4)
    call = Executable([step], host_target(), [], [Layout.of(values)]).call
    reference = weakref.ref(values)
    del values, step
    assert call().tolist() == [0, 2, 4, 6]
    del call
    assert reference() is None


@pytest.mark.core
@pytest.mark.parametrize("threads", [1, 3])
def test_a_failing_task_ends_the_call(threads):
    for failing in (0, 25, 49):
        addresses, counts = np.zeros(50, np.int64), np.zeros(50, np.int64)
        with pytest.raises(IndexRangeError, match="told to fail"):
            tally_executable(50, threads, failing=failing, steps=2).call(addresses, counts)
        assert counts.max() <= 1
    assert (tally(tally_executable(50, threads), 50)[1] == 1).all()


@pytest.mark.parametrize("size", [2**48, 2**70])
def test_an_allocation_that_fails_raises_memory_error(size):
    x = np.ones(1, F32)
    views = {"x": argument(0, x), "y": View.temporary((size,), F32)}
    for steps, outputs in ([], [dense((1,)), dense((size,))]), ([Step(Scale(), views, 1)], []):
        with pytest.raises(MemoryError, match="bytes") as caught:
            Executable(steps, host_target(), [Layout.of(x)], outputs).call(x)
        assert isinstance(caught.value, Error)
    assert scale_executable(x).call(x) == 2


def test_a_target_that_the_host_lacks_compiles_and_does_not_run():
    target = next(t for t in map(target_named, ["avx512_bf16", "neon"]) if not runs_here(t))
    x = np.ones(1, F32)
    step = Step(Scale(), {"x": argument(0, x), "y": argument(1, x)}, 1)
    executable = Executable([step], target, [Layout.of(x)], [Layout.of(x)])
    assert executable.kernels[0].code_size > 0
    assert "scale:" in executable.kernels[0].assembly()
    with pytest.raises(UnsupportedError, match=target.name):
        executable.call(x)


def test_profile_times_each_step():
    seconds = tally_executable(4, 2, rounds=100_000, steps=3).profile()
    assert len(seconds) == 3
    assert all(time > 1e-5 for time in seconds)  # 200,000 dependent multiplications at least


def test_run_steps_takes_any_array():
    rng = np.random.default_rng(1)
    x, out = scrambled(np.full((1, 1), 3, F32), rng), np.zeros(1, F32)
    step = Step(Scale(), {"x": argument(0, x), "y": argument(1, out)}, 1)
    run_steps([step], host_target(), [x, out])
    assert out == 6
