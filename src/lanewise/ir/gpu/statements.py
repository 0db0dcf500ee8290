"""The statements of GPU kernels. `interpreter.py` and `matrix_meaning.py` define what they do.

A GPU kernel is one thread's work. Every access is aligned to its own size, up to 16 bytes, and
has no `count`. All threads of a work-group must reach a barrier, an exchange or a matrix statement
together.
"""

from __future__ import annotations

from enum import Enum

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import Expr
from lanewise.ir.statements import Allocate, Binding, Kernel, Statement
from lanewise.ir.types import Type

WARP = 32  # threads that run a matrix statement together
TEAM = 4 * WARP
CHUNK = 16  # bytes in the widest access
LOCAL_ALIGNMENT = 1024
PANEL = 64  # rows and columns of 16-bit values in a panel, of which tiles in local memory consist
ROW_BYTES = 2 * PANEL
PANEL_BYTES = PANEL * ROW_BYTES
REPORT_BYTES = 16  # of a failure's record: an i64 that is 1 once it is reported, and the culprit


class Coordinate(Enum):
    THREAD = "thread"  # within its work-group
    GROUP = "group"
    GROUP_SIZE = "group_size"


@dataclass(frozen=True, eq=False)
class Locate(Binding):
    """One of this thread's coordinates, as an i32."""

    coordinate: Coordinate
    axis: int


@dataclass(frozen=True, eq=False)
class Barrier(Statement):
    """Waits for the work-group, whose stores to local memory are then visible."""


@dataclass(frozen=True, eq=False)
class Exchange(Binding):
    """Thread `t` gets the 32-bit `value` of thread `t ^ distance`, which is in its warp."""

    USES = ("value",)
    value: Expr
    distance: int


@dataclass(frozen=True, eq=False)
class StartCopy(Statement):
    """Starts to copy a chunk into local memory: `size` bytes, a u32, are read, then zeros."""

    USES = ("destination", "source", "size")
    destination: Expr
    source: Expr
    size: Expr


@dataclass(frozen=True, eq=False)
class CommitCopies(Statement):
    """Closes a batch of this thread's copies, which may be empty."""


@dataclass(frozen=True, eq=False)
class AwaitCopies(Statement):
    """Waits for all but the newest `pending` batches of this thread's copies."""

    pending: int


@dataclass(frozen=True, eq=False)
class LoadFragments(Statement):
    """A warp loads four 8x8 matrices of 16-bit values; thread `8i + r` points at row r of the i-th.

    Thread `4r + c` gets, as a u32 of each matrix, columns 2c and 2c + 1 of row r.
    """

    USES = ("pointer",)
    results: tuple[Expr, ...]
    pointer: Expr
    transposed: bool


@dataclass(frozen=True, eq=False)
class MultiplyFragments(Statement):
    """A warp adds a 16x16 matrix times a 16x8 one to 16x8 sums in f32."""

    USES = ("left", "right", "sums")
    results: tuple[Expr, ...]
    left: tuple[Expr, ...]
    right: tuple[Expr, ...]
    sums: tuple[Expr, ...]
    element: Type


@dataclass(frozen=True, eq=False)
class PublishTiles(Statement):
    """Lets StartTileProduct see, after the next barrier, what this thread put in local memory."""


@dataclass(frozen=True, eq=False)
class StartTileProduct(Statement):
    """A team starts to add a 64x64 matrix times a 64xN one to its sums, N / 2 for each thread.

    Both lie in local memory as panels, with chunk c of row r at place `c ^ r % 8` in that row.
    A row runs along the summed axis if the operand is `deep`. The results may only be passed to
    another product or to AwaitTileProducts.
    """

    USES = ("left", "right", "sums")
    results: tuple[Expr, ...]
    left: Expr
    right: Expr
    sums: tuple[Expr, ...]
    element: Type
    left_deep: bool
    right_deep: bool


@dataclass(frozen=True, eq=False)
class AwaitTileProducts(Statement):
    """Waits for all but the team's newest `pending` products, and passes `sums` on."""

    USES = ("sums",)
    results: tuple[Expr, ...]
    sums: tuple[Expr, ...]
    pending: int


def local_memory(kernel: Kernel) -> tuple[dict[Expr, int], int]:
    """The offset of each allocation in the work-group's local memory, and the size of it all."""
    offsets, end = {}, 0
    for statement in kernel.body.walk():
        if isinstance(statement, Allocate):
            offsets[statement.result] = -(-end // LOCAL_ALIGNMENT) * LOCAL_ALIGNMENT
            end = offsets[statement.result] + statement.size
    return offsets, end
