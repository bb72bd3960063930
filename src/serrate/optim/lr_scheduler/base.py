"""What all schedulers share. Their attributes are the keys of PyTorch's state dicts."""

import copy
import math
from types import FunctionType
from typing import Any

from serrate.core.tensor import Tensor
from serrate.optim.optimizer import Group, Optimizer

Rates = list[Any]  # A number or a tensor for each group.


def snapshot(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def assign(group: Group, option: str, value: Any) -> None:
    """An option that is a tensor stays that tensor."""
    if isinstance(group.get(option), Tensor):
        group[option].fill_(value)
    else:
        group[option] = value


def along_cosine(start: Any, end: Any, part: float) -> Any:
    return end + (start - end) / 2 * (1 + math.cos(math.pi * part))


def along_line(start: Any, end: Any, part: float) -> Any:
    return start + (end - start) * part


CURVES = {"cos": along_cosine, "linear": along_line}


def state_of_callable(function: Any) -> dict[str, Any] | None:
    """A function is not saved, but the attributes of an object that is called like one are."""
    if isinstance(function, FunctionType) or not hasattr(function, "__dict__"):
        return None
    return dict(vars(function))


def restore_callable(function: Any, saved: dict[str, Any] | None) -> None:
    if saved and function is not None:
        vars(function).update(saved)


class LRScheduler:
    """The base of all schedulers. A subclass sets its attributes, calls this constructor, and
    defines `get_lr`, which may read `last_epoch`, `base_lrs` and the optimizer's groups.

    The constructor sets the rates of epoch `last_epoch + 1`. To resume, either make the scheduler
    and then load both state dicts, or load the optimizer's and then pass `last_epoch`.
    """

    _get_lr_called_within_step = False
    _is_initial = False
    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if "initial_lr" not in group:
                if last_epoch != -1:
                    raise KeyError(
                        f"{type(self).__name__}: `last_epoch` is {last_epoch}, but group {number} "
                        "has no 'initial_lr'; load the optimizer's state first, or pass -1"
                    )
                group["initial_lr"] = snapshot(group["lr"])
        self.base_lrs = self._option("initial_lr")
        self.last_epoch: Any = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: got a {type(optimizer).__name__}; pass an optimizer"
            )
        self.optimizer = optimizer

    def _require(self, holds: bool, name: str, given: Any, wanted: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: `{name}` is {given!r:.80}; pass {wanted}")

    def _one_of(self, name: str, given: Any, choices: Any) -> Any:
        self._require(given in choices, name, given, " or ".join(map(repr, choices)))
        return given

    def _for_each_group(self, name: str, given: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        listed = given if isinstance(given, list | tuple) else [given] * count
        self._require(len(listed) == count, name, given, f"one, or one for each of {count} groups")
        return [*map(snapshot, listed)]

    def _option(self, name: str) -> list[Any]:
        return [snapshot(group[name]) for group in self.optimizer.param_groups]

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _rewind(self) -> None:
        """Take back the count of the constructor's step, for a schedule that starts later."""
        self.last_epoch -= 1

    def _restart(self) -> None:
        """Take over from another schedule, at this one's epoch 0."""
        LRScheduler.step(self, 0)

    def get_lr(self) -> Rates:
        """The rates for `last_epoch`, as `step` asks for them. To read the rates that are in
        force, call `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr(); define it in a subclass")

    def get_last_lr(self) -> Rates:
        """Each group's rate, as this scheduler last left it."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Set the rates of the next epoch, or of the given one."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        directly = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._apply(directly or self.get_lr)

    def _apply(self, get_rates: Any) -> None:
        self._get_lr_called_within_step = True
        try:
            rates = get_rates()
        finally:
            self._get_lr_called_within_step = False
        self._set_rates(rates)

    def _set_rates(self, rates: Rates) -> None:
        # A group that was added later has no base rate, and is left alone.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            assign(group, "lr", rate)
        self._last_lr = self._option("lr")

    def state_dict(self) -> dict[str, Any]:
        """The scheduler's attributes, without the optimizer and any functions that it was given."""
        return {
            key: copy.copy(value) if type(value) is list else value
            for key, value in vars(self).items()
            if key != "optimizer"
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take what `state_dict` gave. The rates in force are in the optimizer's own state."""
        vars(self).update(state_dict)


class _LRScheduler(LRScheduler):
    """The older name, which many programs still subclass."""
