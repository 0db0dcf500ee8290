import numpy as np
import pytest

from lanewise.kernels.conv import by_taps_plan
from support.bochs import running_in_bochs


@pytest.fixture(scope="module")
def bochs():
    with running_in_bochs() as kernels:
        yield kernels


@pytest.fixture
def ran(bochs):
    """The kernels that this test has run in Bochs. There must be some by its end."""
    bochs.clear()
    with np.errstate(all="ignore"):
        yield bochs
    assert bochs, "nothing ran in Bochs"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def settle_by_taps(monkeypatch):
    """Chooses between `by_taps` and `direct`, so that tuning the cost model changes no test."""

    def settle(implementation):
        gain = 2.0 if implementation == "by_taps" else 0.5
        monkeypatch.setattr(by_taps_plan, "gain_by_taps", lambda conv: gain)

    return settle
