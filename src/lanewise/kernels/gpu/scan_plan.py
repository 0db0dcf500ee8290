"""Plans a scan on a GPU: one step, or two where there are too few lines to fill the device."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.integers import ceil_div
from lanewise.graph.records import Scan
from lanewise.kernels.gpu.line_layout import leading_lanes, line_layout
from lanewise.kernels.gpu.scan import GpuScanSpec
from lanewise.kernels.gpu.teams import TeamShape, power_of_two
from lanewise.kernels.gpu.vectors import counter_type
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem, Settings
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.gpu import GROUP_LIMIT

ENOUGH_GROUPS = 512
LEAST_ROUNDS = 4  # of a part, below which a second step does not pay
_RUN = 8
_ROW_THREADS = 32  # that read one run of memory


def _plan(problem: Problem[Scan]) -> Plan:
    (x,), (y,), scan = problem.inputs, problem.post.outputs, problem.operation
    x, y = line_layout([x, y.broadcast_to(x.shape)], [scan.axis]).views
    steps = _steps(scan, x, y, problem.settings)
    groups = " and then ".join(str(step.tasks) for step in steps)
    return Plan(steps, [f"{math.prod(x.shape[:-1])} lines; {groups} work-groups"])


def _steps(scan: Scan, x: View, y: View, settings: Settings) -> list[Step]:
    *kept, length = x.shape
    lines, along = math.prod(kept), not 0 < abs(x.strides[-2]) < abs(x.strides[-1])
    most = GROUP_LIMIT // (1 if along else min(power_of_two(lines), _ROW_THREADS))
    team = TeamShape(GROUP_LIMIT, min(power_of_two(ceil_div(length, _RUN)), most), along)
    blocks, rounds = ceil_div(lines, team.teams), ceil_div(length, team.size * _RUN)
    wanted = min(ENOUGH_GROUPS // blocks, rounds // LEAST_ROUNDS)
    share = ceil_div(rounds, wanted if wanted > 2 else 1) * team.size * _RUN
    parts = ceil_div(length, share)
    spec = GpuScanSpec(
        function=scan.function,
        x=Operand.of(x),
        y=Operand.of(y),
        kept_rank=len(kept),
        team=team,
        run=_RUN,
        lanes=leading_lanes([x] if scan.keeps_last else [x, y], settings),
        keeps_last=scan.keeps_last,
        follows=False,
        follows_zero=scan.follows_zero,
        counter=counter_type(lines, length),
    )
    arguments = view_arguments("x", x) | view_arguments("y", y)
    arguments |= {"lines": lines, "length": length, "share": share, "parts": parts}
    arguments |= {f"kept{axis}": size for axis, size in enumerate(kept)}
    if parts == 1:
        return [Step(spec, arguments, blocks, team.threads)]
    totals = View.temporary((*kept, parts), x.dtype)
    totalling = replace(spec, y=Operand.of(totals), keeps_last=True)
    first = Step(totalling, arguments | view_arguments("y", totals), blocks * parts, team.threads)
    if scan.keeps_last:
        return [first, *_steps(scan, totals, y, settings)]
    arguments["totals"] = totals
    return [first, Step(replace(spec, follows=True), arguments, blocks * parts, team.threads)]


IMPLEMENTATIONS = (Implementation("scan", _plan),)
