"""The operators on lists of tensors, as optimisers use them: one spelling for each entry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.ops.tensor import Tensor
from lanewise.torch.operators import creation, elementwise, reductions, shapes  # noqa: F401  # which enter theirs
from lanewise.torch.operators.table import SPELLINGS, operator
from lanewise.torch.operators.values import DTYPES, Value, has_empty


def _for_each(names: str, single: str, *fixed: Any, **options: Any) -> None:
    """`fixed` are the last arguments of the single operator, where the list's may lack them."""
    spelling = SPELLINGS[f"aten::{single}"]

    @operator(names, **options)
    def each_entry(*arguments: Any, results: Sequence[Any]) -> list[Value]:
        found = []
        for i, example in enumerate(results):
            own = [_entry(each, i) for each in arguments]
            context = {"dtype": DTYPES[example.dtype]} if spelling.context else {}
            found.append(spelling.function(*own, *fixed, **context))
        return found


def _entry(argument: Any, position: int) -> Any:
    if type(argument) is Tensor:
        return argument.reshape(())
    return argument[position] if isinstance(argument, tuple | list) else argument


_UNARY = (
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2"
)
_UNARY += " neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"
for _name in _UNARY.split():
    _for_each(f"_foreach_{_name}", _name)
for _name in ("add", "mul", "div"):
    _for_each(f"_foreach_{_name}.Scalar|List|ScalarList|Tensor", f"{_name}.Tensor")
for _name in ("maximum", "minimum", "clamp_min", "clamp_max"):
    _for_each(f"_foreach_{_name}.Scalar|List|ScalarList", _name)
for _name in ("addcmul", "addcdiv"):
    _for_each(f"_foreach_{_name}.Scalar|ScalarList", _name)
_for_each("_foreach_sub.Scalar|List|ScalarList", "sub.Tensor")
_for_each("_foreach_pow.Scalar|List|ScalarList|ScalarAndTensor", "pow.Tensor_Tensor")
_for_each("_foreach_lerp.Scalar|List|ScalarList", "lerp.Tensor")
_for_each("_foreach_copy", "copy")
_for_each("_foreach_clone", "clone")
_for_each("_foreach_zero", "zero")
_for_each("_foreach_max", "max")
_for_each(
    "_foreach_norm.Scalar", "linalg_vector_norm", None, False, unless=lambda xs, _: has_empty(*xs)
)
