"""Times Lanewise beside PyTorch on an NVIDIA GPU, on the same tensors and the same stream.

    python benchmarks/gpu.py [WORD...] [--sweep]

Only cases whose names contain a WORD run. `--sweep` also tries other schedule parameters.
Kernels are timed on the device, and small calls and models by the clock. Models need transformers.
"""

import argparse
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.kernels.gpu import map_plan, reduce_plan
from lanewise.kernels.gpu.panels import MatrixSchedule
from lanewise.kernels.gpu.product_plan import METHODS
from lanewise.kernels.gpu.tiled import TiledSchedule

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
ROWS, COLUMNS = 16384, 8192  # several times any GPU's cache
CALLS, ROUNDS = 10, 7
MODELS = [("minilm", 1), ("minilm", 32), ("resnet-50", 1), ("resnet-50", 32)]  # with the batch
OTHER_SCHEDULES = {
    "wgmma": [MatrixSchedule(256, 128, 16, 128, 4), MatrixSchedule(128, 128, 16, 128, 5)],
    "mma_sync": [
        MatrixSchedule(128, 256, 64, 64, 4),
        MatrixSchedule(256, 128, 64, 64, 3),
        MatrixSchedule(128, 128, 64, 64, 3),
    ],
    "tiled": [TiledSchedule(128, 128, 16, 8, 8), TiledSchedule(128, 64, 8, 8, 8)],
}


@dataclass
class Case:
    ours: Callable
    theirs: Callable
    arrays: list
    keywords: dict = field(default_factory=dict)
    flops: int = 0  # none where memory is what takes the time
    impl: str = ""


def normal(dtype, *shape):
    return torch.randn(*shape, device="cuda", dtype=dtype)


def streaming(ours, theirs, dtype, inputs=1, **keywords):
    return lambda: Case(
        ours, theirs, [normal(dtype, ROWS, COLUMNS) for _ in range(inputs)], keywords
    )


def product(dtype, size, impl="", linear=False):
    def make():
        a, b = normal(dtype, size, size), normal(dtype, size, size) / size**0.5
        if not linear:
            return Case(lw.matmul, torch.matmul, [a, b], {}, 2 * size**3, impl)
        bias = normal(dtype, size)
        keywords = {"bias": bias, "post": lw.gelu}
        fused = lambda a, b: F.gelu(F.linear(a, b.T, bias))  # noqa: E731
        return Case(lw.matmul, fused, [a, b.T], keywords, 2 * size**3, impl)

    return make


def convolution(dtype, pixels, channels):
    def make():
        x, w = normal(dtype, 64, channels, pixels, pixels), normal(dtype, channels, channels, 3, 3)
        arrays = [each.contiguous(memory_format=torch.channels_last) for each in (x, w)]
        keywords = {"padding": 1, "layout": "channels_first"}
        flops = 2 * x.numel() * 9 * channels
        return Case(lw.conv, lambda x, w: F.conv2d(x, w, padding=1), arrays, keywords, flops)

    return make


def lines(name, dtype, length):
    def make():
        x = normal(dtype, ROWS * COLUMNS // length, length)
        if name.endswith("softmax"):
            return Case(getattr(lw, name), lambda x: getattr(F, name)(x, -1), [x])
        weights = [normal(dtype, length) for _ in range(2 if name == "layer_norm" else 1)]
        theirs = lambda x, *weights: getattr(F, name)(x, (length,), *weights, eps=1e-5)  # noqa: E731
        return Case(getattr(lw, name), theirs, [x, *weights])

    return make


def attention(dtype, batch, heads, queries, keys, depth, causal=False):
    def make():
        arrays = [normal(dtype, batch, heads, n, depth) for n in (queries, keys, keys)]
        theirs = lambda *arrays: F.scaled_dot_product_attention(*arrays, is_causal=causal)  # noqa: E731
        flops = 4 * batch * heads * queries * keys * depth // (1 + causal)
        return Case(lw.attention, theirs, arrays, {"causal": causal}, flops * (queries > 1))

    return make


def pooling():
    x = normal(F16, 64, 64, 112, 112).contiguous(memory_format=torch.channels_last)
    keywords = {"window": 3, "stride": 2, "padding": 1, "layout": "channels_first"}
    return Case(lw.max_pool, lambda x: F.max_pool2d(x, 3, 2, 1), [x], keywords)


def gate(x, y):
    return lw.silu(x) * y + x / (1 + np.abs(x))


def torch_gate(x, y):
    return F.silu(x) * y + x / (1 + x.abs())


CASES = {
    "map relu f32": streaming(lw.relu, F.relu, F32),
    "map relu bf16": streaming(lw.relu, F.relu, BF16),
    "map add f16": streaming(lw.jit(lambda x, y: x + y), torch.add, F16, inputs=2),
    "map gelu f32": streaming(lw.gelu, F.gelu, F32),
    "map gelu bf16": streaming(lw.gelu, F.gelu, BF16),
    "map tanh f32": streaming(lw.tanh, torch.tanh, F32),
    "map gate f32": streaming(lw.jit(gate), torch_gate, F32, inputs=2),
    "map gelu vjp f32": streaming(
        lw.vjp(lw.gelu), lambda x, dy: torch.ops.aten.gelu_backward(dy, x), F32, inputs=2
    ),
    "map bias f32": lambda: Case(
        lw.jit(lambda x, y: x + y), torch.add, [normal(F32, ROWS, COLUMNS), normal(F32, COLUMNS)]
    ),
    "reduce all f32": streaming(lw.sum, torch.sum, F32),
    "reduce rows bf16": streaming(lw.sum, lambda x: x.sum(1), BF16, axis=1),
    "reduce columns f32": streaming(lw.sum, lambda x: x.sum(0), F32, axis=0),
    **{
        f"{name} {length} {title}": lines(name, dtype, length)
        for name in ("softmax", "log_softmax", "layer_norm", "rms_norm")
        for title, dtype in (("f32", F32), ("f16", F16))
        for length in (128, 1024, 8192)
    },
    "softmax 131072 f32": lines("softmax", F32, 131072),
    "attention 32x12x128x32 f16": attention(F16, 32, 12, 128, 128, 32),
    "attention 8x16x2048x64 f16": attention(F16, 8, 16, 2048, 2048, 64),
    "attention 4x32x4096x128 bf16, causal": attention(BF16, 4, 32, 4096, 4096, 128, causal=True),
    "attention 16x32x128 of 4096 keys f16": attention(F16, 16, 32, 1, 4096, 128),
    "attention 8x16x1024x64 f32": attention(F32, 8, 16, 1024, 1024, 64),
    "max_pool 64x112x112x64 f16": pooling,
    "matmul 4096 bf16": product(BF16, 4096),
    "matmul 4096 f16": product(F16, 4096),
    "matmul 4096 bf16 + bias, gelu": product(BF16, 4096, linear=True),
    "matmul 4097 bf16": product(BF16, 4097),
    "matmul 1024 bf16": product(BF16, 1024),
    "matmul 4096 f32": product(F32, 4096),
    "conv 3x3 64x56x56x64 bf16": convolution(BF16, 56, 64),
    "conv 3x3 64x28x28x256 bf16": convolution(BF16, 28, 256),
    "conv 3x3 64x28x28x256 f32": convolution(F32, 28, 256),
    "matmul 4096 bf16 by mma.sync": product(BF16, 4096, impl="mma_sync"),
}


def device_seconds(*runs):
    """Each one's median. They take turns, behind a delay that hides the host's own time."""
    times = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, own in zip(runs, times, strict=True):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            run()
            torch.cuda._sleep(3_000_000)
            start.record()
            for _ in range(CALLS):
                run()
            end.record()
            end.synchronize()
            own.append(start.elapsed_time(end) / CALLS / 1e3)
    return [statistics.median(own) for own in times]


def measure(name, case, copy_rate):
    with lw.options(impl=case.impl):
        primitive = case.ours.prepare(*case.arrays, **case.keywords)
    result, expected = primitive.run().float(), case.theirs(*case.arrays).float()
    error = float((result - expected).norm() / expected.norm())
    assert error < (1e-4 if case.arrays[0].dtype is F32 else 1e-2), f"{name} is off by {error}"
    ours, theirs = device_seconds(primitive.run, lambda: case.theirs(*case.arrays))
    if case.flops:
        rate = f"{case.flops / ours / 1e12:6.0f} TFLOP/s"
    else:
        traffic = sum(array.nbytes for array in (*case.arrays, primitive.run()))
        rate = f"{traffic / ours / copy_rate:6.0%} of a copy"
    show(name, ours, theirs, rate)
    return primitive.impl.partition(":")[0].removeprefix("implicit_")


def variations(impl):
    """Pairs of an object and the values to try for some of its attributes."""
    if impl == "map":
        pairs = [(128, 16), (128, 64), (256, 16), (256, 32), (512, 32)]
        return [(map_plan, {"THREADS": t, "BYTES_IN_FLIGHT": size}) for t, size in pairs]
    if impl == "reduce":
        return [(reduce_plan, {"ENOUGH_GROUPS": groups}) for groups in (512, 1024, 4096)]
    return [
        (method, {"schedules": [schedule]})
        for method in METHODS
        if method.name == impl
        for schedule in [*method.schedules[:3], *OTHER_SCHEDULES[impl]]
    ]


def sweep(case, impl, copy_rate):
    for owner, values in variations(impl):
        usual = {name: getattr(owner, name) for name in values}
        vars(owner).update(values)
        cache.clear()
        shown = [tuple(vars(v[0]).values()) if isinstance(v, list) else v for v in values.values()]
        measure(f"    {shown}", case, copy_rate)
        vars(owner).update(usual)
    cache.clear()


def clock_seconds(*runs, calls):
    """Each one's median for a call, the host's time included. They take turns."""
    times = [[] for _ in runs]
    for _ in range(ROUNDS + 1):
        for run, own in zip(runs, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                run()
            torch.cuda.synchronize()
            own.append((time.perf_counter() - start) / calls)
    return [statistics.median(own[1:]) for own in times]


def show(name, ours, theirs, note=""):
    print(
        f"{name:44} {ours * 1e6:8.1f} {theirs * 1e6:8.1f} {theirs / ours:6.2f} {note}", flush=True
    )


def small_calls():
    x = normal(F32, 16)
    runs = lw.relu.prepare(x).run, lambda: lw.relu(x), lambda: F.relu(x)
    prepared, plain, theirs = clock_seconds(*runs, calls=500)
    show("small call, prepared", prepared, theirs)
    show("small call", plain, theirs)


def whole_model(title, name, batch):
    """By torch.compile in f16, against eager PyTorch with channels-last images."""
    sys.path.insert(0, str(Path(__file__).parent / "pytorch"))
    from architectures import ARCHITECTURES

    def placed(x):
        if not x.is_floating_point():
            return x.to("cuda")
        return x.to("cuda", F16, memory_format=torch.channels_last)

    model, inputs = ARCHITECTURES[name](batch)
    model = model.eval().to("cuda", F16, memory_format=torch.channels_last)
    inputs = {key: placed(x) for key, x in inputs.items() if key != "labels"}
    torch.compiler.reset()
    compiled = torch.compile(model, backend="lanewise", dynamic=False, options={"freeze": True})
    runs = lambda: compiled(**inputs).logits, lambda: model(**inputs).logits
    with torch.no_grad():
        result, expected = (run().float() for run in runs)
        error = float((result - expected).norm() / expected.norm())
        assert error < 5e-2, f"{title} is off by {error}"
        show(title, *clock_seconds(*runs, calls=CALLS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sweep", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    source, destination = normal(F32, ROWS, COLUMNS), normal(F32, ROWS, COLUMNS)
    copy_rate = 2 * source.nbytes / device_seconds(lambda: destination.copy_(source))[0]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"a copy moves {copy_rate / 1e9:.0f} GB/s; the ratio is PyTorch's time over ours")
    print(f"{'':44} {'ours us':>8} {'torch us':>8} {'ratio':>6}")

    def is_chosen(name):
        return not arguments.words or any(word in name for word in arguments.words)

    for name in filter(is_chosen, CASES):
        case = CASES[name]()
        impl = measure(name, case, copy_rate)
        if arguments.sweep:
            sweep(case, impl, copy_rate)
    if is_chosen("small call"):
        small_calls()
    for name, batch in MODELS:
        if not is_chosen(title := f"model {name} f16, batch {batch}"):
            continue
        if importlib.util.find_spec("transformers") is None:
            print(f"{title:44} needs transformers")
        else:
            whole_model(title, name, batch)


if __name__ == "__main__":
    main()
