"""Compares functions under `torch.compile` with eager PyTorch."""

import pytest

from lanewise.dispatch.addressed import AddressedCall

torch = pytest.importorskip("torch")


def compiled(function, options=None, **keywords):
    return torch.compile(function, backend="lanewise", options=options, **keywords)


def tensors_in(value):
    return [x for x in torch.utils._pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def assert_same(ours, theirs, tolerance=2e-5):
    """In types, shapes and strides, and in values relative to each tensor's largest."""
    assert tensors_in(theirs)
    for a, b in zip(tensors_in(ours), tensors_in(theirs), strict=True):
        largest = b.double().abs().max().item() if b.numel() and not b.is_complex() else 1
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * largest)
        assert all(n < 2 or s == t for n, s, t in zip(a.shape, a.stride(), b.stride(), strict=True))


@pytest.fixture
def traces(monkeypatch):
    """Grows by the options of each piece that is traced. PyTorch and the warnings start afresh."""
    from lanewise.torch import backend, piece_trace

    made = []

    class Counted(AddressedCall):
        def __init__(self, function, symbols, arrays, floats, outs, options, team):
            super().__init__(function, symbols, arrays, floats, outs, options, team)
            made.append(options)

    monkeypatch.setattr(piece_trace, "AddressedCall", Counted)
    monkeypatch.setattr(backend, "_named", set())
    torch.manual_seed(0)
    torch._dynamo.reset()
    return made
