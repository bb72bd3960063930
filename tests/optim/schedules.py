"""Each scheduler with each of its options, and a run that works in either framework."""

from types import SimpleNamespace

import pytest


def plain(name, *args, **options):
    return lambda S, optimizer, **more: getattr(S, name)(optimizer, *args, **options, **more)


def warm_then(name, *args):
    def build(S, optimizer):
        parts = [S.LinearLR(optimizer, 0.1, total_iters=4), getattr(S, name)(optimizer, *args)]
        return S.SequentialLR(optimizer, [*parts, S.ConstantLR(optimizer, 0.5, 3)], [6, 19])

    return build


def chained(S, optimizer):
    parts = S.ConstantLR(optimizer), S.CosineAnnealingLR(optimizer, 9), S.StepLR(optimizer, 4)
    return S.ChainedScheduler(parts)


def chain_first(S, optimizer):
    return S.SequentialLR(optimizer, [chained(S, optimizer), S.ExponentialLR(optimizer, 0.9)], [7])


def subclass(base):
    def build(S, optimizer, **more):
        class Harmonic(getattr(S, base)):
            def get_lr(self):
                return [rate / (self.last_epoch + self._step_count) for rate in self.base_lrs]

        return Harmonic(optimizer, **more)

    return build


# These also take `last_epoch`, and an epoch for `step`.
SINGLE = {
    "Lambda": plain("LambdaLR", [lambda n: 0.9**n, lambda n: n // 3]),
    "Multiplicative": plain("MultiplicativeLR", lambda n: 1 - 1 / (n + 2)),
    "Step": plain("StepLR", 4, 0.5),
    "MultiStep": plain("MultiStepLR", [9, 0, 3, 3, 8], 0.5),
    "Constant": plain("ConstantLR", 0.25, 8),
    "Linear": plain("LinearLR", 0.2, 0.7, 12),
    "Linear.falling": plain("LinearLR", 1, 0, 12),
    "Exponential": plain("ExponentialLR", 0.9),
    "Polynomial": plain("PolynomialLR", 12, 2.5),
    "Cosine": plain("CosineAnnealingLR", 9, 0.01),
    "Restarts": plain("CosineAnnealingWarmRestarts", 9),
    "Restarts.longer": plain("CosineAnnealingWarmRestarts", 9, 2, 0.01),
    "Cyclic": plain("CyclicLR", 0.01, [0.5, 0.7], 3, 5),
    "Cyclic.halving": plain("CyclicLR", [0.01, 0.02], 0.5, 4, mode="triangular2"),
    "Cyclic.fading": plain("CyclicLR", 0.01, 0.5, 4, None, "exp_range", 0.9, cycle_momentum=False),
    "Cyclic.own": plain("CyclicLR", 0, 1, 4, scale_fn=lambda n: n / 50, scale_mode="iterations"),
    "OneCycle": plain("OneCycleLR", [1.0, 2.0], 41),
    "OneCycle.three": plain("OneCycleLR", 1.0, None, 6, 7, 0.2, "linear", three_phase=True),
    "SWA": plain("SWALR", [0.05, 0.5], 6),
    "SWA.linear": plain("SWALR", 0.05, 6, "linear"),
    "SWA.at_once": plain("SWALR", 0.05, 0),
    "subclass": subclass("LRScheduler"),
    "subclass.older": subclass("_LRScheduler"),
}
SCHEDULES = {
    **SINGLE,
    "Plateau": plain("ReduceLROnPlateau", factor=0.5, patience=1, cooldown=2, min_lr=[0.01, 0]),
    "Plateau.max": plain("ReduceLROnPlateau", "max", 0.3, 2, 0.5, "abs", eps=1e-3),
    "Sequential": warm_then("CosineAnnealingLR", 10),
    "Sequential.restarts": warm_then("CosineAnnealingWarmRestarts", 4),
    "Sequential.steps": warm_then("MultiStepLR", [2, 5]),
    "Sequential.nested": chain_first,
    "Chained": chained,
}
every_schedule = pytest.mark.parametrize("name", SCHEDULES)


class Schedule:
    def __init__(self, torch, name, kind="SGD", lr=0.3):
        self.names = SimpleNamespace(
            **vars(torch.optim.lr_scheduler), SWALR=torch.optim.swa_utils.SWALR
        )
        groups = [{"params": [torch.ones(1)], "lr": lr}, {"params": [torch.ones(1)]}]
        self.name, self.optimizer = name, getattr(torch.optim, kind)(groups, lr=0.1)
        self.start()

    def start(self, **more):
        self.scheduler = SCHEDULES[self.name](self.names, self.optimizer, **more)
        return self

    def now(self):
        groups = self.optimizer.param_groups
        momenta = [group["betas"][0] if "betas" in group else group["momentum"] for group in groups]
        rates = [*(group["lr"] for group in groups), *self.scheduler.get_last_lr()]
        return [*map(float, rates), *momenta]

    def steps(self, start, stop):
        seen = [self.now()]
        for number in range(start, stop):
            self.optimizer.step()
            measured = [(number * 7 % 11) - number / 9] * self.name.startswith("Plateau")
            self.scheduler.step(*measured)
            seen.append(self.now())
        return seen

    def take_over(self, other):
        self.optimizer.load_state_dict(other.optimizer.state_dict())
        self.scheduler.load_state_dict(other.scheduler.state_dict())
        return self
