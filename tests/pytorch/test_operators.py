"""ATen's operators against eager, on PyTorch's own samples.

By default these are a seeded few that reach every operator. LANEWISE_TEST_ALL_SAMPLES=1 runs all,
in every type, which takes over an hour.
"""

import os
import random

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from lanewise.torch.operators.table import SPELLINGS  # noqa: E402
from support import opinfo  # noqa: E402
from support.aten_cases import extra_cases  # noqa: E402


def assert_agrees(cases, **options):
    tally = opinfo.Tally()
    tally.check(cases, **options)
    assert not tally.failures, tally.report()
    assert tally.counts["as eager"] > 0.9 * tally.counts.total()
    return tally


def test_every_operator_agrees_with_eager():
    tally = assert_agrees([*opinfo.covering(opinfo.op_infos()), *extra_cases()])
    draws = {name for name, spelling in SPELLINGS.items() if "key" in spelling.context}
    for_cuda = {name for name, spelling in SPELLINGS.items() if spelling.gives}  # see tests/gpu
    unreached = sorted(
        SPELLINGS.keys() - tally.applied.keys() - draws - for_cuda - {"aten::true_divide.Tensor"}
    )
    assert not unreached, " ".join(unreached)


@pytest.mark.filterwarnings("error::lanewise.PerformanceWarning")
def test_a_quotient_of_run_time_floats_agrees_with_eager():
    """Only for this does PyTorch write `true_divide`."""
    run, x = (
        torch.compile(lambda x, a: x * (1 / a), backend="lanewise", dynamic=True),
        torch.randn(5),
    )
    for a in (3.0, 0.7):
        torch.testing.assert_close(run(x, a), x / a)


@pytest.mark.parametrize("dtype", opinfo.TYPES[1:], ids=str)
def test_other_types_agree_with_eager(dtype):
    names = random.Random(str(dtype)).sample(list(opinfo.op_infos()), 48)
    assert_agrees(opinfo.chosen(names, [dtype], 1))


def test_run_time_sizes_agree_with_eager():
    names = random.Random(0).sample(list(opinfo.op_infos()), 48)
    assert_agrees(opinfo.chosen(names, [torch.float32], 1), is_dynamic=True)


if os.environ.get("LANEWISE_TEST_ALL_SAMPLES") == "1":

    @pytest.mark.parametrize("name", opinfo.op_infos())
    def test_all_samples_agree_with_eager(name):
        tally = opinfo.Tally()
        tally.check(opinfo.chosen([name], opinfo.TYPES, None))
        tally.check(opinfo.chosen([name], [torch.float32], None), is_dynamic=True)
        assert not tally.failures, tally.report()
