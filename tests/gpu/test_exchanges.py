"""The interpreter's exchanges, which stand in for a warp's shuffles."""

import numpy as np
import pytest

from lanewise.ir import ops
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.gpu.interpreter import run_groups
from lanewise.ir.interpreter import Memory, MemoryFault
from lanewise.ir.types import I64


def exchanged(distance, reaching):
    b, memory, out = GpuBuilder("exchange"), Memory(), np.zeros(64, np.int64)
    thread = b.thread()
    with b.when(thread < reaching):
        value = b.exchange(ops.cast(thread, I64) * (2**32 + 1), distance)
        b.store(b.pointer("out") + wide(thread) * 8, value)
    run_groups(b.finish(), memory, [memory.map(out)], 1, (64, 1, 1))
    return out


def test_both_halves_of_a_wide_value_travel():
    np.testing.assert_array_equal(exchanged(4, 64), (np.arange(64) ^ 4) * (2**32 + 1))


@pytest.mark.parametrize(
    ("distance", "reaching", "fault"),
    [(32, 64, "outside a whole warp"), (1, 40, "not all threads")],
)
def test_what_a_warp_cannot_do_is_a_fault(distance, reaching, fault):
    with pytest.raises(MemoryFault, match=fault):
        exchanged(distance, reaching)
