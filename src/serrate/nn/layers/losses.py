"""Loss functions as modules. Each keeps the options of its function in `nn.functional`."""

from collections.abc import Callable
from typing import Any

from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.layers.layer import Layer
from serrate.operators.losses import Flag, chosen_reduction

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "HuberLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "NLLLoss",
    "SmoothL1Loss",
]

Weight = Tensor | None


class _Loss(Layer):
    _function: Callable[..., Tensor]

    def __init__(
        self, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
    ) -> None:
        reduction = chosen_reduction(type(self).__name__, reduction, size_average, reduce)
        super().__init__(reduction=reduction, _option_names=["reduction"])

    def _keep(self, **options: Any) -> None:
        self._option_names += options
        for name, value in options.items():
            if name.endswith("weight"):  # As buffers, they follow `to` and are saved.
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return type(self)._function(input, target, **self._options())


class MSELoss(_Loss):
    """The squared differences."""

    _function = functional.mse_loss


class L1Loss(_Loss):
    """The absolute differences."""

    _function = functional.l1_loss


class SmoothL1Loss(_Loss):
    """The absolute differences, rounded off into a parabola within `beta` of zero."""

    _function = functional.smooth_l1_loss

    def __init__(
        self,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
        beta: float = 1.0,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(beta=beta)


class HuberLoss(_Loss):
    """Half the squared differences up to `delta`, and a straight line from there on."""

    _function = functional.huber_loss

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self._keep(delta=delta)


class BCELoss(_Loss):
    """The log loss of probabilities against targets from zero to one."""

    _function = functional.binary_cross_entropy

    def __init__(
        self,
        weight: Weight = None,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(weight=weight)


class BCEWithLogitsLoss(_Loss):
    """`BCELoss` of the input's sigmoid, without overflow. `pos_weight` scales the positives."""

    _function = functional.binary_cross_entropy_with_logits

    def __init__(
        self,
        weight: Weight = None,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
        pos_weight: Weight = None,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(weight=weight, pos_weight=pos_weight)


class NLLLoss(_Loss):
    """Minus the log-probability that the input gives to each target's class."""

    _function = functional.nll_loss

    def __init__(
        self,
        weight: Weight = None,
        size_average: Flag = None,
        ignore_index: int = -100,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(weight=weight, ignore_index=ignore_index)


class CrossEntropyLoss(_Loss):
    """The cross-entropy of the input's softmax, against classes or their probabilities."""

    _function = functional.cross_entropy

    def __init__(
        self,
        weight: Weight = None,
        size_average: Flag = None,
        ignore_index: int = -100,
        reduce: Flag = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(weight=weight, ignore_index=ignore_index, label_smoothing=label_smoothing)


class MarginRankingLoss(_Loss):
    """How far the input that should lead, the first where the target is 1, misses the margin."""

    def __init__(
        self,
        margin: float = 0.0,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(margin=margin)

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:  # type: ignore[override]
        return functional.margin_ranking_loss(input1, input2, target, **self._options())
