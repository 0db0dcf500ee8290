"""The real machine code of `avx512_bf16` and `avx2_vnni`, run by Bochs: rules and conversions."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir import types as ir
from lanewise.ir.expr import var
from lanewise.ir.interpreter import evaluate
from lanewise.isel.x86 import RULES
from lanewise.isel.x86.instructions import vdpbf16ps
from lanewise.targets.table import target_named
from support.arrays import guarded, random_array
from support.bochs import MODELS, GuestError, rules_of, tuned_target
from support.kernels import run_vectors
from support.lanes import assert_compiled_as_interpreted, assert_same_lanes, awkward
from support.layers import assert_close, wide
from support.products import BF16
from support.rules import examples, values_for

OWN_RULES = [
    pytest.param(target_named(name), rule, id=f"{name}-{rule.name}")
    for name, below in [("avx512_bf16", "avx512_vnni"), ("avx2_vnni", "avx2")]
    for rule in RULES
    if rule.serves(target_named(name)) and not rule.serves(target_named(below))
]


@pytest.mark.parametrize("target, rule", OWN_RULES)
def test_a_rule(target, rule, rng, ran):
    for bits in (1024, 512, 256, 128):
        for root in examples(rule, target, bits, count=1):
            values = values_for(root, rng)
            if rule.name == "vdpbf16ps":  # it rounds in its own order, and these sums are exact
                values = {
                    v: rng.integers(-256, 256, len(x)).astype(x.dtype) for v, x in values.items()
                }
            assert_compiled_as_interpreted([root], values, target)
    assert rule.name in rules_of(ran)


@pytest.mark.parametrize("bits", [512, 256, 128])
def test_vdpbf16ps_does_what_its_meaning_says(bits, rng, ran):
    """The tests that run a meaning in place of its instruction rest on this."""
    types = [ir.F32.with_lanes(bits // 32), *[ir.BF16.with_lanes(bits // 16)] * 2]
    values = {var(f"x{n}", t): awkward(rng, t.dtype, 64 * t.lanes) for n, t in enumerate(types)}
    target, lanes = target_named("avx512_bf16"), [t.lanes for t in types]
    (result,) = run_vectors(lambda *v: [vdpbf16ps(target, *v)], [*values.values()], target, lanes)
    assert_same_lanes(result, evaluate(vdpbf16ps(target, *values), values, fused=True), bits)


def test_avx2_vnni_takes_the_vex_form(monkeypatch, ran):
    """Ice Lake has VNNI only in the EVEX form."""
    monkeypatch.setitem(MODELS, "avx2_vnni", MODELS["avx512_vnni"])
    with tuned_target("avx2_vnni", "alderlake"), pytest.raises(GuestError, match="invalid opcode"):
        lw.matmul(np.ones((16, 32), "u1"), np.ones((32, 32), "i1"))


to_bf16 = lw.jit(lambda x: x.astype(BF16))


@pytest.mark.parametrize("tune", ["sapphirerapids", "znver4"])
def test_f32_rounds_to_every_bf16(tune, ran):
    """From each bf16, denormals too: itself, halfway to the next, and either side of that."""
    low_halves = np.uint32([0, 0x7FFF, 0x8000, 0x8001])
    x = (np.arange(1 << 16, dtype="u4")[:, None] << 16 | low_halves).view("f4").ravel()
    with tuned_target("avx512_bf16", tune):
        assert_same_lanes(to_bf16(x), x.astype(BF16), tune)
    assert "vcvtneps2bf16" in rules_of(ran)


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1", "i2"])
def test_a_conversion_to_bf16_stays_within_its_arrays(dtype, rng, ran):
    with tuned_target("avx512_bf16", "znver4"):
        for size in (2, 15, 17, 33, 159):
            x, out = guarded(awkward(rng, dtype, size)), guarded(np.ones(size, BF16))
            assert_same_lanes(to_bf16(x, out=out), x.astype("f4").astype(BF16), size)


@pytest.mark.parametrize("tune", ["sapphirerapids", "znver4"])
@pytest.mark.parametrize("queries", [1, 37])
def test_attention_in_bf16(queries, tune, rng, ran):
    q, k, v = (guarded(random_array(rng, (2, rows, 25), BF16)) for rows in (queries, 53, 53))
    mask = guarded(rng.random((queries, 53)) < 0.8)
    weights = np.where(mask, np.exp(wide(q) @ wide(k).mT / 5), 0)
    with tuned_target("avx512_bf16", tune):
        result = lw.attention(q, k, v, mask=mask)
    assert result.dtype == BF16
    assert_close(result, weights / weights.sum(-1, keepdims=True) @ wide(v))
    assert "vcvtneps2bf16" in rules_of(ran)
