"""Which GPU targets work on this machine."""

from functools import cache

import numpy as np

import lanewise as lw
from lanewise.base.errors import UnsupportedError

GPU_TARGETS = ("cuda", "opencl")  # in the order of preference


def gpu_target(must_run: bool) -> str:
    """The first GPU target that works here. Kernels can be created for one that does not."""
    causes = []
    for target in GPU_TARGETS:
        cause = why_unusable(target)
        if cause is None:
            return target
        causes.append(f"{target}: {cause}")
    if must_run:
        raise UnsupportedError(f"--engine=gpu finds no usable GPU. {'; '.join(causes)}")
    return GPU_TARGETS[-1]


@cache
def why_unusable(target: str) -> str | None:
    """None if a small call runs on the target, and else the error that it gives."""
    try:
        with lw.options(target=target):
            lw.relu(np.ones(1, np.float32))
    except lw.Error as error:
        return " ".join(str(error).split())
    return None
