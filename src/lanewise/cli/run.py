"""`lanewise run`: runs an ONNX model, and shows where its time goes."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.base.errors import ArgumentError, OutOfMemoryError
from lanewise.cli.array_files import check_output, read_arrays, write_arrays
from lanewise.cli.compare import comparison_table
from lanewise.cli.memory import show_bytes
from lanewise.cli.profile import measured, profile_table
from lanewise.onnx import Model, Port, load
from lanewise.runtime.memory.views import Array
from lanewise.runtime.system.current import system
from lanewise.targets.options import PRECISIONS


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the .onnx file")
    parser.add_argument(
        "inputs",
        nargs="?",
        help="an .npz file with an array for each input; without it, floats are random and "
        "integers are ones",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the outputs to this .npz file"
    )
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        type=_named_size,
        metavar="NAME=N",
        help="a size that the model leaves open, for made-up inputs (default: 1); may be repeated",
    )
    parser.add_argument("--target", metavar="NAME", help="such as cuda, opencl or avx2")
    parser.add_argument("--threads", type=int, metavar="N", help="the number of threads")
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="how exactly floats are multiplied",
    )
    parser.add_argument(
        "--compare",
        action="store_true",
        help="show the speed that --precision gains, and its error; without it, of each precision",
    )
    parser.add_argument(
        "--profile", action="store_true", help="show each fused step's time and share of the peak"
    )
    parser.add_argument(
        "--trace", metavar="FILE", help="write the steps' times to this JSON file, for Perfetto"
    )
    parser.add_argument("--explain", action="store_true", help="show how the model was planned")


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.inputs and arguments.size:
        raise ArgumentError("--size is given with a file of inputs; expected one or the other")
    with lw.options(target=arguments.target):
        return _run(arguments, load(arguments.model))


def _run(arguments: argparse.Namespace, model: Model) -> int:
    _check_written_files(arguments, model)
    if arguments.inputs:
        inputs = read_arrays(arguments.inputs)
    else:
        inputs = _made_up_inputs(model, dict(arguments.size))
    with lw.options(threads=arguments.threads, precision=arguments.precision):
        primitive = model.prepare(inputs)
        outputs = primitive.run()
        # Files come first, since printing ends the run if its reader has gone.
        if arguments.output:
            write_arrays(arguments.output, outputs)
        if arguments.trace or arguments.profile:
            whole, stages = measured(primitive)
        if arguments.trace:
            stages.save_trace(arguments.trace)
        _show("input" if arguments.inputs else "made-up input", inputs)
        _show("output", outputs)
        if arguments.explain:
            print(f"\n{primitive.explain()}")
        if arguments.profile:
            print(f"\n{profile_table(whole, stages)}")
        if arguments.compare:
            chosen = [each for each in PRECISIONS[1:] if each == arguments.precision]
            print(f"\n{comparison_table(model, inputs, chosen or PRECISIONS[1:])}")
    return 0


def _check_written_files(arguments: argparse.Namespace, model: Model) -> None:
    output, trace, sources = arguments.output, arguments.trace, _sources(arguments, model)
    if output:
        check_output("-o", output, sources)
        sources[output] = "the file of outputs"
    if trace:
        check_output("--trace", trace, sources)


def _sources(arguments: argparse.Namespace, model: Model) -> dict[str, str]:
    """What each file that the run reads is, by its path."""
    folder = os.path.dirname(arguments.model)
    sources = {os.path.join(folder, name): "the model's external data" for name in model.data_files}
    if arguments.inputs:
        sources[arguments.inputs] = "the file of inputs"
    return sources | {arguments.model: "the model"}


def _named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form batch_size=8")
    return name, int(size)


def _made_up_inputs(model: Model, sizes: Mapping[str, int]) -> dict[str, Array]:
    labels = {size for port in model.inputs.values() for size in port.shape or ()}
    if unknown := sorted(sizes.keys() - labels):
        known = sorted(label for label in labels if isinstance(label, str))
        raise ArgumentError(
            f"--size names {unknown[0]!r}; expected one of the model's sizes, {known}"
        )
    random = np.random.default_rng(0)
    return {name: _made_up(name, port, sizes, random) for name, port in model.inputs.items()}


def _made_up(name: str, port: Port, sizes: Mapping[Any, int], random: np.random.Generator) -> Array:
    if port.shape is None or port.dtype is None:
        raise ArgumentError(f"the input {name!r} is declared as {port}; expected a file of inputs")
    shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in port.shape]
    is_random = port.dtype.kind not in "iub"
    # Random numbers are drawn in f64. NumPy limits even an empty array's other sizes.
    needed = math.prod(filter(None, shape)) * (port.dtype.itemsize + 8 * is_random)
    if needed > (available := system.available_memory()):
        raise OutOfMemoryError(
            f"making up the input {name!r} of shape {tuple(shape)} takes {show_bytes(needed)} of "
            f"memory; expected sizes that fit in the {show_bytes(available)} available"
        )
    if is_random:
        return random.standard_normal(shape).astype(port.dtype)
    return np.ones(shape, port.dtype)


def _show(role: str, arrays: Mapping[str, Array]) -> None:
    for name, array in arrays.items():
        print(f"{role} {name}: {Port(array.dtype, array.shape)}")
