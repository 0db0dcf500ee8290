"""The AArch64 GEMM inner loops keep their sums in registers, and llvm-mca finds them busy."""

import pytest

from benchmarks.suites import arm_model as model
from support.tools import program


@pytest.mark.parametrize("target, cpu", model.MACHINES)
@pytest.mark.parametrize("types", model.TYPES)
def test_the_inner_loop(target, cpu, types):
    lines, products = model.inner_loop(target, model.TYPES[types])
    assert model.spills(lines) == 0
    llvm_mca = program("llvm-mca")
    assert model.cycles(llvm_mca, products, cpu) / model.cycles(llvm_mca, lines, cpu) >= 0.9
