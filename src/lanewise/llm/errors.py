"""The errors of language models."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import lanewise as lw
from lanewise.base.errors import ModelError as ModelError


class ContextFullError(lw.Error, ValueError):
    """A session has no room for more tokens."""


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Names the file, whatever a library raises about it. Some raise a bare Exception."""
    try:
        yield
    except (lw.Error, OSError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise lw.UnsupportedError(
            f"{name} needs the package {error.name}; run: pip install 'lanewise[llm]'"
        ) from error
    except KeyError as error:
        raise ModelError(f"{name} lacks the entry {error}") from error
    except Exception as error:
        raise ModelError(f"{name} is truncated or damaged: {error}") from error
