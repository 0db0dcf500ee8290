"""The library's side of a call: one `jit` function of the driver's code and all that is around it.

`jit` takes only plain tuples apart, so operands and stages are passed as such.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Function, TensorSpec
from lanewise.cli.bench.layouts import DType, TensorLayout, dense_layout, is_integer
from lanewise.cli.bench.tensors import Rearranged, contents, zero_padded
from lanewise.cli.bench.workloads import functions, products
from lanewise.cli.bench.workloads.workload import CheckedCall


def prepare(call: CheckedCall) -> lw.Primitive:
    computation, compute, first = call.computation, call.compute, call.first
    function, is_product, raw = computation.function, computation.is_product, computation.raw
    is_backward, use_output = computation.dy is not None, computation.use_output
    if computation.rounds_once and not call.stages and compute == np.float32:
        raw |= first.dtype == call.input_type and not is_integer(first.dtype)
    in_blocks = computation.elementwise and _all_fit_blocks(call)

    def passed(value: Any, spec: TensorSpec, is_constant: bool = False) -> Any:
        order = spec.order or computation.order
        order = tuple(order if len(order) == len(spec.shape) else range(len(spec.shape)))
        value = _in_blocks(value, first.layout) if in_blocks else value
        wrap: Function = lw.constant if is_constant else lambda array: array
        if isinstance(value, Rearranged):
            return tuple(value._replace(stored=wrap(value.stored), order=order))
        return wrap(value.transpose(order) if np.ndim(value) == len(order) > 0 else value)

    inputs, quantizable = [], []
    for spec, operand in call.inputs:
        if isinstance(spec, TensorSpec):
            quantizable.append(is_product and products.is_quantizable(spec, operand))
            values, scale, zero_point = operand
            if quantizable[-1] and isinstance(zero_point, float):
                zero_point = np.array(zero_point, spec.dtype)
            parts = passed(scale, spec), passed(zero_point, spec)
            operand = (passed(values, spec, spec.constant), *parts)
        inputs.append(operand)
    stages = [(kind, tuple(passed(x, first) for x in operands)) for kind, operands in call.stages]
    if in_blocks and first.layout.split.size > first.layout.size:
        stages.append(("select", (0.0, _inside(first.layout))))
    outs = [passed(held, spec) for spec, held in call.outputs.items()]
    wanted = [index for index, spec in enumerate(computation.outputs) if spec]
    stores = [_store_into(out) for out in outs]

    def seen(index: int, operand: Any) -> Any:
        if not isinstance(operand, tuple):
            return operand
        if is_product and index < 2:
            return products.factor(operand, quantizable[index], compute)
        if raw and all(type(part) is int for part in operand[1:]):
            return contents(operand[0])
        return functions.dequantized(operand, compute)

    def traced(inputs: list[Any], stages: list[Any]) -> Any:
        values = [seen(index, operand) for index, operand in enumerate(inputs)]
        if is_product:
            values.append(products.sum_type(values[:2], compute))
        results = (lw.vjp(function, use_output=use_output) if is_backward else function)(*values)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(
            store(results[index], stages if store is stores[0] else [], compute)
            for index, store in zip(wanted, stores, strict=True)
        )

    memory = tuple(out[0] if isinstance(out, tuple) else out for out in outs)
    return lw.jit(traced).prepare(inputs, stages, out=memory)


def _store_into(out: Any) -> Function:
    """What takes a traced result to an output. It holds no array, which `jit` would capture."""
    array, form = (out[0], Rearranged(None, *out[1:])) if isinstance(out, tuple) else (out, None)
    split, dtype = array.shape, array.dtype
    shape = tuple(form.shape[axis] for axis in form.order) if form else split

    def store(result: Any, stages: Sequence[Any], compute: DType) -> Any:
        result = functions.through_stages(result.reshape(shape), stages, compute)
        result = functions.stored_as(result, dtype)
        return form.to_stored(result, split) if form else result

    return store


def _all_fit_blocks(call: CheckedCall) -> bool:
    """Whether element-wise work can run on the padded array of a blocked output, in one pass."""
    values = [part for _, x in call.inputs if isinstance(x, tuple) for part in x]
    values += [operand for stage in call.stages for operand in stage.operands]
    layout = call.first.layout
    return bool(layout.blocks) and all(_in_blocks(x, layout) is not None for x in values)


def _in_blocks(value: Any, layout: TensorLayout) -> Any:
    """A view of `value` that broadcasts against the padded array of `layout`, if there is one."""
    if isinstance(value, Rearranged):
        is_alike = all(value.shape[axis] == layout.shape[axis] for axis, _ in layout.blocks)
        return value.stored if is_alike and value.blocks == layout.blocks else None
    if not np.ndim(value):
        return value
    blocks = tuple((a, n if value.shape[a] == layout.shape[a] else 1) for a, n in layout.blocks)
    shape = dense_layout(value.shape, value.dtype, None, blocks).split.shape
    return value.reshape(shape) if math.prod(shape) == value.size else None


def _inside(layout: TensorLayout) -> Any:
    """False for the padding."""
    blocked = dict(layout.blocks)
    shape = tuple(size if axis in blocked else 1 for axis, size in enumerate(layout.shape))
    return zero_padded(np.ones(shape, bool), layout.blocks).reshape(
        layout._replace(shape=shape).split.shape
    )
