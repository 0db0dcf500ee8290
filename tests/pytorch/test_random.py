"""Random operators: their distributions, and that they follow PyTorch's seed."""

import pytest

from support.compiled_torch import assert_same, compiled, torch, traces  # noqa: F401

stats = pytest.importorskip("scipy.stats")
F, aten = torch.nn.functional, torch.ops.aten
pytestmark = [
    pytest.mark.usefixtures("traces"),
    pytest.mark.filterwarnings("error::lanewise.PerformanceWarning"),
]
SHAPE = 100, 200


def draw(x):
    uniform = [torch.rand(SHAPE), torch.rand_like(x), (x.clone().uniform_(2, 5) - 2) / 3]
    uniform += [torch.rand(SHAPE, generator=None, dtype=torch.float64)]
    normal = [torch.randn(SHAPE), torch.randn_like(x), (x.clone().normal_(1, 3) - 1) / 3]
    normal += [torch.randn(SHAPE, generator=None, dtype=torch.float64)]
    digits = [torch.randint(10, SHAPE), torch.randint(-3, 7, SHAPE) + 3]
    digits += [torch.randint_like(x, 10), torch.randint_like(x, 5, 15) - 5]
    coins = [torch.bernoulli(x + 0.3), x.clone().bernoulli_(0.3), F.dropout(x + 0.3, 0.7).round()]
    return uniform, normal, digits, coins, [torch.randperm(500)]


def test_each_operator_has_its_distribution_and_numbers_of_its_own():
    uniform, normal, digits, coins, (order,) = compiled(draw)(torch.zeros(SHAPE))
    for name, drawn in ("uniform", uniform), ("norm", normal):
        assert all(stats.kstest(x.flatten(), name).pvalue > 1e-4 for x in drawn)
    for x in digits:
        counts = x.long().flatten().bincount()
        assert len(counts) == 10 and stats.chisquare(counts).pvalue > 1e-4
    assert all(stats.binomtest(int(x.sum()), x.numel(), 0.3).pvalue > 1e-4 for x in coins)
    assert order.sort().values.tolist() == list(range(500)) != order.tolist()
    first = uniform[0]
    rows = [x.double().flatten() for x in (*uniform, *normal, *digits, *coins)]
    rows += [first.roll(1, axis).double().flatten() for axis in (0, 1)]
    assert (torch.stack(rows).corrcoef() - torch.eye(len(rows))).abs().max() < 0.04


def test_the_seed_repeats_a_run_and_each_call_differs():
    run, x = compiled(lambda x: F.dropout(x, 0.5)), torch.ones(SHAPE)
    run(x)
    torch.manual_seed(3)
    first, second = run(x), run(x)
    torch.manual_seed(3)
    assert torch.equal(run(x), first) and torch.equal(run(x), second)
    assert 0.45 < (first != second).float().mean() < 0.55


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropouts_gradient_has_the_same_mask(dtype):
    x = torch.ones(SHAPE, dtype=dtype, requires_grad=True)
    y = compiled(lambda x: F.dropout(x, 0.2))(x)
    y.backward(torch.ones_like(y))
    assert torch.equal(x.grad, y) and y.unique().tolist() == [0, 1.25]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_uniform_number_is_not_rounded_up_to_one(dtype):
    drawn = compiled(lambda x: torch.rand_like(x))(torch.empty(SHAPE, dtype=dtype))
    assert 0 <= drawn.min() < 0.01 and 0.99 < drawn.max() < 1


def test_a_generator_of_the_callers_own_gives_eagers_numbers():
    def noisy(x, generator):
        return x + torch.randn(SHAPE, generator=generator)

    x = torch.ones(SHAPE)
    ours, theirs = (f(x, torch.Generator().manual_seed(1)) for f in (compiled(noisy), noisy))
    assert_same(ours, theirs)
