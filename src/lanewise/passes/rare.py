"""Selects whose first choice is costly and seldom taken become branches that usually skip it."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import ops
from lanewise.ir import statements as st
from lanewise.ir.expr import Expr, post_order, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import U8

_RARE = "rare"


def select_rarely(condition: Expr, rare: Expr, common: Expr) -> Expr:
    """To other passes a SELECT. `rare` is computed only for a vector in which a lane takes it."""
    return Expr(Op.SELECT, common.type, (condition, rare, common), _RARE)


def branch_on_rare(kernel: st.Kernel) -> st.Kernel:
    brancher = _Brancher()
    body = brancher.block(kernel.body, {})
    return replace(kernel, body=body) if brancher.branches else kernel


class _Brancher:
    def __init__(self) -> None:
        self.branches = 0

    def block(self, block: st.Block, outer: dict[Expr, Expr]) -> st.Block:
        known, written = dict(outer), list[st.Statement]()

        def rewrite(root: Expr) -> Expr:
            for node in post_order([root], known):
                new = node.with_args(tuple([known[arg] for arg in node.args]))
                is_rare = node.op is Op.SELECT and node.attr == _RARE
                known[node] = self._branch(new, written) if is_rare else new
            return known[root]

        for statement in block.statements:
            written.append(statement.mapped(rewrite, lambda inner: self.block(inner, known)))
        yields = tuple(map(rewrite, block.yields))
        return st.Block(tuple(written), yields)

    def _branch(self, select: Expr, written: list[st.Statement]) -> Expr:
        self.branches += 1
        condition, rare, common = select.args
        usual, result = (var(f"{name}.{self.branches}", select.type) for name in ("usual", "rare"))
        mixed = st.Block((), (ops.select(condition, rare, usual),))
        written.append(st.Let(usual, common))
        written.append(st.If(_any(condition), mixed, st.Block((), (usual,)), (result,)))
        return result


def _any(mask: Expr) -> Expr:
    lanes = mask.type.lanes
    return mask if lanes == 1 else ops.ne(ops.bitcast(mask, U8.with_bits(lanes)), 0)
