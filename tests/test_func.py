import pytest

import serrate as torch
from serrate import func

X = torch.tensor([1.0, 2.0])


def test_gradients_nest_and_are_partial():
    three = torch.tensor(3.0)
    assert func.grad(func.grad(lambda x: x**3))(three) == 18
    assert func.grad(lambda x: x * func.grad(lambda y: x * y)(x))(three) == 6
    with torch.no_grad():
        assert func.grad(torch.square)(three) == 6


def test_a_gradient_has_history_only_if_something_outside_does():
    weight = torch.tensor(5.0, requires_grad=True)
    found, (value, aux) = func.grad_and_value(lambda x: (x.sum(), x * 2), has_aux=True)(X)
    assert not (found.requires_grad or value.requires_grad or aux.requires_grad)
    func.grad(lambda x: (weight * x * x).sum())(X).sum().backward()
    assert weight.grad == 6


def test_jagged_arguments():
    rows = torch.nested.nested_tensor_from_jagged(X, torch.tensor([0, 0, 2]))
    assert func.grad(lambda x: (x * x).sum())(rows).tolist() == [[], [2, 4]]


def test_per_sample_gradients():
    layer, batch = torch.nn.Linear(2, 1), torch.stack([X, -X])
    weights = dict(layer.named_parameters())
    gradient = func.grad(lambda weights, x: func.functional_call(layer, weights, x).sum())
    found = torch.vmap(gradient, in_dims=(None, 0))(weights, batch)
    assert found["weight"].equal(batch.unsqueeze(1))
    assert (layer.weight is weights["weight"], layer.weight.grad) == (True, None)


def test_an_ensemble():
    models = [torch.nn.Linear(2, 3) for _ in range(2)]
    state = func.stack_module_state(models)
    found = func.vmap(lambda state: func.functional_call(models[0], state, X, strict=True))(state)
    assert found.equal(torch.stack([each(X) for each in models]))


def test_tied_weights_and_restoring_after_an_error():
    model = torch.nn.Sequential(*[torch.nn.Linear(2, 2, bias=False) for _ in range(2)])
    own = model[1].weight = model[0].weight
    assert func.functional_call(model, {"0.weight": 2 * torch.eye(2)}, X).tolist() == [4, 8]
    with pytest.raises(RuntimeError, match="linear"):
        func.functional_call(model, {"1.weight": torch.eye(3)}, X)
    with pytest.raises(ValueError, match="are tied"):
        func.functional_call(model, {"0.weight": own * 1, "1.weight": own * 2}, X)
    assert model[0].weight is model[1].weight is own


def test_vmap_randomness_and_sizes():
    def noisy(x):
        return torch.rand(())

    assert len(set(func.vmap(noisy, randomness="same")(X).tolist())) == 1
    assert len(set(func.vmap(noisy, randomness="different")(X).tolist())) == 2
    with pytest.raises(RuntimeError, match="random numbers"):
        func.vmap(noisy)(X)
    with pytest.raises(ValueError, match="sizes"):
        func.vmap(torch.add)(X, torch.ones(3))
    assert func.vmap(torch.sin, out_dims=1)(torch.ones(0, 3)).shape == (3, 0)
