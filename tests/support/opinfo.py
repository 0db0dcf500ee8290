"""Runs PyTorch's own OpInfo samples through the back end, and compares with eager.

Dynamo is left out, and many samples share one graph: AOTAutograd gets that graph directly.
"""

import functools
import random
import re
import warnings
from collections import Counter
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from lanewise.torch import backend, interpreter
from lanewise.torch.operators.resize import _interpolate
from lanewise.torch.operators.table import SPELLINGS

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
TYPES = [*FLOATS, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_PER_GRAPH, _MOST_SEARCHED = 12, 16

# Nothing of these is ours, or their sizes depend on data, or they are made of what others test.
_OTHERS = re.compile(
    r"fft\.|signal\.|masked\.|sparse|jiterator|special\.(?!entr|erfcx|log_ndtr|ndtr$|xlog1py)"
    r"|linalg\.(?!cross|diagonal|vecdot|vector_norm|multi_dot)|.*cholesky|lu|svd|pca|.*qr$|geqrf"
    r"|pinverse|triangular|logdet|matrix_exp|i?stft|polygamma|igamma|histogram|_segment|unique"
    r"|nonzero|argwhere|item|equal|allclose|to_sparse|c(half|float|double)|complex|polar|view_as_[rc]"
    r"|.*(quantile|ctc_loss|linear_cross_entropy|_scaled_mm|attention_forward|fractional|triton)"
    r"|resize_|masked_select|bincount|hash_tensor|norm\.nuc|.*without_cudnn|corrcoef|cov|combinations"
)
# Their values differ from eager's. test_random.py has them.
_RANDOM = re.compile(
    r"rand|normal($|\.)|uniform|bernoulli|multinomial|cauchy|exponential|geometric|log_normal"
    r"|nn\.functional\.(.*dropout|rrelu)"
)
_UNSET = re.compile(r"(new_)?empty")


class Case(NamedTuple):
    name: str
    function: Any
    args: tuple
    kwargs: dict

    def __str__(self):
        shown = tree_map_only(torch.Tensor, _described, (self.args, self.kwargs))
        return f"{self.name}{shown}"[:300]


def _described(x):
    return f"{x.dtype}{list(x.shape)}".removeprefix("torch.")


@functools.cache
def op_infos():
    with torch.backends.__allow_nonbracketed_mutation():  # the import would forbid it for good
        from torch.testing._internal import common_methods_invocations as found

    kinds = "unary", "binary", "pointwise", "reduce", "other"
    every = [
        *found.op_db,
        *(op for kind in kinds for op in getattr(found, f"foreach_{kind}_op_db")),
    ]
    named = {".".join(filter(None, (op.name, op.variant_test_name))): op for op in every}
    return {n: op for n, op in named.items() if not _OTHERS.match(n) and not _RANDOM.match(n)}


def samples(name, dtype):
    """The samples that eager takes, with gradients where it has them."""
    op = op_infos()[name]
    is_listed = name.startswith("_foreach")
    if dtype not in op.supported_dtypes("cpu"):
        return []
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    has_gradient &= dtype.is_floating_point and not is_listed
    options = {"num_input_tensors": [2], "same_size": False} if is_listed else {}
    function = op.method_variant if is_listed else op.op
    if function is torch.nn.functional.interpolate:
        function = _interpolate
    if function is torch.topk:
        function = _top_values
    return [
        Case(name, function, (each.input, *each.args), _keywords(each.kwargs))
        for each in op.sample_inputs("cpu", dtype, requires_grad=has_gradient, **options)
        if not each.kwargs.get("dropout_p") and not _has_open_order(name, each)
    ]


def _has_open_order(name, sample):
    """Unless a sort is stable, PyTorch may put equal elements in any order."""
    is_unstable = name in ("sort", "msort", "argsort") and not sample.kwargs.get("stable")
    return is_unstable and sample.input.unique().numel() < sample.input.numel()


def _top_values(x, k, dim=-1, *options):
    """PyTorch leaves open which of equal elements win, and the order unless it is to sort."""
    values, indices = x.topk(k, dim, *options[:1])
    return values, x.gather(dim, indices)


def _keywords(given):
    return {name: each for name, each in given.items() if name != "requires_grad"}


def chosen(names, dtypes, count, seed=0):
    """At most `count` samples for each name and type, or all if that is None."""
    for name in names:
        for dtype in dtypes:
            found = samples(name, dtype)
            size = len(found) if count is None else min(count, len(found))
            yield from random.Random(f"{seed} {name} {dtype}").sample(found, size)


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.add(function.name())
        return function(*args, **(kwargs or {}))


def covering(names):
    """Samples in f32, or else int64, in each of which eager runs an operator that no other had."""
    seen = set()
    for name in names:
        for case in (samples(name, torch.float32) or samples(name, torch.int64))[:_MOST_SEARCHED]:
            if all(x.numel() for x in _tensors((case.args, case.kwargs))):
                with _Recorder() as recorder, suppress(RuntimeError, TypeError, ValueError):
                    _eager(case)
                if new := (recorder.names & SPELLINGS.keys()) - seen:
                    seen |= new
                    yield case


def _copy(x):
    """With the same strides, in a copy of the whole storage."""
    if x.layout != torch.strided:
        return x
    own = torch.empty(0, dtype=x.dtype)
    own.set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    return own.requires_grad_(x.requires_grad)


def _tensors(value):
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)]


def _call(case, tensors):
    leaves, tree = tree_flatten((case.args, case.kwargs))
    given = iter(tensors)
    leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in leaves]
    args, kwargs = tree_unflatten(leaves, tree)
    return _tensors(case.function(*args, **kwargs))


def _inputs(case):
    return [_copy(x) for x in _tensors((case.args, case.kwargs))]


def _seed(y):
    values = torch.rand(y.shape, generator=torch.Generator().manual_seed(0)) - 0.3
    return values.bfloat16().to(y.dtype)


def _gradients(results, inputs):
    results, wanted = ([x for x in each if x.requires_grad] for each in (results, inputs))
    if not results or not wanted:
        return [torch.zeros_like(x) for x in wanted]
    seeds = list(map(_seed, results))
    return list(torch.autograd.grad(results, wanted, seeds, materialize_grads=True))


class Outcome(NamedTuple):
    results: list
    inputs: list  # which may have been written to
    gradients: list


def _eager(case, dtype=None):
    """With a `dtype`, all floats are converted to that first."""
    inputs = _inputs(case)
    if dtype is not None:
        wide = [x.detach().to(dtype) if x.is_floating_point() else x for x in inputs]
        inputs = [x.requires_grad_(old.requires_grad) for x, old in zip(wide, inputs, strict=True)]
    function = torch.nn.functional.interpolate if case.function is _interpolate else case.function
    results = _call(case._replace(function=function), inputs)
    return Outcome(results, inputs, _gradients(results, inputs))


def _faked(case):
    inputs = _inputs(case)
    with FakeTensorMode() as mode, enable_python_dispatcher():
        return Outcome(_call(case, list(map(mode.from_tensor, inputs))), [], [])


def _compiled(cases, compiler, is_dynamic):
    inputs = [_inputs(case) for case in cases]
    flat, graph, counts = _tensors(inputs), torch.fx.Graph(), []

    def run_all(*tensors):
        given = iter(tensors)
        results = [_call(c, [next(given) for _ in xs]) for c, xs in zip(cases, inputs, strict=True)]
        counts[:] = map(len, results)
        return tuple(_tensors(results))

    graph.output(
        graph.call_function(run_all, tuple(graph.placeholder(f"x{i}") for i in range(len(flat))))
    )
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    examples = [mode.from_tensor(x, static_shapes=not is_dynamic) for x in flat]
    with torch._guards.tracing(torch._guards.TracingContext(mode)):
        function = compiler(torch.fx.GraphModule(torch.nn.Module(), graph), examples)
    results = function(*flat)
    gradients, results = iter(_gradients(results, flat)), iter(results)
    return [
        Outcome(
            [next(results) for _ in range(count)],
            xs,
            [next(gradients) for x in xs if x.requires_grad],
        )
        for count, xs in zip(counts, inputs, strict=True)
    ]


def _difference(case, ours, theirs):
    if len(ours.results) != len(theirs.results):
        return f"{len(ours.results)} results, not {len(theirs.results)}"
    floats = [x.dtype for x in (*theirs.inputs, *theirs.results) if x.is_floating_point()]
    tolerance = max(map(TOLERANCES.get, floats), default=0)
    for kind, found, expected in zip(Outcome._fields, ours, theirs, strict=True):
        for i, (a, b) in enumerate(zip(found, expected, strict=True)):
            if (a.dtype, a.shape) != (b.dtype, b.shape):
                return f"{kind}[{i}] is {_described(a)}, not {_described(b)}"
            if not _UNSET.match(case.name) and not _is_close(a, b, tolerance):
                return f"{kind}[{i}] has other values"
    return None


def _is_close(a, b, tolerance):
    if not b.is_floating_point():
        return torch.equal(a, b)
    a, b = a.detach().double(), b.detach().double()
    finite = b[b.isfinite()].abs()
    typical = finite.median().item() if finite.numel() else 0
    return torch.allclose(a, b, tolerance, tolerance * max(typical, 1), equal_nan=True)


def _has_strides(ours, theirs):
    return all(
        not a.numel()
        or all(n < 2 or s == t for n, s, t in zip(a.shape, a.stride(), b.stride(), strict=True))
        for a, b in zip(ours.results, theirs.results, strict=True)
    )


def _rounded_like(exact, like):
    pairs = zip(exact, like, strict=True)
    return Outcome(*([a.to(b.dtype) for a, b in zip(*pair, strict=True)] for pair in pairs))


_without_us = aot_autograd(
    fw_compiler=lambda module, _: torch._functorch.aot_autograd.make_boxed_func(module)
)


class Tally:
    """What became of the cases that `check` was given."""

    def __init__(self):
        self.counts, self.failures = Counter(), []
        self.applied, self.left = (
            Counter(),
            Counter(),
        )  # operators that we ran, and that PyTorch ran

    def check(self, cases, *, is_dynamic=False):
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(
                mock.patch.object(
                    interpreter, "apply", functools.partial(self._apply, interpreter.apply)
                )
            )
            # With pytest's handler on this log, PyTorch would print every graph for it.
            stack.enter_context(
                mock.patch.object(torch._logging._internal.trace_log, "handlers", [])
            )
            stack.enter_context(mock.patch.object(backend, "_warn", self._warn))
            batch = []
            for case in cases:
                try:
                    batch.append((case, _eager(case)))
                except (RuntimeError, TypeError, ValueError, IndexError):
                    self.counts["refused by eager"] += 1
                if len(batch) == _PER_GRAPH:
                    self._check(batch, is_dynamic)
                    batch = []
            if batch:
                self._check(batch, is_dynamic)

    def report(self):
        return "\n".join(f"{case}: {fault}" for case, fault in self.failures)

    def _apply(self, apply, node, *args, **kwargs):
        self.applied[node.target.name()] += 1
        return apply(node, *args, **kwargs)

    def _warn(self, operators, reason=""):
        assert not reason, f"{operators} failed to compile: {reason}"
        self.left.update(operators)

    def _check(self, batch, is_dynamic):
        try:
            outcomes = _compiled([case for case, _ in batch], backend.backend, is_dynamic)
        except Exception as error:
            if len(batch) == 1:
                self._judge(*batch[0], error, is_dynamic)
            else:
                self._check(batch[: len(batch) // 2], is_dynamic)
                self._check(batch[len(batch) // 2 :], is_dynamic)
        else:
            for (case, theirs), ours in zip(batch, outcomes, strict=True):
                self._judge(case, theirs, ours, is_dynamic)

    def _judge(self, case, theirs, ours, is_dynamic):
        verdict, fault = self._verdict(case, theirs, ours, is_dynamic)
        self.counts[verdict] += 1
        if verdict == "wrong":
            self.failures.append((case, fault))

    def _verdict(self, case, theirs, ours, is_dynamic):
        fault = ours if isinstance(ours, Exception) else _difference(case, ours, theirs)
        if fault is None and _has_strides(ours, theirs):
            return "as eager", None
        if type(fault) is str and self._is_as_exact(case, theirs, ours):
            return "as eager in f64", None
        if fault is None and _has_strides(ours, _faked(case)):
            return "with the strides that PyTorch traces", None
        try:
            (traced,) = _compiled([case], _without_us, is_dynamic)
        except Exception:
            return "not traced by PyTorch", None
        if (
            type(ours) is Outcome
            and not _difference(case, ours, traced)
            and _has_strides(ours, traced)
        ):
            return "as PyTorch traces it", None
        return "wrong", fault or "other strides"

    def _is_as_exact(self, case, theirs, ours):
        """Eager's own rounding errors may be the larger ones."""
        try:
            exact = _rounded_like(_eager(case, torch.float64), theirs)
        except (RuntimeError, TypeError, ValueError):
            return False
        return _difference(case, ours, exact) is None and _has_strides(ours, theirs)
