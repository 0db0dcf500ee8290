"""Another library's OpenMP: the CPUs over which it spreads its threads, and how to borrow them."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress

_LIBRARIES = ("libgomp", "libiomp5", "libomp")


def places_of(path: str) -> list[set[int]]:
    """The places of a loaded library. One that is no OpenMP has none."""
    places: list[set[int]] = []
    if not os.path.basename(path).startswith(_LIBRARIES):
        return places
    with suppress(OSError, AttributeError):  # deleted, or older than OpenMP 4.5
        openmp = ctypes.CDLL(path, os.RTLD_NOLOAD)
        for place in range(openmp.omp_get_num_places()):
            cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, cpus)
            places.append(set(cpus))
    return places


def team_functions(path: str) -> tuple[int, int] | None:
    """The addresses of `GOMP_parallel` and `omp_get_thread_num`, if the loaded library at `path`
    is linked to an OpenMP that has them."""
    library = ctypes.CDLL(path)
    with suppress(AttributeError):
        run, number = library.GOMP_parallel, library.omp_get_thread_num
        return ctypes.c_size_t.from_buffer(run).value, ctypes.c_size_t.from_buffer(number).value
    return None
