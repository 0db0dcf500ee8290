"""The host's time for a repeated GPU call, of one kernel and of a hundred. It needs no GPU."""

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.runner import timing
from benchmarks.runner.cases import Measure, Trial
from benchmarks.runner.processes import ROOT
from lanewise.runtime.gpu import discovery, trust
from lanewise.runtime.gpu.probe import Verdict

X = np.ones((4, 4), np.float32)


@lw.jit
def hundred(x: Any) -> Any:
    for _ in range(100):
        x = lw.matmul(x, x, post=lw.tanh)
    return x


def _figures(function: Any, x: Any, out: Any, clock: Any) -> dict[str, str]:
    runs = {
        "Prepared": function.prepare(x).run,
        "With `out`": partial(function, x, out=out),
        "Plain": partial(function, x),
    }
    times = {name: timing.samples(Trial(run, clock=clock), 0.2, 5) for name, run in runs.items()}
    return {name: timing.spelled(statistics.median(each)) for name, each in times.items()}


def _measures(put: Callable[[np.ndarray], Any], clock: Any = None) -> Iterator[Measure]:
    for name, function in ("1 kernel", lw.relu), ("100 kernels", hundred):
        yield Measure(name, partial(_figures, function, put(X), put(X), clock))


def on_idle_cuda() -> Iterator[Measure]:
    from pytest import MonkeyPatch

    sys.path.insert(0, str(ROOT / "tests"))
    from support.stand_in_arrays import TorchOnStandIn
    from support.stand_in_libcuda import StandIn

    with tempfile.TemporaryDirectory() as folder:
        torch = TorchOnStandIn(StandIn(f"{folder}/libcuda.so.1", is_idle=True), MonkeyPatch())
        trust._verdicts[discovery.default_device("cuda").identity] = Verdict(None, None, "cubin")
        yield from _measures(torch.put)


def on_opencl() -> Iterator[Measure]:
    import pyopencl as cl
    import pyopencl.array

    queue = discovery.default_device("opencl").stream

    def queueing(run: Callable[[], Any], calls: int) -> float:
        """A gate holds the device back, so that a CPU's driver does not compete with the host."""
        gate = cl.UserEvent(queue.context)
        cl.enqueue_barrier(queue, wait_for=[gate])
        seconds = timing.by_the_clock(run, calls)
        gate.set_status(cl.command_execution_status.COMPLETE)
        queue.finish()
        return seconds

    return _measures(partial(pyopencl.array.to_device, queue), queueing)
