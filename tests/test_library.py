import numpy as np
import pytest

import serrate as torch
from serrate import Tensor, library


@library.custom_op("trial::sine", mutates_args=())
def sine(x: Tensor, scale: float = 1.0) -> Tensor:
    return torch.from_numpy(np.sin(x.numpy()) * scale)


@library.register_fake("trial::sine")
def _(x, scale):
    return torch.empty_like(x)


def keep(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.scale = inputs[1]


sine.register_autograd(
    lambda ctx, grad: (grad * ctx.saved_tensors[0].cos() * ctx.scale, None), setup_context=keep
)


@library.custom_op("trial::bump", mutates_args={"x"})
def bump(x: Tensor) -> None:
    x.numpy()[...] += 1


def test_values_gradients_and_meta():
    x = torch.tensor([0.5, 1.0], dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(torch.ops.trial.sine.default(x, scale=2), 2 * x.sin())
    assert torch.autograd.gradgradcheck(lambda x: sine(x, 3.0), (x,))
    assert sine(x.to("meta")).is_meta
    assert bump(x.detach().to("meta")) is None


def test_a_full_graph_may_hold_one():
    def function(x):
        bump(y := x.detach() * 2)
        return (sine(x * 2) + y).sum()

    x = torch.tensor([0.5, 1.0], requires_grad=True)
    found, expected = torch.compile(function, fullgraph=True)(x), function(x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, x), torch.autograd.grad(expected, x))


def test_autograd_notices_a_declared_write():
    x = torch.ones(1)
    y = x * torch.ones(1, requires_grad=True)
    bump(x)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


def test_lists_keywords_and_autocast():
    @library.custom_op("trial::times", mutates_args=())
    def times(xs: list[Tensor], sizes: list[int], *, by: float) -> list[Tensor]:
        return [x * by for x in xs]

    xs = [torch.ones(1, requires_grad=True) for _ in range(2)]
    with pytest.raises(RuntimeError, match="register_autograd"):
        times(xs, [1], by=3)[0].backward()
    times.register_autograd(
        lambda ctx, grads: ([each * ctx.by for each in grads], None),
        setup_context=lambda ctx, keyword_only_inputs, **_: vars(ctx).update(keyword_only_inputs),
    )
    library.register_autocast(times, "cpu", torch.bfloat16)
    with torch.autocast("cpu"):
        found = times(xs, torch.Size([1, 2]), by=3)[1]
    found.backward()
    assert (found.dtype, [x.grad.item() for x in xs]) == (torch.bfloat16, [0, 3])


def test_bad_definitions():
    same = library.custom_op("trial::same", lambda x: x, mutates_args=())
    with pytest.raises(RuntimeError, match="shares memory"):
        same(torch.ones(1))
    with pytest.raises(NotImplementedError, match="register_fake"):
        same(torch.ones(1, device="meta"))
    for name, changed in [("plain", ()), ("trial::x", ["y"]), ("fbgemm::x", ())]:
        with pytest.raises(ValueError, match="custom_op"):
            library.custom_op(name, lambda x: x, mutates_args=changed)
    assert not hasattr(torch.ops, "absent")
