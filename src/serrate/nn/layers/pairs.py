"""Layers that take two batches of vectors."""

from typing import Any

from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.layers.basic import WeightedSum
from serrate.nn.layers.layer import Layer

__all__ = ["Bilinear", "CosineSimilarity", "PairwiseDistance"]


class Bilinear(WeightedSum):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, over the last dimension."""

    _shown = ("in1_features", "in2_features", "out_features", "bias")

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in1_features=in1_features, in2_features=in2_features, out_features=out_features
        )
        self._make_weights((out_features, in1_features, in2_features), bias, device, dtype)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.bilinear(input1, input2, self.weight, self.bias)


class CosineSimilarity(Layer):
    """The cosines of the angles between vectors along `dim`."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__(dim=dim, eps=eps)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return functional.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Layer):
    """The p-norm of `x1 - x2 + eps` along the last dimension."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__(norm=p, eps=eps, keepdim=keepdim)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return functional.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
