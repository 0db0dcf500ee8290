"""The way from a traced call to one native function. Every front end and device takes it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Protocol

from lanewise.base import verbose
from lanewise.base.collector import collector_paused
from lanewise.base.frozen import NamedTuple
from lanewise.graph.dataflow import CallGraph
from lanewise.graph.nodes import MOST_NODES, Node, NodeKind
from lanewise.kernels.problem import Settings
from lanewise.ops.rewriting import any_node, rewrite
from lanewise.schedule.fusion import fuse
from lanewise.schedule.lowering import Outs, lower
from lanewise.schedule.nesting.limits import may_group, may_nest
from lanewise.schedule.planning import compile_stages, plan
from lanewise.schedule.requests import fold_constants
from lanewise.schedule.rolling.limits import SHORTEST_RUN, check_size
from lanewise.schedule.seeds import may_index
from lanewise.schedule.stages import LoweredCall, Program
from lanewise.targets.target import Target


class Runnable(Protocol):
    """A program that is linked for a CPU or a GPU. `Executable` says what these do."""

    workspace_bytes: int

    @property
    def call(self) -> Callable[..., Any]: ...

    def bind(self, *arguments: Any, result: object) -> Callable[[], Any]: ...

    def profile(self, *arguments: Any) -> list[float]: ...


class Variant(NamedTuple):
    """What `build` makes of a trace, for one way of passing its outputs."""

    program: Program
    executable: Runnable
    call: Callable[..., Any]  # the executable's, timed if the verbose log asks for that


def build(
    traced: CallGraph,
    settings: Settings,
    outs: Outs,
    link: Callable[[Program], Runnable],
    *,
    buffered: bool = False,
) -> Variant:
    """Rewrites, fuses, plans, compiles and links a trace. `lower` explains `outs` and
    `buffered`."""
    lowered = lowered_call(traced, settings, outs, buffered=buffered)
    planned = plan(lowered.requests)
    program = Program(compile_stages(planned), lowered.outputs, lowered.in_place, lowered.folded)
    executable = link(program)
    return Variant(program, executable, _logged(executable.call, program))


def lowered_call(
    traced: CallGraph, settings: Settings, outs: Outs, *, buffered: bool = False
) -> LoweredCall:
    """The stages before planning. With run-time sizes, they run once for all sizes."""
    graph = final_graph(traced, settings.target)
    roundings: dict[Node, str] = {}
    if not settings.target.is_gpu and may_index(graph.flow.nodes):
        from lanewise.schedule.indexing import with_indexing  # most programs never need it

        graph = graph._replace(flow=with_indexing(graph.flow, settings.strict_floats, roundings))
    fusion = fuse(graph, settings.target.is_gpu)
    lowered = lower(graph, fusion, settings, outs, buffered, roundings)
    fold_constants(lowered.folded)
    return lowered


def final_graph(traced: CallGraph, target: Target) -> CallGraph:
    """Rewritten, with its sums in shared passes; on a CPU also with rolled loops and nests."""
    if traced.is_final:
        return traced
    with collector_paused() if len(traced.flow.nodes) > MOST_NODES else nullcontext():
        return _final_graph(traced, target)


def _final_graph(traced: CallGraph, target: Target) -> CallGraph:
    call = rewrite(traced, target)
    flow = call.flow
    if not target.is_gpu and may_group(flow):
        from lanewise.schedule.nesting.groups import with_group_sums  # few programs need it

        flow = with_group_sums(flow)
    overwrites = (node.kind is NodeKind.OPERATION and node.attr.overwrites for node in flow.nodes)
    if not target.is_gpu and (len(flow.nodes) >= SHORTEST_RUN or any(overwrites)):
        from lanewise.schedule.rolling.rebuild import with_loops  # short programs never need it

        flow = with_loops(flow, len(call.arrays))
    check_size(flow)
    if any_node(flow, lambda node: node.attr.name in ("sums", "norm_gradients")):
        from lanewise.schedule.summing import with_sums  # few programs need it

        flow = with_sums(flow)
    if not target.is_gpu and may_nest(flow, only_pairs=call.allows_inexact):
        from lanewise.schedule.nesting.rebuild import with_nests  # few programs need it

        flow = with_nests(flow, only_pairs=call.allows_inexact)
    return call._replace(flow=flow, is_final=True)


def _logged(call: Callable[..., Any], program: Program) -> Callable[..., Any]:
    if not verbose.ENABLED:
        return call
    from lanewise.dispatch.log import events

    events.log_creation(program)
    return events.timed(call, program)
