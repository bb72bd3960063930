"""Loss functions as modules. Each keeps the options of its function in `nn.functional`."""

from collections.abc import Callable
from typing import Any

from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.layers.layer import Layer
from serrate.nn.layers.pairs import PairwiseDistance
from serrate.operators.losses.common import Flag, chosen_reduction
from serrate.operators.losses.margins import Distance, check_margin

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "NLLLoss2d",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]

Weight = Tensor | None


class _Loss(Layer):
    _function: Callable[..., Tensor]
    _also = "mean"  # A reduction that only this loss has.

    def __init__(
        self, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
    ) -> None:
        reduction = chosen_reduction(
            type(self).__name__, reduction, size_average, reduce, self._also
        )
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


class _Weighted(_Loss):
    def __init__(
        self,
        weight: Weight = None,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(weight=weight)


class BCELoss(_Weighted):
    """The log loss of probabilities against targets from zero to one."""

    _function = functional.binary_cross_entropy


class MultiLabelSoftMarginLoss(_Weighted):
    """The log loss of each class's own logit, averaged over the last dimension."""

    _function = functional.multilabel_soft_margin_loss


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


class NLLLoss2d(NLLLoss):
    """An older name of `NLLLoss`, which takes any number of dimensions."""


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


class _OfPairs(_Loss):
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
        return type(self)._function(input1, input2, target, **self._options())


class MarginRankingLoss(_OfPairs):
    """How far the input that should lead, the first where the target is 1, misses the margin."""

    _function = functional.margin_ranking_loss


class CosineEmbeddingLoss(_OfPairs):
    """`1 - cosine` for rows whose target is 1, and `max(0, cosine - margin)` where it is -1."""

    _function = functional.cosine_embedding_loss


class HingeEmbeddingLoss(_Loss):
    """The distance itself where the target is 1, and `max(0, margin - input)` where it is -1."""

    _function = functional.hinge_embedding_loss

    def __init__(
        self,
        margin: float = 1.0,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(margin=margin)


class SoftMarginLoss(_Loss):
    """The log loss of logits against targets of 1 and -1."""

    _function = functional.soft_margin_loss


class MultiMarginLoss(_Weighted):
    """How far the target class misses leading each other class by the margin, to the power `p`."""

    _function = functional.multi_margin_loss

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Weight = None,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        if p not in (1, 2):
            raise ValueError(f"MultiMarginLoss: `p` is {p}; pass 1 or 2")
        super().__init__(weight, size_average, reduce, reduction)
        self._keep(p=p, margin=margin)


class MultiLabelMarginLoss(_Loss):
    """How far each class that the target lists misses leading each other class by one."""

    _function = functional.multilabel_margin_loss


class _OfTriplets(_Loss):
    def _keep(self, **options: Any) -> None:
        check_margin(type(self).__name__, options["margin"])
        super()._keep(**options)

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:  # type: ignore[override]
        return type(self)._function(anchor, positive, negative, **self._options())


class TripletMarginLoss(_OfTriplets):
    """How far the negative misses being `margin` farther from the anchor than the positive."""

    _function = functional.triplet_margin_loss

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(margin=margin, p=p, eps=eps, swap=swap)


class TripletMarginWithDistanceLoss(_OfTriplets):
    """`TripletMarginLoss` with a distance of your own."""

    _function = functional.triplet_margin_with_distance_loss

    def __init__(
        self,
        *,
        distance_function: Distance | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        distance = PairwiseDistance() if distance_function is None else distance_function
        self._keep(distance_function=distance, margin=margin, swap=swap)


class KLDivLoss(_Loss):
    """The Kullback-Leibler terms of log-probabilities. "batchmean" gives the mean divergence."""

    _function, _also = functional.kl_div, "batchmean"

    def __init__(
        self,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
        log_target: bool = False,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(log_target=log_target)


class PoissonNLLLoss(_Loss):
    """Minus the log-likelihood of counts, given Poisson rates or their logarithms."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: Flag = None,
        eps: float = 1e-8,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self._keep(log_input=log_input, full=full, eps=eps)

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        return functional.poisson_nll_loss(log_input, target, **self._options())


class GaussianNLLLoss(_Loss):
    """Minus the log-likelihood of the target, given the means and variances of normal laws."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self._keep(full=full, eps=eps)

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:  # type: ignore[override]
        return functional.gaussian_nll_loss(input, target, var, **self._options())


class CTCLoss(_Loss):
    """Minus the log-probability that a sequence, less its repeats and blanks, spells the target."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction=reduction)
        self._keep(blank=blank, zero_infinity=zero_infinity)

    def forward(  # type: ignore[override]
        self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any
    ) -> Tensor:
        lengths = input_lengths, target_lengths
        return functional.ctc_loss(log_probs, targets, *lengths, **self._options())
