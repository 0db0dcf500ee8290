"""The one lock around tracing, building IR and calling LLVM."""

import os
import threading

# Re-entrant, since planning compiles, and a signal handler may call the library at any time.
compile_lock = threading.RLock()

# A fork waits for a compile to end, so the child never inherits LLVM or a cache half changed.
os.register_at_fork(
    before=compile_lock.acquire,
    after_in_parent=compile_lock.release,
    after_in_child=compile_lock.release,
)
