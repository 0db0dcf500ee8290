"""Compiled code on disk, a file for each entry. Whatever goes wrong here costs only speed."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import round_up
from lanewise.runtime.cache.fingerprint import digest
from lanewise.runtime.system.current import system

DEFAULT_MEGABYTES = 256
SUFFIX = ".lwk"
_PARTIAL = ".lwk-partial"
_MAGIC = b"lanewise kernel 1\n"
_HEADER_BYTES = len(_MAGIC) + len(digest(b""))
_BLOCK = 4096
_STALE_SECONDS = 3600  # after this a partial file is abandoned, and a used entry is dated anew
_TRIMS_PER_LIMIT = 16
_PATIENCE_SECONDS = 0.03  # with an open file: less than compiling the entry again would take


class CacheFile(NamedTuple):
    used: float
    size: int  # in whole blocks of the disk
    path: str


def directory() -> str | None:
    """Where the cache is, or None if it is switched off."""
    chosen = os.environ.get("LANEWISE_CACHE_DIR")
    if chosen:
        try:
            return None if chosen.lower() == "off" else os.path.abspath(os.path.expanduser(chosen))
        except OSError:  # it is relative to a working directory that has been deleted
            return None
    base = system.cache_home()
    return os.path.join(base, "lanewise") if os.path.isabs(base) else None


def size_limit() -> int:
    text = os.environ.get("LANEWISE_CACHE_MB", "")
    return (int(text) if text.isdecimal() else DEFAULT_MEGABYTES) << 20


def read(key: str) -> bytes | None:
    """What was written under `key`, unless it is damaged or someone else could have changed it."""
    folder = directory()
    if folder is None:
        return None
    path = os.path.join(folder, key + SUFFIX)
    try:
        with open(path, "rb", buffering=0, opener=system.open_entry) as file:
            status = os.fstat(file.fileno())
            if not system.is_ours_alone(file.fileno(), status):
                return None
            content = file.read()
    except OSError:
        return None
    data = content[_HEADER_BYTES:]
    if content[:_HEADER_BYTES] != _header(key, data):
        return None
    if time.time() - status.st_mtime > _STALE_SECONDS:
        with suppress(OSError):
            os.utime(path)
    return data


def write(key: str, data: bytes) -> None:
    """Readers see the whole entry or none of it."""
    folder = directory()
    if folder is None or len(data) > size_limit():
        return
    partial = os.path.join(folder, f"{key}.{os.urandom(6).hex()}{_PARTIAL}")
    try:
        system.make_private_folder(folder)
        with open(partial, "xb", opener=system.create_private) as file:
            file.write(_header(key, data) + data)
        system.replace(partial, os.path.join(folder, key + SUFFIX), _PATIENCE_SECONDS)
    except OSError:
        _remove(partial)
        return
    if _is_time_to_trim(len(data)):
        trim()


def entries(suffix: str = SUFFIX) -> list[CacheFile]:
    """The least recently used first."""
    found = []
    folder = directory()
    if folder is not None:
        with suppress(OSError), os.scandir(folder) as listing:
            for file in listing:
                if file.name.endswith(suffix):
                    with suppress(OSError):
                        status = file.stat(follow_symlinks=False)
                        found.append(
                            CacheFile(status.st_mtime, _on_disk(status.st_size), file.path)
                        )
    return sorted(found)


def trim() -> None:
    """Removes the oldest entries, down to three quarters of the limit, and abandoned writes."""
    present = entries()
    excess = sum(entry.size for entry in present) - size_limit() * 3 // 4
    for entry in present:
        if excess <= 0:
            break
        _remove(entry.path)
        excess -= entry.size
    for entry in entries(_PARTIAL):
        if time.time() - entry.used > _STALE_SECONDS:
            _remove(entry.path)


def clear() -> int:
    """Removes the cache's own files, and no others. Gives how many entries there were."""
    present = entries()
    for entry in present + entries(_PARTIAL):
        with suppress(FileNotFoundError):
            os.unlink(entry.path)
    return len(present)


_written_since_trim = 0


def _is_time_to_trim(size: int) -> bool:
    """Listing a large cache is slow, so it is done once for each sixteenth of the limit written.

    Processes that each write less than that take turns by chance.
    """
    global _written_since_trim
    interval = size_limit() // _TRIMS_PER_LIMIT
    _written_since_trim += _on_disk(size)
    by_chance = int.from_bytes(os.urandom(8)) % (interval + 1) < _on_disk(size)
    if _written_since_trim < interval and not by_chance:
        return False
    _written_since_trim = 0
    return True


def _on_disk(size: int) -> int:
    return round_up(size, _BLOCK)


def _header(key: str, data: bytes) -> bytes:
    return _MAGIC + digest(key.encode() + data)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
