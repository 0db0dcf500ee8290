"""Lanewise beside PyTorch on an NVIDIA GPU, on the same tensors and the same stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import lanewise as lw
from benchmarks.runner import timing
from benchmarks.runner.cases import Contenders, Race, Tolerance, Trial
from lanewise.dispatch import cache as plans
from lanewise.kernels.gpu import map_plan, reduce_plan
from lanewise.kernels.gpu.panels import MatrixSchedule
from lanewise.kernels.gpu.product_plan import METHODS
from lanewise.kernels.gpu.tiled import TiledSchedule

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
ROWS, COLUMNS = 16384, 8192  # several times any GPU's cache
LEAST_CALLS = 10  # between two readings of a clock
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


def _on_the_device(run: Callable[[], Any], calls: int) -> float:
    """Behind a delay that hides the host's own time."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    torch.cuda._sleep(3_000_000)
    start.record()
    timing.by_the_clock(run, LEAST_CALLS)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / LEAST_CALLS * calls


def _until_done(run: Callable[[], Any], calls: int) -> float:
    torch.cuda.synchronize()
    count = max(calls, LEAST_CALLS)
    return (timing.by_the_clock(run, count) + timing.once(torch.cuda.synchronize)) / count * calls


def _trial(run: Callable[[], Any], clock: Any = _on_the_device, **more: Any) -> Trial:
    def results() -> np.ndarray:
        flat = run().flatten()
        return flat[:: len(flat) >> 20 | 1].float().cpu().numpy()

    return Trial(run, results, clock=clock, **more)


@cache
def _copy_rate() -> float:
    source, destination = normal(F32, ROWS, COLUMNS), normal(F32, ROWS, COLUMNS)
    copy = _trial(lambda: destination.copy_(source))
    return 2 * source.nbytes / min(timing.samples(copy, 0, 7))


def _prepared(case: Case) -> tuple[str, Trial]:
    """With the name of its implementation."""
    with lw.options(impl=case.impl):
        primitive = case.ours.prepare(*case.arrays, **case.keywords)

    def figures(seconds: float) -> dict[str, str]:
        if case.flops:
            return {"Rate": f"{case.flops / seconds / 1e12:.0f} TFLOP/s"}
        traffic = sum(array.nbytes for array in (*case.arrays, primitive.run()))
        return {"Rate": f"{traffic / seconds / _copy_rate():.0%} of a copy"}

    impl = primitive.impl.partition(":")[0].removeprefix("implicit_")
    return impl, _trial(primitive.run, figures=figures)


def _beside_pytorch(case: Case) -> Contenders:
    return {"lanewise": _prepared(case)[1], "torch": _trial(partial(case.theirs, *case.arrays))}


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


def _other_schedules(case: Case) -> Contenders:
    impl, usual = _prepared(case)
    trials = {"usual": usual}
    for owner, values in variations(impl):
        before = {name: getattr(owner, name) for name in values}
        vars(owner).update(values)
        plans.clear()
        shown = [tuple(vars(v[0]).values()) if isinstance(v, list) else v for v in values.values()]
        try:
            trials[str(shown)] = _prepared(case)[1]
        finally:
            vars(owner).update(before)
            plans.clear()
    return trials


def _set_up() -> None:
    if not torch.cuda.is_available():
        raise ModuleNotFoundError("PyTorch finds no CUDA device")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False


def kernels(sides: Callable[[Case], Contenders] = _beside_pytorch) -> Iterator[Race]:
    _set_up()
    for name, make in CASES.items():
        tolerance = Tolerance(2e-4 if "f32" in name else 2e-2)
        yield Race(name, lambda make=make: sides(make()), tolerance)


def sweep() -> Iterator[Race]:
    return kernels(_other_schedules)


def _small_call(is_prepared: bool) -> Contenders:
    x = normal(F32, 16)
    ours = lw.relu.prepare(x).run if is_prepared else partial(lw.relu, x)
    return {"lanewise": _trial(ours, _until_done), "eager": _trial(partial(F.relu, x), _until_done)}


def _whole_model(name: str, batch: int) -> Contenders:
    """By torch.compile in f16, against eager PyTorch with channels-last images."""
    from benchmarks.workloads.architectures import ARCHITECTURES

    def placed(x: Any) -> Any:
        if not x.is_floating_point():
            return x.to("cuda")
        return x.to("cuda", F16, memory_format=torch.channels_last)

    model, inputs = ARCHITECTURES[name](batch)
    model = model.eval().to("cuda", F16, memory_format=torch.channels_last)
    inputs = {key: placed(x) for key, x in inputs.items() if key != "labels"}
    torch.compiler.reset()
    compiled = torch.compile(model, backend="lanewise", dynamic=False, options={"freeze": True})
    return {
        side: _trial(torch.no_grad()(lambda run=run: run(**inputs).logits), _until_done)
        for side, run in {"lanewise": compiled, "eager": model}.items()
    }


def whole_calls() -> Iterator[Race]:
    _set_up()
    yield Race("small call, prepared", partial(_small_call, True))
    yield Race("small call", partial(_small_call, False))
    for name, batch in MODELS:
        yield Race(
            f"{name} f16, batch {batch}", partial(_whole_model, name, batch), Tolerance(5e-2)
        )
