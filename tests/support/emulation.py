"""Lets any CPU target run on this host.

    with emulated_targets(), lw.options(target="avx512_bf16"):
        lw.matmul(a, b)

A target that the host lacks is planned, built and selected as always. Each instruction is then
replaced by its meaning, and the result compiled for the host. That tests all but the
instructions' LLVM spelling. Results of MULADD follow the host.
"""

from contextlib import contextmanager

import pytest

from lanewise.dispatch import cache
from lanewise.ir.opcodes import Op
from lanewise.isel.select import select_kernel
from lanewise.rewrite.driver import Rewriter
from lanewise.rewrite.pattern import node
from lanewise.rewrite.rule import Rule, RuleSet
from lanewise.runtime.cache import kernel_cache, machine_code
from lanewise.targets import host
from support.kernels import Built

_INLINE = Rule(
    "inline", node(Op.INSTRUCTION), lambda root, target: root.attr.meaning(*root.args), scalars=True
)


def portable_form(kernel, target):
    """The kernel as selected for `target`, with meanings for instructions; and the rules."""
    selected, rules = select_kernel(kernel, target)
    return selected.mapped(Rewriter(RuleSet([_INLINE], target))), rules


def _forget_plans_and_kernels():
    cache.clear()
    kernel_cache.clear_memory_cache()


@contextmanager
def emulated_targets():
    obtain, cached = kernel_cache._obtain, kernel_cache.cached_kernel

    def is_real(target):
        return target.is_gpu or host.has_features_of(target)

    def never_from_disk(spec, target):
        return (cached if is_real(target) else kernel_cache.compiled_kernel)(spec, target)

    def emulate(spec, target, code):
        if is_real(target):
            return obtain(spec, target, code)
        kernel, rules = portable_form(spec.build(target), target)
        code = machine_code.generate(Built(kernel), host.host_target())
        return code._replace(rules=rules)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel_cache, "_obtain", emulate)
        patch.setattr(kernel_cache, "cached_kernel", never_from_disk)
        patch.setattr(host, "emulates_all", True)
        _forget_plans_and_kernels()
        try:
            yield
        finally:
            _forget_plans_and_kernels()
