"""A case of a realistic size for each ONNX operator.

A case is a node in ONNX's text form. Its operands are named as in `ARRAYS`, or given beside it:
as a function if they are inputs of the model, and as a value if they are constants.
"""

import numpy as np


def normal(*shape, dtype="f4", scale=1.0):
    return lambda rng: (scale * rng.standard_normal(shape)).astype(dtype)


def uniform(low, high, *shape, dtype="f4"):
    return lambda rng: rng.uniform(low, high, shape).astype(dtype)


def whole(high, *shape, dtype="i8", low=0):
    return lambda rng: rng.integers(low, high, shape).astype(dtype)


def weights(*shape, dtype="f4"):
    make = normal(*shape, scale=0.05) if dtype == "f4" else whole(63, *shape, dtype=dtype)
    return make(np.random.default_rng(shape))


def boxes(rng, count=100, size=700):
    corners = rng.uniform(0, size - 200, (count, 2))
    return np.hstack([corners, corners + rng.uniform(16, 200, (count, 2))]).astype("f4")


TOKENS, IMAGE = (8, 128, 768), (1, 64, 112, 112)
ARRAYS = {
    **{name: normal(*TOKENS) for name in ("x", "x2", "x3")},
    **{name: whole(2, *TOKENS, dtype="?") for name in ("mask", "mask2")},
    **{name: whole(1000, *TOKENS, dtype="i4", low=1) for name in ("ints", "ints2")},
    "unit": uniform(0.05, 0.95, *TOKENS),
    "large": uniform(1, 9, *TOKENS),
    "bytes": whole(128, *TOKENS, dtype="u1"),
    "image": normal(*IMAGE),
    "pixels": whole(128, 1, 64, 56, 56, dtype="u1"),
    "frame": uniform(0, 1, 1, 3, 1080, 1920),
    "features": normal(1, 256, 50, 50),
    "logits": normal(128, 32000),
    "labels": whole(32000, 128),
    "audio": normal(1, 480000, 1),
    "gain": 1 + weights(768),
    "gain64": 1 + weights(64),
    "matrix": weights(768, 768),
    "matrix8": weights(768, 768, dtype="i1"),
    "filters8": weights(64, 64, 3, 3, dtype="i1"),
    "step": np.float32(0.02),
    "zero_u8": np.uint8(0),
    "zero_i8": np.int8(0),
    "last": [-1],
    "middle": [1],
    "doubled": np.float32([1, 1, 2, 2]),
}
CASES = {}


def case(node, variant="", opset=None, outputs="y", around="{}", **arrays):
    """Without an `opset`, it is the newest one in which ONNX Runtime has the operator. `around`
    has the other nodes, for an operator that takes or gives something other than tensors."""
    operator = node.partition("(")[0].partition("<")[0]
    text = around.format(f"{outputs} = {node}")
    CASES[f"{operator} {variant}".strip()] = (operator, text, opset, arrays)


def each(operators, operands):
    for operator in operators.split():
        case(f"{operator}({operands})")


# Element by element.
each("Abs Neg Sign Floor Ceil Round Exp Expm1 Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh", "x")
each("Relu LeakyRelu ThresholdedRelu Elu Celu Selu Gelu Sigmoid HardSigmoid HardSwish Swish", "x")
each("Mish Softplus Softsign Shrink IsNaN IsInf Identity Dropout", "x")
each("Reciprocal Sqrt Log Log1p Asin Acos Atanh", "unit")
each("Acosh", "large")
each("Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual GeGLU SwiGLU", "x, x2")
each("Sum Mean", "x, x2, x3")
each("And Or Xor", "mask, mask2")
each("BitwiseAnd BitwiseOr BitwiseXor Mod", "ints, ints2")
each("Not", "mask")
each("BitwiseNot", "ints")
each("Pow", "large, x")
each("PRelu", "x, gain")
each("Where", "mask, x, x2")
each("CastLike", "ints, step")
case("Div(ints, ints2)", "int32")
case("Mod<fmod = 1>(x, large)", "floats")
case("Pow(x, two)", "square", two=np.float32(2))
case("Clip(x, step, six)", six=np.float32(6))
case('BitShift<direction = "LEFT">(bytes, two)', two=np.uint8(2))
case("Cast<to = 10>(x)")
case("BitCast<to = 6>(x)")

# Reductions, scans and norms.
for name in ["Sum", "Mean", "Min", "Max", "L1", "L2", "SumSquare", "LogSum", "LogSumExp", "Prod"]:
    case(f"Reduce{name}(unit, last)")
    case(f"Reduce{name}(unit, middle)", "middle axis")
for name in ("ArgMin", "ArgMax"):
    case(f"{name}<axis = -1>(logits)")
    case(f"{name}<axis = 1>(image)", "channels")
case("CumSum(x, axis)", axis=-1)
case("CumSum(x, axis)", "middle axis", axis=1)
case("CumProd(near, axis)", axis=-1, near=uniform(0.99, 1.01, *TOKENS))
case("LogCumSumExp<axis = -1>(x)")
each("Softmax LogSoftmax Hardmax LpNormalization", "x")
each("MeanVarianceNormalization", "image")
case("Softmax<axis = 1>(image)", "channels")
each("LayerNormalization", "x, gain, gain")
each("RMSNormalization", "x, gain")
each("BatchNormalization", "image, gain64, gain64, gain64, gain64")
each("InstanceNormalization", "image, gain64, gain64")
case("GroupNormalization<num_groups = 32>(image, gain64, gain64)")
case("LRN<size = 5>(image)")
each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "logits, labels")

# Products.
each("MatMul", "x, matrix")
case("MatMul(a, b)", "int32", a=whole(99, 256, 256, dtype="i4"), b=whole(99, 256, 256, dtype="i4"))
case("Gemm<transB = 1>(a, matrix, gain)", a=normal(128, 768))
case('Einsum<equation = "bik,bjk->bij">(x, x2)')
case("Det(a)", a=normal(64, 32, 32, scale=0.3))
case("Det(a)", "3 by 3", a=normal(10000, 3, 3))
case("GroupedMatMul(a, w, at)", a=normal(256, 512), w=weights(8, 512, 512), at=whole(8, 256, 2))
case("Conv<pads = [1, 1, 1, 1]>(image, w, gain64)", w=weights(64, 64, 3, 3))
case("Conv<pads = [1, 1, 1, 1], group = 64>(image, w)", "depthwise", w=weights(64, 1, 3, 3))
case("Conv<pads = [3, 3]>(a, w)", "1-D", a=normal(1, 128, 4000), w=weights(128, 128, 7))
case("ConvTranspose<strides = [2, 2]>(features, w)", w=weights(256, 64, 4, 4))
case(
    "DeformConv<pads = [1, 1, 1, 1]>(features, w, offsets)",
    w=weights(64, 256, 3, 3),
    offsets=normal(1, 18, 50, 50),
)
case("CausalConvWithState(a, w)", outputs="y, state", a=normal(1, 1536, 512), w=weights(1536, 1, 4))
case("Attention<q_num_heads = 12, kv_num_heads = 12>(x, x2, x3)")
case(
    'LinearAttention<q_num_heads = 12, kv_num_heads = 12, update_rule = "linear">(x, x2, x3)',
    outputs="y, state",
)
case(
    "RotaryEmbedding<num_heads = 12>(x, table, table, at)",
    table=weights(512, 32),
    at=whole(512, 8, 128),
)

# Quantisation.
each("QuantizeLinear", "x, step, zero_u8")
each("DequantizeLinear", "bytes, step, zero_u8")
case("DynamicQuantizeLinear(x)", outputs="y, scale, zero")
each("MatMulInteger", "bytes, matrix8")
each("ConvInteger", "pixels, filters8")
case("QLinearMatMul(bytes, step, zero_u8, matrix8, step, zero_i8, s, zero_u8)", s=np.float32(9))
case("QLinearConv(pixels, step, zero_u8, filters8, step, zero_i8, s, zero_u8)", s=np.float32(9))
case("Pack<bits = 4>(codes)", codes=whole(16, *TOKENS, dtype="u1"))
case("Unpack<bits = 4>(bytes, count)", count=1536)

# Pools and images.
for name in ("MaxPool", "AveragePool", "LpPool"):
    case(f"{name}<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(image)")
case("MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(image)", "indices", outputs="y, at")
case(
    "MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(a, at)",
    a=normal(1, 64, 56, 56),
    at=lambda rng: (4 * np.arange(200704) + rng.integers(0, 4, 200704)).reshape(1, 64, 56, 56),
)
each("GlobalAveragePool GlobalMaxPool GlobalLpPool", "image")
for mode in ("nearest", "linear", "cubic"):
    case(f'Resize<mode = "{mode}">(image, "", doubled)', f"{mode}, doubled")
    case(f'Resize<mode = "{mode}">(frame, "", "", s)', f"{mode}, 1080p", s=[1, 3, 224, 224])
case(
    'Resize<mode = "cubic", antialias = 1>(frame, "", "", s)',
    "antialiased, 1080p",
    s=[1, 3, 224, 224],
)
case(
    'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
    '(image, "", doubled)',
    "as PyTorch exports it",
)
case("Upsample(image, doubled)", opset=9)
for name in ("DepthToSpace", "SpaceToDepth"):
    case(f"{name}<blocksize = 2>(image)")
case("Col2Im<pads = [1, 1, 1, 1]>(a, s, b)", a=normal(1, 576, 3136), s=[56, 56], b=[3, 3])
case("CenterCropPad(frame, s)", s=[1, 3, 1200, 1200])
case("GridSample(image, grid)", grid=uniform(-1.1, 1.1, 1, 112, 112, 2))
case("GridSample(a, grid)", "RGB", a=normal(1, 3, 512, 512), grid=uniform(-1, 1, 1, 512, 512, 2))
case("AffineGrid(theta, s)", theta=normal(8, 2, 3), s=[8, 3, 224, 224])
for variant, ratio in (("", 2), ("adaptive", 0)):
    case(
        f"RoiAlign<output_height = 7, output_width = 7, sampling_ratio = {ratio}, "
        "spatial_scale = 0.0625>(features, rois, at)",
        variant,
        rois=boxes,
        at=whole(1, 100),
    )
case(
    "MaxRoiPool<pooled_shape = [7, 7], spatial_scale = 0.0625>(features, rois)",
    rois=lambda rng: np.pad(boxes(rng), [(0, 0), (1, 0)]),
)

# Signals.
case("STFT(audio, hop, w)", hop=160, w=weights(400))
case("STFT(audio, hop, w)", "1024", hop=256, w=weights(1024))
case("DFT(a)", a=normal(256, 1024, 2))
case("DFT(a)", "long", a=normal(1, 1 << 18, 2))
case("DFT(a)", "prime", a=normal(64, 1009, 2))
for name in ("HannWindow", "HammingWindow", "BlackmanWindow"):
    case(f"{name}(n)", n=lambda rng: np.array(1024))
case(
    "MelWeightMatrix(bands, n, rate, low, high)",
    bands=lambda rng: np.array(80),
    n=1024,
    rate=22050,
    low=np.float32(0),
    high=np.float32(8000),
)

# Shapes and indices.
each("Shape Size Flatten Trilu", "x")
case("Reshape(x, s)", s=[8, 128, 12, 64])
case("Transpose<perm = [0, 2, 1]>(x)")
case("Transpose<perm = [0, 2, 1, 3]>(a)", "heads", a=normal(8, 128, 12, 64))
each("Squeeze", "image")
each("Unsqueeze", "x, middle")
case("Expand(a, s)", a=normal(8, 1, 768), s=TOKENS)
case("Tile(x, s)", s=[1, 2, 2])
case("Concat<axis = -1>(x, x2)")
case("Split<axis = -1, num_outputs = 3>(x)", outputs="y, y2, y3")
case("Slice(x, first, end, last)", first=[64], end=[704])
for mode in ("constant", "reflect", "edge"):
    case(f'Pad<mode = "{mode}">(image, s)', mode, s=[0, 0, 3, 3] * 2)
case("Gather(table, at)", table=weights(8000, 768), at=whole(8000, 8, 128))
case("Gather<axis = -1>(x, at)", "last axis", at=whole(768, 512))
case("GatherElements<axis = -1>(x, at)", at=whole(768, *TOKENS))
case("GatherND(x, at)", at=whole(8, 1024, 2))
case("ScatterElements<axis = -1>(x, at, u)", at=whole(768, 8, 128, 1), u=normal(8, 128, 1))
case('ScatterElements<axis = -1, reduction = "add">(x, at, x2)', "add", at=whole(768, *TOKENS))
case("ScatterND(x, at, u)", at=lambda rng: np.argwhere(np.eye(8, 128)), u=normal(8, 768))
case(
    'ScatterND<reduction = "add">(a, at, u)',
    "8,000 rows into one",
    a=normal(100, 128),
    at=whole(1, 8000, 1),
    u=normal(8000, 128),
)
case("TensorScatter(x, u, at)", u=normal(8, 1, 768), at=whole(128, 8))
case("OneHot(at, n, values)", at=whole(1000, 8, 128), n=1000, values=np.float32([0, 1]))
case("ReverseSequence<batch_axis = 0, time_axis = 1>(x, n)", n=whole(128, 8))
case("ConstantOfShape(s)", s=lambda rng: np.array(TOKENS))
case("Constant<value_floats = [1.0, 2.0]>()")
case("Range(first, end, one)", first=0, end=lambda rng: np.array(100000), one=1)
case("EyeLike(a)", a=normal(1024, 1024))
case(
    f"TfIdfVectorizer<pool_int64s = {[*range(500), *range(1000)]}, ngram_counts = [0, 500], "
    f"ngram_indexes = {[*range(1000)]}, min_gram_length = 1, max_gram_length = 2, "
    'max_skip_count = 0, mode = "TF">(words)',
    words=whole(1000, 64, 512),
)

# Recurrent layers.
for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    layer = {"w": weights(1, gates * 256, 128), "r": weights(1, gates * 256, 256)}
    case(f"{name}<hidden_size = 256>(a, w, r)", a=normal(200, 1, 128), **layer)
    case(f"{name}<hidden_size = 256>(a, w, r)", "batch", a=normal(50, 32, 128), **layer)

# Sorting, and sizes that depend on data.
case("TopK(logits, k)", outputs="y, at", k=[50])
case("TopK(scores, k)", "one row", outputs="y, at", scores=normal(1, 200000), k=[1000])
case("TopK(scores, k)", "short rows", outputs="y, at", scores=normal(4096, 64), k=[2])
each("NonZero", "mask")
case("Compress(x, flat)", flat=whole(2, 8 * 128 * 768, dtype="?"))
case("Compress<axis = 1>(x, rows)", "rows", rows=whole(2, 128, dtype="?"))
case("Unique(words)", outputs="y, first, at, counts", words=whole(8000, 100000))
case("Scatter<axis = 2>(x, at, u)", opset=10, at=whole(768, 8, 128, 1), u=normal(8, 128, 1))
for variant, classes, threshold in (("", 1, 0.25), ("80 classes", 80, 0.99)):
    case(
        "NonMaxSuppression(found, scores, most, overlap, least)",
        variant,
        found=lambda rng: boxes(rng, 8400)[None],
        scores=uniform(0, 1, 1, classes, 8400),
        most=[300],
        overlap=np.float32([0.45]),
        least=np.float32([threshold]),
    )

# Random numbers.
each("RandomNormalLike RandomUniformLike Bernoulli", "unit")
for name in ("RandomNormal", "RandomUniform"):
    case(f"{name}<shape = {[*TOKENS]}>()")
case("Multinomial(logits)")

# Sequences and optional values.
PAIR, JOINED = "s = SequenceConstruct(x, x2) ", " y = ConcatFromSequence<axis = 0>(t)"
case("SequenceConstruct(x, x2)", outputs="t", around="{}" + JOINED)
case("SplitToSequence<axis = 1>(x)", outputs="t", around="{}" + JOINED)
case("SequenceEmpty()", outputs="s", around="{} t = SequenceInsert(s, x)" + JOINED)
for node in ("SequenceInsert(s, x3)", "SequenceErase(s)"):
    case(node, outputs="t", around=PAIR + "{}" + JOINED)
case(
    "SequenceMap<body = b (float[] p) => (float[] q) { q = Relu(p) }>(s)",
    outputs="t",
    around=PAIR + "{}" + JOINED,
)
for node in ("ConcatFromSequence<axis = 1>(s)", "SequenceAt(s, one)", "SequenceLength(s)"):
    case(node, around=PAIR + "{}", one=1)
case("Optional(x)", outputs="o", around="{} y = OptionalGetElement(o)")
for name in ("OptionalGetElement", "OptionalHasElement"):
    case(f"{name}(o)", around="o = Optional(x) {}")

# Control.
CELL = "m = MatMul(h, w) a = Add(m, row) next = Tanh(a) out = Identity(next)"
case(
    "Loop<body = b (int64 i, bool go, float[] h) => (bool on, float[] next, float[] out) "
    f"{{ on = Identity(go) row = Gather(rows, i) {CELL} }}>(count, yes, start)",
    outputs="y, history",
    count=lambda rng: np.array(200),
    yes=True,
    start=normal(1, 256),
    rows=normal(200, 1, 256),
    w=weights(256, 256),
)
case(
    "Scan<num_scan_inputs = 1, body = b (float[] h, float[] row) => (float[] next, float[] out) "
    f"{{ {CELL} }}>(start, rows)",
    outputs="y, history",
    start=normal(1, 256),
    rows=normal(200, 1, 256),
    w=weights(256, 256),
)
case(
    "If<then_branch = a () => (float[] p) { p = Relu(x) }, "
    "else_branch = b () => (float[] q) { q = Neg(x) }>(flag)",
    flag=lambda rng: np.array(True),
)
