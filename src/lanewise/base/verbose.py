"""The log that LANEWISE_VERBOSE turns on: a line per event, in the columns of ONEDNN_VERBOSE.

The variable is read once, at import. Callers test the flags below while they prepare a call, and
hand out a timed runner only if `PROFILE_EXEC` is set, so a repeated call pays nothing for the log.
"""

import os
import sys
import warnings
from typing import NamedTuple

from lanewise.base.version import VERSION

_CREATE, _EXEC, _DISPATCH = "profile_create", "profile_exec", "dispatch"
_EVENTS_OF_WORD: dict[str, tuple[str, ...]] = {
    _CREATE: (_CREATE,),
    _EXEC: (_EXEC,),
    _DISPATCH: (_DISPATCH,),
    "profile": (_CREATE, _EXEC),
    "all": (_CREATE, _EXEC, _DISPATCH),
    "1": (_EXEC,),
    "2": (_CREATE, _EXEC),
    # Lanewise raises its errors, so oneDNN's words for logging them add nothing.
    **dict.fromkeys(("", "0", "none", "error", "check", "warn"), ()),
}
_PREFIX = "lanewise_verbose,v1"
_TEMPLATE = (
    "operation,engine,primitive,implementation,prop_kind,"
    "memory_descriptors,attributes,auxiliary,problem_desc,exec_time"
)


class Columns(NamedTuple):
    """What a line says about an operation. No field holds a comma."""

    kind: str
    prop_kind: str
    tensors: str
    attributes: str
    auxiliary: str
    problem: str


def parse_events(setting: str) -> frozenset[str]:
    """The events that a value of LANEWISE_VERBOSE asks for. Unknown words get a warning."""
    events: set[str] = set()
    for word in setting.lower().replace(" ", "").split(","):
        if word not in _EVENTS_OF_WORD:
            warnings.warn(
                f"LANEWISE_VERBOSE: {word!r} is ignored; expected profile_create, profile_exec, "
                "profile, dispatch, all or none",
                RuntimeWarning,
                stacklevel=2,
            )
        events.update(_EVENTS_OF_WORD.get(word, ()))
    return frozenset(events)


_events = parse_events(os.environ.get("LANEWISE_VERBOSE", ""))
PROFILE_CREATE = _CREATE in _events
PROFILE_EXEC = _EXEC in _events
DISPATCH = _DISPATCH in _events
ENABLED = bool(_events)

_header_written = False


def log_creation(columns: Columns, impl: str, seconds: float, *, cache_hit: bool) -> None:
    """Logs that an operation was planned; `cache_hit` if no kernel had to be compiled for it."""
    event = "create:cache_hit" if cache_hit else "create:cache_miss"
    _log(event, columns, impl, f"{seconds * 1e3:g}")


def log_execution(columns: Columns, impl: str, seconds: float) -> None:
    """Logs one run of an operation."""
    _log("exec", columns, impl, f"{seconds * 1e3:g}")


def log_declined(columns: Columns, impl: str, reason: str) -> None:
    """Logs why an implementation did not take an operation."""
    _log("create:dispatch", columns, impl, " ".join(reason.replace(",", ";").split()))


def _log(event: str, columns: Columns, impl: str, last_column: str) -> None:
    global _header_written
    engine = "gpu" if impl.rpartition(":")[2].startswith(("cuda", "opencl")) else "cpu"
    fields = (_PREFIX, "primitive", event, engine, columns.kind, impl, *columns[1:], last_column)
    text = ",".join(fields) + "\n"
    if not _header_written:
        _header_written = True
        text = (
            f"{_PREFIX},info,Lanewise v{VERSION}\n"
            f"{_PREFIX},primitive,info,template:{_TEMPLATE}\n{text}"
        )
    # One write a line, so that the lines of several threads do not mix.
    sys.stdout.write(text)
    sys.stdout.flush()
