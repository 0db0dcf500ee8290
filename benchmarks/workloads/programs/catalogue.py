"""The list of programs, and how their results are compared with NumPy's."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PROGRAMS = {}
# They branch on data, or call a library that has no kernels here.
IN_PIECES = {
    "conjugate_gradients",
    "laplace_until_converged",
    "ridge_regression",
    "phase_separation",
}


@dataclass
class Program:
    function: Callable
    make: Callable  # its arguments, from a random generator and sizes
    sizes: tuple
    small: tuple  # for tests

    def arguments(self, small=False):
        return self.make(np.random.default_rng(0), *(self.small if small else self.sizes))


def program(make, sizes, small):
    def enter(function):
        PROGRAMS[function.__name__] = Program(function, make, sizes, small)
        return function

    return enter


def all_programs():
    for module in ("linear_algebra", "stencils", "physics"):
        importlib.import_module(f"{__package__}.{module}")
    return PROGRAMS


def outcome(function, arguments):
    """The results, and the arrays that it may have written to."""
    results = function(*arguments)
    results = () if results is None else results if type(results) is tuple else (results,)
    return [*map(np.asarray, results), *[a for a in arguments if isinstance(a, np.ndarray)]]


def agree(got, expected):
    """To nine digits of each array's largest value, or four in f32."""
    if [(a.shape, a.dtype) for a in got] != [(a.shape, a.dtype) for a in expected]:
        return False
    for a, b in zip(got, expected, strict=True):
        if b.dtype.kind not in "fc":
            is_close = np.array_equal(a, b)
        else:
            tolerance = 1e-4 if b.dtype == np.float32 else 1e-9
            is_close = np.abs(a - b).max() <= tolerance * np.abs(b).max()
        if not is_close:
            return False
    return True
