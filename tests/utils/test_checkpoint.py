import weakref
from functools import partial

import pytest

import serrate as torch
from serrate.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential

recorded = partial(checkpoint, use_reentrant=False)


def gradients(run, jagged=False, autocast=False):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 4), nn.ReLU(True))
    x = input = torch.randn(5, 4, requires_grad=True)
    if jagged:
        input = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 2, 5]))
    with torch.autocast("cpu", enabled=autocast):
        loss = run(model, input).sum()
    torch.rand(1)
    loss.backward()
    return [each.grad for each in (x, *model.parameters())] + [torch.rand(1)]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("options", [{}, {"jagged": True}, {"autocast": True}])
def test_gradients_and_later_draws_are_unchanged(reentrant, options):
    once = partial(checkpoint, use_reentrant=reentrant)
    expected = gradients(lambda model, x: model(x), **options)
    for run in (
        once,
        partial(once, once),
        lambda model, x: checkpoint_sequential(model, 2, x, reentrant),
        torch.compile(once, mode="max-autotune") if not options else once,
    ):
        torch.testing.assert_close(gradients(run, **options), expected)


def test_intermediates_are_dropped_and_the_second_run_stops_early():
    storages, ends = [], []

    def function(x):
        hidden = x.exp()
        storages.append(weakref.ref(hidden._storage))
        result = hidden.sin()
        ends.append(True)
        return result

    y = recorded(function, torch.ones(2, requires_grad=True)).sum()
    assert storages[0]() is None
    y.backward(retain_graph=True)
    y.backward()
    assert ([each() for each in storages], ends) == ([None] * 3, [True])


def test_keywords_and_second_derivatives():
    x = torch.tensor([0.3, 0.7], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: recorded(lambda a, b: a.exp() * b, x, b=x), (x,))


def test_a_function_that_changes_is_caught():
    x, sizes = torch.ones(3, requires_grad=True), iter([2, 3])
    with pytest.raises(CheckpointError, match=r"\[2\].*\[3\]"):
        recorded(lambda x: x[: next(sizes)].sin(), x).sum().backward()
    input = x * 1
    y = recorded(lambda x: (x + 1).sin(), input)
    input.add_(1)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.sum().backward()


def test_what_the_reentrant_form_cannot_do():
    x = torch.ones(1, requires_grad=True)
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        torch.autograd.grad(checkpoint(torch.sin, x, use_reentrant=True), x)
    with pytest.warns(UserWarning, match="no argument requires"):
        checkpoint(torch.sin, x.detach(), use_reentrant=True)
