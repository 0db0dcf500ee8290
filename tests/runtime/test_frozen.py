"""Our `dataclass` behaves as the standard one does."""

import copy
import dataclasses
from typing import ClassVar

import pytest

from lanewise.base import frozen

DECORATORS = [dataclasses.dataclass, frozen.dataclass]


@pytest.mark.parametrize("outer", DECORATORS)
@pytest.mark.parametrize("inner", DECORATORS)
def test_frozen_classes_in_any_mixture(inner, outer):
    @inner(frozen=True)
    class Base:
        KIND: ClassVar[str] = "base"
        x: int

    @outer(frozen=True)
    class Point(Base):
        y: tuple = ()

    point = Point(1, y=(2,))
    assert [field.name for field in dataclasses.fields(point)] == ["x", "y"]
    assert repr(point).endswith("Point(x=1, y=(2,))")
    assert {point, Point(1, (2,)), copy.deepcopy(point)} == {point}
    assert dataclasses.replace(point, y=()) == Point(1) != point
    assert Point(1) != Base(1) and Base(1) == Base(x=1) and Base(1) != 1
    assert Point.__match_args__ == ("x", "y")
    with pytest.raises(dataclasses.FrozenInstanceError):
        point.x = 2
    with pytest.raises(TypeError, match="missing 1 required"):
        Point()


@pytest.mark.parametrize("dataclass", DECORATORS)
def test_options_and_own_methods_are_respected(dataclass):
    @dataclass(frozen=True, eq=False)
    class Unique:
        x: int

        def __repr__(self):
            return "own"

    @dataclass(frozen=True)
    class Listed:
        items: list = dataclasses.field(default_factory=list)

    @dataclass
    class Mutable:
        x: int

    assert Unique(1) != Unique(1) and repr(Unique(1)) == "own"
    assert Listed().items == [] and Listed().items is not Listed().items
    mutable = Mutable(1)
    mutable.x = 2
    assert mutable == Mutable(2)
