"""Divides a nest's values among sweeps: loop nests that run one after another on a block of rows.

A value is computed where it is used, unless that would repeat it. It then is a root of a sweep,
which stores it for the later ones.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from lanewise.graph.formula import Formula, Term
from lanewise.graph.nests import FOLDS, NestValue
from lanewise.kernels.formulas import formula_cost

LEAVES = ("load", "literal")
_WORTH_STORING = 8  # instructions that two sweeps would both spend


class Sweep:
    """Loops over the `kept` axes, and inside them over those that its roots reduce."""

    def __init__(self, kept: tuple[int, ...], reduced: tuple[int, ...]) -> None:
        self.kept, self.reduced = kept, reduced
        self.roots: list[int] = []
        self.inner: list[int] = []  # all else that it computes
        self.reads: list[int] = []  # loads, and the roots of earlier sweeps
        self.readers: dict[Sweep, None] = {}

    def leads_to(self, other: Sweep) -> bool:
        pending, seen = list(self.readers), set(self.readers)
        for sweep in pending:
            pending += [each for each in sweep.readers if each not in seen]
            seen.update(sweep.readers)
        return other in seen


def value_cost(values: Sequence[NestValue], number: int) -> int:
    """Roughly the vector instructions for one element, or for one step of a fold."""
    value = values[number]
    if value.function in LEAVES:
        return 0
    if value.function in FOLDS or value.function == "muladd":
        return 1 if value.function in ("sum", "dot", "muladd") else 4
    last = values[value.operands[-1]]
    literal = [Term("literal", (), last.dtype, last.attr)] if last.function == "literal" else []
    return formula_cost(
        Formula((), (*literal, Term(value.function, (len(literal) - 1,), value.dtype)), ())
    )


def sweeps_of(
    values: Sequence[NestValue],
    outputs: Collection[int],
    rows: int,
    batch: Collection[int],
    stands_alone: Callable[[int], bool],
) -> list[Sweep]:
    """In the order in which they run. The kernel fixes the `batch` axes for a whole task.

    A fold that `stands_alone` is a root, so that its vectors may run along the axis it reduces.
    """
    sweeps: list[Sweep] = []
    # For each value, the sweeps that need it and the axes of the loops around those places.
    homes: list[dict[tuple[Sweep, frozenset[int]], None]] = [{} for _ in values]
    costs = _expression_costs(values)
    for number in reversed(range(len(values))):
        value, places = values[number], list(homes[number])
        users = list(dict.fromkeys([sweep for sweep, _ in places]))
        is_fold, axes = value.function in FOLDS, [a for a in value.axes if a not in batch]
        is_root = number in outputs
        if places and rows in axes and value.function not in LEAVES:
            is_root |= any(not loops.issubset(axes) for _, loops in places)
            is_root |= len(users) > 1 and (is_fold or costs[number] >= _WORTH_STORING)
            is_root |= is_fold and (axes == [rows] or stands_alone(number))
        if value.function == "load":
            for user in users:
                user.reads.append(number)
        if is_root:
            # Element-wise work may share a sweep with those of its users that have its loops.
            later = [s for s, loops in places if is_fold or not loops.issubset(axes)]
            sweep = _host(sweeps, Sweep(tuple(axes), value.reduced), users, later)
            sweep.roots.append(number)
            places = [(sweep, frozenset(axes))]
            for user in users if value.function != "load" else ():
                if user is not sweep:
                    user.reads.append(number)
                    sweep.readers[user] = None
            if value.function == "load" and sweep not in users:
                sweep.reads.append(number)
        elif value.function not in LEAVES:
            for user in users:
                user.inner.append(number)
        for operand in value.operands:
            homes[operand] |= {(s, loops.union(value.reduced)): None for s, loops in places}
    return _in_order(sweeps)


def _expression_costs(values: Sequence[NestValue]) -> list[int]:
    """Of each value, with the element-wise work of its own shape that it needs."""
    costs: list[int] = []
    for number, value in enumerate(values):
        alike = {
            each
            for each in value.operands
            if values[each].axes == value.axes and values[each].function not in FOLDS
        }
        costs.append(min(value_cost(values, number) + sum(costs[each] for each in alike), 1000))
    return costs


def _host(
    sweeps: list[Sweep], new: Sweep, users: Sequence[Sweep], later: Collection[Sweep]
) -> Sweep:
    """A sweep with the loops of the `new` one that none of the `users` must precede, and that
    is none of the `later` ones. If need be, the new one."""
    for sweep in reversed(sweeps):
        is_alike = (sweep.kept, sweep.reduced) == (new.kept, new.reduced)
        if is_alike and sweep not in later and not any(user.leads_to(sweep) for user in users):
            return sweep
    sweeps.append(new)
    return new


def _in_order(sweeps: list[Sweep]) -> list[Sweep]:
    backwards: dict[Sweep, None] = {}
    while len(backwards) < len(sweeps):
        waiting = (sweep for sweep in sweeps if sweep not in backwards)
        backwards[next(s for s in waiting if all(each in backwards for each in s.readers))] = None
    for sweep in sweeps:
        sweep.roots.reverse()
    return list(reversed(backwards))
