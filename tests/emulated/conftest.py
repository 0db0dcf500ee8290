import numpy as np
import pytest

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
