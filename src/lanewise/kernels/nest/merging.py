"""Joins neighbouring axes of a nest that all its values and arrays walk as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from lanewise.graph.nests import SHORT_AXIS, Nest, NestValue, Subscript
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Problem
from lanewise.runtime.memory.views import View


def with_merged_axes(problem: Problem[Nest]) -> Problem[Nest]:
    """The axis of the higher number drops out, and nothing names it any more."""
    nest, views = problem.operation, problem.inputs + problem.post.outputs
    uses: list[Any] = [value.attr for value in nest.values if value.function == "load"]
    uses += [(len(problem.inputs) + result, subscript) for _, result, subscript in nest.outputs]
    for pair in dict.fromkeys(
        p for _, subscript in uses for p in pairwise(subscript) if min(p) >= 0
    ):
        places = _places(nest, views, uses, pair)
        if places is not None:
            return with_merged_axes(_merged(problem, pair, places))
    return problem


def _places(
    nest: Nest, views: Sequence[View], uses: Sequence[tuple[int, Subscript]], pair: tuple[int, int]
) -> dict[int, tuple[int, int] | None] | None:
    """For each array, the dimensions of the outer and the inner axis. None if they stay apart."""
    for value in nest.values:
        named = {value.attr} if value.function == "choose" else set()
        if any(len({*pair} & {*axes}) == 1 for axes in (value.axes, value.reduced, named)):
            return None
    places: dict[int, tuple[int, int] | None] = {}
    for array, subscript in uses:
        place = None
        if pair[0] in subscript:
            outer, inner = place = subscript.index(pair[0]), subscript.index(pair[1])
            if (
                views[array].strides[outer]
                != views[array].strides[inner] * views[array].shape[inner]
            ):
                return None
        if places.setdefault(array, place) != place:
            return None
    return places if 0 in pair or any(nest.sizes[axis] > SHORT_AXIS for axis in pair) else None


def _merged(
    problem: Problem[Nest], pair: tuple[int, int], places: dict[int, tuple[int, int] | None]
) -> Problem[Nest]:
    nest, (kept, gone) = problem.operation, sorted(pair)
    sizes = list(nest.sizes)
    sizes[kept], sizes[gone] = sizes[kept] * sizes[gone], 1

    def renamed(subscript: Subscript) -> Subscript:
        return tuple([{pair[0]: ~0, pair[1]: kept}.get(entry, entry) for entry in subscript])

    def changed(value: NestValue) -> NestValue:
        attr: Any = value.attr
        if value.function == "load":
            attr = attr[0], renamed(attr[1])
        elif value.reduced:
            attr = tuple([axis for axis in value.reduced if axis != gone])
        return value._replace(attr=attr, axes=tuple([axis for axis in value.axes if axis != gone]))

    views = list(problem.inputs + problem.post.outputs)
    for array, place in places.items():
        if place is not None:
            shape = list(views[array].shape)
            shape[place[0]], shape[place[1]] = 1, sizes[kept]
            views[array] = replace(views[array], shape=tuple(shape))
    outputs = tuple([each._replace(subscript=renamed(each.subscript)) for each in nest.outputs])
    nest = replace(
        nest, sizes=tuple(sizes), values=tuple(map(changed, nest.values)), outputs=outputs
    )
    count = len(problem.inputs)
    return Problem(nest, tuple(views[:count]), Post.store(*views[count:]), problem.settings)
