"""What a size that was never seen costs, on the models of models.py.

python new_sizes.py cost      its time beyond that of a repeated size, in buckets that are known
python new_sizes.py memory    SmolLM2's resident memory over 2,000 tokens, beside ONNX Runtime's
"""

import argparse
import gc
import os
import time
from pathlib import Path

import model_race
import numpy as np
from sides import Side

import models


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def sentence(feeds, length):
    return {name: np.resize(x, (1, length)) for name, x in feeds.items()}


def token(feeds, past):
    def resized(name, x):
        if name.startswith("past"):
            return np.ones((*x.shape[:2], past, x.shape[3]), x.dtype)
        return np.ones((1, past + 1 if "mask" in name else 1), x.dtype)

    return {name: resized(name, x) for name, x in feeds.items()}


def cost():
    import lanewise as lw

    for name, request, sizes in (
        ("minilm", sentence, {"batch_size": 1, "sequence_length": (2, 200)}),
        ("smollm2.dyn8", token, {"seq": 1, "past": (2, 200), "total": "past + seq"}),
    ):
        path, feeds = models.make(name)
        model = lw.onnx.load(path)
        warm_up, extra, binding = seconds(lambda: model.warm_up(**sizes)), [], []  # noqa: B023
        for size in np.random.default_rng(0).permutation(np.arange(3, 201)).tolist():
            inputs = request(feeds, size)
            # The entry checks types only after the binder has done all of its work.
            refused = {name: x.view(f"V{x.itemsize}") for name, x in inputs.items()}
            arguments = refused, tuple(model.outputs), (), (), True
            binding.append(seconds(model._dispatcher.recent, model._function, arguments, {}))
            model.run(request(feeds, size - 1))
            inputs = request(feeds, size)
            extra.append(seconds(model.run, inputs) - seconds(model.run, inputs))
        print(
            f"{name:14} warm-up {warm_up:.2f} s; "
            f"guard and binder {np.median(binding) * 1e6:.0f} us; "
            f"a change of size adds {np.median(extra) * 1e6:.0f} us"
        )


def resident(engine, path, feeds):
    """After each token, the resident bytes less those of the past and the present cache."""
    run, traffic = model_race.runner(engine, path, None), model_race.generate(feeds)
    outputs = run(next(traffic))
    while True:
        outputs = run(feeds := traffic.send(outputs))
        arrays = [*feeds.values(), *outputs.values()]
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        size = pages * os.sysconf("SC_PAGE_SIZE") - sum(x.nbytes for x in arrays)
        del arrays
        yield size, sum(each["collections"] for each in gc.get_stats()[2:])


def memory():
    job = models.make("smollm2.dyn8")
    with Side(resident, "lanewise", *job) as us, Side(resident, "onnxruntime", *job) as them:
        for done in range(250, 2001, 250):
            (ours, collections), (theirs, _) = (side.take(250)[-1] for side in (us, them))
            print(
                f"{done:5} tokens: {ours >> 20} MiB, ONNX Runtime {theirs >> 20} MiB, "
                f"{ours / theirs:.2f}x; {collections} full collections"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["cost", "memory"])
    globals()[parser.parse_args().part]()
