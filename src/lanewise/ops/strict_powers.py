"""Under `strict_floats`, a power of 0.5 takes -0 and -inf where NumPy takes them.

For some spellings NumPy computes a square root, which gives -0 and NaN. For the others it calls
C's `pow`, which gives 0 and inf.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.graph.dtypes import is_float, is_half
from lanewise.graph.nodes import Node
from lanewise.ops.expressions import Operand, apply_function, literal_value, typed
from lanewise.targets.options import current_options


def numpy_power(operands: Sequence[Operand], *, is_operator: bool) -> Node:
    power = apply_function("power", operands)
    dtype, is_python_number = power.dtype, type(operands[1]) is not Node
    if not current_options().strict_floats or not is_float(dtype):
        return power
    base, exponent = (typed(each, dtype) for each in operands)
    takes_root = is_operator and is_python_number if is_half(dtype) else not exponent.shape
    known = literal_value(exponent)
    if known not in (None, 0.5) or takes_root == (known is not None):
        return power  # kernels take the root of just a literal exponent

    def call(name: str, *arguments: Operand) -> Node:
        return apply_function(name, arguments)

    is_special = call("logical_or", call("equal", base, 0), call("equal", base, -math.inf))
    differs = call("logical_and", call("equal", exponent, 0.5), is_special)
    return call("where", differs, call("sqrt" if takes_root else "absolute", base), power)
