"""oneDNN 3.x through its C API, as the peer to time and to check against.

    peer = OneDnn()
    p = peer.matmul(a, b, bias=c, post=["gelu_erf"])
    p.run(); p.results(); p.impl          # run once; the outputs as arrays; the kernel's name

oneDNN gets its best case: it picks the weights' layout (and, in a convolution, every
layout), and all reorders happen before `run`. Its threads follow OMP_NUM_THREADS.
"""

from __future__ import annotations

import ctypes as C
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_DTYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
SRC, DST, WEIGHTS, BIAS, MEAN, VARIANCE, SCALE, SHIFT, WORKSPACE = 1, 17, 33, 41, 49, 50, 51, 52, 64
DIFF_SRC, DIFF_DST, DIFF_WEIGHTS, DIFF_BIAS, DIFF_SCALE, DIFF_SHIFT = 129, 145, 161, 169, 255, 256
ATTR_SCALES = 4096
TRAINING, INFERENCE, BACKWARD, BACKWARD_DATA = 64, 96, 128, 160
_QUERY_IMPL, _QUERY_ARGUMENT, _ALLOCATE = 8, 255, -1

Alg = str | tuple[str, float, float]  # a name, or (name, alpha, beta)


class _Arg(C.Structure):
    _fields_ = [("arg", C.c_int), ("memory", C.c_void_p)]


def dims(values: Sequence[int]) -> Any:
    return (C.c_int64 * 12)(*values)


def aligned(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """A zeroed array that starts on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@dataclass
class Prepared:
    impl: str
    run: Any
    results: Any
    descriptor: C.c_void_p  # the hint of a backward primitive
    workspace: C.c_void_p | None


class OneDnn:
    def __init__(self) -> None:
        try:
            self.lib = C.CDLL("libdnnl.so.3")
        except OSError as error:
            raise ModuleNotFoundError(f"{error}; pass --onednn") from None
        self.lib.dnnl_primitive_desc_query_md.restype = C.c_void_p
        self.lib.dnnl_memory_desc_get_size.restype = C.c_size_t
        self.engine = self.new("engine_create", 1, C.c_size_t(0))
        self.stream = self.new("stream_create", self.engine, 1)

    def matmul(self, a, b, *, bias=None, post: Sequence[Alg] = (), dtype=np.float32) -> Prepared:
        """a[..., M, K] @ b[..., K, N]. A 2-D `b` counts as constant weights."""
        constant = b.ndim == 2
        b = b.reshape((1,) * (a.ndim - b.ndim) + b.shape)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        dst = aligned((*batch, a.shape[-2], b.shape[-1]), dtype)
        arrays = {SRC: a, WEIGHTS: b}
        if bias is not None:
            arrays[BIAS] = bias.reshape((1,) * (a.ndim - 1) + (-1,))
        return self.primitive(
            "matmul",
            self.engine,
            self.md(a),
            self.md(b, "any") if constant else self.md(b),
            self.md(arrays.get(BIAS)),
            self.md(dst),
            self.attr(post),
            inputs=arrays,
            outputs={DST: dst},
        )

    def conv(
        self,
        x,
        w,
        *,
        bias=None,
        stride=1,
        padding=0,
        dilation=1,
        groups=1,
        post: Sequence[Alg] = (),
        dtype=np.float32,
    ) -> Prepared:
        """x[N, *spatial, C] with w[*kernel, C / groups, O], giving [N, O, *spatial]."""
        n = x.ndim - 2
        stride, padding, dilation = (
            [v] * n if isinstance(v, int) else list(v) for v in (stride, padding, dilation)
        )
        spatial = [
            (i + 2 * p - d * (k - 1) - 1) // s + 1
            for i, k, s, p, d in zip(
                x.shape[1:], w.shape[:n], stride, padding, dilation, strict=False
            )
        ]
        dst = np.moveaxis(aligned((x.shape[0], *spatial, w.shape[-1]), dtype), -1, 1)
        weights = np.ascontiguousarray(w.transpose(n + 1, n, *range(n)))
        if groups > 1:
            weights = weights.reshape(groups, -1, *weights.shape[1:])
        arrays = {SRC: np.moveaxis(x, -1, 1), WEIGHTS: weights}
        if bias is not None:
            arrays[BIAS] = bias
        return self.primitive(
            "convolution_forward",
            self.engine,
            INFERENCE,
            self.algorithm("convolution_auto"),
            self.md(arrays[SRC], "any"),
            self.md(weights, "any"),
            self.md(bias),
            self.md(dst, "any"),
            dims(stride),
            dims([d - 1 for d in dilation]),
            dims(padding),
            dims(padding),
            self.attr(post),
            inputs=arrays,
            outputs={DST: dst},
        )

    def eltwise(self, x, alg: Alg) -> Prepared:
        out = aligned(x.shape, x.dtype)
        kind, alpha, beta = self._eltwise(alg)
        return self.primitive(
            "eltwise_forward",
            self.engine,
            INFERENCE,
            kind,
            self.md(x),
            self.md(out),
            alpha,
            beta,
            None,
            inputs={SRC: x},
            outputs={DST: out},
        )

    def primitive(
        self,
        name: str,
        *arguments: Any,
        inputs: dict[int, np.ndarray],
        outputs: dict[int, np.ndarray],
        forward: Prepared | None = None,
        as_they_lie: bool = False,
    ) -> Prepared:
        """Any primitive, from what `dnnl_NAME_primitive_desc_create` takes after its result.

        Arrays have oneDNN's order of axes, and are reordered where it wants another layout,
        unless they hold that layout `as_they_lie`.
        A backward primitive reads the workspace of `forward`.
        """
        pd = self.new(f"{name}_primitive_desc_create", *arguments)
        memories, copies_back = {}, []
        for arg, array in (inputs | outputs).items():
            wanted = self._wanted(pd, arg)
            is_stated = self.lib.dnnl_memory_desc_get_size(wanted) > 0
            md = wanted if is_stated and as_they_lie else self.md(array)
            memories[arg] = memory = self._memory(md, array.ctypes.data)
            if is_stated and not self.lib.dnnl_memory_desc_equal(md, wanted):
                memories[arg] = own = self._memory(wanted, _ALLOCATE)
                if arg in inputs:
                    self._reorder(md, memory, wanted, own)
                else:
                    copies_back.append((wanted, own, md, memory))
        if self.lib.dnnl_memory_desc_get_size(wanted := self._wanted(pd, WORKSPACE)):
            memories[WORKSPACE] = forward.workspace if forward else self._memory(wanted, _ALLOCATE)

        def results() -> list[np.ndarray]:
            for copy in copies_back:
                self._reorder(*copy)
            return list(outputs.values())

        impl = C.c_char_p()
        self.call("primitive_desc_query", pd, _QUERY_IMPL, 0, C.byref(impl))
        run = self._runner(pd, memories)
        run.arrays = inputs, outputs  # oneDNN holds only their addresses
        return Prepared((impl.value or b"").decode(), run, results, pd, memories.get(WORKSPACE))

    def call(self, name: str, *args: Any) -> None:
        if status := getattr(self.lib, "dnnl_" + name)(*args):
            raise (NotImplementedError if status == 3 else RuntimeError)(f"dnnl_{name}: {status}")

    def new(self, name: str, *args: Any) -> C.c_void_p:
        handle = C.c_void_p()
        self.call(name, C.byref(handle), *args)
        return handle

    def md(self, x: np.ndarray | None, tag: str | None = None) -> C.c_void_p | None:
        """A descriptor of `x` as it lies, or in a layout such as "any" or "aBcd16b"."""
        if x is None:
            return None
        head = x.ndim, dims(x.shape), _DTYPES[x.dtype.name]
        if tag:
            return self.new("memory_desc_create_with_tag", *head, self._number("fmt_tag", tag))
        strides = dims([s // x.itemsize for s in x.strides])
        return self.new("memory_desc_create_with_strides", *head, strides)

    def algorithm(self, name: str) -> int:
        """The number of an algorithm such as "pooling_max"."""
        return self._number("alg_kind", name)

    def attr(self, post: Sequence[Alg] = ()) -> C.c_void_p:
        attr, ops = self.new("primitive_attr_create"), self.new("post_ops_create")
        for alg in post:
            self.call("post_ops_append_eltwise", ops, *self._eltwise(alg))
        self.call("primitive_attr_set_post_ops", attr, ops)
        return attr

    def _number(self, enumeration: str, name: str) -> int:
        spell = getattr(self.lib, f"dnnl_{enumeration}2str")
        spell.restype = C.c_char_p
        return next(number for number in range(1 << 18) if spell(number) == name.encode())

    def _eltwise(self, alg: Alg) -> tuple[int, C.c_float, C.c_float]:
        name, alpha, beta = (alg, 0.0, 0.0) if isinstance(alg, str) else alg
        return self.algorithm(f"eltwise_{name}"), C.c_float(alpha), C.c_float(beta)

    def _wanted(self, pd: C.c_void_p, arg: int) -> C.c_void_p:
        return C.c_void_p(self.lib.dnnl_primitive_desc_query_md(pd, _QUERY_ARGUMENT, arg))

    def _memory(self, md: C.c_void_p, address: int) -> C.c_void_p:
        return self.new("memory_create", md, self.engine, C.c_void_p(address))

    def _runner(self, pd: C.c_void_p, memories: dict[int, C.c_void_p]) -> Any:
        primitive = self.new("primitive_create", pd)
        args = (_Arg * len(memories))(*(_Arg(k, m) for k, m in memories.items()))
        execute, stream, count = self.lib.dnnl_primitive_execute, self.stream, len(memories)
        if status := execute(primitive, stream, count, args):
            raise RuntimeError(f"dnnl_primitive_execute: {status}")
        return lambda: execute(primitive, stream, count, args)

    def _reorder(self, src_md, src, dst_md, dst) -> None:
        pd = self.new(
            "reorder_primitive_desc_create", src_md, self.engine, dst_md, self.engine, None
        )
        self._runner(pd, {SRC: src, DST: dst})
