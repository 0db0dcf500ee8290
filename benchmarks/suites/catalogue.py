"""Every suite, in the order and with the words of the performance page."""

from __future__ import annotations

from functools import partial

from benchmarks.runner.cases import LONG, QUICK, Pace, Suite

PEERS = {
    "numpy": "NumPy",
    "numba": "Numba",
    "opencv": "OpenCV",
    "cv2": "OpenCV",
    "halide": "Halide",
    "jax": "JAX",
    "onednn": "oneDNN",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "torch": "PyTorch",
    "inductor": "Inductor",
    "eager": "Eager",
    "llama": "llama.cpp",
    "llama_cpp": "llama-cpp-python",
    "highest": '`"highest"`',
    "earlier": "Release",
}
# What users would otherwise pick, and so the chart shows.
RIVALS = "numpy", "numba", "opencv", "halide", "onnxruntime", "inductor", "llama"

_ONE_THREAD = {"LANEWISE_NUM_THREADS": "1"}

_listed = partial(Suite, listed=True)
_model = partial(Suite, listed=True, fresh=True, pace=LONG)
_compiled = partial(_model, source="pytorch.races", cold=True, columns=("first", "peak"))
_gpu = partial(Suite, listed=True, shared=True, pace=Pace(7, 0.005), is_usual=False)
_form = partial(Suite, shared=True, pace=Pace(3, 0.005))

_NUMPY = [
    _listed(
        "programs",
        "numpy_code.programs",
        "programs in the styles of PolyBench and of weather and physics codes, with loops and "
        "writes. Arguments are restored between calls. The first call starts with an empty cache.",
        cold=True,
        columns=("first",),
        headline="Programs with loops and writes",
    ),
    _listed(
        "jobs",
        "numpy_code.jobs",
        "everyday jobs, beside versions that were written for each peer. Halide has an explicit "
        "schedule for `blur` and `sobel`, and else the best of three autoschedulers. `gray` "
        "computes in f64, as its NumPy code says, and its peers in fixed point. Numba's "
        "`mandelbrot` leaves each pixel's loop early.",
        headline="Images, distances, stencils",
    ),
    Suite("expression", "expression.races", "One expression on 16M f32"),
    Suite("images", "image_kernels.races", "Saturating work on 4K images of bytes"),
    Suite("channels", "channels.races", "Interleaved channels, tables, histograms", pace=QUICK),
    Suite("indexing", "indexing.races", "Gathers, scatters, sorts, searches", pace=QUICK),
    Suite("products", "numpy_products.races", "Integer products, vectors, `einsum`", pace=QUICK),
    Suite("plain", "matmul_variants.plain", "`a @ b` from 16³ to 4096³, beside OpenBLAS"),
    Suite("plain-cold", "matmul_variants.cold", "Few rows, and weights from memory", pace=QUICK),
    Suite("labels", "complex_and_labels.races", "Complex numbers, pandas, xarray", pace=QUICK),
    Suite(
        "layouts",
        "layouts.races",
        "Strided arrays and short axes, on one thread",
        pace=Pace(3, 0.004),
        environment=_ONE_THREAD,
    ),
]
_ONNX = [
    _model(
        "onnx",
        "onnx_models.steady",
        "one shape, repeated. The error is the largest difference from ONNX Runtime, over the "
        "largest output; Kokoro's comes from [a phase](onnx-operators.md). `x8` is a batch of 8.",
        columns=("error",),
        headline="ONNX models",
    ),
    _model(
        "onnx-traffic",
        "onnx_models.traffic",
        "unpadded requests of changing sizes, or tokens with a growing cache, in a new process "
        "with a warm disk cache. Loading and the first request are not timed, and all later "
        "planning is. The ratio is that of the total times.",
        rehearsed=True,
        columns=("p99",),
        headline="ONNX, changing sizes",
    ),
    _model(
        "onnx-precision",
        "onnx_models.rounded",
        "a lower `precision`, beside ONNX Runtime's f32. ResNet-50 gets an image of noise. Under "
        '`"low"` a few outputs can be far off, and a close top class can change, so try a model '
        "with `lanewise run --compare` first.",
        columns=("error", "cosine"),
    ),
    _listed(
        "onnx-sentences",
        "onnx_costs.sentences",
        "1 - cosine of MiniLM's embeddings of 100 sentences, against ONNX Runtime's in f32.",
    ),
    *(
        _model(
            f"onnx-{cache}",
            "onnx_models.start",
            f"importing, loading and one run, with a {cache} disk cache.",
            pace=QUICK,
            by_first=True,
            cold=cache == "cold",
            rehearsed=cache == "warm",
            columns=("peak",),
        )
        for cache in ("cold", "warm")
    ),
    _model("onnx-sizes", "onnx_costs.sizes", "what sizes that were never seen cost."),
    Suite(
        "onnx-operators",
        "onnx_operators.races",
        "Each operator alone in a model",
        pace=QUICK,
        floor=0.5,
    ),
    _model(
        "onnx-agreement",
        "agreement.measures",
        "every model, exporter and derived form. It takes hours.",
        is_usual=False,
    ),
]
_PYTORCH = [
    _compiled(
        "pytorch",
        method="a batch of 1, with 128 tokens or 224 x 224 pixels. `frozen` has `freeze` on both "
        "compilers. The first call includes importing and building the model, with empty caches.",
        arguments=(
            *("inference distilgpt2", "inference resnet-50"),
            *("frozen minilm", "frozen resnet-50", "frozen mobilenet-v2"),
        ),
        headline="PyTorch inference",
    ),
    _compiled(
        "pytorch-training",
        method="a step on a batch of 8, with PyTorch's fused AdamW.",
        arguments=("training minilm", "training resnet-18"),
        headline="PyTorch training",
    ),
    _compiled(
        "pytorch-architectures",
        source="pytorch.every_architecture",
        method="ten architectures in each mode.",
        is_usual=False,
    ),
    Suite("layers", "layers.races", "Attention, norms, pools, reductions", pace=QUICK),
    Suite("backward", "backward.races", "Their gradients, from the inputs alone", pace=QUICK),
    *(
        Suite(f"conv-{name}", "conv_torch.races", words, (op,), pace=QUICK)
        for name, op, words in [
            ("nchw", "first", "Convolution with plain weights, channels first"),
            ("nhwc", "last", "The same, channels last"),
            ("data", "data", "The gradient of ResNet-50's images, and of grouped layers"),
            ("weights", "weights", "That of their weights"),
        ]
    ),
]
_LANGUAGE = [
    _model(
        "llm-prompt",
        "language_models.races",
        "reading a prompt.",
        (False,),
        headline="Language models, prompts",
    ),
    _model(
        "llm-decoding",
        "language_models.races",
        "32 tokens, one by one, after such a prompt, by their total time. The share is the time to "
        "read as many bytes as the weights have, over a token's time.",
        (True,),
        headline="Language models, decoding",
    ),
    _listed(
        "llm-start",
        "language_models.start",
        "from starting Python, with a warm cache. The peak includes a context of 1,024 tokens.",
    ),
    _listed(
        "llm-perplexity",
        "language_models.perplexity",
        "SmolLM2-135M-Instruct on 639 tokens of English. Lower is better, and larger models lose "
        "less. At this model's width, Q4_K_M is mostly Q5_0.",
    ),
    _listed(
        "llm-blocks",
        "block_weights.measures",
        'the products alone, for each format, under `precision="low"`.',
        is_usual=False,
    ),
]
_KERNELS = [
    Suite(name, "kernels.chosen", words, (name,))
    for name, words in {
        "matmul-f32": "Transformers' products, and small ones",
        "conv-f32": "ResNet-50's layers, depthwise and grouped ones",
        "fused": "Either, with a bias and an activation",
        "eltwise": "Eight functions, in cache and from memory",
        "matmul-int8": "u8 by s8",
        "conv-int8": "u8 by s8",
        "matmul-bf16": "bf16",
        "conv-bf16": "bf16",
    }.items()
]
_PRIMITIVES = [
    Suite(name, "primitives.races", words, (module, name))
    for module, name, words in [
        ("norms", "bnorm", "Batch norm, written in NumPy, and its gradient"),
        ("norms", "gnorm", "Group norm"),
        ("norms", "gnorm-backward", "Its gradient: oneDNN has only scalar code"),
        ("norms", "lnorm", "Layer norm, forward and backward"),
        ("softmax", "softmax", "Forward and backward"),
        ("pool", "pool", "Max and average, forward and backward"),
        ("resampling", "resampling", "Nearest and linear, forward and backward"),
        ("deconv", "deconv", "Forward, and both gradients"),
        ("reorder", "reorder", "Changes of layout and type"),
        ("reduction", "reduction", "Along the last axes"),
        ("reduction", "reduction-other", "Other axes, and norms: oneDNN has only scalar code"),
    ]
]
_RANDOM = [
    Suite(
        f"random-{operation}-{dtype}",
        "kernels.drawn",
        "Seeded sizes such as models have, which no tuning used",
        (operation, dtype, seed),
        QUICK,
    )
    for operation, first in (("matmul", 41), ("conv", 54))
    for seed, dtype in enumerate(("f32", "bf16", "int8"), first)
]
_PRECISION = [
    _form(f"{name}-{problems}", "precision.races", f'`"{name}"` on {words}', (name, problems))
    for problems, words in {
        "constant": "transformers' shapes",
        "plain": "the same with plain weights, which each call rounds",
        "transposed": "the same with transposed plain weights",
        "matmul": "random products",
        "conv": "random convolutions",
    }.items()
    for name in ("high", "low")
]
_PEAK = _listed(
    "peak",
    "peak.products",
    "the shortest time of f32 products, as a share of the peak in `lanewise bench --mode=P`.",
)
_FORMS = [
    _form("forms-tenfold", "matmul_variants.tenfold", "Matmul with one size ten times as large"),
    _form("forms-strides", "matmul_variants.layouts", "With an array transposed or sliced"),
    _form("forms-post", "matmul_variants.broadcasts", "With a `post` operand of any shape"),
    *(
        _form(f"forms-conv-{part}", "conv_variants.races", words, (part,))
        for part, words in {
            "types": "Convolution in f16 and bf16",
            "layouts": "With other layouts, or plain weights",
            "broadcasts": "With a `post` operand of any shape",
            "broadcasts-first": "The same, channels first",
            "scale": "With ten times the batch or area",
        }.items()
    ),
    _form(
        "forms-layouts",
        "layouts.forms",
        "The cases of `layouts`, beside the dense one",
        environment=_ONE_THREAD,
    ),
]

SECTIONS: dict[str, tuple[str, list[Suite]]] = {
    "NumPy code": ("Unchanged NumPy code under `lw.jit`.", _NUMPY),
    "ONNX models": (
        "Where a cell has several figures, Lanewise's is the first, and the peers' follow.",
        _ONNX,
    ),
    "PyTorch": (
        "All in f32. PyTorch's products come from MKL, which is slow on AMD's CPUs, so expect "
        "smaller ratios on Intel's.",
        _PYTORCH,
    ),
    "Language models": (
        "The same GGUF file on both sides. llama.cpp is built for this CPU, and has the better of "
        "its two kinds of attention. The 1B model has random weights.",
        _LANGUAGE,
    ),
    "oneDNN's primitives": (
        "Beside oneDNN 3.13.4. It picks its own layouts, and its reorders are not timed. Both "
        "sides run a prepared call from Python. Large products are level, since both are at the "
        "machine's limit. Without VNNI its int8 sums saturate, and ours "
        "are checked against exact sums. It has no generated code for the norms with the channels "
        "first, nor with AVX2 for softmax's gradient and some pools, resamplings and reorders, "
        "which lifts those means.",
        [*_KERNELS, *_PRIMITIVES, *_RANDOM],
    ),
    "Lower precision": (
        "Beside our own f32, rounding included. [Numerics](numerics.md#precision) has the bounds.",
        [
            *_PRECISION,
            _form("types", "matmul_variants.types", "narrow types.", listed=True),
        ],
    ),
    "Other forms of the same work": (
        "Each form's time over that of the plainest, for as much work. Here lower is better.",
        _FORMS,
    ),
    "GPUs": (
        "[GPUs](gpu.md) says what has run on which hardware.",
        [
            _gpu("gpu", "gpu.kernels", "kernels beside PyTorch's without TF32, in device time."),
            _gpu(
                "gpu-whole", "gpu.whole_calls", "small calls and frozen f16 models, by the clock."
            ),
            _gpu(
                "gpu-sweep",
                "gpu.sweep",
                "Other parameters of the schedules, in device time",
                listed=False,
            ),
            _listed(
                "gpu-calls",
                "gpu_calls.on_idle_cuda",
                "the host's time for a repeated CUDA call, through the real cuda-bindings, on a "
                "driver that does nothing. The time of NVIDIA's driver comes on top.",
            ),
            _gpu("gpu-calls-opencl", "gpu_calls.on_opencl", "the same on an OpenCL device."),
        ],
    ),
    "Limits and costs": (
        "",
        [
            _PEAK,
            _listed("peak-attention", "peak.attention", "the same for attention, by `precision`."),
            _listed("pairs", "pairs.measures", "reductions over all pairs of points in space."),
            _listed("calls", "calls.races", "whole calls that compute next to nothing."),
            _listed("service", "service.measures", "each in a new process.", fresh=True, cold=True),
            _listed(
                "arm-model",
                "arm_model.measures",
                "no Arm hardware has been timed. llvm-mca, which assumes that every load hits L1, "
                "gives the inner loops of a 96x512x192 product these shares of the multiply-add "
                "throughput. That leaves out packing.",
            ),
        ],
    ),
}
SUITES = {suite.name: suite for _, suites in SECTIONS.values() for suite in suites}
