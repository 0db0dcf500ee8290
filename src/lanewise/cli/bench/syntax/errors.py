"""Errors in the input, which end a run."""

import difflib
from collections.abc import Iterable

from lanewise.base.errors import Error

_LONGEST_QUOTE = 120


class InputError(Error, ValueError):
    """A malformed driver, problem, value or batch file."""

    exit_code = 1
    place = ""  # the file, line and token, added by whoever knows them

    def __str__(self) -> str:
        return f"{self.place}: {self.args[0]}" if self.place else str(self.args[0])


class UnknownWordError(InputError):
    """An option or a tag that does not exist."""

    exit_code = 2


class LimitError(InputError):
    """Input that expands without end or past a limit. Nothing of it is run."""


def quote(text: str) -> str:
    """`text` as a message shows it."""
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A hint at the known word that is closest to `word`, if any is close."""
    closest = difflib.get_close_matches(word[:_LONGEST_QUOTE], list(known), n=1)
    return f"; did you mean {prefix}{closest[0]}?" if closest else ""
