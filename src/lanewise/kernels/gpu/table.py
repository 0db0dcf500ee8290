"""The implementations that GPU targets have of each operation, the best first."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lanewise.base.errors import UnsupportedError
from lanewise.kernels.gpu.map_plan import plan_map
from lanewise.kernels.gpu.product_forms import conv_form, matmul_form
from lanewise.kernels.gpu.product_plan import METHODS, plan_product
from lanewise.kernels.gpu.reduce_plan import plan_reduce
from lanewise.kernels.problem import Implementation, Operation

_IMPLEMENTATIONS: dict[str, Sequence[Implementation[Any]]] = {
    "map": [Implementation("map", lambda problem: plan_map(problem.post, problem.settings))],
    "reduce": [Implementation("reduce", plan_reduce)],
    "matmul": [Implementation(m.name, partial(plan_product, m, matmul_form)) for m in METHODS],
    "conv": [
        Implementation(f"implicit_{m.name}", partial(plan_product, m, conv_form)) for m in METHODS
    ],
}


def gpu_implementations(operation: Operation) -> Sequence[Implementation[Any]]:
    if operation.name not in _IMPLEMENTATIONS:
        raise UnsupportedError(
            f"{operation.name} does not run on a GPU target; expected element-wise functions, "
            "reductions, matmul or conv, or a CPU target"
        )
    return _IMPLEMENTATIONS[operation.name]
