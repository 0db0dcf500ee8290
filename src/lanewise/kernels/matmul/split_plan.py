"""Plans a small result with a long summed axis, such as `x.T @ x`, as a batch of shorter sums."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import least
from lanewise.kernels.matmul.product import Product
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Plan, Settings
from lanewise.runtime.memory.views import View

_MOST_PARTS = 64  # a constant, so that the order of the sum does not depend on the threads
_LEAST_PART_DEPTH = 2048
_MOST_PARTIAL_BYTES = 4 << 20


def _parts(view: View, axis: int, start: int, count: int, size: int) -> View:
    """`count` pieces of `axis`, each of `size`, along a new first axis."""
    piece = view.sliced(axis, start, size)
    return replace(
        piece, shape=(count, *piece.shape), strides=(size * view.strides[axis], *piece.strides)
    )


def plan_split(
    product: Product, settings: Settings, plan_whole: Callable[[Product, Settings], Plan]
) -> Plan | Declined:
    left, right, post, depth = product.left, product.right, product.post, product.depth
    if right.is_constant:
        return Declined("with constant weights, a row's sum must not depend on its batch")
    shape, dtype = post.outputs[0].shape, post.formula.inputs[0]
    fitting = _MOST_PARTIAL_BYTES // (post.outputs[0].size * dtype.itemsize)
    most = least(least(_MOST_PARTS // product.items, depth // _LEAST_PART_DEPTH), fitting)
    if most < 4 or depth < 32 * max(product.rows, product.columns):
        return Declined("the result is large enough to be shared out")
    from lanewise.kernels.reduce.plan import plan_total

    size = round_up(ceil_div(depth, most), 64)
    whole, rest = divmod(depth, size)
    partials = View.temporary((whole + (rest > 0), *shape), dtype)
    plans = []
    for first, count, length in ((0, whole, size), (whole, int(rest > 0), rest)):
        if count:
            pieces = Product.simplified(
                _parts(left, -1, first * size, count, length),
                _parts(right, -2, first * size, count, length),
                Post.store(partials.sliced(0, first, count)),
            )
            plans.append(plan_whole(pieces, settings))
    plans.append(plan_total(partials, post, settings))
    notes = [f"the summed axis in {partials.shape[0]} parts, added at the end", *plans[0].notes]
    return Plan([step for plan in plans for step in plan.steps], notes)
