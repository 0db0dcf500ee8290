"""The external programs that tests and benchmarks run, and the oldest version of each that does."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Need(NamedTuple):
    oldest: str | None = None  # None if any version does
    before_version: str = "version "  # what precedes the number in the program's answer
    question: tuple[str, ...] = ("--version",)
    aliases: tuple[str, ...] = ()  # tried first


NEEDS = {
    "as": Need(),
    "cc": Need(),
    "objcopy": Need(),
    "llvm-mca": Need("19", aliases=("llvm-mca-19",)),  # whose models the published figures use
    "ocloc": Need("22.43", "^", ("query", "OCL_DRIVER_VERSION")),  # zebin for dg2 and pvc
    "ptxas": Need("12.0", "release "),  # PTX 8.0
    "qemu-aarch64": Need("7.2"),  # Neoverse N1
    "qemu-x86_64": Need("7.2"),  # AVX2
    "spirv-val": Need("2018.0", "SPIRV-Tools v"),  # SPIR-V 1.2
}


class MissingProgram(Exception):
    pass


def find(name, folders=(), variables=None):
    """The first that is new enough, in `folders` or on the PATH. It runs with `variables` set."""
    need, refused = NEEDS[name], []
    folders = [*map(str, folders), *os.get_exec_path()]
    paths = (shutil.which(each, path=at) for each in (*need.aliases, name) for at in folders)
    for path in map(os.path.abspath, filter(None, paths)):
        if need.oldest is None:
            return path
        version = _version(path, need, tuple((variables or {}).items()))
        if version and _numbers(version) >= _numbers(need.oldest):
            return path
        refused.append(f"{path} is version {version}" if version else f"{path} tells no version")
    wanted = f"{name} {need.oldest} or later" if need.oldest else name
    found = f" ({refused[0]})" if refused else ""
    raise MissingProgram(f"{wanted} is not installed{found}: run `make tools`")


def _numbers(version):
    return [int(part) for part in version.split(".")]


@functools.cache
def _version(path, need, variables):
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [path, *need.question],
                cwd=folder,
                env=os.environ | dict(variables),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        except OSError:
            return None
        # ocloc answers in a file.
        answer = "".join(file.read_text() for file in Path(folder).iterdir()) or done.stdout
    match = re.search(rf"{need.before_version}(\d+(\.\d+)+)", answer)
    return match[1] if match and done.returncode == 0 else None
