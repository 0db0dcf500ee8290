"""What this process has compiled and loaded."""

from __future__ import annotations

from lanewise.base.frozen import NamedTuple

__all__ = ["stats"]


class Stats(NamedTuple):
    compiled: int  # kernels that this process compiled
    loaded: int  # kernels that it read from the disk cache
    code_bytes: int  # machine code of the kernels that are alive


class Counters:
    """The counts change under the compile lock. Any thread may drop an entry of `code_sizes`."""

    def __init__(self) -> None:
        self.compiled = 0
        self.loaded = 0
        self.traced = 0  # calls
        self.planned = 0  # problems
        self.code_sizes: dict[int, int] = {}  # by the id of each live kernel


counters = Counters()


def stats() -> Stats:
    """How many kernels this process compiled and read from disk, and the bytes of live code.

    Those are its `compiled`, `loaded` and `code_bytes`. Its workers' kernels count as compiled.

    >>> _ = lw.relu(np.ones(3))
    >>> lw.stats().code_bytes > 0
    True
    """
    return Stats(counters.compiled, counters.loaded, sum(counters.code_sizes.copy().values()))
