"""The CPUs over which an OpenMP library on Linux spreads its threads."""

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
