"""What a job is, and the helpers that its peers are written with."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numba as nb
import numpy as np

njit = nb.njit(parallel=True, fastmath=True, cache=True)
serial = nb.njit(fastmath=True, cache=True)
prange = nb.prange
H, W = 1080, 1920
JOBS = {}


@dataclass
class Job:
    numpy: Callable
    inputs: tuple
    peers: dict[str, Callable] = field(default_factory=dict)
    tolerance: float = 1e-9  # of the largest difference, over the largest value
    outliers: float = 0.0  # the share of elements that may miss it, as at ties
    options: dict = field(default_factory=dict)  # for lw.jit


def job(make):
    JOBS[make.__name__] = make
    return make


def rng():
    return np.random.default_rng(0)


def image(*channels):
    return rng().integers(0, 256, (H, W, *channels), np.uint8)


def with_jax(function):
    """jax.jit of a function that takes its array module as `np`, on arrays that JAX holds."""
    state = {}

    def call(*args):
        if not state:
            import jax

            jax.config.update("jax_enable_x64", True)
            args = [jax.device_put(a) if isinstance(a, np.ndarray) else a for a in args]
            compiled = jax.jit(lambda *a: function(*a, np=jax.numpy))
            state["run"] = lambda: jax.block_until_ready(compiled(*args))
        return state["run"]()

    return call


def with_halide(define, shape):
    """Runs the pipeline that define(hl, input, x, y) gives, from u8 rows to u8 rows."""
    state = {}

    def call(img):
        if not state:
            import halide as hl

            source = hl.ImageParam(hl.UInt(8), 2)
            result = define(hl, source, hl.Var("x"), hl.Var("y"))
            state["run"] = result.compile_to_callable([source])
        out = np.empty(shape, np.uint8)
        state["run"](img, out)
        return out

    return call
