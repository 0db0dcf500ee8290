"""Plans and compiles ahead, for every combination of some ranges of sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import Error, OutOfMemoryError, UnsupportedError
from lanewise.dispatch.dispatcher import Dispatcher
from lanewise.dispatch.sized import Planned, SizedCompiled
from lanewise.dispatch.symbols import LEAST_SIZE, Symbols
from lanewise.dispatch.varying import SizedCall
from lanewise.runtime.cache.batch import compile_all
from lanewise.runtime.memory.views import Array
from lanewise.runtime.native.blocks import BinderBlock
from lanewise.runtime.native.directory import Directory
from lanewise.runtime.native.sized_executable import Source

MOST_SINGLE_PLANS = 128  # and failed traces, for sizes that no symbol can stand for


class Ahead:
    """Takes rows of sizes, a column for each name. The caller holds the compile lock."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        function: Any,
        arguments: Callable[[Sequence[int]], tuple[Any, ...]],
        columns: dict[tuple[int, int], int],
    ) -> None:
        """`arguments` makes a call for a row. `columns` are by array and axis."""
        self._dispatcher, self._function = dispatcher, function
        self._arguments, self._columns = arguments, columns
        self._drafts: dict[SizedCompiled, tuple[Directory, list[Planned]]] = {}
        self._refused: list[tuple[Array, Symbols, Directory]] = []  # with the row that showed it
        self._singles = 0
        self.served = False  # whether the function takes any of the rows
        self.error: Error | None = None  # for the first row that it does not take

    def plan(self, rows: Array) -> None:
        while len(rows):
            args = self._arguments(rows[0].tolist())
            sized = self._dispatcher.sized_call(self._function, args)
            done = np.zeros(len(rows), bool)
            if sized is not None:
                alike = self._alike(sized, rows[0], rows)
                done[alike] = self._covered(sized, rows[alike])
            if not done[0]:
                done[0] = True
                self._plan_alone(args, sized, rows[0])
            rows = rows[~done]

    def finish(self, progress: Callable[[int, int], object]) -> None:
        """Compiles all that was planned, and lets calls have it."""
        specs = [s for _, planned in self._drafts.values() for p in planned for s in p.specs()]
        if not specs:
            return
        settings = next(iter(self._drafts)).settings
        held = compile_all(dict.fromkeys(specs), settings.target, settings.threads, progress)
        for compiled, (_, planned) in self._drafts.items():
            compiled.add(planned)
        del held

    def _alike(self, sized: SizedCall, first: Array, rows: Array) -> Array:
        """The rows whose calls have symbols for the same axes, and equal sizes on the others."""
        alike = np.ones(len(rows), bool)
        for column, is_named in {
            (c, bool(sized.names[i][a])) for (i, a), c in self._columns.items()
        }:
            is_symbol = is_named and first[column] >= LEAST_SIZE
            alike &= (
                rows[:, column] >= LEAST_SIZE if is_symbol else rows[:, column] == first[column]
            )
        return alike

    def _covered(self, sized: SizedCall, rows: Array) -> Array:
        """Those that need nothing more. If the first is not among them, it gets a new trace."""
        done = np.zeros(len(rows), bool)
        for compiled in sized.traces():
            done[~done] = self._completed(compiled, rows[~done])
        for first, symbols, region in self._refused:
            if self._alike(sized, rows[0], first[None])[0]:
                done |= region.survey(self._symbols(symbols.sources, rows))[0]
        if not done[0]:
            try:
                made = sized.traced()
            except Exception as error:
                sized.failure, made = error, None
            if made is not None:
                done[~done] = self._completed(made, rows[~done])
        sized.variation.is_held = True
        return done

    def _completed(self, compiled: SizedCompiled, rows: Array) -> Array:
        if compiled not in self._drafts:
            self._drafts[compiled] = compiled.draft(), []
        draft, planned = self._drafts[compiled]
        symbols, verdicts = self._symbols(compiled.sources, rows), [np.zeros(0, bool)]
        while len(symbols):
            accepted, missing = compiled.survey(symbols, draft)
            if missing and accepted[-1]:
                new = compiled.planned(missing, symbols[len(accepted) - 1].tolist())
                compiled.sketch(new, draft)
                planned += new
            verdicts.append(accepted)
            symbols = symbols[len(accepted) :]
        done = np.concatenate(verdicts)
        if done.any():
            self.served = compiled.is_held = True
        return done

    def _plan_alone(self, args: tuple[Any, ...], sized: SizedCall | None, row: Array) -> None:
        self._singles += 1
        if self._singles > MOST_SINGLE_PLANS:
            raise UnsupportedError(
                f"more than {MOST_SINGLE_PLANS} of these sizes need a trace of their own, since "
                "the model's structure depends on them; expected narrower ranges"
            )
        try:
            self._dispatcher.planned(self._function, args).is_held = self.served = True
        except (OutOfMemoryError, UnsupportedError):
            raise
        except Error as error:
            self.error = self.error or error
            if sized is not None and sized.failure is not None and sized.symbols is not None:
                self._refused.append((row, sized.symbols, _region(sized.symbols)))
        else:
            if sized is not None:
                sized.note_plain_success()

    def _symbols(self, sources: Iterable[Source], rows: Array) -> Array:
        return rows.take([self._columns[source[:2]] for source in sources], 1)


def _region(symbols: Symbols) -> Directory:
    """It accepts the sizes that would take a trace as far as this one went, and so to its error."""
    region = Directory(2, symbols.sources)
    first = BinderBlock(symbols.algebra)
    region.add(1, BinderBlock(symbols.algebra, first))
    region.add(0, first)
    return region
