"""Plans for one row, one image or one head load 16 to 64 cores evenly, in bounded scratch."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache, pipeline


class Planned(BaseException):
    """Ends a call once it has a plan, before anything is compiled."""


@pytest.fixture
def plan_of(monkeypatch):
    def stop(stages):
        raise Planned(stages[0].choice.plan)

    monkeypatch.setattr(pipeline, "compile_stages", stop)

    def steps(case, size, target, threads):
        function, *shapes = case(size)
        # The memory is never touched, so it costs nothing.
        arrays = [np.empty(shape, np.float32) for shape in shapes]
        with lw.options(target=target, threads=threads), pytest.raises(Planned) as caught:
            lw.jit(function).prepare(*arrays)
        return caught.value.args[0].steps

    yield steps
    cache.clear()


def first_pool(x):
    return lw.max_pool(x, 3, stride=2, padding=1, layout="channels_first")


# For each: a function and its arguments' shapes at a size, and sizes that are worth 64 threads.
ROWS, SIDES = (1_700_003, 1 << 21, 3_000_000), (1000, 1024, 1333)
LINES, LENGTHS = (151_936, 256_000, 1 << 18), (2048, 4096, 5000)
CASES = {
    "map of a row": (lambda n: (np.add, (n,), (n,)), ROWS),
    "map of an image": (lambda n: (np.multiply, (n, n, 3), (3,)), SIDES),
    "map per pixel": (lambda n: (np.multiply, (n, n, 3), (n, n, 1)), SIDES),
    "map of planes": (lambda n: (np.multiply, (3, n, n), (3, 1, 1)), SIDES),
    "map transposed": (lambda n: (lambda a, b: a + b.T, (2 * n, n), (n, 2 * n)), SIDES),
    "sum of a row": (lambda n: (lw.sum, (n,)), ROWS),
    "sum of each channel": (lambda n: (lambda x: lw.sum(x, (0, 1)), (n, n, 3)), SIDES),
    "sum of each plane": (lambda n: (lambda x: lw.sum(x, (1, 2)), (3, n, n)), SIDES),
    "sum of each pixel": (lambda n: (lambda x: lw.sum(x, 2), (n, n, 3)), SIDES),
    "max of each column": (lambda n: (lambda x: lw.max(x, 0), (2 * n, n)), SIDES),
    "max of each row": (lambda n: (lambda x: lw.max(x, 1), (2 * n, n)), SIDES),
    "softmax of a row": (lambda n: (lw.softmax, (1, n)), LINES),
    "softmax of five rows": (lambda n: (lw.log_softmax, (5, n)), LINES),
    "softmax of each pixel": (lambda n: (lambda x: lw.softmax(x, 0), (21, n // 4, n // 4)), SIDES),
    "layer norm of a row": (lambda n: (lw.layer_norm, (1, n), (n,)), LINES),
    "layer norm of tokens": (lambda n: (lw.layer_norm, (n, 768)), SIDES),
    "pool of 3 channels": (lambda n: (lambda x: lw.avg_pool(x, 2), (1, n, n, 3)), SIDES),
    "pool, channels last": (lambda n: (lambda x: lw.max_pool(x, 2), (1, n, n, 64)), (130, 224)),
    "pool, channels first": (lambda n: (first_pool, (1, 64, n, n)), (130, 224)),
    "pool of a signal": (lambda n: (first_pool, (1, 1, n)), ROWS),
    "global pool": (lambda n: (lambda x: lw.avg_pool(x, n), (1, n, n, 64)), (180, 224)),
    "one head": (lambda n: (lw.attention, *[(n, 64)] * 3), LENGTHS),
    "one query": (lambda n: (lw.attention, (1, 128), (n, 128), (n, 128)), (16_384, 50_000)),
}


def busiest_share(step):
    """The work of the busiest thread as a part of all work, if idle threads take the next task."""
    sizes = {}
    for name, size in step.arguments.items():
        if name.startswith("size"):
            extent = step.arguments[f"box{name.removeprefix('size')}"]
            sizes[name] = np.diff([*range(0, size, extent), size])
    tasks = math.prod(np.ix_(*sizes.values())).ravel()
    assert len(tasks) == step.tasks
    loads = np.zeros(step.threads)
    for task in tasks:
        loads[loads.argmin()] += task
    return loads.max() / loads.sum()


@pytest.mark.parametrize("name", CASES)
def test_work_divides_evenly(name, plan_of):
    case, sizes = CASES[name]
    for target in ("avx2", "avx512", "neon"):
        for size in sizes:
            for threads in (16, 32, 64):
                step = plan_of(case, size, target, threads)[0]
                # A single line, and some others in the widest vectors, are worth fewer threads.
                worth = 6 if size in LINES else min(threads, 32 if target == "avx512" else 64)
                assert step.threads >= 0.9 * worth, (target, size, threads)
                busy = 1 << int(step.threads / 0.9).bit_length() - 1
                assert busiest_share(step) * busy <= 1.25, (target, size, threads)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("threads", [1, 64])
def test_scratch_does_not_grow_with_the_size(name, threads, plan_of):
    case, (size, *_) = CASES[name]
    if size in LINES:  # a line is kept in scratch up to a length, beyond which it is reduced
        size = max(LINES)
    larger = 10 * size if size > 1400 else math.ceil(10**0.5 * size)
    small, large = (
        max(step.scratch_bytes for step in plan_of(case, n, "avx2", threads))
        for n in (size, larger)
    )
    assert large <= max(1.1 * small, 1 << 18)
