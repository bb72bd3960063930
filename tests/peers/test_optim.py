"""Optimizers against PyTorch's: signatures, trajectories and state dicts."""

import inspect

import numpy as np
import pytest

import serrate
from tests.operators.table.rows import TOLERANCES, values_of
from tests.optim.settings import DENSE, Run, every_setting

pytestmark = pytest.mark.peers


def assert_same_place(ours, theirs, dtype="float64"):
    np.testing.assert_allclose(ours.result(), theirs.result(), *TOLERANCES[dtype])


def carried(tree, torch, keep_sparse=False):
    """The same state dict, with the other framework's tensors."""
    if isinstance(tree, dict):
        return {key: carried(value, torch, keep_sparse) for key, value in tree.items()}
    if isinstance(tree, list):
        return [carried(each, torch, keep_sparse) for each in tree]
    if not hasattr(tree, "is_sparse"):
        return tree
    dtype = getattr(torch, str(tree.dtype).rpartition(".")[2])
    dense = torch.tensor(values_of(tree), dtype=dtype)
    return dense.to_sparse(1) if tree.is_sparse and keep_sparse else dense


@pytest.mark.parametrize("name", [name for name in serrate.optim.__all__ if name[0].isupper()])
def test_signatures(torch, name):
    ours, theirs = (
        [(each.name, each.kind, each.default) for each in signature.parameters.values()]
        for signature in (inspect.signature(getattr(each.optim, name)) for each in (serrate, torch))
    )
    assert ours == theirs


@every_setting
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_trajectories(torch, name, options, sparse, dtype):
    runs = [Run(each, name, options, sparse, dtype) for each in (serrate, torch)]
    for number in range(50):
        assert_same_place(*[run.steps(number, number + 1) for run in runs], dtype)


@every_setting
def test_state_dicts_are_alike(torch, name, options, sparse):
    runs = [Run(each, name, options, sparse) for each in (serrate, torch)]
    for number in range(3):
        ours, theirs = (carried(run.optimizer.state_dict(), torch) for run in runs)
        assert ours["param_groups"] == theirs["param_groups"]
        torch.testing.assert_close(ours["state"], theirs["state"])
        assert repr(runs[0].optimizer) == repr(runs[1].optimizer)
        for run in runs:
            run.steps(number, number + 1)


@every_setting
def test_either_resumes_from_the_other(torch, name, options, sparse):
    for first, second in (torch, serrate), (serrate, torch):
        source = Run(first, name, options, sparse).steps(0, 10)
        saved = carried(source.optimizer.state_dict(), second, keep_sparse=True)
        if second is torch and sparse and options.get("nesterov"):
            # Our velocity is dense, and here alone PyTorch takes only a sparse one.
            for state in saved["state"].values():
                state["momentum_buffer"] = state["momentum_buffer"].to_sparse(1)
        resumed = Run(second, name, options, sparse).take_over(source, saved)
        if second is torch and name == "ASGD":
            # PyTorch widens this number as it loads it, and so strays from an unbroken run.
            for state in resumed.optimizer.state.values():
                state["eta"] = state["eta"].float()
        assert_same_place(resumed.steps(10, 20), source.steps(10, 20))


@pytest.mark.parametrize(
    ("name", "options"), [each for each in dict(DENSE).items() if each[0] != "Adafactor"], ids=str
)
def test_complex_parameters(torch, name, options):
    runs = [Run(each, name, options, False, "complex128") for each in (serrate, torch)]
    assert_same_place(*[run.steps(0, 8) for run in runs])


@pytest.mark.parametrize("options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}])
@pytest.mark.parametrize("shape", [(9, 4), (4, 9)])
def test_muon(torch, options, shape):
    def outcome(framework):
        param = framework.ones(shape)
        optimizer = framework.optim.Muon([param], lr=0.1, momentum=0.8, **options)
        for grad in np.random.default_rng(0).normal(size=(5, *shape)):
            param.grad = framework.tensor(grad).float()
            optimizer.step()
        return values_of(param), carried(optimizer.state_dict(), torch)

    (ours, state), (theirs, expected) = outcome(serrate), outcome(torch)
    # Each move is worked out in bfloat16.
    np.testing.assert_allclose(ours, theirs, *TOLERANCES["bfloat16"])
    assert state["param_groups"] == expected["param_groups"]
    torch.testing.assert_close(state["state"], expected["state"])


class Valley:
    """LBFGS on Rosenbrock's function, with a parameter that gets no gradient."""

    def __init__(self, torch, options, start):
        self.x = torch.tensor(start, dtype=torch.float64, requires_grad=True)
        idle = torch.ones(2, dtype=torch.float64, requires_grad=True)
        self.optimizer, self.losses = torch.optim.LBFGS([self.x, idle], **options), []

    def closure(self):
        self.optimizer.zero_grad()
        head, tail = self.x[:-1], self.x[1:]
        loss = (100 * (tail - head * head).square() + (1 - head).square()).sum()
        loss.backward()
        self.losses.append(loss.item())
        return loss

    def steps(self, count):
        return [self.optimizer.step(self.closure).item() for _ in range(count)]


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.2, "max_iter": 5, "history_size": 3},
        {"max_iter": 8, "tolerance_change": 1e-2},
        {"line_search_fn": "strong_wolfe", "max_iter": 6, "max_eval": 100},
        {"line_search_fn": "strong_wolfe", "max_iter": 6, "max_eval": 100, "lr": 1e-3},
        {"line_search_fn": "strong_wolfe", "max_iter": 6, "max_eval": 100, "lr": 50},
        {"line_search_fn": "strong_wolfe", "max_iter": 4},
    ],
    ids=str,
)
def test_lbfgs_looks_at_the_same_points_and_resumes(torch, options):
    runs = [Valley(each, options, [-1.2, 1.0, 0.3]) for each in (serrate, torch)]
    np.testing.assert_allclose(*[run.steps(3) for run in runs], 1e-6)
    np.testing.assert_allclose(*[run.losses for run in runs], 1e-6)
    ours, theirs = (run.optimizer.state_dict() for run in runs)
    assert ours["param_groups"] == theirs["param_groups"]
    assert ours["state"][0].keys() == theirs["state"][0].keys()
    assert ours["state"][0]["func_evals"] == theirs["state"][0]["func_evals"]
    for source, framework in zip(runs, (torch, serrate), strict=True):
        resumed = Valley(framework, options, source.x.tolist())
        resumed.optimizer.load_state_dict(carried(source.optimizer.state_dict(), framework))
        np.testing.assert_allclose(resumed.steps(2), source.steps(2), 1e-6)


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("rule", [None, "swa_avg", "ema_avg", "swa_multi_avg", "ema_multi_avg"])
def test_averaged_models(torch, rule, use_buffers):
    def outcome(framework):
        swa, random, options = framework.optim.swa_utils, np.random.default_rng(0), {}
        if rule:
            function = getattr(swa, f"get_{rule}_fn")(*[0.75] * rule.startswith("ema"))
            options = {f"{rule[4:]}_fn": function}
        model = framework.nn.BatchNorm1d(3).double()
        model.num_batches_tracked = None
        averaged = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        batches = framework.tensor(random.normal(size=(4, 5, 3)))
        for batch in batches:
            model(batch)
            model.weight.detach().add_(batch[0])
            averaged.update_parameters(model)
        state = carried(averaged.state_dict(), torch)
        fresh = framework.nn.BatchNorm1d(3).double().eval()
        swa.update_bn([(batch, None) for batch in batches], fresh)
        assert (fresh.momentum, fresh.training) == (0.1, False)
        return state, carried(fresh.state_dict(), torch)

    torch.testing.assert_close(outcome(serrate), outcome(torch))
