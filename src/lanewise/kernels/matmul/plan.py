"""The table of matmul's implementations, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.graph.records import Matmul
from lanewise.kernels.gemm.pack import MatrixLayout, Order, is_row_major
from lanewise.kernels.matmul.dots_plan import plan_dots
from lanewise.kernels.matmul.product import Product
from lanewise.kernels.matmul.split_plan import plan_split
from lanewise.kernels.matmul.tiled_plan import plan_tiled
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, Settings
from lanewise.runtime.memory.views import View


def _is_better_transposed(product: Product, settings: Settings) -> bool:
    """Vectors should run along an axis that is long, and dense in the result."""
    if product.right.is_constant:
        return False
    out = product.post.outputs[0]
    lanes = settings.target.lanes(32)
    if product.columns <= lanes // 2 < product.rows:
        return MatrixLayout.of(product.left).order is Order.COLUMNS
    if MatrixLayout.of(out).order is not Order.COLUMNS or product.rows < lanes:
        return False
    # Scattering a result costs less than transposing a right operand that is much larger.
    return not is_row_major(product.right) or 4 * product.rows >= product.depth


def _tiles(product: Product, settings: Settings) -> Plan:
    better = product.transposed() if _is_better_transposed(product, settings) else product
    return plan_tiled(better, settings)


def _whole(product: Product, settings: Settings) -> Plan:
    plan = plan_dots(product, settings)
    return _tiles(product, settings) if isinstance(plan, Declined) else plan


def _split(product: Product, settings: Settings) -> Plan | Declined:
    return plan_split(product, settings, _whole)


def _implementation(
    name: str, plan: Callable[[Product, Settings], Plan | Declined]
) -> Implementation[Matmul]:
    def plan_problem(problem: Problem[Matmul]) -> Plan | Declined:
        left, right = problem.inputs
        return plan(Product.simplified(left, right, problem.post), problem.settings)

    return Implementation(name, plan_problem)


IMPLEMENTATIONS = (
    _implementation("split_sum", _split),
    _implementation("dot", plan_dots),
    _implementation("brgemm", _tiles),
)


def plan_matmul(left: View, right: View, post: Post, settings: Settings) -> Plan:
    """A product inside another operation. The operands have the result's batch axes."""
    product = Product.simplified(left, right, post)
    plan = _split(product, settings)
    return _whole(product, settings) if isinstance(plan, Declined) else plan
