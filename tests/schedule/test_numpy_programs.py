"""The programs of benchmarks/numpy_programs, at small sizes."""

import sys
from pathlib import Path

import pytest

import lanewise as lw

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks" / "numpy_programs"))
from catalogue import agree, all_programs, outcome

PROGRAMS = all_programs()
# They branch on data, or call a library that has no kernels here.
IN_PIECES = {
    "conjugate_gradients",
    "laplace_until_converged",
    "ridge_regression",
    "phase_separation",
}


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_numpy(name):
    program = PROGRAMS[name]
    options = {"fallback": True} if name in IN_PIECES else {}
    got = outcome(lw.jit(program.function, **options), program.arguments(small=True))
    assert agree(got, outcome(program.function, program.arguments(small=True)))
