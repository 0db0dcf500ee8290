"""Binary searches in a sorted vector, one for each thread."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.base.frozen import dataclass
from lanewise.graph.selection import Interpolate, Search
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F64, I64, U32, stored_type
from lanewise.kernels.gpu.items import Items, ItemSpec, named_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem
from lanewise.kernels.search.kernel import SearchSpec, on_line
from lanewise.targets.target import Target


def bisected(b: GpuBuilder, low: Expr, high: Expr, precedes: Callable[[Expr], Expr]) -> Expr:
    """The first position from `low` to `high` where `precedes` fails. It is not asked at `high`.

    The parameter `halvings` is the bit length of the longest range.
    """
    with b.loop(b.integer("halvings", U32), carry=[b.let(low), b.let(high)]) as loop:
        first, end = loop.carried

        def halve() -> list[Expr]:
            middle = b.let(first + (end - first >> 1))
            is_later = b.let(precedes(middle))
            return [ops.select(is_later, middle + 1, first), ops.select(is_later, end, middle)]

        loop.next = b.branch(first < end, halve, lambda: [first, end])
    return loop.results[0]


@dataclass(frozen=True)
class GpuSearchSpec(ItemSpec):
    search: SearchSpec

    def build(self, target: Target) -> Kernel:
        b, search, counter = GpuBuilder("search"), self.search, self.grid.counter

        def at(name: str, position: Expr) -> Expr:
            return b.pointer(name) + wide(position) * b.integer(f"{name}_stride0")

        def pair(name: str, position: Expr) -> list[Expr]:
            return [b.load(F64, at(name, position + step)) for step in (0, 1)]

        with self.grid.place(b) as (item,):
            bits = b.load(search.bits, at("values", item))
            key, zero = b.let(search.key(bits)), const(counter, 0)
            found = bisected(
                b,
                zero,
                b.integer("length", counter),
                lambda position: search.precedes(b.load(search.bits, at("table", position)), key),
            )
            result = ops.cast(found, I64)
            if search.interpolates:
                points = pair("knots", found), pair("heights", found), pair("ends", zero)
                result = on_line(ops.bitcast(bits, F64), *points)
            b.store(at("results", item), result)
        return b.finish()


def _plan(problem: Problem[Search | Interpolate]) -> Plan:
    (table, values, *others), (results,) = problem.inputs, problem.post.outputs
    element = stored_type(table.dtype)
    views = {"table": table, "values": values, "results": results}
    if isinstance(problem.operation, Search):
        search = SearchSpec(element, problem.operation.counts_equal)
    else:  # the interval of a value is its place among the inner knots
        search = SearchSpec(element, counts_equal=True, interpolates=True)
        views |= {"table": table.sliced(0, 1, table.size - 2), "knots": table}
        views |= {"heights": others[0], "ends": others[1]}
    length, items = views["table"].size, Items.of(results.shape, reach=table.size)
    arguments = named_arguments(views)
    arguments |= {"length": length, "halvings": length.bit_length()}
    return items.plan(GpuSearchSpec(items.grid, search), arguments, f"among {table.size}")


IMPLEMENTATIONS = (Implementation("bisection", _plan),)
