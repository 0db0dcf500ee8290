"""What `torch.compile(model, backend="lanewise")` calls with each graph that Dynamo captures."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext

from lanewise.base.collector import collector_paused
from lanewise.base.errors import ArgumentError, PerformanceWarning
from lanewise.torch.frozen import forget_constants, frozen_inputs, module_state
from lanewise.torch.nodes import device_of
from lanewise.torch.operators import decompositions, keep_resizes_whole, recompute_saved
from lanewise.torch.settings import BackendSettings
from lanewise.torch.splitting import Boundary, Splitter

_named: set[str] = set()  # the operators that a warning has named


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The options are `freeze`, and those of `lanewise.options`."""
    if mode is not None:
        raise ArgumentError(f"mode is {mode!r}, which only Inductor has; expected no mode")
    settings = BackendSettings(options or {})
    is_state = module_state(module, example_inputs) if settings.freeze else []
    keep_resizes_whole(module)
    compiler = aot_autograd(
        inference_compiler=partial(_inference, settings, is_state),
        fw_compiler=partial(_forward, settings),
        bw_compiler=partial(_backward, settings),
        partition_fn=_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with collector_paused():
        return compiler(module, example_inputs)  # type: ignore[no-any-return]


backend.reset = forget_constants  # type: ignore[attr-defined]  # for torch.compiler.reset()


def _partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    recompute_saved(joint)
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    forward.graph.output_node().meta["lanewise_visible"] = options["num_fwd_outputs"]
    return forward, backward


def _inference(
    settings: BackendSettings, is_state: Sequence[bool], module: fx.GraphModule, examples: Any
) -> Any:
    freezes = settings.freeze and device_of(module.graph).type == "cpu"  # others are used in place
    frozen = frozen_inputs(module, is_state) if freezes else set()
    return _compiled(module, settings, frozen=frozen, guarded=set(_inputs(module)))


def _forward(settings: BackendSettings, module: fx.GraphModule, examples: Any) -> Any:
    """Only our backward graph reads what is saved for it, so that may have any strides."""
    if context := TracingContext.try_get():
        context.fw_metadata.bw_donated_idxs = []  # we reuse none, so retain_graph may follow
    output = module.graph.output_node()
    results, visible = output.args[0], output.meta["lanewise_visible"]
    free = set(results[visible:]) - set(results[:visible])
    return _compiled(module, settings, free=free, guarded=set(_inputs(module)))


def _backward(settings: BackendSettings, module: fx.GraphModule, examples: Any) -> Any:
    return _compiled(module, settings)


def _inputs(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def _compiled(module: fx.GraphModule, settings: BackendSettings, **kinds: Any) -> Any:
    nodes = [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]
    boundary = Boundary(_inputs(module), module.graph.output_node().args[0], **kinds)
    run = Splitter(module, settings, _warn).compiled(nodes, boundary)
    run._boxed_call = True  # it takes one list, and empties it
    return run


def _warn(operators: Sequence[str], reason: str = "") -> None:
    if new := sorted(set(operators) - _named):
        _named.update(new)
        warnings.warn(
            f"Lanewise leaves {', '.join(new)} to PyTorch, between its compiled pieces"
            + (reason and f": {reason}"),
            PerformanceWarning,
            stacklevel=2,
        )
