"""How work is divided among threads and tasks."""

from __future__ import annotations

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, most
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.kernels.problem import Settings

# A task of this size takes about 20 ms, which keeps Ctrl-C prompt.
MOST_WORK_PER_TASK = 40_000_000
_COST_STEPS = 1024


def even_block(size: int, limit: int, multiple: int = 1) -> int:
    """The block size, about `limit` at the most, that cuts `size` into nearly equal parts."""
    blocks = most(1, ceil_div(size, most(limit // multiple, 1) * multiple))
    return most(round_up(ceil_div(size, blocks), multiple), multiple)


def declare_share(b: Builder, name: str, part: Expr) -> tuple[Expr, Expr]:
    """The bounds of one of several nearly equal parts, which `share_arguments` binds."""
    each, extra = b.integer(f"{name}_each"), b.integer(f"{name}_extra")
    start, stop = (b.let(p * each + ops.minimum(p, extra)) for p in (part, part + 1))
    return start, stop


def share_arguments(name: str, count: int, parts: int) -> dict[str, int]:
    each, extra = divmod(count, parts)
    return {f"{name}_each": each, f"{name}_extra": extra}


def times(count: int, cost: float) -> int:
    """The work for so many items. Work is an integer, so that it may be a run-time size."""
    return count * round(cost * _COST_STEPS) // _COST_STEPS


def work_per_thread(settings: Settings) -> int:
    """Tests replace this, so that small problems use all threads."""
    return settings.target.costs.thread


def useful_threads(work: float, settings: Settings) -> int:
    """How many threads pay for `work` vector instructions."""
    available, each = settings.threads, work_per_thread(settings)
    if available == 1 or work >= available * each:
        return available
    return int(estimate(most(1, work // each), 4))  # type: ignore[arg-type]
