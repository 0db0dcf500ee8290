"""The CPUs that this process may use, which can be more than the calling thread is bound to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Under these, OpenMP binds the thread that loads it to one place, and new threads inherit that.
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_OPENMP_LIBRARIES = ("libgomp", "libiomp5", "libomp")


def allowed_cpus() -> set[int]:
    """OpenMP's places lie inside what `taskset` or a cpuset allows, so those limits hold."""
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    masks = [os.sched_getaffinity(0), os.sched_getaffinity(os.getpid())]
    cpus = masks[0] | masks[1]
    if len(cpus) != os.cpu_count() and any(map(os.environ.get, _BINDING_VARIABLES)):
        for places in map(_places, _loaded_openmp()):
            if places and places[0] in masks:  # any other mask is the program's own choice
                cpus = cpus.union(*places)
    return cpus


@contextmanager
def unbound() -> Iterator[None]:
    """Threads that start in this block may run on every allowed CPU."""
    cpus = allowed_cpus()
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else cpus
    if own == cpus:
        yield
        return
    try:
        _bind(cpus)
        yield
    finally:
        _bind(own)


def _bind(cpus: set[int]) -> None:
    with suppress(OSError):  # a sandbox may forbid it, which costs only speed
        os.sched_setaffinity(0, cpus)


def _loaded_openmp() -> set[str]:
    try:
        with open("/proc/self/maps", "rb") as maps:
            paths = {os.fsdecode(line.rstrip(b"\n").split(maxsplit=5)[-1]) for line in maps}
    except OSError:
        return set()
    return {path for path in paths if os.path.basename(path).startswith(_OPENMP_LIBRARIES)}


def _places(path: str) -> list[set[int]]:
    import ctypes

    places = []
    with suppress(OSError, AttributeError):  # deleted, or older than OpenMP 4.5
        openmp = ctypes.CDLL(path, os.RTLD_NOLOAD)
        for place in range(openmp.omp_get_num_places()):
            cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, cpus)
            places.append(set(cpus))
    return places
