"""Faulty kernels raise CompileError before LLVM sees them."""

import pytest

from lanewise.base.errors import CompileError
from lanewise.codegen.pipeline import lower
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BF16, F16, F32, F64, I32, U8
from lanewise.isel.select import Selector
from lanewise.targets.table import target_named

FLOATS, BYTES = F32.with_lanes(8), U8.with_lanes(32)


def refuses(write, message):
    b = Builder("faulty")
    write(b, b.pointer("data"))
    with pytest.raises(CompileError, match=f"kernel faulty for avx2: .*{message}"):
        lower(b.finish(), target_named("avx2"))


@pytest.mark.parametrize(
    ("type", "compute", "message"),
    [
        (FLOATS, lambda x: x & x, r"AND of \(f32x8, f32x8\)"),
        (FLOATS, lambda x: x % x, "REM"),
        (BYTES, lambda x: ops.unary(Op.SQRT, x), "SQRT"),
        (BYTES, lambda x: ops.unary(Op.BYTESWAP, x), "BYTESWAP"),
        (BF16.with_lanes(8), lambda x: x + x, "ADD"),
        (F64.with_lanes(4), lambda x: ops.cast(x, F16), "CAST"),
        (FLOATS, lambda x: Expr(Op.ADD, x.type, (x,)), "ADD"),
        (FLOATS, lambda x: Expr(Op.BITCAST, I32, (x,)), "BITCAST"),
        (FLOATS, lambda x: ops.shuffle([x], [0, 8]), "SHUFFLE"),
        (FLOATS, lambda x: ops.select(x, x, -x), "SELECT"),
        (FLOATS, lambda x: x < 0, "Store .* is ill-typed"),
        (FLOATS, lambda x: x + var("stray", x.type), "stray:f32x8 is used outside its scope"),
    ],
)
def test_a_faulty_value(type, compute, message):
    refuses(lambda b, data: b.store(data, compute(b.load(type, data))), message)


def test_a_variable_that_outlives_its_loop():
    def write(b, data):
        with b.range(4):
            inner = b.load(FLOATS, data)
        b.store(data, inner)

    refuses(write, "outside its scope")


def test_a_loop_that_changes_a_type_or_never_advances():
    def changes(b, data):
        with b.loop(4, carry=[const(F32, 0)]) as loop:
            loop.next = [const(I32, 0)]

    def stands(b, data):
        with b.range(4, step=0):
            pass

    refuses(changes, "For")
    refuses(stands, "For")


def test_a_branch_on_a_vector_or_with_unlike_arms():
    def on_vector(b, data):
        b.branch(b.load(FLOATS, data) < 0, list, list)

    def unlike(b, data):
        b.branch(b.integer("n") < 0, lambda: [const(F32, 0)], lambda: [const(I32, 0)])

    refuses(on_vector, "If")
    refuses(unlike, "If")


def test_an_instruction_that_the_target_lacks():
    def write(b, data):
        x = b.load(FLOATS, data)
        b.store(data, Selector(target_named("avx512"))(ops.ldexp(x, x)))

    refuses(write, "vscalefps.* needs avx512")
