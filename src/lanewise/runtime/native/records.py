"""The data that Python and the native runtime share. Every field is 8 bytes.

In the .ll files, `%step->tasks` is the address of a field, the variable's last word naming the
record, and `$NAME` is one of `CONSTANTS`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.runtime.system.cpu_count import MOST_THREADS

WORD = 8
# Fields that different threads write lie this far apart: CPUs fetch cache lines in pairs.
APART = 128


class Record:
    def __init__(self, *groups: str) -> None:
        """Each group names fields. With several groups, each has its own cache lines."""
        self.offsets = {
            name: number * APART + position * WORD
            for number, group in enumerate(groups)
            for position, name in enumerate(group.split())
        }
        self.size = len(groups) * APART if len(groups) > 1 else len(self.offsets) * WORD

    def pack(self, **fields: Any) -> Sequence[Any]:
        return [fields[name] for name in self.offsets]


# One Executable. Each table has a pointer to its first record and one past its last.
PROGRAM = Record(
    "pool inputs outputs arguments pairs pairs_end steps steps_end threads workspace_bytes "
    "scratch_offset keeps_gil flush_bits result timings moving team"
)
# `object` is an array's dtype.
ARGUMENT = Record("kind object ndim shape strides bytes required_flags")
# Two buffers overlap if `above < first - second < below`, unless that difference is `allowed`.
PAIR = Record("first second above below allowed")
# A jump has no kernel, and `tasks` holds its kind. The words of a BRANCH are a pointer to a bool,
# and the number of the step that follows if that is false.
STEP = Record("kernel words tasks threads scratch_stride")
BRANCH, FIRST_ROUND, NEXT_ROUND = range(3)
# The words of the other two, followed by its advances. Each pointer takes two words.
ROUND = Record("counter counter_offset goal count advances")
ADVANCE = Record("moved moved_offset origin origin_offset index index_offset stride")

# One SizedExecutable, for the binder. `registers` and `words` are the most that a call needs.
PLAN = Record("sources symbols families family_count stages stage_count registers words")
SOURCE = Record("argument axis is_stride unit")
FAMILY = Record("first latest")  # of its blocks
STAGE = Record("family member")
# Its instructions lie from `conditions` on, and those from `values` on test nothing.
BLOCK = Record("next registers conditions values template words")
MEMBER = Record("steps count")  # what a family's block writes first, for each member
# Of the registers `first` and `second`: first * number + second, first + number, and so on. The
# last three compare `first` with `number`, and write nothing.
INSTRUCTION = Record("code to first second number")
SCALE, OFFSET, PRODUCT, QUOTIENT, LEAST, MOST, AT_LEAST, AT_MOST, DIFFERS = range(9)
ZERO, HERE, FIRST_SYMBOL = range(3)  # registers; the second holds the address of the block's words

# One running call, on its caller's stack.
CALL = Record("pool buffers scratch caller_fp fp thread_state ticks next_poll")
# A call that runs on an OpenMP team, and how it ended.
VISIT = Record("program call status step")
# One for the process, and one for OpenMP's threads, which alone uses the last group. The first
# group is the job, which only its owner writes.
POOL = Record(
    "signal kernel words buffers scratch scratch_stride fp status",
    "joined",
    "owned",
    "threads_asked threads_started main_thread forks",
    "kept_bytes",
    "hosting run_team team_number",
)
# One for each thread of a job. Seat 0 is the caller's.
SEAT = Record("claimed count start stolen", "sleeping index pool", "mutex", "condition")

KEPT_WORKSPACES = 32
KEPT_OFFSET = POOL.size
SEATS_OFFSET = KEPT_OFFSET + KEPT_WORKSPACES * WORD
POOL_BYTES = SEATS_OFFSET + MOST_THREADS * SEAT.size

# CPython's and NumPy's own structures, whose layouts are part of their binary interfaces.
_HEAD = " ".join(f"head{word}" for word in range(object.__basicsize__ // WORD - 1))
OBJECT = Record(f"{_HEAD} type float_value")
ARRAY = Record(f"{_HEAD} type data ndim shape strides base dtype flags")
WRITEABLE = 0x400

# A kernel's pointer parameter is an index into the call's buffers, and an offset.
ABSOLUTE_BUFFER, WORKSPACE_BUFFER, FIRST_ARGUMENT_BUFFER = range(3)
IS_ARRAY, IS_F32, IS_F64, IS_ADDRESS = range(4)
# Why a call ended early. A kernel's own failures are above 0.
INTERRUPTED, FORKED, MISMATCH, NO_MEMORY = range(-1, -5, -1)
# `signal` and `joined` both hold the job's number in their high bits. In its low bits, `signal` has
# the threads that are invited, and `joined` the workers that are present, and whether it is closed.
LOW_BITS = 0xFFFF
CLOSED = 0x8000
DISMISSED = 1  # in the low bits of `signal`, where a job has at least 2

RECORDS = {
    "program": PROGRAM,
    "argument": ARGUMENT,
    "pair": PAIR,
    "step": STEP,
    "round": ROUND,
    "advance": ADVANCE,
    "plan": PLAN,
    "source": SOURCE,
    "family": FAMILY,
    "stage": STAGE,
    "block": BLOCK,
    "member": MEMBER,
    "instruction": INSTRUCTION,
    "call": CALL,
    "visit": VISIT,
    "pool": POOL,
    "seat": SEAT,
    "object": OBJECT,
    "array": ARRAY,
}
CONSTANTS = {
    **{f"{name.upper()}_SIZE": record.size for name, record in RECORDS.items()},
    **{name: value for name, value in globals().items() if name.isupper() and type(value) is int},
    "WORKER_SPIN_NS": 250_000,
    "CALLER_SPIN_NS": 100_000,
    "YIELD_EVERY_NS": 5_000,
    "POLL_EVERY_NS": 100_000_000,
    "MOST_KEPT_BYTES": 512 << 20,
    "ALIGNED_FROM_BYTES": 8 << 10,
}
