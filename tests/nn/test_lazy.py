import copy
import pickle

import pytest
from serrate.nn.modules.lazy import LazyModuleMixin

import serrate
from serrate import nn
from serrate.nn.parameter import is_lazy
from tests.operators.table.rows import assert_close

# The class, its arguments after the input's size, and an input with four features or channels.
LAZY = [
    ("Linear", (3,), (2, 4)),
    ("Conv1d", (6, 2, 1, 0, 1, 2), (4, 5)),
    ("Conv2d", (3, 2), (1, 4, 3, 3)),
    ("ConvTranspose1d", (6, 2, 1, 0, 0, 2), (2, 4, 5)),
    ("BatchNorm1d", (), (3, 4)),
    ("InstanceNorm1d", (1e-5, 0.1, True, True), (2, 4, 5)),
]


@pytest.mark.parametrize(("name", "arguments", "shape"), LAZY)
def test_it_becomes_the_plain_layer(name, arguments, shape):
    input, lazy = serrate.randn(shape), getattr(nn, f"Lazy{name}")(*arguments)
    serrate.manual_seed(0)
    plain = getattr(nn, name)(4, *arguments)
    serrate.manual_seed(0)
    assert_close(lazy(input), plain(input))
    assert (type(lazy), repr(lazy)) == (type(plain), repr(plain))
    assert_close(lazy.state_dict(), plain.state_dict())
    assert not lazy._forward_pre_hooks


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(("name", "arguments", "shape"), LAZY)
def test_loading_gives_the_shapes(name, arguments, shape, assign):
    input, lazy = serrate.randn(shape), getattr(nn, f"Lazy{name}")(*arguments)
    plain = getattr(nn, name)(4, *arguments)
    plain(input)
    lazy.load_state_dict(lazy.state_dict())
    lazy.load_state_dict(copy.deepcopy(plain.state_dict()), assign=assign)
    assert_close(lazy.eval()(input), plain.eval()(input))
    assert repr(lazy) == repr(plain)


def test_a_failed_load_leaves_it_lazy():
    for lazy, plain in (
        (nn.LazyLinear(3), nn.Linear(4, 3)),
        (nn.LazyBatchNorm1d(), nn.BatchNorm1d(4)),
    ):
        with pytest.raises(RuntimeError, match="Unexpected"):
            lazy.load_state_dict(plain.state_dict() | {"extra": serrate.ones(1)})
        with pytest.raises(ValueError, match="no shape yet"):
            lazy.weight + 1
        with pytest.raises(RuntimeError, match="no shape yet"):
            plain.load_state_dict(lazy.state_dict())
        assert lazy(serrate.ones(2, 5)).requires_grad


def test_converting_copying_and_optimizing_before_the_first_call():
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()).double().to("cpu")
    model[1].requires_grad_(False)
    for each in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        assert is_lazy(model[0].weight)
        optimizer = serrate.optim.SGD(each.parameters(), lr=1)
        each(serrate.randn(4, 2).double())[0].sum().backward()
        before = each[0].weight.clone()
        optimizer.step()
        assert_close(each[0].weight, before - each[0].weight.grad)
        assert (each[1].running_var.dtype, each[1].weight.grad) == (serrate.float64, None)


def test_a_lazy_module_of_ones_own():
    class Scale(LazyModuleMixin, nn.Module):
        def __init__(self):
            super().__init__()
            self.factors, self.seen = (
                nn.UninitializedParameter(),
                nn.UninitializedBuffer(persistent=False),
            )

        def initialize_parameters(self, input, fills=True):
            self.seen.materialize(())
            if fills:
                self.factors.materialize(input.shape)
                nn.init.constant_(self.factors, 2)

        def forward(self, input, fills=True):
            return input * self.factors

    scale = Scale()
    assert (scale(serrate.ones(2)).tolist(), list(scale.state_dict())) == ([2, 2], ["factors"])
    assert (type(scale.factors), type(scale.seen)) == (nn.Parameter, serrate.Tensor)
    with pytest.raises(RuntimeError, match="still has no shape"):
        Scale()(serrate.ones(2), fills=False)
