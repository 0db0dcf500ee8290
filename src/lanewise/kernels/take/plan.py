"""Plans reading at arrays of indices, with the element-wise work or the reduction around it."""

from __future__ import annotations

from dataclasses import replace

from lanewise.graph.formula import Formula, Lookup, Pick
from lanewise.graph.indexing import Coordinates, IndexedReduce, Indexing
from lanewise.graph.records import Gather, Take
from lanewise.kernels.map.layout import LoopNest, in_memory_order
from lanewise.kernels.map.plan import plan_loops, plan_map
from lanewise.kernels.map.unrolling import can_unroll, channel_of, unrolled, with_channels_last
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, Settings
from lanewise.kernels.take.tables import TableAxes, described
from lanewise.runtime.memory.views import Shape, dense_strides

_SHORTEST_ROW = 4  # below this, vectors run across the rows
_FEWEST_ROWS = 16


def _plan_take(problem: Problem[Take | Gather]) -> Plan:
    """The fused formula's first input becomes the table, and the indices follow the others."""
    (x, *indices), operation, post = problem.inputs, problem.operation, problem.post
    rank, count, given = len(operation.shape), len(indices), len(post.formula.inputs)
    if isinstance(operation, Gather):
        places = [(None,) * count + _ending_at(x.shape[count:], rank)]
        places += [_ending_at(each.shape, rank) for each in indices]
    else:
        axis, after = operation.axis, operation.axis + indices[0].ndim
        places = [(*range(axis), None, *range(after, rank)), tuple(range(axis, after))]
    places[1:1] = [tuple(range(rank))] * len(post.operands)

    def moved(numbers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([n + count * (n >= given) for n in numbers])

    formula = Formula(
        (*post.formula.inputs, *[each.dtype for each in indices]),
        tuple([replace(term, operands=moved(term.operands)) for term in post.formula.terms]),
        moved(post.formula.outputs),
        (Lookup((0,), tuple([Pick(given + n) for n in range(count)])),),
    )
    tables = TableAxes()
    formula, views = tables.aligned(formula, [x, *post.operands, *indices], places, operation.shape)
    return _plan_rows(Post(formula, tuple(views), post.outputs), tables, problem.settings)


def _ending_at(shape: Shape, rank: int) -> Coordinates:
    return tuple([(0,) if n == 1 else at for at, n in enumerate(shape, rank - len(shape))])


def _plan_indexing(problem: Problem[Indexing]) -> Plan:
    operation, outputs, tables = problem.operation, problem.post.outputs, TableAxes()
    if (count := len(operation.pre.outputs)) > 1:
        outputs = tuple([channel_of(outputs[0], channel) for channel in range(count)])
    shape = outputs[0].shape
    formula, views = tables.aligned(operation.pre, problem.inputs, operation.coordinates, shape)
    post = Post(formula, tuple(views), outputs)
    if not formula.lookups:
        return plan_map(post, problem.settings)
    return _plan_rows(post, tables, problem.settings)


def _plan_rows(post: Post, tables: TableAxes, settings: Settings) -> Plan:
    post = post.with_views(in_memory_order(post.views, len(post.operands)))
    if post.outputs[0].shape[-1] >= _FEWEST_ROWS:
        post = with_channels_last(post) or post
    *outer, columns = post.outputs[0].shape
    if outer and can_unroll(post) and outer[-1] >= _FEWEST_ROWS:
        post = unrolled(post)
        post = post.with_views(in_memory_order(post.views, len(post.operands)))
    elif outer and columns < _SHORTEST_ROW and outer[-1] >= _FEWEST_ROWS:
        last = len(outer)
        post = post.mapped(lambda view: view.transposed([*range(last - 1), last, last - 1]))
    formula = tables.with_methods(post.formula, post.operands, settings.target)
    plan = plan_loops(LoopNest(replace(post, formula=formula)), settings)
    return with_tables(plan, formula, tables)


def _plan_reduce(problem: Problem[IndexedReduce]) -> Plan:
    from lanewise.kernels.reduce.plan import plan_reduce  # few programs that gather need it

    operation, tables, shape = problem.operation, TableAxes(), problem.operation.full_shape
    pre, views = tables.aligned(operation.pre, problem.inputs, operation.coordinates, shape)
    leader = max(views, key=footprint)
    if footprint(leader) < leader.size * leader.dtype.itemsize:
        # The largest input sets the loops' order, so one stands for the gathered array.
        leader = replace(leader, strides=dense_strides(shape, leader.dtype.itemsize))
        pre, views = pre.with_unread_input(leader.dtype), [leader, *views]
    ordered = in_memory_order([leader, *views], 0)[1:]
    is_whole = len(operation.axes) == len(shape) and ordered[0].ndim == 1
    pre = tables.with_methods(pre, ordered, problem.target, is_whole=is_whole)
    reduction = replace(problem, operation=replace(operation, pre=pre), inputs=tuple(views))
    return with_tables(plan_reduce(reduction), pre, tables)  # type: ignore[arg-type]


def with_tables(plan: Plan, formula: Formula, tables: TableAxes) -> Plan:
    arguments = tables.arguments()
    steps = [replace(step, arguments={**step.arguments, **arguments}) for step in plan.steps]
    return Plan(steps, [*described(formula), *plan.notes])


IMPLEMENTATIONS = (Implementation("gather", _plan_take),)
INDEXING = (Implementation("indexing", _plan_indexing),)
REDUCE = (Implementation("indexed_reduce", _plan_reduce),)
