"""From `--impl` and `--skip-impl`, in Lanewise's names or oneDNN's, to the library's options."""

import re
from typing import Any

from lanewise.base.errors import Error
from lanewise.cli.bench.syntax.settings import ImplFilter
from lanewise.targets.table import target_named

_ONEDNN_TARGETS = {
    "avx512_core": "avx512",
    "avx512_core_vnni": "avx512_vnni",
    "avx512_core_bf16": "avx512_bf16",
    "asimd": "neon",
    "ocl": "opencl",
}
# Pieces of oneDNN's names that say nothing which we could choose by.
_NEUTRAL = ("any", "uni", "x64", "aarch64")
# For each driver, patterns of oneDNN's kernels and our counterpart; the first match counts.
_ONEDNN_KERNELS = {
    "conv": (
        (r"(jit_\w*)?wino\w*", "winograd"),
        (r"brdgmm\w*|jit\w*_dw", "depthwise"),
        (r"(brgconv|brg_conv|jit)\w*_1x1", "brgemm"),
        (r"brgconv\w*|brg_conv\w*|jit\w*", "direct"),
    ),
    "matmul": ((r"brg(emm)?_matmul|jit\w*", "brgemm"),),
}


def library_options(driver: str, impl_filter: ImplFilter) -> list[dict[str, Any]]:
    """Arguments of `lw.options`, to be tried in turn until one of them finds an implementation."""
    if not impl_filter.names:
        return [{}]
    requests = [_translate(driver, name) for name in impl_filter.names]
    if impl_filter.skips:
        skipped = [f"{kernel}:{target}" if target else kernel for kernel, target in requests]
        return [{"skip_impl": tuple(skipped)}]
    on_default_target = tuple(kernel for kernel, target in requests if not target)
    return [
        *([{"impl": on_default_target}] if on_default_target else []),
        *({"impl": (kernel,), "target": target} for kernel, target in requests if target),
    ]


def _translate(driver: str, name: str) -> tuple[str, str]:
    """A part of an implementation's name, and a target. Either may be empty, and then fits all."""
    kernels, target = [], ""
    for piece in name.split(":"):
        piece = _ONEDNN_TARGETS.get(piece, piece)
        if _is_target(piece):
            target = piece
        elif piece.startswith("ref"):  # oneDNN's plain C++, which is what `generic` is to us
            target = "generic"
        elif piece and (piece not in _NEUTRAL or piece == name):
            kernels.append(_kernel_name(driver, piece))
    return ":".join(kernels), target


def _is_target(name: str) -> bool:
    try:
        target_named(name)
    except Error:
        return False
    return True


def _kernel_name(driver: str, name: str) -> str:
    for pattern, ours in _ONEDNN_KERNELS.get(driver, ((r"jit\w*", ""),)):
        if re.fullmatch(pattern, name):
            return ours
    return name
