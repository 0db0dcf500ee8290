"""The table of `lanewise run --profile`."""

from __future__ import annotations

import functools

from lanewise.cli.peak import copy_bandwidth, peak_flops
from lanewise.cli.timing import Times, time_runs
from lanewise.dispatch.primitive import Primitive
from lanewise.dispatch.reports import Profile, StageProfile, speed_of

_SECONDS = 0.5
_MOST_REPEATS = 50
_LEAST_COPY, _MOST_COPY = 1 << 14, 1 << 28


def measured(primitive: Primitive) -> tuple[Times, Profile]:
    """The whole call, and its steps."""
    whole = time_runs(primitive.run, _SECONDS)
    return whole, primitive.profile(min(whole.runs, _MOST_REPEATS))


def profile_table(whole: Times, stages: Profile) -> str:
    total = sum(stage.seconds for stage in stages)
    arithmetic, copying = functools.cache(peak_flops), functools.cache(copy_bandwidth)
    width = max((len(stage.impl) for stage in stages), default=0)
    lines = [f"step        ms    time          speed  of peak  {'kernel':{width}}  operation"]
    for number, stage in enumerate(stages, 1):
        seconds = max(stage.seconds, 1e-9)
        speed, unit = speed_of(stage)
        peak = arithmetic(stage.dtype) if stage.flops else copying(_copy_size(stage))
        lines.append(
            f"{number:4} {seconds * 1e3:9.3f} {seconds / max(total, seconds):7.1%} "
            f"{speed / 1e9:8.1f} {unit:5} {speed / peak:8.0%}  {stage.impl:{width}}  {stage.title}"
        )
    flops = sum(stage.flops for stage in stages)
    lines.append(
        f"\n{len(stages)} steps in one native call: {whole.least * 1e3:.3f} ms at best and "
        f"{whole.mean * 1e3:.3f} ms on average in {whole.runs} runs, "
        f"{flops / whole.least / 1e9:.1f} GOP/s"
    )
    lines.append("The peak is that of multiply-adds for GOP/s, and of a copy as large for GB/s.")
    return "\n".join(lines)


def _copy_size(stage: StageProfile) -> int:
    """A power of four, so that few copies need timing."""
    return min(max(4 ** (stage.bytes.bit_length() // 2), _LEAST_COPY), _MOST_COPY)
