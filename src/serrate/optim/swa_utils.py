"""Averages of a model's weights over its training: Izmailov and others' SWA, and moving ones."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from serrate.autograd.grad_mode import no_grad
from serrate.core.tensor import Tensor
from serrate.nn import Module
from serrate.nn.layers.norms import _BatchNorm
from serrate.operators.creation import tensor
from serrate.optim.lr_scheduler.base import CURVES, LRScheduler, Rates
from serrate.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Count = Tensor | int
Average = Callable[[Tensor, Tensor, Count], Tensor]
AverageInPlace = Callable[[Sequence[Tensor], Sequence[Tensor], Count], None]


def _plain_mean(average: Tensor, latest: Tensor, count: Count) -> Tensor:
    return average + (latest - average) / (count + 1)


def _moving_mean(decay: float, average: Tensor, latest: Tensor, count: Count) -> Tensor:
    if average.is_floating_point():
        return average.lerp(latest, 1 - decay)
    return average * decay + latest * (1 - decay)


def _in_place(
    rule: Average, averages: Sequence[Tensor], latest: Sequence[Tensor], count: Count
) -> None:
    with no_grad():
        for average, value in zip(averages, latest, strict=True):
            average.copy_(rule(average, value, count))


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that weighs every model alike."""
    return _plain_mean


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that keeps `decay` of the average, and takes the rest from the latest model."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: `decay` is {decay}; pass a number in [0, 1]")
    return partial(_moving_mean, decay)


def get_swa_multi_avg_fn() -> AverageInPlace:
    """`get_swa_avg_fn`, as a `multi_avg_fn`."""
    return partial(_in_place, get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageInPlace:
    """`get_ema_avg_fn`, as a `multi_avg_fn`."""
    return partial(_in_place, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, as `module`, whose parameters average those that it is shown.

    `avg_fn(average, latest, count)` gives a tensor's new average, or `multi_avg_fn` updates a list
    of averages in place. By default all count alike. Buffers are averaged if `use_buffers`, and
    otherwise copied from the latest model.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageInPlace | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: got `avg_fn` and `multi_avg_fn`; pass just one")
        twin = copy.deepcopy(model)
        self.module = twin if device is None else twin.to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the averaged model."""
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Take the model, as it now is, into the average."""
        own, given = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        if [each.shape for each in own] != [each.shape for each in given]:
            raise ValueError(
                f"update_parameters: this {type(model).__name__}'s tensors differ in number or "
                "shape from the average's; pass the model that was copied"
            )
        averages = [each.detach() for each in own]
        latest = [each.detach().to(mine.device) for mine, each in zip(own, given, strict=True)]
        count = len(own) if self.use_buffers else len([*model.parameters()])
        count = count if self.n_averaged else 0
        if count:
            update = self.multi_avg_fn or partial(_in_place, self.avg_fn or _plain_mean)
            update(averages[:count], latest[:count], self.n_averaged)
        for average, value in zip(averages[count:], latest[count:], strict=True):
            average.copy_(value)
        self.n_averaged.add_(1)


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Measure the statistics of the model's batch norms afresh, over all the loader's batches.

    Of a batch that is a list or a tuple, the model gets the first item.
    """
    norms = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not norms:
        return
    modes = {each: each.training for each in model.modules()}
    try:
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        with no_grad():
            for batch in loader:
                inputs = batch[0] if isinstance(batch, list | tuple) else batch
                model(inputs if device is None else inputs.to(device))
    finally:
        for norm, momentum in norms.items():
            norm.momentum = momentum
        for module, was_training in modes.items():
            module.training = was_training


class SWALR(LRScheduler):
    """Takes each rate from where it is to `swa_lr` in `anneal_epochs` epochs, and holds it there.

    `anneal_strategy` is "cos" or "linear".
    """

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._anneal_strategy = self._one_of("anneal_strategy", anneal_strategy, CURVES)
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        self._require(is_count, "anneal_epochs", anneal_epochs, "an integer from 0 up")
        self.anneal_epochs = anneal_epochs
        targets = self._for_each_group("swa_lr", swa_lr)
        for group, target in zip(optimizer.param_groups, targets, strict=True):
            group["swa_lr"] = target
        super().__init__(optimizer, last_epoch)

    def _way_left(self, steps: int) -> float:
        if steps >= self.anneal_epochs:
            return 0.0
        return CURVES[self._anneal_strategy](1, 0, max(steps, 0) / self.anneal_epochs)

    def get_lr(self) -> Rates:
        now = self._way_left(self._step_count - 1)
        kept = now and now / self._way_left(self._step_count - 2)
        pairs = zip(self._option("lr"), self._option("swa_lr"), strict=True)
        return [target + (rate - target) * kept for rate, target in pairs]
