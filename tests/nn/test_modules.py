"""`nn.modules`: PyTorch's paths to the layers, and hooks on every module."""

import pytest
from serrate.nn.modules.batchnorm import _BatchNorm
from serrate.nn.modules.loss import _Loss, _WeightedLoss

import serrate
from serrate import nn
from serrate.nn.modules import module as everywhere
from serrate.nn.modules.utils import _pair, consume_prefix_in_state_dict_if_present


def hooked_everywhere(torch):
    """What hooks on all modules see, and do."""
    hooks, events = torch.nn.modules.module, []

    def note(what):
        return lambda module, *_: events.append((what, type(module).__name__))

    with (
        hooks.register_module_parameter_registration_hook(
            lambda _, __, each: torch.nn.Parameter(torch.ones_like(each))
        ),
        hooks.register_module_module_registration_hook(note("module")),
        hooks.register_module_buffer_registration_hook(note("buffer")),
    ):
        model = torch.nn.Sequential(torch.nn.Linear(2, 1))
        for name, each in list(model[0].named_parameters()):
            setattr(model[0], name, each)
        model.count = torch.nn.Buffer(torch.zeros(1))
    model.register_forward_pre_hook(note("own"))
    input = torch.ones(2, requires_grad=True)
    with (
        hooks.register_module_forward_pre_hook(note("before")),
        hooks.register_module_forward_hook(lambda _, __, output: output * 2),
        hooks.register_module_full_backward_pre_hook(note("into")),
        hooks.register_module_full_backward_hook(note("out of")),
    ):
        output = model(input)
        output.backward()
    return events, output.tolist(), input.grad.tolist(), model(input).tolist()


def test_hooks_on_every_module():
    events, *values = hooked_everywhere(serrate)
    assert values == [[12], [4, 4], [3]]
    assert [what for what, _ in events[:5]] == ["module", "buffer", "before", "own", "before"]
    assert not nn.base.everywhere.CALL_OPTIONS


def test_the_older_hooks():
    layer, seen = nn.Linear(1, 1), []
    with pytest.warns(FutureWarning, match="full"):
        handles = [
            add(lambda _, __, grads: seen.append(grads[0].item()))
            for add in (layer.register_backward_hook, everywhere.register_module_backward_hook)
        ]
    with handles[0], handles[1]:
        (3 * layer(serrate.ones(1))).backward()
    layer._register_state_dict_hook(lambda _, state, *rest: {"bias": state["bias"]})
    layer._register_load_state_dict_pre_hook(
        lambda state, *rest: state.update(weight=serrate.ones(1, 1))
    )
    layer.load_state_dict(layer.state_dict())
    assert (seen, list(layer.state_dict()), layer.weight.item()) == ([3, 3], ["bias"], 1)


def test_what_programs_import():
    assert (_pair(3), _pair([1, 2])) == ((3, 3), (1, 2))
    assert nn.Hardtanh(min_value=0, max_value=2)(serrate.tensor([-1.0, 3])).tolist() == [0, 2]
    assert issubclass(nn.BatchNorm2d, _BatchNorm)
    assert (_Loss(reduction="sum").reduction, _WeightedLoss().weight) == ("sum", None)
    state = nn.parallel.DataParallel(nn.BatchNorm1d(1)).state_dict()
    consume_prefix_in_state_dict_if_present(state, "module.")
    assert (state.keys(), state._metadata) == (
        nn.BatchNorm1d(1).state_dict().keys(),
        {"": {"version": 2}},
    )
    assert nn.parallel.data_parallel(nn.ReLU(), -serrate.ones(1)).item() == 0
    assert nn.factory_kwargs({"dtype": 1, "factory_kwargs": {"device": 2}}) == {
        "dtype": 1,
        "device": 2,
    }


def test_arguments_for_later_bases():
    class Named:
        def __init__(self, name):
            self.name = name

    class Both(nn.Module, Named):
        call_super_init = True

    assert Both("x").name == "x"
    with pytest.raises(TypeError, match="pass it nothing"):
        nn.Module("x")
