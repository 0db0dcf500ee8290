"""LANEWISE_VERBOSE, and the columns that describe a problem."""

import numpy as np
import pytest

from lanewise.base import verbose
from lanewise.dispatch.log.describe import describe
from lanewise.graph.convolution import Conv, Layer
from lanewise.graph.formula import Formula, Term
from lanewise.graph.geometry import window_axes
from lanewise.graph.records import Matmul
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Problem, Settings
from lanewise.runtime.memory.views import View
from lanewise.targets.table import target_named
from support.command import bench, python

F32 = np.dtype(np.float32)
SETTINGS = Settings(target_named("generic"), threads=1)
PROGRAM = """
import numpy as np
import lanewise as lw

def ones(*shape):
    return np.ones(shape, np.float32)

a, b = ones(2, 1, 4, 6), ones(3, 6, 5)
for _ in range(2):
    lw.matmul(a, b)
lw.matmul(ones(4, 1, 4, 6), b)
lw.conv(ones(1, 9, 8, 4), ones(3, 2, 2, 6), groups=2, stride=(2, 1), padding=((1, 0), 2))
lw.tanh(ones(2, 3))
lw.softmax(ones(2, 3))
lw.layer_norm(ones(2, 3))
lw.max_pool(ones(1, 9, 8, 4), 3, padding=1)
"""


def view(*shape, order=None):
    return View.temporary(shape, F32, order)


def test_words_of_the_variable():
    assert verbose.parse_events("2") == {"profile_create", "profile_exec"}
    assert verbose.parse_events("dispatch, 1") == {"dispatch", "profile_exec"}
    assert not verbose.parse_events("")
    with pytest.warns(RuntimeWarning, match="'loud' is ignored"):
        assert not verbose.parse_events("loud")


def test_a_matmul_with_a_chain_of_post_ops():
    shape = (3, 4, 5)
    inputs = view(3, 4, 6, order=(0, 2, 1)), view(6, 5).broadcast_to((3, 6, 5))
    slope = Term("literal", (), F32, np.float32(0.5).tobytes())
    formula = Formula(
        (F32, F32), (Term("add", (1, 0), F32), slope, Term("relu", (2, 3), F32)), (4,)
    )
    post = Post(formula, (view(5).broadcast_to(shape),), (view(*shape),))
    assert describe(Problem(Matmul(shape, F32, 6), inputs, post, SETTINGS)) == (
        "matmul",
        "undef",
        "src:f32::blocked:acb::f0 wei:f32::blocked:abc::f0 dst:f32::blocked:abc::f0",
        "attr-post-ops:binary_add:f32:4+eltwise_relu:0.5",
        "",
        "3x4x6:1x6x5",
    )


def test_a_convolution_with_a_function_that_onednn_lacks():
    layer = Layer(2, 4, 6, 2, window_axes((9, 8), (3, 2), (2, 1), ((1, 0), 2), (1, 3)))
    formula = Formula((F32,), (Term("sin", (0,), F32), Term("multiply", (0, 1), F32)), (2,))
    post = Post(formula, (), (view(*layer.y_shape),))
    inputs = view(*layer.x_shape), view(*layer.w_shape)
    columns = describe(Problem(Conv(layer.y_shape, F32, layer), inputs, post, SETTINGS))
    assert columns.tensors.startswith("src:f32::blocked:acdb::f0 wei:f32::blocked:cdba::f0")
    assert columns.auxiliary == "alg:convolution_auto fused:sin+multiply"
    assert columns.problem == "g2mb2_ic4oc6_ih9oh4kh3sh2dh0ph1_iw8ow9kw2sw1dw2pw2"


def test_the_log_has_a_line_per_event_and_its_problems_can_be_pasted():
    run = python("-c", PROGRAM, LANEWISE_VERBOSE="all", LANEWISE_CACHE_DIR="off")
    assert run.code == 0, run.err
    rows = [line.split(",") for line in run.out.splitlines()[2:]]
    assert all(
        len(row) == 13 and row[:3] == ["lanewise_verbose", "v1", "primitive"] for row in rows
    )
    assert any(row[3] == "create:dispatch" for row in rows)
    timed = [row for row in rows if row[3] != "create:dispatch"]
    assert all(float(row[12]) > 0 for row in timed)
    matmul_events = [row[3] for row in timed if row[5] == "matmul"]
    assert matmul_events == ["create:cache_miss", "exec", "exec", "create:cache_hit", "exec"]
    drivers = {"matmul": "matmul", "convolution": "conv", "eltwise": "eltwise"}
    drivers |= {"softmax": "softmax", "layer_normalization": "lnorm", "pooling": "pool"}
    problems = {row[5]: row[11] for row in timed if row[3] == "exec"}
    assert problems.keys() == drivers.keys()
    for kind, problem in problems.items():
        assert bench(f"--{drivers[kind]} {problem}").statuses == ["PASSED"]


def test_when_off_nothing_is_printed_or_described():
    check = "import sys; assert 'lanewise.dispatch.log.describe' not in sys.modules"
    assert python("-c", PROGRAM + check, LANEWISE_VERBOSE="") == (0, "", "")
