"""How the gradient of the weights divides its long sum over the pixels.

Small weights give too few tasks, so the pixels are summed in shares, which a last step adds up.
Where even a share would keep a task long, rounds of steps each add some pixels to the shares.
Both follow from the sizes alone: the result does not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least, most
from lanewise.graph.convolution import ConvBackwardWeights
from lanewise.graph.formula import Formula, Term
from lanewise.kernels.conv.problem import image_view
from lanewise.kernels.partition import MOST_WORK_PER_TASK, useful_threads
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Plan, Problem
from lanewise.runtime.memory.views import View

_ENOUGH_TASKS = 64
_LEAST_SHARE = 512  # pixels


@dataclass(frozen=True)
class Round:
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
    def __init__(self, problem: Problem[ConvBackwardWeights]) -> None:
        self._problem, self._layer = problem, problem.operation.layer
        self.x, self.dy = (image_view(self._layer, view) for view in problem.inputs)

    @property
    def pixels(self) -> int:
        return self.dy.size // self.dy.shape[-1]

    def threads(self, lanes: int) -> int:
        return useful_threads(self._layer.flops // (2 * lanes), self._problem.settings)

    def shares(self, blocks: int) -> int:
        return most(1, least(ceil_div(_ENOUGH_TASKS, blocks), self.pixels // _LEAST_SHARE))

    def in_shares(
        self,
        shares: int,
        items: int,
        item_work: int,
        plan: Callable[[Round], Plan],
        fuses: bool = True,
    ) -> Plan:
        """A task spends `item_work` on each pixel or row of its share."""
        operation, post = self._problem.operation, self._problem.post
        rounds = int(ceil_div(items, shares * most(1, MOST_WORK_PER_TASK // item_work)))
        if shares == rounds == 1 and fuses:
            return plan(Round(0, items, post.mapped(lambda view: view.with_axis(0))))
        from lanewise.graph.records import Reduce
        from lanewise.kernels.reduce.plan import plan_reduce

        rank, dtype = len(operation.shape), operation.dtype
        order = (0, *range(3, rank + 1), 2, 1) if self._layer.channels_first else None
        sums = View.temporary((shares, *operation.shape), dtype, order)
        # In place, which is safe because these kernels finish each weight just once.
        adding = Post(
            Formula((dtype, dtype), (Term("add", (0, 1), dtype),), (2,)), (sums,), (sums,)
        )
        plans = [
            plan(Round(first, end - first, adding if first else Post.store(sums)))
            for first, end in pairwise(number * items // rounds for number in range(rounds + 1))
        ]
        total = Reduce(operation.shape, dtype, "sum", sums.shape, (0,), Formula.identity(dtype))
        plans.append(plan_reduce(Problem(total, (sums,), post, self._problem.settings)))
        note = f"the pixels are summed in {shares} shares" + f", {rounds} times" * (rounds > 1)
        return Plan([step for each in plans for step in each.steps], [*plans[0].notes, note])
