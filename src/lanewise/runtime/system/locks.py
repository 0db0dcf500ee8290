"""The one lock around tracing, building IR and calling LLVM."""

import os
import threading
from collections.abc import Callable

# Windows cannot fork.
at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **hooks: None)

# Re-entrant, since planning compiles, and a signal handler may call the library at any time.
compile_lock = threading.RLock()


def _release_in_child() -> None:
    try:
        compile_lock.release()
    except RuntimeError:  # Ctrl-C ended the wait for it, and its holder does not exist here
        compile_lock._at_fork_reinit()  # type: ignore[attr-defined]


# A fork waits for a compile to end, so the child never inherits LLVM or a cache half changed.
at_fork(
    before=compile_lock.acquire,
    after_in_parent=compile_lock.release,
    after_in_child=_release_in_child,
)
