"""Makes a call on a GPU raise an error unless a bool is true."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.graph.records import Require
from lanewise.ir import ops
from lanewise.ir.gpu.builder import GpuBuilder
from lanewise.ir.statements import Kernel
from lanewise.ir.types import U8
from lanewise.kernels.problem import Implementation, Plan, Problem
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target


@dataclass(frozen=True)
class GpuRequireSpec:
    message: str
    threads: int = 1

    def build(self, target: Target) -> Kernel:
        b = GpuBuilder("require")
        with b.when(ops.eq(b.load(U8, b.pointer("condition")), 0)):
            b.report(self.message)
        return b.finish()


def _plan(problem: Problem[Require]) -> Plan:
    check = problem.operation
    spec = GpuRequireSpec(check.message if check.is_of_index else f"ValueError: {check.message}")
    return Plan([Step(spec, {"condition": problem.inputs[0]}, 1, spec.threads)])


IMPLEMENTATIONS = (Implementation("require", _plan),)
