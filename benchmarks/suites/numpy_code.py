"""Unchanged NumPy code under `lw.jit`, beside NumPy and versions that were written for peers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.runner.cases import Contenders, Race, Tolerance, Trial, calling
from benchmarks.workloads.programs.catalogue import IN_PIECES, Program, all_programs, outcome


def _on_first_values(function: Callable[..., Any], program: Program) -> Trial:
    arguments = program.arguments()
    originals = [(a, a.copy()) for a in arguments if isinstance(a, np.ndarray)]

    def restore() -> None:
        for array, original in originals:
            array[...] = original

    return Trial(partial(outcome, function, arguments), before=restore)


def _program_tolerance(program: Program) -> Tolerance:
    arrays = outcome(program.function, program.arguments(small=True))
    return Tolerance(1e-4 if any(a.dtype == np.float32 for a in arrays) else 1e-9, same_types=True)


def _program(name: str, program: Program) -> Contenders:
    options = {"fallback": True} if name in IN_PIECES else {}
    return {
        "lanewise": _on_first_values(lw.jit(program.function, **options), program),
        "numpy": _on_first_values(program.function, program),
    }


def programs() -> Iterator[Race]:
    for name, program in all_programs().items():
        title = name + ", with `fallback`" * (name in IN_PIECES)
        yield Race(title, partial(_program, name, program), partial(_program_tolerance, program))


def jobs() -> Iterator[Race]:
    from benchmarks.workloads.jobs import imaging, numerical, pipelines  # noqa: F401
    from benchmarks.workloads.jobs.definitions import JOBS

    made = lru_cache(1)(lambda name: JOBS[name]())

    def contenders(name: str) -> Contenders:
        job = made(name)
        versions = {"lanewise": lw.jit(job.numpy, **job.options), "numpy": job.numpy, **job.peers}
        return calling(versions, *job.inputs)

    def tolerance(name: str) -> Tolerance:
        return Tolerance(made(name).tolerance, outliers=made(name).outliers)

    def reference(name: str) -> Any:
        return made(name).numpy(*made(name).inputs)

    for name in JOBS:
        sides, right = partial(contenders, name), partial(reference, name)
        yield Race(name, sides, partial(tolerance, name), reference=right)
