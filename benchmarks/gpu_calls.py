"""The host's time for a repeated GPU call, of one kernel and of a hundred. It needs no GPU.

    python benchmarks/gpu_calls.py cuda      # real cuda-bindings, on a driver that does nothing
    python benchmarks/gpu_calls.py opencl    # the first OpenCL device, beside bare pyopencl

For `cuda`, the time of NVIDIA's driver comes on top; benchmarks/gpu.py measures the whole.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise.cli.timing import time_runs
from lanewise.runtime.gpu import discovery, trust
from lanewise.runtime.gpu.probe import Verdict

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

X = np.ones((4, 4), np.float32)
CALLS = 20  # between two waits for an OpenCL queue


@lw.jit
def hundred(x):
    for _ in range(100):
        x = lw.matmul(x, x, post=lw.tanh)
    return x


def cases(x, out):
    for name, function in (("1 kernel", lw.relu), ("100 kernels", hundred)):
        yield f"{name}, prepared", function.prepare(x).run
        yield f"{name}, with out=", lambda function=function: function(x, out=out)
        yield name, lambda function=function: function(x)


def on_idle_cuda(folder):
    from pytest import MonkeyPatch

    from support.stand_in_arrays import TorchOnStandIn
    from support.stand_in_libcuda import StandIn

    torch = TorchOnStandIn(StandIn(f"{folder}/libcuda.so.1", is_idle=True), MonkeyPatch())
    trust._verdicts[discovery.default_device("cuda").identity] = Verdict(None, None, "cubin")
    for name, run in cases(torch.put(X), torch.put(X)):
        run(), run()
        print(f"{name:40} {time_runs(run, 0.2).least * 1e6:8.1f} us")


def queueing_microseconds(run, queue):
    """A gate holds the device back, so that a CPU's driver does not compete with the host."""
    import pyopencl as cl

    times = []
    for _ in range(8):
        gate = cl.UserEvent(queue.context)
        cl.enqueue_barrier(queue, wait_for=[gate])
        start = time.perf_counter()
        for _ in range(CALLS):
            run()
        times.append(time.perf_counter() - start)
        gate.set_status(cl.command_execution_status.COMPLETE)
        queue.finish()
    return min(times) / CALLS * 1e6


def on_opencl():
    import pyopencl as cl
    import pyopencl.array

    queue = discovery.default_device("opencl").stream
    x, out = (pyopencl.array.to_device(queue, X) for _ in range(2))
    kernel = cl.Program(queue.context, "kernel void idle(global int *x) {}").build().idle
    kernel.set_arg(0, x.data)

    def bare():
        for _ in range(100):
            cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))

    for name, run in [*cases(x, out), ("100 empty kernels by pyopencl", bare)]:
        print(f"{name:40} {queueing_microseconds(run, queue):8.1f} us")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["cuda", "opencl"])
    if parser.parse_args().engine == "opencl":
        on_opencl()
    else:
        with tempfile.TemporaryDirectory() as folder:
            on_idle_cuda(folder)
