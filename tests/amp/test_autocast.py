import threading

import pytest

import serrate as torch
from serrate import bfloat16, float16, float32, float64
from serrate.core.mode import local
from serrate.nn import functional as F


def matrix(dtype=float32):
    return torch.linspace(-1, 1, 16, dtype=dtype).view(4, 4).clone()


def test_products_narrow_losses_widen_and_the_rest_follow():
    x = matrix()
    with torch.autocast("cpu"):
        y = x @ x
        assert y.dtype is y.softmax(1).dtype is y.sum().dtype is bfloat16
        assert F.mse_loss(y, x).dtype is y.prod().dtype is x.mv(x[0]).dtype is float32
        assert F.linear(x, x, x[0, :1]).dtype is bfloat16
        assert y.index_copy(0, torch.tensor([1]), x[:1]).dtype is float32
        assert (matrix(float64) @ matrix(float64)).dtype is float64
    assert y.equal(x.bfloat16() @ x.bfloat16())
    assert not local.mode.intercepted


def test_in_place_and_out_calls_are_left_alone():
    x = matrix()
    with torch.autocast("cpu"):
        found = [x.clone().addmm_(x, x) - x, torch.mm(x, x, out=torch.empty(0))]
        found.append(torch.matmul(x, x, out=torch.empty(0)))
    for each in found:
        torch.testing.assert_close(each, x @ x)


def test_blocks_nest_decorate_and_belong_to_their_thread():
    @torch.cpu.amp.autocast(dtype=float16)
    def square(x):
        return x @ x

    seen = []
    with torch.autocast("cpu"):
        assert square(matrix()).dtype is float16
        with torch.autocast("cpu", enabled=False):
            assert (matrix() @ matrix()).dtype is float32
        thread = threading.Thread(target=lambda: seen.append(torch.is_autocast_enabled("cpu")))
        thread.start()
        thread.join()
        assert torch.is_autocast_enabled("cpu")
        assert torch.get_autocast_dtype("cpu") is bfloat16
    assert seen == [False]


def test_what_cannot_be_cast_warns_and_is_off():
    for make in (torch.cuda.amp.autocast, lambda: torch.autocast("cpu", dtype=float64)):
        with pytest.warns(UserWarning, match="it is off"), make():
            assert (matrix() @ matrix()).dtype is float32
    with pytest.raises(RuntimeError, match="no autocast for 'tpu'"):
        torch.autocast("tpu")


def test_backward_is_the_same_inside_the_block():
    def gradient(inside):
        weight = matrix().requires_grad_()
        loss = (weight @ weight @ matrix()).sum()
        with torch.autocast("cpu", enabled=inside):
            loss.backward()
            assert torch.is_autocast_enabled("cpu") is inside
        return weight.grad

    assert gradient(True).equal(gradient(False))


def test_a_weight_is_converted_once_and_never_stale():
    layer, x = torch.nn.Linear(4, 4, bias=False), matrix(bfloat16)
    optimizer = torch.optim.SGD(layer.parameters(), lr=1)

    def conversion():
        return layer(x).grad_fn.next_functions[1][0]

    with torch.autocast("cpu"):
        with torch.no_grad():
            layer(x)
        assert conversion() is conversion() is not None
        for _ in range(2):
            layer(x).sum().backward()
            optimizer.step()
            assert layer(x).equal(F.linear(x, layer.weight.detach().bfloat16()))
        with torch.autocast("cpu", cache_enabled=False):
            assert conversion() is not conversion()
    assert layer.weight.grad.dtype is float32


@pytest.mark.parametrize("compiled", [False, True])
def test_jagged_input(compiled):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    run = torch.compile(model, fullgraph=True) if compiled else model
    rows = torch.nested.nested_tensor_from_jagged(matrix(), torch.tensor([0, 1, 4]))
    with torch.autocast("cpu"):
        found, expected = run(rows), model(matrix())
        heads = found.unflatten(-1, (2, 2)).transpose(1, 2).float()
        assert F.scaled_dot_product_attention(heads, heads, heads).dtype is bfloat16
    assert found.values().equal(expected)
    gradients = [torch.autograd.grad(x.sum(), model[0].weight)[0] for x in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("cast", [None, float32])
def test_custom_functions(cast):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu", cast_inputs=cast)
        def forward(ctx, x):
            seen.append((x @ x).dtype)
            return x @ x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append((matrix() @ matrix()).dtype)
            return grad

    with torch.autocast("cpu"):
        y = Square.apply(matrix(bfloat16).requires_grad_())
    y.sum().backward()
    assert seen == [cast or bfloat16] * 2


def test_tensors_in_a_named_tuple_are_converted():
    layer, x = torch.nn.LSTM(4, 2), matrix()
    with torch.autocast("cpu"):
        found = layer(x)[0]
    torch.testing.assert_close(found, layer(x)[0].bfloat16(), atol=0.02, rtol=0)
