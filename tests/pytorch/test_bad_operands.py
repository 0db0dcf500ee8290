"""What eager refuses while it runs is refused, and what an operator declines runs in PyTorch."""

import pytest

import lanewise as lw
from support.compiled_torch import assert_same, compiled, torch, traces  # noqa: F401

F, aten = torch.nn.functional, torch.ops.aten
pytestmark = pytest.mark.usefixtures("traces")

FROM_START = {
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(0, i[:, None]),
    "scatter": lambda x, i: x.scatter(0, i[:, None], 1.0),
    "scatter_add": lambda x, i: x.scatter_add(0, i[:, None], x),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i),
}
FROM_EITHER_END = {
    "index": lambda x, i: x[i],
    "two indices": lambda x, i: x[i * 0, i],
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "index_fill": lambda x, i: x.index_fill(1, i, 2.0),
}


@pytest.mark.filterwarnings("error::lanewise.PerformanceWarning")
@pytest.mark.parametrize("name", [*FROM_START, *FROM_EITHER_END])
def test_an_index_out_of_range_raises(name):
    function, x = (FROM_START | FROM_EITHER_END)[name], torch.randn(4, 4)
    run, lowest = compiled(function), 0 if name in FROM_START else -4
    for index in (4, lowest - 1, 1 << 32):
        with pytest.raises(IndexError, match=f" {index},|negative"):
            run(x, torch.tensor([1, index]))
    assert_same(run(x, torch.tensor([3, lowest])), function(x, torch.tensor([3, lowest])))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda n: 6 // n, "divided by 0"),
        (lambda n: (n + 1) % n, "divided by 0"),
        (lambda n: torch.bernoulli(n.float()), "probability"),
        (lambda n: n.masked_scatter(n >= 0, n[:2]), "too short"),
        (lambda n: (aten._assert_async.msg(n.all(), "my message"), n + 1)[1], "my message"),
    ],
)
def test_a_wrong_value_raises(function, cause):
    with pytest.raises(ValueError, match=cause):
        compiled(function)(torch.tensor([2, 0, 1]))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: F.avg_pool2d(x, 2, ceil_mode=True, divisor_override=3), "avg_pool2d"),
        (lambda x: F.adaptive_max_pool2d(x, 3), "adaptive_max_pool2d"),
        (lambda x: (x + 1)[0].as_strided([5, 5], [6, 1]) * 2, None),
        (lambda x: torch.searchsorted(x.cumsum(-1).exp().cumsum(-1), x), "searchsorted"),
        (lambda x: (x * 1j).abs(), "mul"),
    ],
)
def test_declined_arguments_run_in_pytorch(function, name, recwarn):
    x = torch.randn(2, 5, 5)
    assert_same(compiled(function)(x), function(x))
    said = [str(each.message) for each in recwarn if each.category is lw.PerformanceWarning]
    assert name is None or f"aten.{name}" in said[0]
