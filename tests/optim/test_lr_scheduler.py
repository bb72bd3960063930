import pickle

import numpy as np
import pytest

import serrate
from serrate import nn, optim
from serrate.optim import lr_scheduler as S
from serrate.optim import swa_utils
from tests.optim.schedules import Schedule, every_schedule, plain


def unit_rate(make=optim.SGD):
    return make([serrate.ones(1)], lr=1)


def rates(scheduler, count):
    seen = []
    for _ in range(count):
        seen += scheduler.get_last_lr()
        scheduler.step()
    return seen


def chain_second(S, optimizer):
    chain = S.ChainedScheduler([S.ConstantLR(optimizer, 0.5, 2), S.ExponentialLR(optimizer, 3)])
    return S.SequentialLR(optimizer, [S.StepLR(optimizer, 1), chain], [2])


def sequence_second(S, optimizer):
    parts = [S.ExponentialLR(optimizer, 2), S.ExponentialLR(optimizer, 3)]
    inner = S.SequentialLR(optimizer, parts, [2])
    return S.SequentialLR(optimizer, [S.ConstantLR(optimizer, 0.5), inner], [1])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (plain("StepLR", 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (plain("MultiStepLR", [1, 3, 3], 0.5), [1, 0.5, 0.5, 0.125]),
        (plain("LinearLR", 0.5, 1, 2), [0.5, 0.75, 1, 1]),
        (plain("PolynomialLR", 2, 2), [1, 0.25, 0, 0]),
        (plain("CosineAnnealingLR", 2), [1, 0.5, 0, 0.5, 1]),
        (plain("CosineAnnealingWarmRestarts", 1, 2), [1, 1, 0.5, 1]),
        (plain("CyclicLR", 1, 5, 2, 1, "triangular2"), [1, 3, 5, 1, 2, 3]),
        (
            plain("OneCycleLR", 4, 4, pct_start=0.5, div_factor=2, final_div_factor=2),
            [2, 4, 2.5, 1],
        ),
        (chain_second, [1, 0.1, 0.5, 1.5, 9]),
        (sequence_second, [0.5, 1, 2, 1, 3]),
    ],
)
def test_by_hand(build, expected):
    assert rates(build(S, unit_rate()), len(expected)) == pytest.approx(expected)


@every_schedule
def test_a_state_dict_pickles_and_resumes_exactly(name):
    source = Schedule(serrate, name)
    source.steps(0, 8)
    saved = source.scheduler.state_dict()
    assert pickle.loads(pickle.dumps(saved)) == saved
    resumed = Schedule(serrate, name).take_over(source)
    assert resumed.steps(8, 30) == source.steps(8, 30)


@every_schedule
def test_a_rate_that_is_a_tensor_stays_that_tensor(name):
    rate = serrate.tensor(0.3, dtype=serrate.float64)
    run = Schedule(serrate, name, lr=rate)
    np.testing.assert_allclose(run.steps(0, 12), Schedule(serrate, name).steps(0, 12), atol=1e-15)
    assert run.optimizer.param_groups[0]["lr"] is rate


def test_a_callable_object_is_saved():
    class Held:
        def __call__(self, epoch):
            return vars(self).get("level", 1)

    first, second = Held(), Held()
    first.level = 3
    resumed = S.LambdaLR(unit_rate(), second)
    resumed.load_state_dict(S.LambdaLR(unit_rate(), first).state_dict())
    assert rates(resumed, 2) == [3, 3]


def test_a_plateau_with_a_group_added_later():
    optimizer = unit_rate()
    scheduler = S.ReduceLROnPlateau(optimizer, patience=0, min_lr=0.5)
    optimizer.add_param_group({"params": serrate.ones(1), "lr": 10})
    for _ in range(2):
        scheduler.step(serrate.tensor(1.0))
    assert scheduler.get_last_lr() == [0.5, 1]


@pytest.mark.parametrize(
    ("build", "error", "pattern"),
    [
        (lambda S, o: S.StepLR([o], 1), TypeError, "pass an optimizer"),
        (plain("StepLR", 1, last_epoch=3), KeyError, "initial_lr"),
        (plain("LambdaLR", [abs, abs]), ValueError, "each of 1 groups"),
        (plain("LinearLR", 0), ValueError, "`start_factor` is 0"),
        (plain("OneCycleLR", 1, epochs=3), ValueError, "`steps_per_epoch` is None"),
        (plain("CyclicLR", 1, 2), ValueError, "with momentum"),
        (plain("ReduceLROnPlateau", "least"), ValueError, "'min' or 'max'"),
        (lambda S, o: S.SequentialLR(o, [S.StepLR(o, 1)], [2]), ValueError, "`milestones`"),
        (lambda S, o: S.ChainedScheduler([S.ReduceLROnPlateau(o)]), ValueError, "by itself"),
        (lambda S, o: S.ChainedScheduler([S.StepLR(unit_rate(), 1)], o), ValueError, "another"),
        (lambda S, o: rates(S.OneCycleLR(unit_rate(), 1, 5), 6), ValueError, "step 6 of 5"),
    ],
)
def test_refusals(build, error, pattern):
    optimizer = unit_rate(optim.Adagrad)
    with pytest.raises(error, match=pattern):
        build(S, optimizer)
    assert optimizer.param_groups[0]["lr"] == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 3), ({"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.5)}, 3.75)],
)
def test_averaging_a_model(options, expected):
    model = nn.BatchNorm1d(1)
    averaged = swa_utils.AveragedModel(model, use_buffers=True, **options)
    for value in (1, 2, 6):
        for each in model.state_dict().values():
            each.fill_(value)
        averaged.update_parameters(model)
    averaged = pickle.loads(pickle.dumps(averaged))
    assert averaged.module.weight.item() == averaged.module.running_mean.item() == expected
    with pytest.raises(ValueError, match="pass the model that was copied"):
        averaged.update_parameters(nn.BatchNorm1d(2))
    swa_utils.update_bn(serrate.tensor([[[1.0], [3]], [[5], [7]]]), averaged)
    assert averaged.module.running_mean.item() == 4
