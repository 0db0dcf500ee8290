"""Products with block-quantised weights in a language model's shapes.

    python benchmarks/block_weights.py q4_0 q8_0 q4_k q6_k --model 135M --rows 1 128

One row is given in GB/s of weights, beside a sum over as many bytes in the same process. More rows
are given in GOP/s. The layers have weights of their own, so that those come from memory.
"""

import argparse
import time

import numpy as np

import lanewise as lw

MODELS = {"135M": (576, 960, 1536, 30), "1B": (2048, 3072, 8192, 6)}  # width, qkv, inner, layers
rng = np.random.default_rng(0)


def weights(kind, depth, columns):
    bits, block = int(kind[1]), 16 if kind == "q6_k" else 32
    codes = lw.constant(np.resize(rng.integers(0, 1 << bits, 9973, np.uint8), (columns, depth)))
    size = 2.0 ** (1 - bits) / depth**0.5
    scale = np.full((columns, depth // block), size, np.float16)
    if kind.endswith("k"):
        second = np.full((columns, -(-depth // 256)), size, np.float16)
        scale = lw.quantized(np.ones(scale.shape, np.uint8), second, block=256 // block)
    if kind in ("q4_k", "q5_k"):
        offset = lw.quantized(scale.values << bits - 1, -second, block=8)
        return lw.quantized(codes, scale, block=block, bits=bits, offset=offset).T
    return lw.quantized(codes, scale, 1 << bits - 1, block=block, bits=bits).T


def forward(x, layers):
    for qkv, output, gate, up, down in layers:
        x = x + 0.1 * ((x @ qkv)[:, : x.shape[1]] @ output)
        x = x + 0.1 * ((lw.silu(x @ gate) * (x @ up)) @ down)
    return x


def seconds(call):
    call()
    times, end = [], time.perf_counter() + 0.3
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return np.median(times)


def measure(kind, model, row_counts):
    width, qkv, inner, count = MODELS[model]
    shapes = (width, qkv), (width, width), (width, inner), (width, inner), (inner, width)
    layers = [[weights(kind, *shape) for shape in shapes] for _ in range(count)]
    size, layered = sum(w.nbytes for layer in layers for w in layer), lw.jit(forward)
    for rows in row_counts:
        x = rng.standard_normal((rows, width), np.float32)
        spent = seconds(layered.prepare(x, layers).run)
        if rows > 1:
            yield f"{rows} rows {2e-9 * rows * count * sum(map(np.prod, shapes)) / spent:.0f} GOP/s"
            continue
        plain = np.ones(size // 4, np.float32)
        share = seconds(lambda plain=plain: lw.sum(plain)) / spent
        yield f"1 row {1e-9 * size / spent:.1f} GB/s ({share:.0%} of a sum's)"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "kinds", nargs="+", choices=["q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k"]
    )
    parser.add_argument("--model", default="135M", choices=MODELS)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 128])
    parser.add_argument("--precision", default="low")
    parser.add_argument("--target")
    args = parser.parse_args()
    lw.configure(precision=args.precision, target=args.target)
    for kind in args.kinds:
        print(f"{kind}: {'; '.join(measure(kind, args.model, args.rows))}", flush=True)
