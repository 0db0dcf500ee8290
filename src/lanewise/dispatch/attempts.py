"""How a jit function that cannot be traced as it stands is tried again.

First its code is intercepted, and arrays that it makes are promoted, one with each attempt. Under
`fallback`, and for arguments that overlap, the last attempt is plain Python.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lanewise.base.errors import TraceError
from lanewise.dispatch.freshness import flattening
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.tracing import TracedCall
from lanewise.dispatch.writes import OverlapError, ReadOnlyError
from lanewise.graph.nodes import Restart
from lanewise.runtime.memory.overlap import meeting_pairs

_MOST_CHECKPOINTS = 8  # for calls that are not known to need one
_MOST_VERDICTS = 256
FALLBACK_HINT = "without lw.jit(fallback=True), "
_IRREVERSIBLE = (
    "the function must be traced again, and what it has done to its state so far cannot be undone; "
    "read iterators and files, and change large arrays, outside it"
)


class Attempts:
    """What a jit function's failed traces have shown, so that later ones start from there."""

    def __init__(self, *, falls_back: bool) -> None:
        self.falls_back = falls_back
        self.in_python: dict[Hashable, str] = {}  # by a hint of the call, why it is run that way
        # By whether the trace has stand-ins for what the function reaches: the promoted places.
        self._promoted: dict[bool, set[Any]] = {True: set(), False: set()} if falls_back else {}
        self._checked: set[Hashable] = set()
        self._writes = False

    def traced(
        self, follows: bool, trace: Callable[[Any], TracedCall], rewind: Callable[[], bool]
    ) -> TracedCall:
        """`trace` takes the promoted places, or None for code that is not intercepted."""
        while True:
            try:
                traced = trace(self._promoted.get(follows))
            except Restart as restart:
                self._promoted.setdefault(follows, set())
                if not rewind():
                    reason = f"{restart.__cause__}\n" if restart.__cause__ else ""
                    raise final(TraceError(reason + _IRREVERSIBLE)) from restart.__cause__
                continue
            except TraceError as error:
                self._add_hint(error)
                raise
            except ValueError as error:  # NumPy's, when it cannot make an element of a value
                if not isinstance(cause := error.__cause__, TraceError):
                    raise
                self._add_hint(cause)
                raise cause from None
            if self.falls_back and traced.refusals:
                raise TraceError("it catches an error that NumPy would not have raised")
            self._writes |= bool(traced.trace.graph.written or traced.ending)
            return traced

    def _add_hint(self, error: TraceError) -> None:
        is_refusal = "be traced" in str(error) or "needs the contents" in str(error)
        if is_refusal and not self.falls_back:
            error.args = (FALLBACK_HINT + str(error),)

    def leads_to_python(self, error: BaseException) -> bool:
        if hasattr(error, "is_final") or isinstance(error, ReadOnlyError | MemoryError | Warning):
            return False
        return self.falls_back or isinstance(error, OverlapError)

    def keep_in_python(self, hint: Hashable, reason: str) -> None:
        if len(self.in_python) >= _MOST_VERDICTS:
            self.in_python.clear()
        self.in_python[hint] = reason

    @contextmanager
    def rewinding(self, flat: FlatArguments) -> Iterator[Callable[[], bool]]:
        """For traces on the real state. Gives what undoes one, and tells whether it could."""
        checkpoint, pairs = None, zip(flat.tokens, flat.values, strict=True)
        roots = [value for token, value in pairs if token[0] == flattening.OPAQUE]
        if self._needs_checkpoint(flat):
            from lanewise.dispatch.freshness.rewinding import Checkpoint  # few functions need it

            with suppress(Exception):  # from an object that does not let itself be looked at
                checkpoint = Checkpoint(roots)

        def rewind() -> bool:
            return checkpoint is not None and checkpoint.restore()

        try:
            yield rewind
        except BaseException as error:
            is_error = isinstance(error, Exception)
            if is_error:
                self._checked.clear()
            # labelled.py marks the errors after which it runs the function without tracing.
            runs_again = hasattr(error, "runs_again") or (is_error and self.leads_to_python(error))
            if runs_again and not rewind():
                final(error)
            elif not runs_again and checkpoint is not None:
                from lanewise.dispatch.freshness.stored import holds_traced

                if holds_traced(roots):  # which have taken the places of the program's arrays
                    rewind()
            raise

    def _needs_checkpoint(self, flat: FlatArguments) -> bool:
        if hasattr(type(flat.values[-1]), "runs_again"):
            return True
        if self.falls_back or (self._writes and any(meeting_pairs(flat.arrays))):
            return True
        if len(self._checked) >= _MOST_CHECKPOINTS or tuple(flat.tokens) in self._checked:
            return False
        self._checked.add(tuple(flat.tokens))
        return True


def final(error: BaseException) -> BaseException:
    """Marks an error after which the function must not run again."""
    error.is_final = True  # type: ignore[attr-defined]
    return error
