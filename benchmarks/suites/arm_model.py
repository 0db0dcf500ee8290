"""Models the AArch64 GEMM inner loops with llvm-mca, on any host.

A loop's share is the cycles that its multiply-adds would take alone, over the cycles that the
whole loop takes. The model assumes that every load hits L1.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw
from benchmarks.runner.cases import Measure

MACHINES = [
    ("neon+dotprod", "neoverse-n1"),
    ("sve_256+dotprod+i8mm+bf16", "neoverse-v1"),
    ("sve_128+dotprod+i8mm+bf16", "neoverse-v2"),
]
TYPES = {
    "f32": (np.float32, np.float32),
    "bf16": (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
    "s8 x s8": (np.int8, np.int8),
    "u8 x s8": (np.uint8, np.int8),
}
MULTIPLY_ADD = re.compile(r"\s(fmla|fmad|\w+dot|\w+mmla|smlal2?)\s")
ROUNDS = 100


def inner_loop(target: str, types: tuple[Any, Any]) -> tuple[list[str], list[str]]:
    """The instructions of the loop with the most multiply-adds, and those multiply-adds."""
    a, b = np.ones((96, 512), types[0]), lw.constant(np.ones((512, 192), types[1]))
    with lw.options(target=target):
        text = lw.matmul.prepare(a, b).asm()
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t(?:b\.\w+|cbn?z)\t.*\1)$", text, re.M)
    body = max((body for _, body in loops), key=lambda body: len(MULTIPLY_ADD.findall(body)))
    lines = [line for line in body.splitlines() if not line.startswith("\t.")]
    return lines, [line for line in lines if MULTIPLY_ADD.search(line)]


def cycles(llvm_mca: str, lines: list[str], cpu: str) -> float:
    command = [llvm_mca, "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ROUNDS}"]
    report = subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, check=True
    ).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / ROUNDS


def spills(lines: list[str]) -> int:
    return sum("[sp" in line for line in lines)


def _figures(target: str, cpu: str) -> dict[str, str]:
    from tests.support import programs

    try:
        llvm_mca, figures = programs.find("llvm-mca"), {}
    except programs.MissingProgram as error:
        raise ModuleNotFoundError(error) from None
    for name, types in TYPES.items():
        lines, products = inner_loop(target, types)
        share = cycles(llvm_mca, products, cpu) / cycles(llvm_mca, lines, cpu)
        figures[name] = f"{share:.0%}, {spills(lines)} spills"
    return figures


def measures() -> Iterator[Measure]:
    return (Measure(f"{cpu}, `{name}`", partial(_figures, name, cpu)) for name, cpu in MACHINES)
