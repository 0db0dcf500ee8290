"""Collects a call's stages as lowering asks for them, and sets aside the work on constants."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from weakref import WeakValueDictionary

import numpy as np

from lanewise.base.sizes import is_plain
from lanewise.graph.dtypes import INT64
from lanewise.graph.nodes import Node
from lanewise.graph.operation import Operation
from lanewise.graph.records import Map, Ragged, Reduce
from lanewise.graph.rounds import Extent
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Problem, Settings
from lanewise.runtime.memory.views import Argument, Array, Stored, Temporary, View, aligned_empty
from lanewise.runtime.native.executable import run_steps
from lanewise.runtime.steps import Jump, RoundJump
from lanewise.schedule.planning import compile_stages, plan
from lanewise.schedule.rounds import advances
from lanewise.schedule.stages import Provenance, Request, steps_of
from lanewise.schedule.strides import is_same_memory
from lanewise.targets.host import host_target

# What was computed from constants, for as long as some program reads it.
_folded: WeakValueDictionary[Hashable, Stored] = WeakValueDictionary()


class Requests:
    def __init__(self, settings: Settings, is_done_once: bool = False) -> None:
        self.settings = settings
        self._is_done_once = is_done_once  # a lower precision then gains nothing
        self.items: list[Request | Jump] = []
        self.folded: list[Stored] = []
        self.roundings: dict[Node, str] = {}  # a graph also decides those of its rolled loops
        self.provenance = Provenance()  # of what is added next
        self._counters: list[View] = []  # of the rolled loops around what is added next

    def add(
        self, operation: Operation, inputs: Sequence[View], post: Post, copy_reason: str = ""
    ) -> None:
        if self._counters and isinstance(operation, Map | Reduce):
            shape = operation.full_shape if isinstance(operation, Reduce) else operation.shape
            if extents := tuple({size: None for size in shape if type(size) is Extent}):
                inputs = [*inputs, *[extent.lengths.table(INT64) for extent in extents]]
                operation = Ragged(operation, extents)
        settings, precision = self.settings, getattr(operation, "precision", None)
        if precision not in (None, settings.precision) and not self._is_done_once:
            settings = replace(settings, precision=precision)
        problem = Problem(operation, tuple(inputs), post, settings)
        self.items.append(Request(problem, copy_reason, self.provenance))

    def copy(self, source: View, destination: View, reason: str) -> None:
        if destination.size and not is_same_memory(source, destination):
            post = Post.copy(source, destination)
            self.add(Map(destination.shape, post.outputs[0].dtype), (), post, reason)

    def set_aside(self, source: View, reason: str) -> View:
        """A copy in memory of its own."""
        copy = View.temporary(source.shape, source.dtype)
        self.copy(source, copy, reason)
        return copy

    def jump(self, unless: View | None = None, to: int = -1) -> int:
        """Adds a jump, and gives its position. One that leads forward gets its goal by `land`."""
        self.items.append(Jump(to, unless))
        return len(self.items) - 1

    def land(self, position: int) -> None:
        """The jump at this position leads to whatever is added next."""
        jump = self.items[position]
        assert isinstance(jump, Jump)
        self.items[position] = replace(jump, to=len(self.items))

    @contextmanager
    def repeated(self, count: int, state: Sequence[View]) -> Iterator[None]:
        """What is added meanwhile is the body of a rolled loop."""
        self._counters.append(counter := View.temporary((), INT64))
        start = self.jump() + 1
        yield
        moves = advances(self.items[start:], self._counters)
        self.items[start - 1] = RoundJump(start, None, counter, count, True, moves, state)
        self.items.append(RoundJump(start, None, counter, count, False, moves))
        self._counters.pop()

    def fold(
        self,
        work: Hashable,
        inputs: Sequence[View],
        layouts: Sequence[View],
        add: Callable[[Requests, list[View]], object],
    ) -> list[View]:
        """Constants laid out like these temporaries. Unless that `work` has been done on these
        inputs, the stages that `add` asks for compute them on the host, in `fold_constants`.

        What depends on run-time sizes is computed by each call instead, in these temporaries.
        """
        key = work, *inputs
        if not all(view.is_constant for view in inputs) or not is_plain((key, layouts)):
            add(self, list(layouts))
            return list(layouts)
        threads, is_strict = self.settings.threads, self.settings.strict_floats
        keys = [(key, is_strict, i, view.strides, view.dtype) for i, view in enumerate(layouts)]
        buffers = [found for each in keys if (found := _folded.get(each)) is not None]
        if len(buffers) < len(keys):
            host = Requests(Settings(host_target(), threads, strict_floats=is_strict), True)
            add(host, [replace(view, buffer=Argument(i)) for i, view in enumerate(layouts)])
            sizes = [view.buffer.size for view in layouts if isinstance(view.buffer, Temporary)]
            run = cache(partial(_run, host.items, sizes))
            buffers = [Stored(None, partial(lambda i: run()[i], i)) for i in range(len(keys))]
            _folded.update(zip(keys, buffers, strict=True))
        self.folded += buffers
        return [replace(view, buffer=each) for view, each in zip(layouts, buffers, strict=True)]


def fold_constants(folded: Sequence[Stored]) -> None:
    """Computes what depends on constants alone. Planners pack the results, so it runs first."""
    for buffer in folded:
        if not buffer.derivatives:  # or it has been filled, and may since have been let go
            buffer.fill()


def _run(requests: Sequence[Request | Jump], sizes: Sequence[int]) -> list[Array]:
    arrays = [aligned_empty((size,), np.dtype(np.uint8)) for size in sizes]
    run_steps(steps_of(compile_stages(plan(requests, filtered=False))), host_target(), arrays)
    return arrays
