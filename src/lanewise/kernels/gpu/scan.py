"""Running sums and products: each thread scans a short run, and its team joins the runs.

Whatever comes before a stretch is combined with that stretch's own results, at each level, and is
the very value on which the stretch before it ends. So a running sum of positive terms never falls.
"""

from __future__ import annotations

from itertools import accumulate
from operator import add, mul

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import Type
from lanewise.kernels.gpu.teams import Team, TeamShape, lanes_in
from lanewise.kernels.operands import Operand, unravel
from lanewise.targets.target import Target


@dataclass(frozen=True)
class GpuScanSpec:
    """The arrays are [*kept, line]. A work-group takes `share` elements of some lines.

    If it `keeps_last`, y has an element for each such part. If it `follows` other parts, `totals`
    holds those elements as [line, part].
    """

    function: str
    x: Operand
    y: Operand
    kept_rank: int
    team: TeamShape
    run: int
    lanes: int
    keeps_last: bool
    follows: bool
    follows_zero: bool
    counter: Type

    @property
    def threads(self) -> int:
        return self.team.threads

    def build(self, target: Target) -> Kernel:
        b, type, lanes = GpuBuilder("scan"), self.x.type, self.lanes
        team, operator = Team(b, self.team, target), add if self.function == "add" else mul
        neutral = const(type, -0.0 if self.function == "add" else 1)

        def combine(earlier: Expr, later: Expr) -> Expr:
            return b.let(operator(earlier, later))

        lines, length, share, parts = (
            b.integer(n, self.counter) for n in ("lines", "length", "share", "parts")
        )
        block, part = unravel(b, ops.cast(b.group(), self.counter), [parts])
        line = b.let(block * self.team.teams + ops.cast(team.index, self.counter))
        inside = b.let(ops.minimum(line, lines - 1))
        sizes = [b.integer(f"kept{axis}", self.counter) for axis in range(1, self.kept_rank)]
        place = list(map(wide, unravel(b, inside, sizes)))
        x = self.x.declare(b, "x", self.kept_rank + 1).at(place)
        y = self.y.declare(b, "y", self.kept_rank + 1).at(place)
        before = neutral
        if self.follows:
            totals = b.let(b.pointer("totals") + wide(inside) * wide(parts) * type.bytes)
            with b.loop(part, carry=[neutral]) as loop:
                total = b.load(type, totals + wide(loop.counter) * type.bytes)
                loop.next = [combine(loop.carried[0], total)]
            (before,) = loop.results

        start, step = b.let(part * share), self.team.size * self.run
        stop = b.let(start + ops.minimum(share, length - start))
        own = b.let(ops.cast(team.member * self.run, self.counter))
        first = const(type, 0) if self.follows_zero else neutral
        with b.loop(stop, start=start, step=step, carry=[first], never_empty=True) as loop:
            positions = [loop.counter + own + i for i in range(0, self.run, lanes)]
            loaded = [
                x.moved(-1, wide(ops.minimum(at, stop - lanes))).load(lanes) for at in positions
            ]
            pairs = zip(positions, loaded, strict=True)
            terms = [
                ops.select(at < stop, x, neutral) for at, each in pairs for x in lanes_in(each)
            ]
            run, total = team.scan(operator, neutral, list(accumulate(terms, combine)))
            team.end_round()
            if not self.keeps_last:
                for at, i in zip(positions, range(0, self.run, lanes), strict=True):
                    results = operator(loop.carried[0], ops.concat(run[i : i + lanes]))
                    with b.when((at < stop) & (line < lines)):
                        y.moved(-1, wide(at)).store(
                            operator(before, results) if self.follows else results
                        )
            loop.next = [combine(loop.carried[0], total)]
        if self.keeps_last:
            with b.when((line < lines) & ops.eq(team.member, 0)):
                y.moved(-1, wide(part)).store(loop.results[0])
        return b.finish()
