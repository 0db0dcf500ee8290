"""Compiled pieces run on PyTorch's own threads, which would otherwise spin beside ours."""

from __future__ import annotations

import os
import warnings
from functools import cache

import torch

from lanewise.base.errors import PerformanceWarning
from lanewise.runtime.native.team import BorrowedTeam
from lanewise.runtime.system.openmp import team_functions

_CURES = "OMP_WAIT_POLICY", "KMP_BLOCKTIME", "GOMP_SPINCOUNT"


def team_for(threads: int) -> int:
    """The address of the team for a piece, or 0 if it needs Lanewise's own threads."""
    team = _team() if 1 < threads <= torch.get_num_threads() else None
    if team is None:
        return 0
    team.seat(threads)
    return team.address


@cache
def _team() -> BorrowedTeam | None:
    if not torch.backends.openmp.is_available():
        return None
    if functions := team_functions(torch._C.__file__):
        return BorrowedTeam(*functions)
    if not any(map(os.environ.get, _CURES)):
        warnings.warn(
            "Lanewise cannot borrow the threads of this PyTorch, which spin after its operators "
            "and slow down compiled ones; set OMP_WAIT_POLICY=PASSIVE before Python starts",
            PerformanceWarning,
            stacklevel=2,
        )
    return None
