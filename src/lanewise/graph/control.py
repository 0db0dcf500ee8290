"""Loops and branches, as operations that hold graphs of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.graph.dataflow import Dataflow
from lanewise.graph.operation import ArrayType, Operation


@dataclass(frozen=True)
class Control(Operation):
    """It has no kernel: lowering makes steps of its blocks, and jumps around them."""

    may_fold: ClassVar[bool] = False
    overwrites: ClassVar[bool] = True

    blocks: tuple[Dataflow, ...]  # their parameters are the first of the operation's inputs

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return [node.type for node in self.blocks[0].results]


@dataclass(frozen=True)
class Loop(Control):
    """`while state[0]: state = blocks[0](*state, *invariants)`, and its results are the last state.

    Its inputs are the first state and then the invariants. `state[0]` is a scalar bool.
    """

    name: ClassVar[str] = "loop"

    rounds: int | None = None  # if a gradient may need them, and they are known before it runs


@dataclass(frozen=True)
class Repeat(Control):
    """`for _ in range(count): state = blocks[0](*state, *invariants)`: a rolled Python loop.

    Its inputs are the first state and then the invariants. In its block, offsets, lengths and
    numbers may differ by round: see rounds.py.
    """

    name: ClassVar[str] = "repeat"

    count: int
    carried: int  # the states after these collect values, and what they start with is not read


class Cond(Control):
    """Runs its first block if its last input, a scalar bool, is true, and otherwise its second."""

    name: ClassVar[str] = "cond"
