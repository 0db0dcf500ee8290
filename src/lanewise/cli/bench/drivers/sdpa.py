"""`--sdpa`: attention. The heads that share keys and values are seen as an axis of their own."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Near, tensor
from lanewise.cli.bench.layouts import is_integer
from lanewise.cli.bench.outcome import invalid_arguments, invalid_case
from lanewise.cli.bench.reference.attention import attention, attention_gradients
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Dimensions, parse_shape, split_label
from lanewise.cli.bench.syntax.values import split_fields
from lanewise.cli.bench.values import reals
from lanewise.cli.bench.workloads.products import precision_error

_FORM = "BxHxLxD:BxHxDxS:BxHxSxE"


def build(case: Case) -> Computation:
    (batch, heads, queries, depth), (_, groups, _, keys), values = _checked(case.problem)
    shapes = *case.problem.shapes, (batch, heads, queries, values[3])
    specs = []
    for name, shape, dtype in zip(("q", "k", "v", "dst"), shapes, case.option("dt"), strict=True):
        spec = tensor(name, shape, dtype, case.option(f"{name[0]}tag"), values=reals(-2, 2))
        specs.append(replace(spec, reshaped=(batch, groups, shape[1] // groups, *shape[2:])))
        if is_integer(spec.dtype):
            raise invalid_case(f"{name} is {dtype}; attention takes floats")
    q, k, v, dst = specs
    kind, mask = case.option("mask"), None
    masks = {"buffer": q.shape[:4], "buffer_2d": (1, 1, 1, queries), "buffer_1d": (1, 1, 1, 1)}
    if kind in masks:
        mask = tensor("mask", (*masks[kind], keys), case.option("mdt"), values=reals(-4, 1))
    diagonal = {"causal_top_left": 0, "causal_bottom_right": keys - queries}.get(kind, keys)
    options: dict[str, Any] = {"causal": kind.startswith("causal")}
    if options["causal"] and diagonal:
        options["key_lengths"] = keys
    if case.option("scale") != "library":
        options["scale"] = 1 / math.sqrt(depth)

    def function(q: Any, k: Any, v: Any, mask: Any) -> Any:
        mask = mask if mask is None else lw.stop_gradient(mask)  # its gradient is not asked for
        return lw.attention(q, k.mT, v, mask=mask, **options)

    def allowed(result: Near) -> Near:
        rounding = precision_error(case) * np.abs(result.values).max() / np.finfo("f4").eps
        return Near(result.values, result.size + rounding)

    def reference(*arrays: Any) -> Near:
        return allowed(attention(diagonal, *arrays))

    def gradient(*arrays: Any) -> Any:
        return tuple(map(allowed, attention_gradients(diagonal, *arrays)))

    inputs, operations = [q, k, v, mask], 2 * batch * heads * queries * keys * (depth + values[3])
    fields: dict[str, Any] = {"independent": range(3)}
    fields["rounds_once"] = q.dtype == k.dtype == v.dtype == dst.dtype
    if case.is_forward:
        return Computation(function, reference, inputs, [dst], operations=operations, **fields)
    outputs, dy = [spec.gradient() for spec in (q, k, v)], dst.gradient(reals(-2, 2))
    return Computation(function, gradient, inputs, outputs, dy, operations=2 * operations, **fields)


def _checked(problem: Dimensions) -> Any:
    q, k, v = problem.shapes
    fits = len(q) == len(k) == len(v) == 4 and all(k[1:]) and not q[1] % k[1]
    if not fits or (q[0], q[3], *v[:3]) != (k[0], k[2], k[0], k[1], k[3]):
        raise invalid_arguments(
            f"the problem is {problem.show()}; expected {_FORM}, where the H of K and V "
            "divides that of Q"
        )
    return q, k, v


def _parse_problem(text: str) -> Dimensions:
    sizes, label = split_label(text)
    return Dimensions(tuple(map(parse_shape, split_fields(sizes, (3,), _FORM))), label)


_MASKS = ("none", "buffer", "buffer_1d", "buffer_2d", "causal_top_left", "causal_bottom_right")
_OPTIONS = (
    *(o.direction("FWD_I"), o.types("Q", "K", "V", "DST")),
    *(o.tag(name, "abx") for name in ("qtag", "ktag", "vtag", "dtag")),
    *(o.dtype("mdt"), o.keyword("mask", *_MASKS), o.keyword("scale", "library", "mul", "div")),
    *o.ATTRIBUTES,
)
_EXAMPLE = "--dir=FWD_I,BWD_D --mask=causal_top_left 1x4x24x32:1x2x32x24:1x2x24x32"
DRIVER = o.Driver("sdpa", _parse_problem, _OPTIONS, build, _EXAMPLE)
