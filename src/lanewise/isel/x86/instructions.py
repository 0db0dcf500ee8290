"""The x86 instructions that need an intrinsic of their own, each with its meaning."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.ir import ops
from lanewise.ir.expr import Expr, binary, broadcast
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BF16, F32, F64, I8, I16, I32, U8, U16, U32, U64, Type
from lanewise.isel.instructions import Encoding, Family

SSE2, SSSE3, SSE41 = frozenset({"sse2"}), frozenset({"ssse3"}), frozenset({"sse4.1"})
AVX2, FMA, F16C = frozenset({"avx2"}), frozenset({"fma"}), frozenset({"f16c"})
AVX_VNNI = frozenset({"avxvnni"})
AVX512 = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"})
AVX512_VNNI, AVX512_BF16 = AVX512 | {"avx512vnni"}, AVX512 | {"avx512bf16"}

BLOCK_BITS = 128  # packs work within each block of this size
_WIDTHS = (128, 256, 512)
_CURRENT_ROUNDING = ", i32 4"


def since_sse(needs: frozenset[str], xmm: str, ymm: str, zmm: str) -> list[Encoding]:
    return [
        Encoding(128, needs, f"x86.{xmm}"),
        Encoding(256, AVX2, f"x86.avx2.{ymm}"),
        Encoding(512, AVX512, f"x86.avx512.{zmm}.512"),
    ]


def _sse2(name: str) -> list[Encoding]:
    return since_sse(SSE2, f"sse2.{name}", name, name)


def _evex(needs: frozenset[str], name: str, widths: tuple[int, ...] = _WIDTHS) -> list[Encoding]:
    return [Encoding(bits, needs, f"x86.{name}.{bits}") for bits in widths]


def _unmasked(element: str, lanes: int, rounds: bool) -> str:
    """The arguments with which a masked intrinsic computes every lane."""
    mask = f", <{lanes} x {element}> zeroinitializer, i{max(lanes, 8)} -1"
    return mask + _CURRENT_ROUNDING * rounds


def _products(a: Expr, b: Expr, factor: int) -> Expr:
    return ops.reduce(Op.REDUCE_ADD, ops.cast(a, I32) * ops.cast(b, I32), factor)


def _average(a: Expr, b: Expr) -> Expr:
    return binary(Op.ROUNDING_AVERAGE, a, b)


def _high_half(a: Expr, b: Expr) -> Expr:
    return binary(Op.MULTIPLY_HIGH, a, b)


def _pack(element: Type) -> Callable[[Expr, Expr], Expr]:
    def meaning(a: Expr, b: Expr) -> Expr:
        lanes, block = a.type.lanes, BLOCK_BITS // a.type.bits
        order = (
            operand * lanes + start + lane
            for start in range(0, lanes, block)
            for operand in (0, 1)
            for lane in range(block)
        )
        return ops.shuffle([ops.saturating_cast(x, element) for x in (a, b)], order)

    return meaning


def _flushed(x: Expr) -> Expr:
    bits = ops.bitcast(x, U32)
    return ops.bitcast(ops.select(ops.eq(bits & 0x7F800000, 0), bits & 0x80000000, bits), F32)


def _bf16_dot(total: Expr, a: Expr, b: Expr) -> Expr:
    total = _flushed(total)
    for start in (1, 0):
        x, y = (ops.cast(ops.lanes_of(v, start, total.type.lanes, 2), F32) for v in (a, b))
        total = _flushed(ops.muladd(_flushed(x), _flushed(y), total))
    return total


def _nearest_i32(x: Expr) -> Expr:
    return ops.select(x < 2.0**31, ops.saturating_cast(x, I32), I32.lowest)


def _permute(position: Expr, *tables: Expr) -> Expr:
    type = tables[0].type
    if all(table.op is Op.VECTOR for table in tables):  # the same, in a form that compiles well
        return Expr(Op.LOOKUP, type, (position,), sum((table.attr for table in tables), ()))
    entries = [ops.lanes_of(table, lane) for table in tables for lane in range(type.lanes)]
    result = broadcast(entries[0], type.lanes)
    for place, entry in enumerate(entries[1:], 1):
        result = ops.select(ops.eq(position & len(entries) - 1, place), entry, result)
    return result


def _one_table(table: Expr, position: Expr) -> Expr:
    return _permute(position, table)


def _two_tables(low: Expr, position: Expr, high: Expr) -> Expr:
    return _permute(position, low, high)


def _scale(suffix: str, element: str, bits: int) -> Family:
    forms = [
        form._replace(trailing=_unmasked(element, form.bits // bits, rounds=form.bits == 512))
        for form in _evex(AVX512, f"avx512.mask.scalef.{suffix}")
    ]
    return Family(f"vscalef{suffix}", ops.ldexp, forms)


def _extreme(op: Op, suffix: str) -> Family:
    name = op.name.lower()
    forms = [
        Encoding(128, SSE2, f"x86.{'sse' if suffix == 'ps' else 'sse2'}.{name}.{suffix}"),
        Encoding(256, AVX2, f"x86.avx.{name}.{suffix}.256"),
        Encoding(512, AVX512, f"x86.avx512.{name}.{suffix}.512", _CURRENT_ROUNDING),
    ]
    return Family(name + suffix, lambda a, b: binary(op, a, b), forms)


def _vnni(name: str, factor: int) -> Family:
    forms = _evex(AVX_VNNI, f"avx512.{name}", (128, 256)) + _evex(AVX512_VNNI, f"avx512.{name}")
    forms.sort(key=lambda form: form.bits)
    return Family(name, lambda total, a, b: total + _products(a, b, factor), forms)


pavgb = Family("pavgb", _average, _sse2("pavg.b"))
pavgw = Family("pavgw", _average, _sse2("pavg.w"))
pmulhw = Family("pmulhw", _high_half, _sse2("pmulh.w"))
pmulhuw = Family("pmulhuw", _high_half, _sse2("pmulhu.w"))
pmulhrsw = Family(
    "pmulhrsw",
    lambda a, b: ops.cast((_products(a, b, 1) + 16384) >> 15, I16),
    since_sse(SSSE3, "ssse3.pmul.hr.sw.128", "pmul.hr.sw", "pmul.hr.sw"),
)
psadbw = Family(
    "psadbw",
    lambda a, b: ops.reduce(Op.REDUCE_ADD, ops.cast(ops.absd(a, b), U64), 8),
    _sse2("psad.bw"),
)
pmaddwd = Family(
    "pmaddwd",
    lambda a, b: _products(a, b, 2),
    since_sse(SSE2, "sse2.pmadd.wd", "pmadd.wd", "pmaddw.d"),
)
pmaddubsw = Family(
    "pmaddubsw",
    lambda unsigned, signed: ops.saturating_cast(_products(unsigned, signed, 2), I16),
    since_sse(SSSE3, "ssse3.pmadd.ub.sw.128", "pmadd.ub.sw", "pmaddubs.w"),
)
vpdpbusd, vpdpwssd = _vnni("vpdpbusd", 4), _vnni("vpdpwssd", 2)
vdpbf16ps = Family("vdpbf16ps", _bf16_dot, _evex(AVX512_BF16, "avx512bf16.dpbf16ps"))

PACKS = {  # by the result's element; the operands are signed and twice as wide
    element: Family(name, _pack(element), since_sse(needs, xmm, name, name))
    for element, name, needs, xmm in (
        (I8, "packsswb", SSE2, "sse2.packsswb.128"),
        (U8, "packuswb", SSE2, "sse2.packuswb.128"),
        (I16, "packssdw", SSE2, "sse2.packssdw.128"),
        (U16, "packusdw", SSE41, "sse41.packusdw"),
    )
}

cvtps2dq = Family(
    "cvtps2dq",
    _nearest_i32,
    [
        Encoding(128, SSE2, "x86.sse2.cvtps2dq"),
        Encoding(256, AVX2, "x86.avx.cvt.ps2dq.256"),
        Encoding(512, AVX512, "x86.avx512.mask.cvtps2dq.512", _unmasked("i32", 16, rounds=True)),
    ],
)
vcvtneps2bf16 = Family(
    "vcvtneps2bf16",
    lambda x: ops.cast(_flushed(x), BF16),
    _evex(AVX512_BF16, "avx512bf16.cvtneps2bf16", (256, 512)),
)
EXTREMES = {
    (op, element): _extreme(op, suffix)
    for op in (Op.MIN, Op.MAX)
    for element, suffix in ((F32, "ps"), (F64, "pd"))
}
vscalefps, vscalefpd = _scale("ps", "float", 32), _scale("pd", "double", 64)

vpermps = Family(
    "vpermps",
    _one_table,
    [Encoding(256, AVX2, "x86.avx2.permps"), *_evex(AVX512, "avx512.permvar.sf", (512,))],
)
vpermpd = Family("vpermpd", _one_table, _evex(AVX512, "avx512.permvar.df", (256, 512)))
vpermi2ps = Family("vpermi2ps", _two_tables, _evex(AVX512, "avx512.vpermi2var.ps", (512,)))
vpermi2pd = Family("vpermi2pd", _two_tables, _evex(AVX512, "avx512.vpermi2var.pd", (512,)))
