"""Last layers that score many classes and give the loss too."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from serrate import _functions
from serrate.core import dtypes
from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.functional.classifiers import LinearCrossEntropyOptions
from serrate.nn.layers.basic import Linear
from serrate.nn.layers.layer import Layer
from serrate.nn.layers.lists import ModuleList, Sequential
from serrate.operators.losses.common import chosen_reduction

__all__ = ["AdaptiveLogSoftmaxWithLoss", "LinearCrossEntropyLoss", "LinearCrossEntropyOptions"]


class LinearCrossEntropyLoss(Layer):
    """A `Linear` layer and then `CrossEntropyLoss`. With `options`, it works in chunks.

    `out_features` are the logits' dimensions after the classes.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            out_features=out_features,
            reduction=chosen_reduction(type(self).__name__, reduction),
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            options=options,
        )
        self.register_buffer("weight", weight)
        self.linear = Linear(
            in_features, num_classes * math.prod(out_features), bias, device, dtype
        )

    def _options(self) -> dict[str, Any]:
        names = ("reduction", "ignore_index", "label_smoothing", "options")
        return {name: getattr(self, name) for name in names}

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        outputs, bias = (self.num_classes, *self.out_features), self.linear.bias
        return functional.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, outputs),
            target,
            linear_bias=None if bias is None else bias.view(outputs),
            weight=self.weight,
            **self._options(),
        )

    def extra_repr(self) -> str:
        settings = {
            "in_features": self.linear.in_features,
            "num_classes": self.num_classes,
            "out_features": self.out_features,
            "bias": self.linear.bias is not None,
            **self._options(),
        }
        return ", ".join(f"{name}={value}" for name, value in settings.items())


class _Scored(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Layer):
    """A softmax that is cheap for many classes, which must be numbered from the commonest.

    The head scores the classes below the first cutoff, and each later cluster as a whole. Each
    cluster scores its own classes, from `div_value` times fewer features than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        bounds = [*map(int, cutoffs), n_classes]
        rising = all(start < stop for start, stop in pairwise([0, *bounds]))
        if len(bounds) < 2 or not rising or bounds[:-1] != list(cutoffs):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: the cutoffs are {list(cutoffs)}; "
                f"pass one or more rising integers from 1 to {n_classes - 1}"
            )
        super().__init__(in_features=in_features, n_classes=n_classes, cutoffs=bounds)
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = bounds[0], len(bounds) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (start, stop) in enumerate(pairwise(bounds), 1):
            sizes = in_features, int(in_features // div_value**depth), stop - start
            self.tail.append(
                Sequential(*(Linear(*each, False, device, dtype) for each in pairwise(sizes)))
            )

    def reset_parameters(self) -> None:
        """Draw every weight anew."""
        for each in self.modules():
            if isinstance(each, Linear):
                each.reset_parameters()

    def _check(self, input: Tensor, target: Tensor) -> None:
        name = type(self).__name__
        if target.ndim > 1 or input.shape != (*target.shape, self.in_features):
            raise RuntimeError(
                f"{name}: the input has shape {list(input.shape)} and the target "
                f"{list(target.shape)}; pass [N, {self.in_features}] and [N], or one sample"
            )
        if (wrong := (target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(
                f"{name}: the target holds {target[wrong][0].item()}; "
                f"pass classes from 0 to {self.n_classes - 1}"
            )

    def forward(self, input_: Tensor, target_: Tensor) -> _Scored:
        """`output`, the log-probability of each target, and `loss`, minus their mean."""
        self._check(input_, target_)
        input, target = input_.reshape(-1, self.in_features), target_.reshape(-1).long()
        in_head = target.clone()
        losses = input.new_zeros(len(target), dtype=dtypes.widened(input.dtype))
        for k, (start, stop) in enumerate(pairwise(self.cutoffs)):
            rows = ((start <= target) & (target < stop)).nonzero().view(-1)
            if len(rows):
                in_head[rows] = self.shortlist_size + k
                within = _surprise(self.tail[k](input[rows]), target[rows] - start)
                losses = losses.index_add(0, rows, within)
        losses = losses + _surprise(self.head(input), in_head)
        return _Scored(-losses.view(target_.shape).to(input.dtype), losses.mean().to(input.dtype))

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class, as [N, n_classes]."""
        head = self.head(input).log_softmax(-1)
        shortlist, *clusters = head.split([self.shortlist_size, *[1] * self.n_clusters], -1)
        pairs = zip(self.tail, clusters, strict=True)
        within = [layers(input).log_softmax(-1) + cluster for layers, cluster in pairs]
        return _functions.cat([shortlist, *within], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each sample. Clusters are scored only where one leads the head."""
        best = self.head(input).argmax(-1)
        unsure = best >= self.shortlist_size
        if unsure.any():
            best[unsure] = self.log_prob(input[unsure]).argmax(-1)
        return best


def _surprise(logits: Tensor, target: Tensor) -> Tensor:
    wide = logits.to(dtypes.widened(logits.dtype))
    return functional.cross_entropy(wide, target, reduction="none")
