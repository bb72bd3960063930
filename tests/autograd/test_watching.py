import pytest

import serrate as torch
from serrate.autograd import recording
from serrate.autograd.graph import saved_tensors_hooks
from serrate.core import hooks


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


def test_saved_tensors_are_packed_and_keep_their_history():
    packed = []

    def function(x):
        with saved_tensors_hooks(lambda x: packed.append(1) or x.tolist(), unpack):
            return Cube.apply(x.exp()).sin_()

    def unpack(values):
        return torch.tensor(values, dtype=torch.float64)

    x = torch.tensor([0.1, 0.4], dtype=torch.float64, requires_grad=True)
    function(x)
    assert len(packed) == 3
    assert torch.autograd.gradcheck(function, (x,))
    assert torch.autograd.gradgradcheck(function, (x,))
    assert hooks.record is recording.record


def test_a_hook_that_keeps_the_tensor_does_not_hide_a_change():
    x = torch.ones(1, requires_grad=True) * 2
    with saved_tensors_hooks(lambda x: x, lambda x: x):
        y = x.sin()
    x.add_(1)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


def troubled(x):
    return (x.sqrt() * 0).sum()


def test_a_nan_is_traced_to_its_forward_call():
    x = torch.zeros(1, requires_grad=True)
    with pytest.warns(UserWarning, match="slows"):
        detecting = torch.autograd.detect_anomaly()
    with detecting, pytest.raises(RuntimeError, match=r"(?s)SqrtBackward0 .* nan.*in troubled"):
        troubled(x).backward()
    with torch.autograd.set_detect_anomaly(True, check_nan=False):
        assert torch.is_anomaly_enabled()
        troubled(x).backward()
    assert x.grad.isnan().all()
    assert not torch.is_anomaly_enabled()
    assert hooks.record is recording.record
