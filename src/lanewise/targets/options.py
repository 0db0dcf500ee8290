"""Settings: the process's defaults, and those of one thread or task."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.base.frozen import NamedTuple
from lanewise.runtime.system.cpu_count import MOST_THREADS, default_threads
from lanewise.targets.table import target_named

__all__ = ["configure", "options"]

_HOST = "host"  # as a target, all that this CPU has
PRECISIONS = ("highest", "high", "medium", "low")


class Options(NamedTuple):
    """Equal options are one object, so `is` compares them."""

    threads: int
    target: str | None = None  # None is all that the host's CPU has
    flush_denormals: bool = False
    impl: tuple[str, ...] = ()  # if given, an implementation's name must contain one of these
    skip_impl: tuple[str, ...] = ()
    strict_floats: bool = False
    precision: str = "highest"


class Scope:
    """Holds the options in force, so that a hot path reads them without calling Python code."""

    __slots__ = ("options",)

    def __init__(self, options: Options) -> None:
        self.options = options


@cache
def _interned(options: Options) -> Options:
    return options


def _default_target() -> str | None:
    name = os.environ.get("LANEWISE_TARGET", "")
    return None if name in ("", _HOST) else name


def _precision(value: Any, name: str) -> str:
    if not isinstance(value, str) or value not in PRECISIONS:
        error = ArgumentError if isinstance(value, str) else DTypeError
        raise error(f"{name} is {value!r}; expected one of {', '.join(map(repr, PRECISIONS))}")
    return value


def _defaults() -> Options:
    precision = _precision(os.environ.get("LANEWISE_PRECISION") or "highest", "LANEWISE_PRECISION")
    return Options(default_threads(), _default_target(), precision=precision)


_process = Scope(_interned(_defaults()))
_scope = ContextVar("lanewise_options", default=_process)
current_scope: Callable[[], Scope] = _scope.get


def current_options() -> Options:
    return current_scope().options


@contextmanager
def options(
    *,
    threads: int | None = None,
    target: str | None = None,
    flush_denormals: bool | None = None,
    impl: str | Sequence[str] | None = None,
    skip_impl: str | Sequence[str] | None = None,
    strict_floats: bool | None = None,
    precision: str | None = None,
) -> Iterator[Options]:
    """Changes settings for this thread or asyncio task, inside a `with` block.

    What is left out stays as it is.

    - `threads`: the most that a call uses, and the most processes that compile its kernels.
    - `target`: an instruction set such as "avx2" or "neon+dotprod", "cuda", "opencl", or "host",
      the default. `prepare` and `asm` work for any target on any host.
    - `precision`: "highest", the default, "high", "medium" or "low". It permits matmul, convolution
      and attention to round floats about as TF32, bf16 or 8 bits would, where that is faster.
    - `strict_floats`: rounds each element-wise operation to its own type, as NumPy does, and keeps
      `algorithm="auto"` from taking Winograd.
    - `flush_denormals`: treats denormal floats as zero.
    - `impl`, `skip_impl`: keep, or pass over, the implementations whose names contain one of these
      strings. They apply to a call's products, or else to its other operations.

    >>> with lw.options(target="avx512", threads=1):
    ...     "zmm" in lw.gelu.prepare(np.ones(1024, np.float32)).asm()
    True
    """
    changed = _changed(
        current_options(),
        threads,
        target,
        flush_denormals,
        impl,
        skip_impl,
        strict_floats,
        precision,
    )
    token = _scope.set(Scope(changed))
    try:
        yield changed
    finally:
        _scope.reset(token)


def configure(
    *,
    threads: int | None = None,
    target: str | None = None,
    flush_denormals: bool | None = None,
    impl: str | Sequence[str] | None = None,
    skip_impl: str | Sequence[str] | None = None,
    strict_floats: bool | None = None,
    precision: str | None = None,
) -> None:
    """Changes the defaults of the whole process, which hold outside `options` blocks.

    The keywords are those of `options`.

    >>> lw.configure(precision="highest")
    """
    _process.options = _changed(
        _process.options,
        threads,
        target,
        flush_denormals,
        impl,
        skip_impl,
        strict_floats,
        precision,
    )


def _changed(
    old: Options,
    threads: Any,
    target: Any,
    flush: Any,
    impl: Any,
    skip_impl: Any,
    strict: Any,
    precision: Any,
) -> Options:
    new = Options(
        old.threads if threads is None else _thread_count(threads),
        old.target if target is None else _target_name(target),
        old.flush_denormals if flush is None else _flag(flush, "flush_denormals"),
        old.impl if impl is None else _names(impl, "impl"),
        old.skip_impl if skip_impl is None else _names(skip_impl, "skip_impl"),
        old.strict_floats if strict is None else _flag(strict, "strict_floats"),
        old.precision if precision is None else _precision(precision, "precision"),
    )
    return _interned(new)


def _thread_count(threads: Any) -> int:
    expected = f"threads is {threads!r}; expected an integer from 1 to {MOST_THREADS}"
    if isinstance(threads, bool) or not isinstance(threads, Integral):
        raise DTypeError(expected)
    if not 1 <= int(threads) <= MOST_THREADS:
        raise ArgumentError(expected)
    return int(threads)


def _target_name(target: Any) -> str | None:
    if not isinstance(target, str):
        raise DTypeError(f"target is {target!r}; expected a name such as 'avx2'")
    if target == _HOST:
        return None
    target_named(target)  # raises for a name that is no target
    return target


def _flag(value: Any, name: str) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise DTypeError(f"{name} is {value!r}; expected True or False")
    return bool(value)


def _names(value: Any, name: str) -> tuple[str, ...]:
    parts = [value] if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise DTypeError(f"{name} is {value!r}; expected a string or a sequence of strings")
    return tuple(part for part in parts if part)
