"""Calls that are given pandas or xarray objects, or PIL's images.

Their values are the arrays of an ordinary call, in which the function gets stand-ins. Their labels
never reach the cache's key: a label program checks them first, and labels the results afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from lanewise.base.errors import DTypeError, TraceError
from lanewise.dispatch.attempts import FALLBACK_HINT
from lanewise.dispatch.calls import Call
from lanewise.dispatch.in_python import run_in_python
from lanewise.dispatch.outputs import take_outs
from lanewise.graph.nodes import active_graph
from lanewise.ops.calls import called, given_outs
from lanewise.ops.labels.base import LabelledArray
from lanewise.ops.labels.program import Abandoned, Label, LabelProgram, LabelRun, untraceable
from lanewise.ops.pytrees import flatten
from lanewise.ops.sealed import labelled_library
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.system.locks import compile_lock
from lanewise.targets.options import current_options

_MOST_PROGRAMS = 16
_MOST_TRACES = 64  # of one program, each of which may add to its conditions
_FEEDS = "lanewise_feeds"
_CURE = "pass the values, as np.asarray gives them, or do that outside the function"
_IRREVERSIBLE = (
    "the function must run again, for pandas or xarray, and what it has done to its state so far "
    "cannot be undone; read iterators and files, and change large arrays, outside it"
)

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

    traced_parts = ("function", "serial", "is_operation")
    runs_again = True

    def __init__(self, function: Any, serial: int, is_operation: bool) -> None:
        self.function, self.serial, self.is_operation = function, serial, is_operation

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        run, graph, made = _running.get(), active_graph(), {}
        if graph is None:  # the dispatcher has given up on tracing
            raise Abandoned("its arguments overlap, or it falls back too often")
        graph.state.has_labels = True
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
            args, kwargs = _mapped((args, kwargs), stand_in)
            if self.is_operation:
                tree, leaves = flatten(made[0]._operated(self.function, args, kwargs))
            else:
                tree, leaves = flatten(called(self.function, args, kwargs))
            results = list(map(_result, leaves))
        except Exception as error:
            error.__dict__["runs_again"] = True
            raise
        if not all(copy.identical(original) for copy, original in run.lent):
            untraceable("a change to an index")
        if len(run.fed) < len(run.program.feeds):
            raise Abandoned("")
        recipe = tuple([(build, labels, len(arrays)) for build, labels, arrays in results])
        return {(tree, recipe): [array for *_, arrays in results for array in arrays]}


class LabelledCalls:
    """The label programs of one function, and the calls for which it cannot be traced."""

    def __init__(self, dispatch: Dispatch, *, is_operation: bool) -> None:
        self._dispatch, self._is_operation = dispatch, is_operation
        self._programs: list[LabelProgram] = []
        self._untraceable: dict[Hashable, Abandoned] = {}

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        objects, structure, stripped = _stripped((args, kwargs))
        key = (
            structure,
            *[tuple([getattr(x, "dtype", None) for x in each.values]) for _, each in objects],
            *[each for each in (*args, *kwargs.values()) if type(each) in (bool, str)],
        )
        failure = self._untraceable.get(key)
        if failure is None:
            failure = self._traced(self._dispatch, function, objects, structure, stripped)
            if type(failure) is not Abandoned:
                return failure
        if isinstance(failure.reason, Exception):
            raise failure.reason
        if all(library == "PIL" for library, _ in structure):
            # A function may also take an image for an array, as in `image * 2`.
            pixels = _mapped(stripped, lambda x: x.values[0] if type(x) is Stripped else x)
            with suppress(TypeError, AttributeError, ValueError):
                result = self._dispatch(function, pixels[0], dict(pixels[1]))
                self._remember(key, failure)
                return result
        if self._is_operation:
            raise failure.error or DTypeError(f"{failure.reason}; {_CURE}{failure.line}")
        result = _in_python(function, args, kwargs, f"{failure.reason}; {_CURE}{failure.line}")
        self._remember(key, failure)  # only now, since the error may be the function's own
        return result

    def explain(self, explained: Dispatch, function: Any, args: Any, kwargs: Any) -> str:
        objects, structure, stripped = _stripped((args, kwargs))
        text = self._traced(explained, function, objects, structure, stripped)
        if type(text) is Abandoned and isinstance(text.reason, Exception):
            raise text.reason
        return text if isinstance(text, str) else f"plain Python, because {text.reason}{text.line}"

    def _remember(self, key: Hashable, failure: Abandoned) -> None:
        if len(self._untraceable) >= _MOST_TRACES:
            self._untraceable.clear()
        self._untraceable[key] = Abandoned(failure.reason, failure.line)

    def _traced(
        self, dispatch: Dispatch, function: Any, objects: list[Any], structure: Any, stripped: Any
    ) -> Any:
        """The result, or why there is none."""
        run, checked = self._run_for(structure, [each for each, _ in objects])
        labelling = Labelling(function, run.program.serial, self._is_operation)
        program, (args, kwargs) = run.program, stripped
        feeds = {_FEEDS: tuple(map(run.value, program.feeds))} if program.feeds else {}
        token = _running.set(run)
        try:
            returned = dispatch(labelling, args, kwargs | feeds)
        except Abandoned as abandoned:
            if hasattr(abandoned, "is_final") and type(abandoned.reason) is str:
                raise TraceError(_IRREVERSIBLE + abandoned.line) from None
            if abandoned.reason:
                return Abandoned(abandoned.reason, abandoned.line)
            returned = None
        except Exception as error:
            if hasattr(error, "is_final") or not hasattr(error, "runs_again"):
                raise
            cause, at, line = str(error).partition("\n  at ")
            cause = cause.removeprefix(FALLBACK_HINT).partition("; ")[0]
            return Abandoned(f"its trace met an error ({cause})", at + line, error)
        finally:
            _running.reset(token)
        if program not in self._programs:
            self._programs = [program, *self._programs[: _MOST_PROGRAMS - 1]]
        # Another thread may have added a trace that holds for fewer labels.
        if returned is None or not run.meets(list(program.conditions.items())[checked:]):
            return self._traced(dispatch, function, objects, structure, stripped)
        if isinstance(returned, str):  # an explanation
            return returned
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


def _in_python(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
    out = kwargs.get("out")
    given = None if out is None else given_outs(out)
    others = {name: each for name, each in kwargs.items() if name != "out"}
    call = Call(function, args, others, given and take_outs(given), current_options())
    return run_in_python(call, given, reason)


def _module_for(library: str) -> Any:
    name = {"pandas": "frames", "xarray": "xarrays", "PIL": "images"}[library]
    with compile_lock:  # a fork in the middle of an import would hang the child
        return import_module(f"lanewise.ops.labels.{name}")


def _stripped(arguments: Any) -> tuple[list[tuple[Any, Stripped]], tuple[Any, ...], Any]:
    """The labelled objects, each once; what a trace must know of them; and the arguments."""
    objects: dict[int, tuple[Any, Stripped]] = {}
    structure = []

    def strip(value: Any) -> Any:
        kind: type = type(value)
        library = labelled_library(kind)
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
