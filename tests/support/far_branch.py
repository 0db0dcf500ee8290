"""A kernel with a branch across more code than AArch64's conditional branches reach.

As a program, it runs that kernel from the pickled machine code that its argument names.
"""

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import const
from lanewise.ir.types import U64
from lanewise.runtime.cache import kernel_cache
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.native.executable import run_steps
from lanewise.runtime.steps import Step
from lanewise.targets.table import target_named

BLOCKS, STORES = 1700, 32  # a store of such a constant takes five instructions
WORDS = np.random.default_rng(0).integers(1, 1 << 64, (BLOCKS, STORES), np.uint64)
TABLE = np.arange(100, 116, dtype=np.uint64)


@dataclass(frozen=True)
class FarBranch:
    def build(self, target):
        b = Builder("far_branch")
        out, limit = b.pointer("out"), b.integer("limit")
        with b.when(limit > 0):
            for block, words in enumerate(WORDS.tolist()):
                with b.when(ops.eq(limit, block + 1)):
                    for place, word in enumerate(words):
                        b.store(out + 16 * place, const(U64, word))
        b.store(out + 8, b.load(U64, ops.table(TABLE.tobytes()) + limit % 16 * 8))
        return b.finish()


if __name__ == "__main__":
    code = pickle.loads(Path(sys.argv[1]).read_bytes())
    kernel_cache._obtain = lambda spec, target, given: code
    for limit in (0, 1, BLOCKS):
        out = np.zeros(2 * STORES, np.uint64)
        view = View(Argument(0), 0, out.shape, out.strides, out.dtype)
        run_steps(
            [Step(FarBranch(), {"out": view, "limit": limit}, 1)], target_named("neon"), [out]
        )
        np.testing.assert_array_equal(out[::2], WORDS[limit - 1] if limit else 0)
        assert out[1] == TABLE[limit % 16]
    print("right both ways")
