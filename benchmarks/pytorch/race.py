"""Races `torch.compile(backend="lanewise")` against Inductor and eager PyTorch.

    python benchmarks/pytorch/race.py inference minilm resnet-50
    python benchmarks/pytorch/race.py training --cold

Each contender runs in a process of its own. A training step is the forward pass, the backward pass,
and PyTorch's fused AdamW. With `--cold`, both compilers start with an empty cache.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

CONTENDERS = "lanewise", "inductor", "eager"
_BATCHES = {"inference": 1, "frozen": 1, "training": 8}
_TOLERANCE = 2e-3  # of the largest logit


def step_of(mode: str, name: str, contender: str, batch: int | None = None) -> Callable[[], Any]:
    """It returns the logits."""
    import torch
    from architectures import ARCHITECTURES

    torch.manual_seed(0)
    model, inputs = ARCHITECTURES[name](batch or _BATCHES[mode])
    run = model.train(mode == "training")
    if contender != "eager":
        options = {"freeze" if contender == "lanewise" else "freezing": mode == "frozen"}
        run = torch.compile(model, backend=contender, options=options)
    if mode != "training":
        del inputs["labels"]
        return torch.no_grad()(lambda: run(**inputs).logits)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> Any:
        result = run(**inputs)
        result.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return result.logits.detach()

    return step


def _measure(arguments: argparse.Namespace) -> None:
    step = step_of(arguments.mode, arguments.models[0], arguments.only, arguments.batch)
    start = time.perf_counter()
    sample = step().flatten()[:1000].tolist()
    first, times = time.perf_counter() - start, []
    step()
    end = time.perf_counter() + arguments.seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        json.dumps(
            {"first": first, "median": statistics.median(times), "MiB": peak, "sample": sample}
        )
    )


def _run(arguments: argparse.Namespace, name: str, contender: str) -> dict[str, Any]:
    command = [sys.executable, __file__, arguments.mode, name, "--only", contender]
    command += ["--seconds", str(arguments.seconds), "--batch", str(arguments.batch)]
    # Dynamo reads this too, before the options of the call hold.
    environment = os.environ | {
        "TORCHINDUCTOR_FREEZING": str(int(arguments.mode == "frozen" and contender == "inductor"))
    }
    with tempfile.TemporaryDirectory() as folder:
        if arguments.cold:
            environment |= {
                "LANEWISE_CACHE_DIR": folder,
                "TORCHINDUCTOR_CACHE_DIR": folder,
                "TMPDIR": folder,
            }
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def _race(arguments: argparse.Namespace, name: str) -> None:
    results = {each: _run(arguments, name, each) for each in arguments.contenders}
    first = next(iter(results.values()))
    for contender, result in results.items():
        error = max(abs(a - b) for a, b in zip(result["sample"], first["sample"], strict=True))
        is_close = error <= _TOLERANCE * max(map(abs, first["sample"]))
        if arguments.mode != "training" and not is_close:  # where dropout differs
            raise RuntimeError(f"{name}: the result of {contender} differs by {error}")
        print(
            f"{arguments.mode:9} {name:14} {contender:8} {result['median'] * 1e3:8.1f} ms "
            f"{result['median'] / first['median']:5.2f}x  first call {result['first']:5.1f} s  "
            f"peak {result['MiB']:5.0f} MiB",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=_BATCHES)
    parser.add_argument("models", nargs="*", help="from architectures.py; all by default")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--batch", type=int, default=0, help="1, or 8 in training, by default")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--only", choices=CONTENDERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        _measure(arguments)
        return
    if not arguments.models:
        from architectures import ARCHITECTURES

        arguments.models = list(ARCHITECTURES)
    for name in arguments.models:
        _race(arguments, name)


if __name__ == "__main__":
    main()
