"""The benchmarks' NumPy programs, at small sizes."""

import pytest

import lanewise as lw
from benchmarks.workloads.programs.catalogue import IN_PIECES, agree, all_programs, outcome

PROGRAMS = all_programs()


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_numpy(name):
    program = PROGRAMS[name]
    options = {"fallback": True} if name in IN_PIECES else {}
    got = outcome(lw.jit(program.function, **options), program.arguments(small=True))
    assert agree(got, outcome(program.function, program.arguments(small=True)))
