"""`torch.compile(backend="lanewise")` beside Inductor and eager PyTorch."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.runner.cases import UNCOMPARED, Race, Tolerance, Trial

_BATCHES = {"inference": 1, "frozen": 1, "training": 8}


def _trial(mode: str, name: str, contender: str) -> Trial:
    # Dynamo reads this too, before the options of the call hold.
    os.environ["TORCHINDUCTOR_FREEZING"] = str(int(mode == "frozen" and contender == "inductor"))
    import torch

    from benchmarks.workloads.architectures import ARCHITECTURES

    torch.manual_seed(0)
    model, inputs = ARCHITECTURES[name](_BATCHES[mode])
    run = model.train(mode == "training")
    if contender != "eager":
        options = {"freeze" if contender == "lanewise" else "freezing": mode == "frozen"}
        run = torch.compile(model, backend=contender, options=options)
    if mode != "training":
        del inputs["labels"]
        return Trial(torch.no_grad()(lambda: run(**inputs).logits))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> Any:
        run(**inputs).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return Trial(step)


def races(*cases: str) -> Iterator[Race]:
    """Each case is a mode and an architecture, such as "frozen minilm"."""
    for case in cases:
        mode, name = case.split()
        sides = {
            each: partial(_trial, mode, name, each) for each in ("lanewise", "inductor", "eager")
        }
        # In training, dropout differs.
        yield Race(case, sides.copy, UNCOMPARED if mode == "training" else Tolerance(2e-3))


def every_architecture() -> Iterator[Race]:
    from benchmarks.workloads.architectures import ARCHITECTURES

    return races(*(f"{mode} {name}" for mode in _BATCHES for name in ARCHITECTURES))
