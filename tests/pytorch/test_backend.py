"""What `torch.compile(backend="lanewise")` promises around the operators."""

import copy
import gc
import math
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.targets.host import host_target
from support.compiled_torch import assert_same, compiled, torch, traces  # noqa: F401
from support.processes import run_python

nn, F = torch.nn, torch.nn.functional
pytestmark = [
    pytest.mark.usefixtures("traces"),
    pytest.mark.filterwarnings("error::lanewise.PerformanceWarning"),
]


@pytest.fixture
def made(request):
    return request.getfixturevalue("traces")


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 8))


def cnn():
    layers = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Conv2d(16, 8, 3))


def gradients(run, model, *inputs):
    result = run(*inputs)
    return result, torch.autograd.grad(result.sin().sum(), list(model.parameters()))


@torch.library.custom_op("lanewise_tests::flat_twice", mutates_args=())
def flat_twice(x: torch.Tensor) -> torch.Tensor:
    return (x.view(-1) * 2).view(x.shape)  # needs the strides that it was traced with


flat_twice.register_fake(lambda x: x.new_empty(x.shape))
flat_twice.register_autograd(lambda context, g: flat_twice(g.contiguous()))


@pytest.mark.parametrize(("make", "shape"), [(mlp, (5, 16)), (cnn, (4, 3, 12, 12))])
def test_each_pass_is_one_native_call(make, shape, made):
    model, x = make(), torch.randn(shape)
    twin = copy.deepcopy(model)
    fast = compiled(model)
    for _ in range(2):
        assert_same(gradients(fast, model, x), gradients(twin, twin, x))
    assert_same(list(model.buffers()) or x, list(twin.buffers()) or x)
    with torch.inference_mode():
        assert_same(fast.eval()(x), twin.eval()(x))
    assert len(made) == 3


def test_results_have_eagers_strides_and_aliases():
    def function(x, w):
        y, z = x + 1, F.conv2d(x, w)
        return x.mT, y, y[1], y.permute(1, 0, 2, 3), z, (z * 2)[..., ::2], x.sum().expand(3), x * 1

    w, fast = torch.randn(4, 3, 1, 1), compiled(function)
    for layout in torch.contiguous_format, torch.channels_last:
        x = torch.randn(2, 3, 4, 6).contiguous(memory_format=layout)
        ours, theirs = fast(x, w), function(x, w)
        assert_same(ours, theirs)
        for results in ours, theirs:
            results[1].zero_()
        x.add_(1)
        assert_same(ours, theirs)
        assert ours[-1].resize_(1000).shape == (1000,)


def test_writes_reach_the_arguments(made):
    def function(cache, at, new, total, other):
        before = cache.sum()
        cache[:, at] = new
        total.add_(cache.sum(0))
        other[1:].mul_(other[0].clone())
        return before, total

    ours = torch.randn(2, 9, 4), torch.tensor([3, 5]), torch.randn(2, 2, 4), torch.zeros(9, 4)
    ours += (torch.randn(3, 8)[:, ::2],)
    theirs, fast = copy.deepcopy(ours), compiled(function)
    for _ in range(2):
        results = fast(*ours)
        assert_same((results, ours), (function(*theirs), theirs))
    assert results[1] is ours[3] and ours[0]._version > 0 and len(made) == 1


def test_arguments_may_overlap():
    warnings.simplefilter("ignore", lw.PerformanceWarning)

    def function(a, b):
        a.add_(1)
        return a[:4] * b[:4]

    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    assert_same(
        (compiled(function)(ours[:6], ours[2:]), ours), (function(theirs[:6], theirs[2:]), theirs)
    )


def test_arguments_may_begin_to_overlap_after_the_capture():
    def function(out, x):
        out.copy_(x.flip(0) + 1)

    fast, ours, theirs = compiled(function), torch.arange(2000.0), torch.arange(2000.0)
    for start in 1000, 0, 10:
        for run, both in (fast, ours), (function, theirs):
            run(both[:1000].detach(), both[start : start + 1000].detach())
        assert_same(ours, theirs)


def test_a_view_that_pytorch_takes_is_read_before_its_base_is_written():
    def function(x):
        x.copy_(torch.view_as_real(torch.view_as_complex(x)).flip(0) + 1)
        return x

    x = torch.randn(1000, 2)
    assert_same(compiled(function)(x.clone()), function(x))


def test_integers_of_any_size():
    fast, x = compiled(lambda x, n: x * n + n, dynamic=True), torch.arange(3)
    for n in 5, 2**40 + 1, 2**62 + 5, 6364136223846793005, -7:
        assert torch.equal(fast(x, n), x * n + n)


def test_a_later_backward_pass_may_retain_its_graph():
    model, x = mlp(), torch.randn(5, 16)
    twin = copy.deepcopy(model)
    for run in compiled(model), twin:
        run(x).sum().backward()
        loss = run(x).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert_same(*[[p.grad for p in each.parameters()] for each in (model, twin)])


def test_dynamic_shapes_are_run_time_sizes(made):
    def function(x, n):
        rows = model(x).reshape(-1, 8) / math.sqrt(x.shape[1])
        return torch.cat([rows, rows[1:] * n]) + torch.arange(2 * len(rows) - 1)[:, None] / n

    model = mlp()
    fast = compiled(function, dynamic=True)
    for batch, length, n in (3, 5, 7), (4, 9, 2), (2, 33, 11), (7, 2, 40), (5, 6, 3), (9, 20, 8):
        x = torch.randn(batch, length, 16)
        assert_same(gradients(fast, model, x, n), gradients(function, model, x, n))
    assert len(made) == 2


def test_a_network_trains_on_images_of_any_size(made):
    model = cnn()
    twin, fast = copy.deepcopy(model), compiled(model, dynamic=True)
    for shape in (2, 3, 12, 14), (5, 3, 18, 10), (4, 3, 11, 21):
        x = torch.randn(shape)
        assert_same(gradients(fast, model, x), gradients(twin, twin, x))
    assert len(made) <= 3  # an odd size leaves a row that no window reads


def test_small_and_empty_sizes_and_changing_numbers():
    def function(x, count, factor):
        return (x * factor + count).sum(1)

    fast = compiled(function, dynamic=True)
    for rows, count, factor in (3, 5, 0.5), (4, 1, 1.5), (1, -2, 2.5), (0, 0, 3.5), (6, 7, 4.5):
        x = torch.randn(rows, 9)
        assert_same(fast(x, count, factor), function(x, count, factor))


@pytest.mark.parametrize("dynamic", [False, True])
def test_pytorch_runs_what_we_lack(dynamic, made):
    def function(x):
        y = model(x)
        spectrum = torch.fft.rfft(y).abs().sum(-1, keepdim=True)
        return flat_twice(y.relu()).tanh() * spectrum

    model, x = cnn(), torch.randn(2, 3, 12, 14)
    with pytest.warns(lw.PerformanceWarning) as caught:
        assert_same(
            gradients(compiled(function, dynamic=dynamic), model, x), gradients(function, model, x)
        )
    text = " ".join(str(each.message) for each in caught)
    assert text.count("flat_twice") == text.count("_fft_r2c") == 1 and "convolution" not in text
    assert len(made) == 3 + 4


def test_an_operator_whose_trace_fails_is_left_to_pytorch(monkeypatch):
    from lanewise.torch.operators.table import SPELLINGS, AtenSpelling

    def refuse(*arguments):
        raise lw.UnsupportedError("not today")

    monkeypatch.setitem(SPELLINGS, "aten::gelu", AtenSpelling(refuse))
    model, x = mlp(), torch.randn(3, 5, 16)
    with pytest.warns(lw.PerformanceWarning, match=r"leaves aten.gelu.default to .*: not today"):
        assert_same(gradients(compiled(model, dynamic=True), model, x), gradients(model, model, x))


def test_sizes_and_branches_that_depend_on_data():
    warnings.simplefilter("ignore", lw.PerformanceWarning)

    def function(x):
        kept = x[x > 0].exp()
        y = x * kept.sum().item() + kept.numel()
        return torch.cond(y.sum() > 0, torch.sin, torch.cos, (y / 50,)) * 2, kept

    fast = compiled(function, fullgraph=True)
    for x in torch.randn(9), torch.randn(9), -torch.ones(9):
        assert_same(fast(x), function(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    model, x = mlp(), torch.randn(5, 16)
    results = [torch.autocast("cpu", dtype)(run) for run in (compiled(model), model)]
    assert_same(*[gradients(run, model, x) for run in results], tolerance=0.03)


def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask():
    fast, x = compiled(lambda x: F.dropout(x, 0.25)), torch.ones(100, 100, requires_grad=True)
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    assert torch.equal(fast(x), first) and not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.02
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_checkpointing_and_hooks_on_saved_tensors():
    model, x = cnn().eval(), torch.randn(2, 3, 12, 12)
    expected = gradients(model, model, x)
    again = compiled(lambda x: torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False))
    assert_same(gradients(again, model, x), expected)
    fast = compiled(model)
    assert_same(gradients(fast, model, x), expected)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda x: x):
        assert_same(gradients(fast, model, x), expected)


def test_gradients_whose_memory_does_not_hold_their_values():
    x, fast = torch.randn(6, requires_grad=True), compiled(lambda x: x.sin())
    for g in torch._neg_view(torch.ones(6)), torch._efficientzerotensor(6):
        assert_same(torch.autograd.grad(fast(x), x, g), (x.cos() * g + torch.zeros(6),))


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(("kind", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.9})])
def test_a_compiled_optimizer_step(kind, options, foreach, made):
    models = [model := mlp(), copy.deepcopy(model)]
    make = getattr(torch.optim, kind)
    optimizers = [make(each.parameters(), 0.01, foreach=foreach, **options) for each in models]
    steps = compiled(lambda: optimizers[0].step()), optimizers[1].step
    for _ in range(4):
        for pair in zip(*[each.parameters() for each in models], strict=True):
            pair[0].grad = torch.randn_like(pair[0])
            pair[1].grad = pair[0].grad.clone()
        for step in steps:
            step()
    assert_same(*[list(each.parameters()) for each in models])
    assert 1 <= len(made) <= 2


@torch.no_grad()
def test_parameters_are_read_afresh_unless_frozen():
    model, x = cnn().eval(), torch.randn(2, 3, 12, 12)
    plain, frozen, before = compiled(model), compiled(model, {"freeze": True}), model(x)
    assert_same((plain(x), frozen(x)), (before, before))
    model[0].weight.data.mul_(2)
    assert_same((plain(x), frozen(x)), (model(x), before))
    torch.compiler.reset()
    assert_same(frozen(x), model(x))


@torch.no_grad()
def test_parameters_whose_layout_changes_are_never_misread():
    model, x = cnn().eval(), torch.randn(2, 3, 12, 12)
    fast, expected = compiled(model), model(x)
    for layout in torch.contiguous_format, torch.channels_last, torch.contiguous_format:
        model.to(memory_format=layout)
        torch.testing.assert_close(fast(x), expected)
    model[0].weight.data = model[0].weight.data.half()
    with pytest.raises(Exception, match=r"float16|Half"):
        fast(x)


@torch.no_grad()
def test_frozen_modules_that_share_a_graph_keep_their_own_weights():
    from lanewise.torch.frozen import constant_of

    x, others, alive = torch.randn(5, 16), [mlp(), mlp()], []
    for _ in range(3):
        for model in *others, mlp():
            assert_same(compiled(model, {"freeze": True})(x), model(x))
        alive.append(weakref.ref(constant_of(model[0].weight).view.buffer))
        del model
        gc.collect()
    assert [each() for each in alive[1:]] == [None, None]  # Dynamo may keep the first


@torch.no_grad()
def test_freezing_leaves_state_alone():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(3))

        def forward(self, x):
            return self.count.add_(1) + x

    fast, cache = compiled(Counter(), {"freeze": True}), torch.zeros(3)
    torch._dynamo.mark_static_address(cache)
    for step in range(1, 4):
        assert fast(cache.add_(10)).tolist() == [11 * step] * 3


def test_it_follows_pytorchs_settings_unless_told_otherwise(made):
    def function(x):
        return x @ x

    x, threads = torch.randn(8, 8), torch.get_num_threads()
    try:
        torch.set_num_threads(3), torch.set_float32_matmul_precision("medium")
        compiled(function)(x)
        torch.set_num_threads(1), torch.set_float32_matmul_precision("high")
        compiled(function)(x)
        compiled(function, {"threads": 2, "precision": "highest"})(x)
        with lw.options(threads=251, precision="low"):
            compiled(function)(x)
    finally:
        torch.set_num_threads(threads), torch.set_float32_matmul_precision("highest")
    expected = [(3, "medium"), (1, "high"), (2, "highest"), (251, "low")]
    assert [(each.threads, each.precision) for each in made] == expected


def test_wrong_options_and_indices_are_named():
    wrong = [
        ({"options": {"frozen": True}}, "frozen is no option"),
        ({"options": {"precision": "best"}}, "precision is 'best'"),
        (
            {"options": {"target": "avx2" if "neon" in host_target().features else "neon"}},
            "this machine's CPU",
        ),
        ({"mode": "max-autotune"}, "only Inductor"),
    ]
    for keywords, message in wrong:
        with pytest.raises(Exception, match=message):
            compiled(lambda x: x + 1, **keywords)(torch.ones(2))
    with pytest.raises(IndexError):
        compiled(nn.Embedding(4, 4))(torch.tensor([4]))


def test_threads_may_share_a_compiled_function():
    def function(x):
        return (x @ x).tanh() @ x

    fast, inputs = compiled(function), torch.randn(40, 128, 128).unbind()
    fast(inputs[0])
    with ThreadPoolExecutor(4) as callers:
        assert_same(list(callers.map(fast, inputs)), list(map(function, inputs)))


def test_it_needs_no_compiler_and_survives_a_fork():
    code = """
        import os, signal
        import torch

        os.environ["PATH"] = ""
        torch.set_num_threads(2)
        x, fast = torch.ones(256, 256), torch.compile(lambda x: (x @ x).max(), backend="lanewise")
        print(fast(x).item())
        if hasattr(os, "fork"):
            if not (child := os.fork()):
                signal.alarm(60)  # PyTorch's threads are gone, and waiting for them never ends
                new = torch.compile(lambda x: (x @ x).min(), backend="lanewise")
                os._exit(int(not fast(x).item() == new(x).item() == fast(x).item() == 256))
            assert os.waitpid(child, 0)[1] == 0
    """
    assert run_python(code).split() == ["256.0"]


def test_jit_points_modules_to_the_back_end():
    model, x = mlp(), torch.randn(5, 16)
    for function in model, model.forward, lambda x: model(x) + 1:
        with pytest.raises(lw.TraceError, match=r'Sequential is a.*backend="lanewise"'):
            lw.jit(function)(x)


def test_operations_take_parameters_where_no_gradient_is_lost():
    w, x = nn.Parameter(torch.randn(4, 3)), torch.randn(2, 4)
    expected = (x @ w).detach()
    np.testing.assert_allclose(lw.matmul(x, lw.constant(w)), expected, atol=1e-5)
    with torch.no_grad():
        for _ in range(3):
            assert_same(lw.matmul(x, w), expected)
    with pytest.raises(lw.ArgumentError, match="no_grad"):
        lw.matmul(x, w)
