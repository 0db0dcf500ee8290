import numpy as np
import pytest

import lanewise as lw
from support.float_programs import assert_same_bits, random_program


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_programs_give_numpys_bits(gpu):
    for seed in gpu.trials(6):
        program, arguments = random_program(seed)
        with lw.options(strict_floats=True):
            assert_same_bits(lw.jit(program)(*arguments), program(*arguments))


def test_equal_products_cancel_by_default(gpu):
    a = np.float32([0.1, 0.3])
    assert not lw.jit(lambda a, b: np.sqrt(a * a - b * b))(a, a.copy()).any()
