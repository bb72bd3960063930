"""Schedulers against PyTorch's: signatures, rates, momenta and state dicts."""

import inspect

import numpy as np
import pytest

import serrate
from tests.optim.schedules import SINGLE, Schedule, every_schedule

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore::UserWarning")]


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, 1e-10, 1e-15)


@pytest.mark.parametrize("module", ["lr_scheduler", "swa_utils"])
def test_names_and_signatures(torch, module):
    def signatures(framework):
        names = getattr(framework.optim, module)
        found = {name: inspect.signature(getattr(names, name)) for name in names.__all__}
        return {
            name: [(each.name, each.kind, each.default) for each in signature.parameters.values()]
            for name, signature in found.items()
        }

    assert signatures(serrate) == signatures(torch)


@every_schedule
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_rates_and_keys(torch, name, kind):
    ours, theirs = (Schedule(each, name, kind) for each in (serrate, torch))
    assert_same(ours.steps(0, 40), theirs.steps(0, 40))
    assert ours.scheduler.state_dict().keys() == theirs.scheduler.state_dict().keys()
    assert ours.optimizer.param_groups[0].keys() == theirs.optimizer.param_groups[0].keys()


@every_schedule
def test_either_resumes_from_the_other(torch, name):
    for first, second in (torch, serrate), (serrate, torch):
        source = Schedule(first, name)
        source.steps(0, 5)
        resumed = Schedule(second, name).take_over(source)
        assert_same(resumed.steps(5, 30), source.steps(5, 30))


@pytest.mark.parametrize("name", SINGLE)
@pytest.mark.parametrize("last_epoch", [4, 7])
def test_resuming_from_an_epoch(torch, name, last_epoch):
    runs = [Schedule(each, name) for each in (serrate, torch)]
    for run in runs:
        run.steps(0, last_epoch + 1)
    assert_same(*[run.start(last_epoch=last_epoch).steps(0, 25) for run in runs])


@pytest.mark.parametrize("name", SINGLE)
def test_stepping_to_an_epoch(torch, name):
    runs = [Schedule(each, name) for each in (serrate, torch)]
    for epoch in (3, 0, 17, 8, 30.5 if name.startswith("Restarts") else 30):
        for run in runs:
            run.scheduler.step(epoch)
        assert_same(*[run.steps(0, 2) for run in runs])
