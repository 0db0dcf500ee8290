"""Our `NamedTuple` behaves as the standard one does."""

from __future__ import annotations

import pickle

import pytest

from lanewise.base.frozen import NamedTuple


class Point(NamedTuple):
    """A point."""

    x: int
    y: int = 2

    @property
    def total(self):
        return self.x + self.y


@pytest.mark.core
def test_fields_defaults_methods_and_pickles():
    point = Point(1)
    assert point == (1, 2) and point._replace(y=5).total == 6 and Point._fields == ("x", "y")
    assert repr(point) == "Point(x=1, y=2)" and Point.__doc__ == "A point."
    assert type(pickle.loads(pickle.dumps(point))) is Point
