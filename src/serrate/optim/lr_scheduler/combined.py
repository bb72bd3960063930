"""Schedules made of others."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from serrate.optim.lr_scheduler.base import LRScheduler
from serrate.optim.lr_scheduler.plateau import ReduceLROnPlateau
from serrate.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def _hold(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        self._require(len(schedulers) > 0, "schedulers", schedulers, "at least one")
        for number, each in enumerate(schedulers):
            if not hasattr(each, "optimizer"):
                raise TypeError(f"{name}: item {number} is {each!r:.80}; pass schedulers")
            optimizer = optimizer or each.optimizer
            if isinstance(each, ReduceLROnPlateau):
                raise ValueError(f"{name}: item {number} needs a measurement; step it by itself")
            if each.optimizer is not optimizer:
                raise ValueError(f"{name}: item {number} has another optimizer; use one for all")
        self.optimizer = schedulers[0].optimizer
        self._schedulers = list(schedulers)

    def _rewind(self) -> None:
        for each in self._schedulers:
            each._rewind()

    def state_dict(self) -> dict[str, Any]:
        parts = [each.state_dict() for each in self._schedulers]
        return super().state_dict() | {"_schedulers": parts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        parts, count = state_dict["_schedulers"], len(self._schedulers)
        self._require(len(parts) == count, "_schedulers", parts, f"the state of {count} schedulers")
        for each, saved in zip(self._schedulers, parts, strict=True):
            each.load_state_dict(saved)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class SequentialLR(_Combined):
    """One schedule after another. At each of the `milestones`, the next starts from its epoch 0."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: list[LRScheduler],
        milestones: list[int],
        last_epoch: int = -1,
    ) -> None:
        self._hold(schedulers, optimizer)
        count = len(schedulers) - 1
        self._require(len(milestones) == count, "milestones", milestones, f"{count} of them")
        self._milestones = milestones
        # Each scheduler has already applied its first epoch, and only the first should have.
        self._set_rates(self._option("initial_lr"))
        self._rewind()
        self._initial_step()
        self.last_epoch = last_epoch + 1

    def _initial_step(self) -> None:
        self.last_epoch = 0
        self._schedulers[0]._initial_step()
        self._last_lr = self._schedulers[0].get_last_lr()

    def _restart(self) -> None:
        self._enter(0)
        self.last_epoch = 0

    def _enter(self, number: int) -> None:
        self._schedulers[number]._restart()
        self._last_lr = self._schedulers[number].get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        """Step the schedule whose turn it is."""
        self.last_epoch += 1
        number = bisect_right(self._milestones, self.last_epoch)
        if self.last_epoch in self._milestones:
            self._enter(number)
        else:
            self._schedulers[number].step()
            self._last_lr = self._schedulers[number].get_last_lr()


class ChainedScheduler(_Combined):
    """Several schedules at once, each acting on the rate that the one before it leaves."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._hold(schedulers, optimizer)
        self._last_lr = self._option("lr")

    def _for_each(self, method: str) -> None:
        for each in self._schedulers:
            getattr(each, method)()
        self._last_lr = self._option("lr")

    def _initial_step(self) -> None:
        self.step()  # As in PyTorch, the parts take this for an ordinary step.

    def _restart(self) -> None:
        self._set_rates(self._option("initial_lr"))
        self._for_each("_initial_step")

    def step(self) -> None:  # type: ignore[override]
        """Step each schedule, in order."""
        self._for_each("step")
