"""Where a user's caches are, and files that only this user can change."""

from __future__ import annotations

import os
import stat
import sys


def cache_home() -> str:
    base = os.environ.get("XDG_CACHE_HOME", "")
    if os.path.isabs(base):
        return base
    return os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")


def is_ours_alone(status: os.stat_result) -> bool:
    """Whether no other user can have written the file, which matters for code that will run."""
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not others_can_write


def open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
