"""Whole ONNX models in Lanewise, ONNX Runtime and OpenVINO, each in a process of its own.

    pip install onnxruntime huggingface_hub && pip install --no-deps openvino
    python examples/export_resnet.py resnet50.onnx
    python benchmarks/models.py --resnet resnet50.onnx [--only WORD] [speed] [start] [lengths]

speed    the engines take turns, so that a change in the machine's speed meets all of them
start    the time to load a model and run it once, and the peak memory after some more runs
lengths  what a new sequence length costs beyond its run, after 20 others
"""

import argparse
import importlib
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

MINILM = "Xenova/all-MiniLM-L6-v2"
SETTLING = 0.1  # seconds, in which the last engine's threads stop spinning
TURN = 0.25  # seconds


class Case(NamedTuple):
    name: str
    path: str
    batch: int
    tokens: int  # 0 for a picture

    def inputs(self):
        random, shape = np.random.default_rng(0), (self.batch, self.tokens)
        if not self.tokens:
            return {"pixel_values": random.standard_normal((self.batch, 3, 224, 224), np.float32)}
        return {
            "input_ids": random.integers(1000, 30000, shape),
            "attention_mask": np.ones(shape, np.int64),
            "token_type_ids": np.zeros(shape, np.int64),
        }


def load_lanewise(lw, path, threads):
    lw.configure(threads=threads)
    model = lw.onnx.load(path)
    return lambda inputs: next(iter(model.run(inputs).values()))


def load_onnxruntime(ort, path, threads):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def load_openvino(openvino, path, threads):
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


LOADERS = {"lanewise": load_lanewise, "onnxruntime": load_onnxruntime, "openvino": load_openvino}


class Engine:
    """One engine with one model. Its methods run in the worker's process."""

    def start(self, name, case, threads):
        """The seconds from before the import to the end of the first run."""
        self.case, self.inputs = case, case.inputs()
        started = time.perf_counter()
        self.run = LOADERS[name](importlib.import_module(name), case.path, threads)
        self.run(self.inputs)
        return time.perf_counter() - started

    def result(self):
        return np.array(self.run(self.inputs))

    def turn(self):
        self.run(self.inputs)
        times = []
        while len(times) < 2 or sum(times) < TURN:
            times.append(self._timed(self.inputs))
        return times

    def surcharges(self, lengths):
        feeds = (self.case._replace(tokens=tokens).inputs() for tokens in lengths)
        return [self._timed(inputs) - self._timed(inputs) for inputs in feeds]

    def peak_bytes(self):
        # Unlike getrusage's, this figure does not start from the parent's.
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def _timed(self, inputs):
        started = time.perf_counter()
        self.run(inputs)
        return time.perf_counter() - started


def serve(connection, cache):
    os.environ["LANEWISE_CACHE_DIR"] = cache
    engine = Engine()
    for method, arguments in iter(connection.recv, None):
        connection.send(getattr(engine, method)(*arguments))


class Worker:
    def __init__(self, name, case, threads, cache):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, cache), daemon=True)
        self._process.start()
        theirs.close()
        self.start_seconds = self.ask("start", name, case, threads)

    def ask(self, method, *arguments):
        time.sleep(SETTLING)
        self._connection.send((method, arguments))
        return self._connection.recv()

    def close(self):
        self._connection.send(None)
        self._process.join()


def speed(case, options, cache):
    workers = {name: Worker(name, case, options.threads, cache) for name in options.engines}
    turns = {name: [] for name in workers}
    for _ in range(options.rounds):
        for name, worker in workers.items():
            turns[name].append(statistics.median(worker.ask("turn")))
    ours = workers["lanewise"].ask("result")
    for name, worker in workers.items():
        line = f"{statistics.median(turns[name]) * 1e3:8.1f} ms"
        if name != "lanewise":
            ratios = sorted(np.divide(turns[name], turns["lanewise"]))
            gap = np.abs(worker.ask("result") - ours).max() / np.abs(ours).max()
            line += f"  {statistics.median(ratios):.2f}x ours ({ratios[0]:.2f}-{ratios[-1]:.2f})"
            line += f", results {gap:.0e} of the largest apart"
        print(f"  {name:22}{line}")
        worker.close()


def start(case, options, _):
    with tempfile.TemporaryDirectory() as cache:
        for title in ("lanewise, cold cache", "lanewise, warm cache", *options.engines[1:]):
            worker = Worker(title.partition(",")[0], case, options.threads, cache)
            worker.ask("turn")
            peak = worker.ask("peak_bytes") / 2**20
            print(f"  {title:22}{worker.start_seconds:8.2f} s to a result, peak {peak:.0f} MiB")
            worker.close()


def lengths(case, options, _):
    if not case.tokens:
        return
    shuffled = np.random.default_rng(0).permutation(np.arange(4, case.tokens)).tolist()
    with tempfile.TemporaryDirectory() as cache:
        for name in options.engines:
            worker = Worker(name, case, options.threads, cache)
            extra = np.array(worker.ask("surcharges", shuffled[:40])[20:]) * 1e3
            print(f"  {name:22}{np.median(extra):8.1f} ms extra, at most {extra.max():.1f}")
            worker.close()


MEASURES = {"speed": speed, "start": start, "lengths": lengths}


def all_cases(resnet):
    from huggingface_hub import hf_hub_download

    for title, file in (("minilm", "model.onnx"), ("quantised", "model_quantized.onnx")):
        path = hf_hub_download(MINILM, f"onnx/{file}")
        yield from (Case(f"{title}-{batch}x128", path, batch, 128) for batch in (1, 8))
    if resnet:
        yield Case("resnet50", resnet, 1, 0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; by default all")
    parser.add_argument("--resnet", metavar="FILE", help="what examples/export_resnet.py wrote")
    parser.add_argument(
        "--only", default="", metavar="WORD", help="the cases with it in their name"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if not set(options.measures) <= set(MEASURES):
        parser.error(f"the measures are {', '.join(MEASURES)}")
    options.engines = [name for name in LOADERS if find_spec(name)]
    with tempfile.TemporaryDirectory() as cache:
        for case in (case for case in all_cases(options.resnet) if options.only in case.name):
            print(f"{case.name}, {options.threads} threads")
            for measure in options.measures or MEASURES:
                MEASURES[measure](case, options, cache)


if __name__ == "__main__":
    main()
