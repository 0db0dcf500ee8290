"""Processes that compile kernels beside this one, since building IR holds the GIL.

Each gets all the specs, and takes the next one's number from a pipe that all share, as `make`'s
jobs do. This process never waits for one: it ends by compiling whatever has not arrived.
"""

from __future__ import annotations

import marshal
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from lanewise.runtime.cache import fingerprint, machine_code
from lanewise.runtime.cache.machine_code import MachineCode
from lanewise.runtime.system.current import system

if TYPE_CHECKING:
    from lanewise.runtime.steps import KernelSpec
    from lanewise.targets.target import Target

_TICKET_BYTES = 4
_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as w; w.serve(int(sys.argv[1]))"
)
_PACKAGE_HOME = os.path.abspath(os.path.join(__file__, *[".."] * 4))


def shared_with_workers(
    specs: Sequence[KernelSpec], target: Target, workers: int
) -> Iterator[tuple[KernelSpec, MachineCode | None]]:
    """Each spec once: with its code from a worker, or with None for the caller to compile it.

    The workers are gone when this is exhausted or closed.
    """
    waiting = dict(enumerate(specs))
    arrived: deque[tuple[int, str, tuple[Any, ...]]] = deque()
    with ExitStack() as stack:
        tickets = None
        with suppress(OSError, RuntimeError):  # no process, file descriptor or thread is to be had
            tickets = _ticket_pipe(len(specs), stack)
            jobs = marshal.dumps([_pickled(spec, target) for spec in specs])
            with system.unbound():
                for _ in range(workers if _has_interpreter() else 0):
                    _start(jobs, tickets, arrived, stack)
        while waiting:
            if arrived:
                number, key, code = arrived.popleft()
                # The keys differ if the worker has imported other source than this process.
                if number in waiting and key == fingerprint.kernel_key(specs[number], target):
                    yield waiting.pop(number), MachineCode(*code)
            else:
                ticket = None if tickets is None else _next_ticket(tickets)
                yield waiting.pop(next(iter(waiting)) if ticket is None else ticket), None


def serve(passed: int) -> None:
    """A worker's program. If its parent is gone, it ends when it next writes."""
    tickets, jobs = system.received(passed), marshal.loads(sys.stdin.buffer.read())
    while (number := _next_ticket(tickets)) is not None:
        try:
            spec, target = pickle.loads(jobs[number])
            key, code = fingerprint.kernel_key(spec, target), machine_code.generate(spec, target)
        except Exception:  # the parent will meet it again, and report it
            continue
        sys.stdout.buffer.write(marshal.dumps((number, key, tuple(code))))
        sys.stdout.buffer.flush()


def _has_interpreter() -> bool:
    """In a frozen or embedding program, `sys.executable` is that program."""
    name = os.path.basename(sys.executable or "").lower()
    return name.startswith("python") and not getattr(sys, "frozen", False)


def _pickled(spec: KernelSpec, target: Target) -> bytes:
    """Empty for a spec from outside Lanewise, whose module a worker must not import."""
    return pickle.dumps((spec, target)) if type(spec).__module__.startswith("lanewise.") else b""


def _ticket_pipe(count: int, stack: ExitStack) -> int:
    """What does not fit is left to this process."""
    reading = system.filled_pipe(b"".join(n.to_bytes(_TICKET_BYTES) for n in range(count)))
    stack.callback(os.close, reading)
    return reading


def _next_ticket(tickets: int) -> int | None:
    data = os.read(tickets, _TICKET_BYTES)
    return int.from_bytes(data) if len(data) == _TICKET_BYTES else None


def _start(jobs: bytes, tickets: int, arrived: deque[Any], stack: ExitStack) -> None:
    path = [each for each in sys.path if isinstance(each, str)]
    passed, options = system.passing(tickets)
    process = subprocess.Popen(
        # Without `site`, no start-up code of the user's runs.
        [sys.executable, "-S", "-P", "-c", _PROGRAM, str(passed), *path, _PACKAGE_HOME],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        **options,
    )
    thread = threading.Thread(target=_converse, args=(process, jobs, arrived), daemon=True)
    stack.callback(_stop, process, thread)
    thread.start()


def _converse(process: subprocess.Popen[bytes], jobs: bytes, arrived: deque[Any]) -> None:
    assert process.stdin is not None and process.stdout is not None
    # A program may have made it fatal to write to a process that has died.
    system.survive_closed_pipes()
    with suppress(Exception):  # it has ended, or has written something else
        with process.stdin:
            process.stdin.write(jobs)
        while True:
            number, key, code = marshal.load(process.stdout)
            arrived.append((number, key, code))


def _stop(process: subprocess.Popen[bytes], thread: threading.Thread) -> None:
    with process:  # closes its pipes, and waits for it
        process.kill()
        if thread.ident is not None:
            thread.join()
