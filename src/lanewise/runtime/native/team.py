"""A second pool, whose workers are the threads of another library's OpenMP: see team.ll."""

from __future__ import annotations

from lanewise.runtime.native.pool import ThreadPool
from lanewise.runtime.system.locks import compile_lock


class BorrowedTeam(ThreadPool):
    def __init__(self, run_team: int, team_number: int) -> None:
        """The addresses of `GOMP_parallel` and `omp_get_thread_num`."""
        super().__init__(worker_function=0)
        self["run_team"], self["team_number"] = run_team, team_number

    def seat(self, threads: int) -> None:
        """Makes room for this many threads, the caller among them.

        After a fork there is none, since OpenMP would wait for ever for threads that are gone.
        """
        if self["forks"]:
            return
        with compile_lock:
            for index in range(self["threads_started"], threads):
                self._prepare_seat(index)
                self["threads_started"] = index + 1
