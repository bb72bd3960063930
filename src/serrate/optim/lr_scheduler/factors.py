"""Schedules that multiply the rates. All but `LambdaLR` act on the current rate, so they chain."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from serrate.optim.lr_scheduler.base import (
    LRScheduler,
    Rates,
    along_line,
    restore_callable,
    state_of_callable,
)
from serrate.optim.optimizer import Optimizer

Factor = Callable[[int], float]


class _OfFunctions(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | list[Factor], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: got {lr_lambda!r:.80}; pass a function")
        super().__init__(optimizer, last_epoch)

    def _times_factors(self, rates: Rates) -> Rates:
        pairs = zip(rates, self.lr_lambdas, strict=False)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": [*map(state_of_callable, self.lr_lambdas)]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, saved in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            restore_callable(function, saved)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})


class LambdaLR(_OfFunctions):
    """The initial rate times `lr_lambda(epoch)`. Each group may have a function of its own."""

    def get_lr(self) -> Rates:
        return self._times_factors(self.base_lrs)


class MultiplicativeLR(_OfFunctions):
    """Multiplies the rate by `lr_lambda(epoch)` at each epoch from 1."""

    def get_lr(self) -> Rates:
        rates = self._option("lr")
        return rates if self._is_initial else self._times_factors(rates)


class _Scaling(LRScheduler):
    """A subclass gives the factor from the epoch before, and that from the initial rate."""

    def _change(self, epoch: int) -> float:
        raise NotImplementedError

    def _level(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> Rates:
        change = self._change(self.last_epoch)
        return [rate * change for rate in self._option("lr")]

    def _get_closed_form_lr(self) -> Rates:
        level = self._level(self.last_epoch)
        return [rate * level for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size > 0, "step_size", step_size, "a positive number")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1

    def _level(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each epoch in `milestones`, once for each mention."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)

    def _level(self, epoch: int) -> float:
        return self.gamma ** sum(times for at, times in self.milestones.items() if at <= epoch)


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` at every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma

    def _level(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_Scaling):
    """Holds the rate at `factor` of itself for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 <= factor <= 1, "factor", factor, "a number in [0, 1]")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        if epoch == 0:
            return self.factor
        return 1 / self.factor if epoch == self.total_iters else 1

    def _level(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class _Gradual(_Scaling):
    """A level that moves until epoch `total_iters`."""

    total_iters: int

    def _part(self, epoch: int) -> float:
        return epoch / self.total_iters if epoch < self.total_iters else float(epoch > 0)

    def _change(self, epoch: int) -> float:
        if epoch == 0:
            return self._level(0)
        if self._is_initial or epoch > self.total_iters:
            return 1
        return self._level(epoch) / self._level(epoch - 1)


class LinearLR(_Gradual):
    """Takes the rate in a straight line from `start_factor` of itself to `end_factor` of itself,
    over `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor", start_factor, "a number in (0, 1]")
        self._require(0 <= end_factor <= 1, "end_factor", end_factor, "a number in [0, 1]")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _level(self, epoch: int) -> float:
        return along_line(self.start_factor, self.end_factor, self._part(epoch))


class PolynomialLR(_Gradual):
    """Takes the rate to 0 as `(1 - epoch / total_iters) ** power`."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _level(self, epoch: int) -> float:
        return (1 - self._part(epoch)) ** self.power
