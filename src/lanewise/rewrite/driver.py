"""Applies rules until none fires, without recursion."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.base.errors import CompileError
from lanewise.ir.expr import Expr
from lanewise.rewrite.pattern import Bindings
from lanewise.rewrite.rule import Rule, RuleSet

_MAX_REWRITES = 1_000_000  # far above any kernel's; only rules that never settle get here


class Rewriter:
    """A function from an expression to its normal form. Shared nodes are rewritten once.

    Bottom-up, rules see operands that are already in normal form, which suits simplification.
    `top_down`, they see the operands as written, so the largest pattern wins, as selection needs.
    """

    def __init__(self, rules: RuleSet, top_down: bool = False) -> None:
        self.fired: dict[Rule, int] = {}  # how often, in the order of their first firing
        self._rules, self._top_down = rules, top_down
        self._done: dict[Expr, Expr] = {}
        self._rewrites = 0

    def __call__(self, root: Expr) -> Expr:
        done = self._done
        if not root.args:
            return root
        if root not in done:
            self._normalise(root)
        return done[root]

    def results(self) -> Iterable[Expr]:
        """Every node of every result so far."""
        return self._done.values()

    def _normalise(self, root: Expr) -> None:
        done, top_down = self._done, self._top_down
        # The nodes in progress. Each waits for its replacement, or (None) for its operands.
        waiting: dict[Expr, Expr | None] = {}
        stack = [(root, False)]
        while stack:
            node, resumed = stack.pop()
            if not resumed:
                if node in done:
                    continue
                if node in waiting:
                    raise CompileError(f"rules rewrite {node} in a circle: {list(self.fired)}")
                replacement = waiting[node] = self._apply(node) if top_down else None
                stack.append((node, True))
                for needed in node.args if replacement is None else (replacement,):
                    if not needed.args:
                        done[needed] = needed
                    elif needed not in done:
                        stack.append((needed, False))
            elif (replacement := waiting.pop(node)) is not None:
                done[node] = done[replacement]
            else:
                rebuilt = node.with_args(tuple([done[arg] for arg in node.args]))
                replacement = None if top_down else done.get(rebuilt)
                if replacement is None and not top_down:
                    replacement = self._apply(rebuilt)
                if replacement is None:
                    done[node] = done[rebuilt] = rebuilt
                else:
                    waiting[node] = replacement
                    stack += [(node, True), (replacement, False)]

    def _apply(self, node: Expr) -> Expr | None:
        for rule in self._rules[node.op, node.type]:
            bindings: Bindings = {}
            if not rule.pattern.match(node, bindings):
                continue
            result = rule.build(node, self._rules.target, **bindings)
            if result is None or result is node:
                continue
            if result.type is not node.type:
                raise CompileError(f"{rule} turned a {node.type} into a {result.type}")
            self.fired[rule] = self.fired.get(rule, 0) + 1
            self._rewrites += 1
            if self._rewrites > _MAX_REWRITES:
                raise CompileError(f"rewriting does not end; the last rule was {rule}")
            return result
        return None
