"""The hardware rates that planners count with, for each family of CPUs.

`scripts/measure_costs.py` prints the record of the CPU that it runs on.
"""

from __future__ import annotations

from lanewise.base.frozen import NamedTuple


class Costs(NamedTuple):
    """Times are in vector instructions: one is an f32 multiply-add, at a core's peak rate.

    The defaults stand in wherever nothing was measured. They were fitted to an AMD Zen 1, but for
    the steps of bytes and of bfloat16, which are cautious guesses.
    """

    thread: int = 6_000  # the least work that repays calling one more thread
    task: int = 150  # starting a task
    memory_bytes: float = 3.2  # that reach a core from memory in the time of one instruction
    cache_bytes: float = 16  # the same from the cache that the cores share
    # One step of a GEMM, for one vector of sums:
    int16_step: float = 1.7  # two products of i16
    byte_step: float = 3  # four products of u8 and i8, whose pairs fit 16 bits
    bfloat16_step: float = 2  # two products, by a dot unit
    # How a core reads memory fastest, as found by decoding with language models on Zen 5 and 3:
    streams: int = 1
    bytes_ahead: int = 8192  # that are prefetched, in all streams together

    def with_integer_dots(self) -> Costs:
        """For a target that multiplies integers and adds the products in one instruction."""
        return self._replace(int16_step=1, byte_step=1)


DEFAULT_COSTS = Costs()
# By LLVM's names of the families. The integer steps are those without dot instructions.
FAMILIES = {
    # From hand-written loops in registers and streams of reads, and not from the script.
    "znver3": Costs(memory_bytes=2.3, int16_step=1.24, byte_step=2.08, streams=2, bytes_ahead=2048),
    "znver5": Costs(6_000, 120, 2.4, 14, int16_step=1.16, byte_step=2, bfloat16_step=1),
}
