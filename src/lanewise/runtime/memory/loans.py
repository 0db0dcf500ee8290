"""Views of other libraries' arrays that can go out of date, and how to tell that they have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


class Loan:
    """The base of a view of `owner`. The view holds while `placement(owner)` stays the same."""

    __slots__ = ("__array_interface__", "_placement", "kept", "owner", "placed")
    __array_interface__: dict[str, Any]

    def __init__(self, owner: Any, placement: Callable[[Any], Any] | None, kept: Any) -> None:
        """Without a `placement` the view is of a copy. `kept` keeps the memory alive."""
        self.owner, self._placement, self.kept = owner, placement, kept
        self.placed: Any = placement and placement(owner)

    @property
    def is_copy(self) -> bool:
        return self._placement is None

    def is_current(self) -> bool:
        """Whether the view shows the owner's memory."""
        return self._placement is not None and self._placement(self.owner) == self.placed


def loan_of(array: Any) -> Loan | None:
    while type(array) is np.ndarray:
        array = array.base
    return array if type(array) is Loan else None


def has_moved(array: Any) -> bool:
    """Whether the memory of this view may have been freed."""
    loan = loan_of(array)
    return loan is not None and not loan.is_copy and not loan.is_current()
