"""A schedule that follows a measurement."""

import math
from typing import Any, SupportsFloat

from serrate.optim.lr_scheduler.base import LRScheduler
from serrate.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a measurement has not improved for more than `patience`
    epochs, and then waits `cooldown` epochs before it counts again.

    To improve is to pass the best so far, downwards for `mode="min"`, by `threshold`: a part of the
    best ("rel") or an amount ("abs"). No rate goes below `min_lr`, or changes by `eps` or less.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: list[float] | float = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, "factor", factor, "a number below 1")
        self.mode = self._one_of("mode", mode, ("min", "max"))
        self.threshold_mode = self._one_of("threshold_mode", threshold_mode, ("rel", "abs"))
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.eps = cooldown, eps
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._option("lr")

    @property
    def in_cooldown(self) -> bool:
        """Whether it is still waiting after a reduction."""
        return self.cooldown_counter > 0

    def _improves(self, measured: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return measured < bar if self.mode == "min" else measured > bar

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take an epoch's measurement, such as the validation loss."""
        measured, rates = float(metrics), self._option("lr")
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if improves := self._improves(measured):
            self.best = measured
        self.num_bad_epochs = 0 if improves or self.in_cooldown else self.num_bad_epochs + 1
        self.cooldown_counter -= self.in_cooldown
        if self.num_bad_epochs > self.patience:
            rates = [*map(self._reduced, rates, self._floors())]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)

    def _floors(self) -> list[float]:
        if len(self.min_lrs) != len(self.optimizer.param_groups):
            if self.default_min_lr is None:
                raise RuntimeError(
                    f"ReduceLROnPlateau: `min_lrs` is {self.min_lrs}, but the optimizer now has "
                    f"{len(self.optimizer.param_groups)} groups; give it a rate for each"
                )
            self.min_lrs = self._for_each_group("min_lr", self.default_min_lr)
        return self.min_lrs

    def _reduced(self, rate: Any, floor: float) -> Any:
        lower = max(float(rate) * self.factor, floor)
        return lower if rate - lower > self.eps else rate
