"""The implementations that GPU targets have of each operation, the best first."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lanewise.kernels.gpu.depthwise_plan import plan_depthwise
from lanewise.kernels.gpu.map_plan import plan_map
from lanewise.kernels.gpu.product_forms import conv_form, matmul_form
from lanewise.kernels.gpu.product_plan import METHODS, plan_product
from lanewise.kernels.gpu.reduce_plan import plan_reduce
from lanewise.kernels.problem import Implementation

MAP: Sequence[Implementation[Any]] = [
    Implementation("map", lambda problem: plan_map(problem.post, problem.settings))
]
REDUCE = [Implementation("reduce", plan_reduce)]
MATMUL = [Implementation(m.name, partial(plan_product, m, matmul_form)) for m in METHODS]
CONV = [
    Implementation("depthwise", plan_depthwise),
    *[Implementation(f"implicit_{m.name}", partial(plan_product, m, conv_form)) for m in METHODS],
]
