"""The AArch64 GEMM inner loops keep their sums in registers, and llvm-mca finds them busy."""

import importlib.util
from pathlib import Path

import pytest

from support.tools import program

_spec = importlib.util.spec_from_file_location(
    "arm_model", Path(__file__).resolve().parents[2] / "benchmarks/arm_model.py"
)
model = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(model)


@pytest.mark.parametrize("target, cpu", model.MACHINES)
@pytest.mark.parametrize("types", model.TYPES)
def test_the_inner_loop(target, cpu, types):
    lines, products = model.inner_loop(target, model.TYPES[types])
    assert model.spills(lines) == 0
    llvm_mca = program("llvm-mca")
    assert model.cycles(llvm_mca, products, cpu) / model.cycles(llvm_mca, lines, cpu) >= 0.9
