import pytest

import serrate as torch
from serrate.autograd import functional

X, V = torch.tensor([1.0, 2.0]), torch.tensor([1.0, 10.0])


def mixed(x):
    return torch.stack([x[0] * x[1], x[1] ** 2])


def cubic(x):
    return x[0] ** 2 * x[1]


def test_values():
    assert functional.jacobian(mixed, X).tolist() == [[2, 1], [0, 4]]
    assert functional.vjp(mixed, X, V)[1].tolist() == [2, 41]
    assert functional.jvp(mixed, X, V)[1].tolist() == [12, 40]
    assert functional.hessian(cubic, X).tolist() == [[4, 2], [2, 0]]
    assert functional.vhp(cubic, X, V)[1].tolist() == [24, 2]
    assert functional.hvp(cubic, X, V)[1].tolist() == [24, 2]


def test_results_can_be_differentiated():
    x = X.double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: functional.jacobian(mixed, x, True), (x,))
    assert not functional.jacobian(mixed, x).requires_grad


def test_an_unused_input_has_zeros_unless_strict():
    assert functional.jacobian(lambda x, y: x * 2, (X, X))[1].tolist() == [[0, 0], [0, 0]]
    with pytest.raises(RuntimeError, match="input 1 is zero everywhere"):
        functional.jacobian(lambda x, y: x * 2, (X, X), strict=True)
    with pytest.raises(RuntimeError, match="`v` has shapes"):
        functional.vjp(mixed, X)
