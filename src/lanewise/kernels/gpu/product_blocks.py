"""Products with block-quantised weights, which stay packed on the device.

Each call decodes a matrix into a temporary, just before its product.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.graph.blocks import CHUNK, GROUP, LINE, PANEL, BlockFormat, BlockMatmul
from lanewise.graph.dtypes import FLOAT16, FLOAT32
from lanewise.graph.records import Matmul
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F32, I64, U32, Type, stored_type
from lanewise.kernels.gpu.map_plan import THREADS
from lanewise.kernels.gpu.product_forms import WindowedProblem, matmul_form
from lanewise.kernels.gpu.product_plan import METHODS, Method, plan_product
from lanewise.kernels.gpu.vectors import counter_type
from lanewise.kernels.operands import unravel, view_arguments
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target


@dataclass(frozen=True)
class GpuDecodeSpec:
    """Each thread decodes one group of one column, into a dense `[depth, columns]`."""

    format: BlockFormat
    type: Type
    counter: Type
    threads: int = THREADS

    def build(self, target: Target) -> Kernel:
        b, format = GpuBuilder("decode_blocks"), self.format
        columns = b.integer("columns", self.counter)
        item = ops.cast(b.group(), self.counter) * self.threads + ops.cast(b.thread(), self.counter)
        with b.when(item < b.integer("count", self.counter)):
            index, group, column = unravel(b, item, [format.span // GROUP, columns])
            group, lane = ops.cast(group, U32), ops.cast(column % PANEL, U32)
            record = b.pointer("panels") + b.integer("panels_stride0") * wide(column // PANEL)
            record = b.let(record + b.integer("panels_stride1") * wide(index))

            def parameter(name: str) -> Expr:
                field = format.fields[name]
                block = group * GROUP // format.block if field.length > 1 else const(U32, 0)
                offset = field.start + block * field.row_bytes + lane * field.dtype.itemsize
                value = ops.cast(b.load(stored_type(field.dtype), record + wide(offset)), F32)
                factor = f"{name}_factor"
                return b.let(value * parameter(factor) if factor in format.fields else value)

            zero = parameter("zero_point") if format.zero_point is None else format.zero_point
            scale, offset = parameter("scale"), parameter("offset") if format.offset else None
            codes, pitch = self._codes(b, record, group, lane), wide(columns) * self.type.bytes
            first = wide(index) * format.span + wide(group) * GROUP
            place = b.pointer("out") + first * pitch + wide(column) * self.type.bytes
            for step in range(GROUP):
                value = (ops.cast(codes >> 8 * step & 255, F32) - zero) * scale
                value = value if offset is None else value + offset
                b.store(place + pitch * const(I64, step), ops.cast(value, self.type))
        return b.finish()

    def _codes(self, b: GpuBuilder, record: Expr, group: Expr, lane: Expr) -> Expr:
        """A word with a code in each byte."""
        format, each_byte = self.format, 0x0101_0101
        chunk, group = group // (CHUNK // GROUP), group % (CHUNK // GROUP)
        start = format.codes_start + chunk * format.chunk_bytes + lane * GROUP

        def word(line: Expr) -> Expr:
            return b.load(U32, record + wide(start + line * LINE))

        if format.bits == 8:
            return word(group)
        codes, extra = word(group // 2) >> group % 2 * 4 & 15 * each_byte, format.bits - 4
        if extra:
            high = word(group * extra // 8 + 4) >> group * extra % 8
            codes |= (high & ((1 << extra) - 1) * each_byte) << 4
        return b.let(codes)


def _unsplit_form(problem: Problem[Matmul]) -> WindowedProblem:
    """The weights stand for a constant, so a row's bits must not depend on the batch."""
    return replace(matmul_form(problem), may_split=False)


def _plan(method: Method, problem: Problem[BlockMatmul]) -> Plan | Declined:
    operation, (a, panels), settings = problem.operation, problem.inputs, problem.settings
    format, dtype = operation.format, FLOAT16 if method.feature else FLOAT32
    if method.feature and (format.scale != "float16" or settings.strict_floats):
        return Declined(
            "weights are rounded to f16 only if their scales are f16, and floats are not strict"
        )
    floats = View.temporary((panels.shape[1] * format.span, panels.shape[0] * PANEL), dtype)
    weights = floats.sliced(0, 0, operation.depth).sliced(1, 0, operation.shape[1])
    product = Matmul(operation.shape, operation.dtype, operation.depth)
    plan = plan_product(
        method, _unsplit_form, Problem(product, (a, weights), problem.post, settings)
    )
    if isinstance(plan, Declined):
        return plan
    count = floats.size // GROUP
    spec = GpuDecodeSpec(format, stored_type(dtype), counter_type(count))
    arguments = view_arguments("panels", panels) | {"out": floats}
    arguments |= {"count": count, "columns": floats.shape[1]}
    decode = Step(spec, arguments, ceil_div(count, THREADS), THREADS)
    return Plan([decode, *plan.steps], [*plan.notes, f"the weights are first decoded to {dtype}"])


IMPLEMENTATIONS = [Implementation(f"decoded_{each.name}", partial(_plan, each)) for each in METHODS]
