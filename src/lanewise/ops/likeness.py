"""What NumPy's own result would take over from the operands: their order in memory and their kind.

The planner lays out memory, so neither reaches the graph. They decide whether a reshape is a view,
and whether a spelling may mean something else to the caller.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from lanewise.base.sizes import present, surely_equal
from lanewise.graph.nodes import is_ours, refusal
from lanewise.ops.operands import TensorBase
from lanewise.runtime.memory.tensors import is_tensor

Result = TypeVar("Result")

# By method: what PyTorch's does, and a spelling that is the same in both.
_IN_PYTORCH = {
    "transpose": ("swaps the two axes", "x.swapaxes(0, 1)"),
    "repeat": ("tiles the whole tensor", "np.tile or np.repeat"),
    "var": ("divides by n - 1", "ddof=0 or ddof=1"),
    "std": ("divides by n - 1", "ddof=0 or ddof=1"),
    "max": ("gives values and indices", "np.max or np.argmax"),
    "min": ("gives values and indices", "np.min or np.argmin"),
}


def has_c_order(array: Any) -> bool:
    """Whether its strides fall from the first axis to the last."""
    steps = [abs(s) for s, size in zip(array.strides, array.shape, strict=True) if s and size > 1]
    return all(outer >= inner for outer, inner in pairwise(steps))


def has_no_gaps(array: Any) -> bool:
    """Whether its elements follow one another in memory, for some order of its axes."""
    axes = [(step, size) for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    expected = array.dtype.itemsize
    for step, size in sorted(axes, key=lambda axis: present(axis[0])):
        if not surely_equal([step], [expected]):
            return False
        expected *= size
    return True


def library_of(array: object) -> str:
    """Which of "torch" and "matrix" it is, whose spellings differ from plain NumPy's, or ""."""
    if issubclass(type(array), np.matrix):
        return "matrix"
    return "torch" if is_tensor(array) else ""


def inheriting(result: Result, operands: Iterable[Any], *, is_elementwise: bool = False) -> Result:
    """Marks a new traced value as NumPy would have made it from these operands."""
    made: Any = result
    if not issubclass(type(made), TensorBase):
        return result
    is_ordered, has_leader, library = True, False, ""
    for each in operands:
        kind = type(each)
        if issubclass(kind, TensorBase):
            if each is made:
                return result
            library = library or each.library
            is_ordered &= each.is_ordered
            # Where the operands of a ufunc disagree, C's order wins.
            if is_elementwise and each.is_ordered and each.is_dense:
                has_leader |= each.ndim == made.ndim and each.shape == made.shape
        elif issubclass(kind, np.ndarray):
            library = library or library_of(each)
            is_ordered &= has_c_order(each)
    made.library = library
    if not (is_ordered or has_leader) and made.is_dense and not made.is_view:
        made.is_ordered = made.ndim < 2
    return result


def check_matrix_product(function: str, operands: Sequence[Any]) -> None:
    """For the operators `*` and `**`, of which an `np.matrix` makes matrix products."""
    libraries = [x.library if issubclass(type(x), TensorBase) else library_of(x) for x in operands]
    if "matrix" not in libraries or is_ours(_operators_caller()):
        return
    if function == "power" or all(np.ndim(each) for each in operands):
        raise refusal(
            "`*` or `**` on an np.matrix, which means a matrix product, cannot be traced; "
            "pass np.asarray(matrix), and write @ or np.multiply"
        )


def check_matrix_rank(result: Result) -> Result:
    """For a result that goes straight to the user's code."""
    made: Any = result
    is_matrix = issubclass(type(made), TensorBase) and made.library == "matrix"
    if is_matrix and made.ndim not in (0, 2) and not is_ours(sys._getframe(2)):
        raise refusal(
            f"a result of shape {made.shape} cannot be traced for an np.matrix, which keeps two "
            "axes; pass np.asarray(matrix)"
        )
    return result


def check_inherited(tensor: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """For a method that the user's code calls on the stand-in of an array of a subclass."""
    special = tensor.original
    if special is None or type(special) is np.ndarray or is_ours(sys._getframe(2)):
        return
    owner = next(kind for kind in type(special).__mro__ if method in vars(kind))
    if owner.__module__.partition(".")[0] == "numpy":
        return
    from lanewise.ops.delegation import delegates_method  # few programs need it

    if not delegates_method(special, tensor.shape, method, args, kwargs):
        raise refusal(
            f"the {method} that {owner.__name__} defines cannot be traced; pass np.asarray(array)"
        )


def warn_of_pytorch(method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """For a method that the user's code calls on a value that comes from a PyTorch tensor."""
    if method not in _IN_PYTORCH or is_ours(sys._getframe(2)):
        return
    if method == "transpose":
        differs = len(args) == 2 and args[0] in (0, -2) and args[1] in (1, -1)
    elif method in ("var", "std"):
        differs = "ddof" not in kwargs
    else:
        differs = bool(args or "axis" in kwargs) and not (method == "repeat" and kwargs)
    if differs:
        meaning, advice = _IN_PYTORCH[method]
        warnings.warn(
            f"under lw.jit, .{method}() of a PyTorch tensor has NumPy's meaning, whereas "
            f"PyTorch's {meaning}; write {advice} to say which you mean",
            stacklevel=3,
        )


def _operators_caller() -> Any:
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__") == "lanewise.ops.operators":
        frame = frame.f_back
    return frame
