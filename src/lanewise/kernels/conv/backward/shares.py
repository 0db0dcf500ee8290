"""How the gradient of the weights divides its long sum over the pixels.

Small weights give too few tasks, so the pixels are summed in shares, which a last step adds up.
Where even a share would keep a task long, rounds of steps each add some pixels to the shares.
Both follow from the sizes alone: the result does not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least, most
from lanewise.graph.convolution import ConvBackwardWeights
from lanewise.graph.formula import Formula, Term
from lanewise.kernels.conv.problem import image_view
from lanewise.kernels.map.plan import plan_copy, plan_map
from lanewise.kernels.operands import Access, Operand
from lanewise.kernels.partition import MOST_WORK_PER_TASK, even_block, useful_threads
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Plan, Problem
from lanewise.kernels.reduce.plan import plan_total
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step

_ENOUGH_TASKS = 64
_MOST_COPIED = 3 << 20  # bytes
_LEAST_SHARE = 512  # pixels
_FEW_WEIGHTS = 1 << 14  # which are scattered, where more are transposed by a step of their own


@dataclass(frozen=True)
class Round:
    x: View
    dy: View
    first: int  # of the pixels or rows that it sums
    count: int
    post: Post  # with views of `[shares, *the weights' shape]`

    def post_as(self, change: Callable[[View], View]) -> Post:
        """With `change` applied to all axes of each view but the first."""

        def changed(view: View) -> View:
            inner = change(replace(view, shape=view.shape[1:], strides=view.strides[1:]))
            shape, strides = (view.shape[0], *inner.shape), (view.strides[0], *inner.strides)
            return replace(inner, shape=shape, strides=strides)

        return self.post.mapped(changed)


class Gradient:
    def __init__(self, problem: Problem[ConvBackwardWeights], copies_planes: bool = False) -> None:
        """Copying a few images at a time with their channels last beats gathering from planes.
        `x` and `dy` are what the kernel reads: the operands, or the memory for those copies."""
        self._problem, self._layer = problem, problem.operation.layer
        self._given = [image_view(self._layer, view) for view in problem.inputs]
        views, batch = list(self._given), self._layer.batch
        planar = [i for i, view in enumerate(views) if Operand.of(view).access is not Access.DENSE]
        image_bytes = sum(math.prod(views[i].shape[1:]) * views[i].dtype.itemsize for i in planar)
        self.images = batch  # that are summed together
        if copies_planes and batch and 0 < image_bytes <= _MOST_COPIED:
            self.images = even_block(batch, _MOST_COPIED // image_bytes)
            for i in planar:
                views[i] = View.temporary((self.images, *views[i].shape[1:]), views[i].dtype)
        self.x, self.dy = views

    @property
    def pixels(self) -> int:
        return self.images * math.prod(self.dy.shape[1:-1])

    def threads(self, lanes: int) -> int:
        return useful_threads(self._layer.flops // (2 * lanes), self._problem.settings)

    def shares(self, blocks: int) -> int:
        return most(1, least(ceil_div(_ENOUGH_TASKS, blocks), self.pixels // _LEAST_SHARE))

    def _parts(self) -> Iterator[tuple[list[Step], int, list[View]]]:
        """For each run of images: the steps that copy it, its length, and its x and dy."""
        batch, settings = self._layer.batch, self._problem.settings
        count = int(ceil_div(batch, self.images))
        for first, end in pairwise(number * batch // count for number in range(count + 1)):
            steps: list[Step] = []
            views = [view.sliced(0, first, end - first) for view in self._given]
            for i, copy in enumerate((self.x, self.dy)):
                if copy is not self._given[i]:
                    source, views[i] = views[i], copy.sliced(0, 0, end - first)
                    steps += plan_copy(source, views[i], settings).steps
            yield steps, end - first, views

    def in_shares(
        self,
        shares: int,
        items: int,
        item_work: int,
        plan: Callable[[Round], Plan],
        fuses: bool = True,
        *,
        order: Sequence[int] | None = None,
    ) -> Plan:
        """An image has so many `items`, which are pixels, rows or tiles, and a task spends
        `item_work` on each of its share. `order` is that of the weights' axes in which the kernel
        writes fastest; by default, output channels last."""
        operation, post = self._problem.operation, self._problem.post
        shape, dtype, settings = operation.shape, operation.dtype, self._problem.settings
        if order is None:
            order = (*range(1, len(shape)), 0) if self._layer.channels_first else range(len(shape))
        inner = [axis for axis in order if shape[axis] != 1][-1:]
        is_in_order = all(
            post.outputs[0].strides[i] == post.outputs[0].dtype.itemsize for i in inner
        )
        is_transposed = not is_in_order and math.prod(shape) > _FEW_WEIGHTS
        most_items = shares * most(1, MOST_WORK_PER_TASK // item_work)
        rounds: list[tuple[list[Step], Round]] = []
        for copies, images, (x, dy) in self._parts():
            count = int(ceil_div(images * items, most_items))
            for first, end in pairwise(n * images * items // count for n in range(count + 1)):
                rounds.append((copies, Round(x, dy, first, end - first, post)))
                copies = []

        def planned(number: int, into: Post) -> Plan:
            copies, part = rounds[number]
            own = plan(replace(part, post=into))
            return Plan([*copies, *own.steps], own.notes)

        if shares == len(rounds) == 1 and fuses and not is_transposed:
            return planned(0, post.mapped(lambda view: view.with_axis(0)))
        sums = View.temporary((shares, *shape), dtype, (0, *(axis + 1 for axis in order)))
        # In place, which is safe because these kernels finish each weight just once.
        adding = Post(
            Formula((dtype, dtype), (Term("add", (0, 1), dtype),), (2,)), (sums,), (sums,)
        )
        plans = [planned(i, adding if i else Post.store(sums)) for i in range(len(rounds))]
        raw = sums.transposed(range(1, sums.ndim))
        if shares > 1:
            raw = View.temporary(shape, dtype, order)
            into = Post.store(raw) if is_transposed else post
            plans.append(plan_total(sums, into, settings))
        if shares == 1 or is_transposed:
            plans.append(plan_map(replace(post, operands=(raw, *post.operands)), settings))
        note = f"the pixels are summed in {shares} shares"
        note += f", {len(rounds)} times" * (len(rounds) > 1)
        return Plan([step for each in plans for step in each.steps], [*plans[0].notes, note])
