"""Calls that are given pandas or xarray objects, or PIL's images.

Their values are the arrays of an ordinary call, in which the function gets stand-ins. Their labels
never reach the cache's key: a label program checks them first, and labels the results afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from lanewise.base.errors import DTypeError
from lanewise.dispatch.warnings import warn_once
from lanewise.graph.nodes import users_line
from lanewise.ops.calls import called
from lanewise.ops.labels.base import LabelledArray
from lanewise.ops.labels.program import Abandoned, Label, LabelProgram, LabelRun, untraceable
from lanewise.ops.pytrees import flatten
from lanewise.ops.sealed import labelled_library
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.system.locks import compile_lock

_MOST_PROGRAMS = 16
_MOST_TRACES = 64  # of one program, each of which may add to its conditions
_FEEDS = "lanewise_feeds"
_CURE = "pass the values, as np.asarray gives them, or do that outside the function"

_running: ContextVar[LabelRun] = ContextVar("lanewise_labels")
Dispatch = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


class Stripped:
    """An argument without its labels."""

    traced_parts = ("number", "values")

    def __init__(self, number: int, values: tuple[Any, ...]) -> None:
        self.number, self.values = number, values


class Labelling:
    """Calls a function on stand-ins. Its result is a dict of one entry, from the way to label the
    arrays to those arrays, since the cache keeps the keys of a result."""

    traced_parts = ("function", "serial")

    def __init__(self, function: Any, serial: int) -> None:
        self.function, self.serial = function, serial

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        run, made = _running.get(), {}
        run.program.traces += 1
        run.fed, run.lent = kwargs.pop(_FEEDS, ()), []

        def stand_in(value: Any) -> Any:
            if type(value) is Stripped and value.number not in made:
                library, structure = run.program.structure[value.number]  # type: ignore[index]
                arrays = [x if x is None else as_tensor(x, "an argument") for x in value.values]
                module = _module_for(library)
                made[value.number] = module.stand_in(run, Label(value.number), structure, arrays)
            return made[value.number] if type(value) is Stripped else value

        try:
            tree, leaves = flatten(called(self.function, *_mapped((args, kwargs), stand_in)))
            results = list(map(_result, leaves))
        except Exception as error:
            error.__dict__["is_of_stand_ins"] = True
            raise
        if not all(copy.identical(original) for copy, original in run.lent):
            untraceable("a change to an index")
        if len(run.fed) < len(run.program.feeds):
            raise Abandoned("")
        recipe = tuple([(build, labels, len(arrays)) for build, labels, arrays in results])
        return {(tree, recipe): [array for *_, arrays in results for array in arrays]}


class LabelledCalls:
    """The label programs of one function, and the calls for which it cannot be traced."""

    def __init__(self) -> None:
        self._programs: list[LabelProgram] = []
        self._untraceable: dict[Hashable, Abandoned] = {}

    def call(
        self, dispatch: Dispatch, in_python: Dispatch | None, function: Any, args: Any, kwargs: Any
    ) -> Any:
        """An operation has no way `in_python`."""
        objects, structure, stripped = _stripped((args, kwargs))
        key = structure, tuple([tuple([x is None for x in each.values]) for _, each in objects])
        failure = self._untraceable.get(key)
        if failure is None:
            outcome = self._traced(dispatch, function, [x for x, _ in objects], structure, stripped)
            if type(outcome) is not Abandoned:
                return outcome
            failure = outcome
        if isinstance(failure.reason, Exception):
            raise failure.reason
        if in_python is None:
            raise DTypeError(f"{failure.reason}; {_CURE}{users_line()}")
        if all(library == "PIL" for library, _ in structure):
            result = _with_pixels(dispatch, in_python, function, (args, kwargs), stripped)
        else:
            result = in_python(function, args, kwargs), True
        self._untraceable[key] = failure  # only now, since the error may be the function's own
        if result[1]:
            warn_once(function, f"runs as plain Python, because {failure.reason}", _CURE, failure.line)
        return result[0]

    def _traced(
        self, dispatch: Dispatch, function: Any, objects: list[Any], structure: Any, stripped: Any
    ) -> Any:
        """The result, or why there is none."""
        run, checked = self._run_for(structure, objects)
        program, (args, kwargs) = run.program, stripped
        feeds = {_FEEDS: tuple(map(run.value, program.feeds))} if program.feeds else {}
        token = _running.set(run)
        try:
            returned = dispatch(Labelling(function, program.serial), args, kwargs | feeds)
        except Abandoned as abandoned:
            if abandoned.reason:
                return Abandoned(abandoned.reason, abandoned.line)
            returned = None
        except Exception as error:
            if not getattr(error, "is_of_stand_ins", False):
                raise
            cause, at, line = str(error).partition("\n  at ")
            return Abandoned(f"its trace met an error ({cause})", at + line)
        finally:
            _running.reset(token)
        if program not in self._programs:
            self._programs = [program, *self._programs[: _MOST_PROGRAMS - 1]]
        # Another thread may have added a trace that holds for fewer labels.
        if returned is None or not run.meets(list(program.conditions.items())[checked:]):
            return self._traced(dispatch, function, objects, structure, stripped)
        (((tree, recipe), arrays),) = returned.items()
        if kwargs.get("out") is not None:
            return kwargs["out"]
        return tree.unflatten(_labelled(run, recipe, list(arrays)))

    def _run_for(self, structure: Hashable, objects: list[Any]) -> tuple[LabelRun, int]:
        """Also how many conditions the call is known to meet."""
        for program in self._programs:
            is_crowded = program.traces > _MOST_TRACES and len(program.conditions) > program.traces
            if program.structure == structure and not is_crowded:
                run, conditions = LabelRun(program, objects), list(program.conditions.items())
                if run.meets(conditions):
                    return run, len(conditions)
        return LabelRun(LabelProgram(structure, len(objects)), objects), 0


def _with_pixels(
    dispatch: Dispatch, in_python: Dispatch, function: Any, given: Any, stripped: Any
) -> tuple[Any, bool]:
    """A function may also take an image for an array. This tells whether Python had to run it."""
    args, kwargs = _mapped(stripped, lambda x: x.values[0] if type(x) is Stripped else x)
    try:
        return dispatch(function, args, dict(kwargs)), False
    except (TypeError, AttributeError, ValueError):
        return in_python(function, *given), True


def _module_for(library: str) -> Any:
    name = {"pandas": "frames", "xarray": "xarrays", "PIL": "images"}[library]
    with compile_lock:  # a fork in the middle of an import would hang the child
        return import_module(f"lanewise.ops.labels.{name}")


def _stripped(arguments: Any) -> tuple[list[tuple[Any, Stripped]], tuple[Any, ...], Any]:
    """The labelled objects, each once; what a trace must know of them; and the arguments."""
    objects: dict[int, tuple[Any, Stripped]] = {}
    structure = []

    def strip(value: Any) -> Any:
        library = labelled_library(type(value))
        if library and id(value) not in objects:
            known, arrays = _module_for(library).split(value)
            objects[id(value)] = value, Stripped(len(objects), arrays)
            structure.append((library, known))
        return objects[id(value)][1] if library else value

    args, kwargs = arguments
    kwargs = {name: x if name == "out" else _mapped(x, strip) for name, x in kwargs.items()}
    args = _mapped(args, strip)
    return list(objects.values()), tuple(structure), (args, kwargs)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """With the leaves of tuples, lists and dicts changed. What holds no such leaf stays itself."""
    kind = type(value)
    if kind not in (tuple, list, dict):
        return change(value)
    old = list(value.values() if kind is dict else value)
    new = [_mapped(each, change) for each in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if kind is dict else kind(new)


def _result(leaf: Any) -> tuple[Any, tuple[Any, ...], list[Tensor]]:
    if issubclass(type(leaf), LabelledArray):
        return leaf._result()  # type: ignore[no-any-return]
    return None, (), [leaf if type(leaf) is Tensor else as_tensor(leaf, "the function's result")]


def _labelled(run: LabelRun, recipe: Sequence[Any], arrays: list[Any]) -> Any:
    for build, labels, count in recipe:
        own, arrays = arrays[:count], arrays[count:]
        yield own[0] if build is None else build(own, *map(run.value, labels))
