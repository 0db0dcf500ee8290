"""`lanewise run`: runs an ONNX model, and shows where its time goes."""

from __future__ import annotations

import argparse
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.base.errors import ArgumentError
from lanewise.cli.profile import profile_table
from lanewise.onnx import Model, Port, load
from lanewise.runtime.memory.views import Array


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
    parser.add_argument("--threads", type=int, metavar="N", help="the number of threads")
    parser.add_argument(
        "--profile", action="store_true", help="show each fused step's time and share of the peak"
    )
    parser.add_argument("--explain", action="store_true", help="show how the model was planned")


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.inputs and arguments.size:
        raise ArgumentError("--size is given with a file of inputs; expected one or the other")
    model = load(arguments.model)
    if arguments.inputs:
        inputs = _read_arrays(arguments.inputs)
    else:
        inputs = _made_up_inputs(model, dict(arguments.size))
    settings = {} if arguments.threads is None else {"threads": arguments.threads}
    with lw.options(**settings):
        primitive = model.prepare(inputs)
        outputs = primitive.run()
        _show("input" if arguments.inputs else "made-up input", inputs)
        _show("output", outputs)
        if arguments.output:
            _write_arrays(arguments.output, outputs)
        if arguments.explain:
            print(f"\n{primitive.explain()}")
        if arguments.profile:
            print(f"\n{profile_table(primitive)}")
    return 0


def _named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form batch_size=8")
    return name, int(size)


def _read_arrays(path: str) -> dict[str, Array]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                return dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ArgumentError(
                f"{path} cannot be read ({error}); expected a file that np.savez wrote"
            ) from None


def _write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """As np.savez, whose own parameters would clash with an output named `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            # The format has no bfloat16, and f32 holds each of its values.
            stored = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored, allow_pickle=False)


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
    if port.dtype.kind in "iub":
        return np.ones(shape, port.dtype)
    return random.standard_normal(shape).astype(port.dtype)


def _show(role: str, arrays: Mapping[str, Array]) -> None:
    for name, array in arrays.items():
        print(f"{role} {name}: {Port(array.dtype, array.shape)}")
