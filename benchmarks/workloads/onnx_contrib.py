"""Adds the cases for the operators that ONNX Runtime's tools write. See onnx_operators.py."""

import numpy as np

from benchmarks.workloads.onnx_operators import ARRAYS, TOKENS, case, normal, weights, whole

ARRAYS |= {
    "bytes2": whole(128, *TOKENS, dtype="u1"),
    "rows8": whole(128, 1024, 768, dtype="u1"),
    "pixels_last": whole(128, 1, 56, 56, 64, dtype="u1"),
    "words": whole(8000, 8, 128, dtype="i4"),
    "wide_step": np.float32(9),
    "gain8": weights(768, dtype="u1"),
    "bias3": weights(2304),
}
BYTES, PIXELS, STEP = "bytes, step, zero_u8", "pixels, step, zero_u8", "step, zero_u8"


def contrib(node, *arguments, **keywords):
    case(f"com.microsoft.{node}", *arguments, **keywords)


for name in ("Gelu", "QuickGelu"):
    contrib(f"{name}(x)")
for name in ("BiasGelu", "FastGelu"):
    contrib(f"{name}(x, gain)")
case("SimplifiedLayerNormalization(x, gain)")
contrib("SkipLayerNormalization(x, x2, gain, gain)")
contrib("SkipSimplifiedLayerNormalization(x, x2, gain)")
contrib(
    'EmbedLayerNormalization(words, "", table, places, "", gain, gain)',
    outputs="y, lengths",
    table=weights(8000, 768),
    places=weights(512, 768),
)
contrib(
    'QEmbedLayerNormalization(words, "", table, places, "", gain8, gain8, "", step, step, "", '
    'step, step, zero_u8, zero_u8, "", zero_u8, zero_u8)',
    outputs="y, lengths",
    table=weights(8000, 768, dtype="u1"),
    places=weights(512, 768, dtype="u1"),
)

contrib("Attention<num_heads = 12>(x, w, bias3)", w=weights(768, 2304))
contrib(
    "QAttention<num_heads = 12>(bytes, w, bias3, step, s)",
    w=weights(768, 2304, dtype="i1"),
    s=np.float32(1e-4),
)
contrib("MultiHeadAttention<num_heads = 12>(x, x2, x3)")
contrib(
    "GroupQueryAttention<num_heads = 12, kv_num_heads = 4>(q, k, v, keys, values, seen, total)",
    outputs="y, new_keys, new_values",
    q=normal(1, 1, 768),
    **dict.fromkeys(["k", "v"], normal(1, 1, 256)),
    **dict.fromkeys(["keys", "values"], normal(1, 4, 1023, 64)),
    seen=lambda rng: np.int32([1023]),
    total=lambda rng: np.array(1024, "i4"),
)
contrib("RotaryEmbedding(x, at, table, table)", table=weights(512, 32), at=whole(512, 8, 128))

for name in ("FusedMatMul", "TransposeMatMul"):
    contrib(f"{name}<transB = 1, alpha = 0.125>(x, x2)")
contrib('FusedGemm<activation = "Relu">(a, matrix, gain)', a=normal(128, 768))
contrib('FusedConv<activation = "Relu">(image, w, gain64)', w=weights(64, 64, 3, 3))
contrib("DynamicQuantizeMatMul(x, matrix8, step)")
contrib("MatMulIntegerToFloat(bytes, matrix8, step, step)")
contrib(f'QGemm(rows8, {STEP}, matrix8, step, zero_i8, "", wide_step, zero_u8)')
contrib(f"QLinearConv({PIXELS}, filters8, step, zero_i8, wide_step, zero_u8)")
contrib(
    'DynamicQuantizeLSTM<hidden_size = 256>(a, w, r, "", "", "", "", "", s, z, s, z)',
    a=normal(200, 1, 128),
    w=weights(1, 128, 1024, dtype="i1") - 31,
    r=weights(1, 256, 1024, dtype="i1") - 31,
    s=np.float32([1e-3]),
    z=np.int8([0]),
)
for variant, rows in (("", 128), ("one row", 1)):
    contrib(
        "MatMulNBits<K = 2048, N = 2048, bits = 4, block_size = 32>(a, w, s)",
        variant,
        a=normal(rows, 2048),
        w=weights(2048, 64, 16, dtype="u1"),
        s=weights(2048 * 64),
    )
contrib(
    "GatherBlockQuantized<bits = 4, block_size = 32>(table, words, s)",
    table=weights(8000, 384, dtype="u1"),
    s=weights(8000, 24),
)

contrib(f"QuantizeLinear(x, {STEP})")
contrib(f"DequantizeLinear({BYTES})")
for name in ("QLinearAdd", "QLinearMul"):
    contrib(f"{name}({BYTES}, bytes2, {STEP}, {STEP})")
for name in ("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax<opset = 13>"):
    contrib(f"{name}({BYTES}, {STEP})")
contrib(f"QLinearWhere(mask, {BYTES}, bytes2, {STEP}, {STEP})")
contrib(f"QLinearConcat<axis = -1>({STEP}, {BYTES}, bytes2, {STEP})")
contrib(f"QLinearGlobalAveragePool({PIXELS}, {STEP})")
contrib(f"QLinearAveragePool<kernel_shape = [2, 2], strides = [2, 2]>({PIXELS}, {STEP})")
contrib("NhwcMaxPool<kernel_shape = [3, 3], strides = [2, 2]>(pixels_last)")
