"""Reshaping and linear maps, and layer normalisation."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from serrate.core.tensor import Tensor
from serrate.nn import functional, init
from serrate.nn.layers.dropouts import Dropout  # noqa: F401  # Pickles look for it here.
from serrate.nn.layers.layer import Affine, Layer

__all__ = ["Flatten", "Identity", "LayerNorm", "Linear", "Unflatten"]


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for any layer's class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Merges a run of dimensions into one: by default, all but the batch's."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Layer):
    """Splits one dimension into several."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        sizes = unflattened_size
        if not isinstance(sizes, tuple | list) or not all(isinstance(n, Integral) for n in sizes):
            raise TypeError(f"Unflatten: the sizes are {sizes!r}; pass a tuple of integers")
        super().__init__(dim=dim, unflattened_size=sizes)

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class WeightedSum(Layer):
    """A layer with a weight of [outputs, inputs, ...], and perhaps a bias for each output."""

    def _make_weights(self, shape: tuple[int, ...], bias: bool, device: Any, dtype: Any) -> None:
        self._reserve("weight", shape, device, dtype)
        self._reserve("bias", shape[:1], device, dtype, wanted=bias)
        self.reset_parameters()

    def _count_inputs(self) -> int:
        return self.weight.shape[1]

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly, within `1 / sqrt(inputs)` of zero."""
        inputs = self._count_inputs()
        reach = inputs**-0.5 if inputs else 0.0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -reach, reach)


class Linear(WeightedSum):
    """`input @ weight.T + bias`, over the input's last dimension."""

    _shown = ("in_features", "out_features", "bias")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features=in_features, out_features=out_features)
        self._make_weights((out_features, in_features), bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class LayerNorm(Affine):
    """Brings the last dimensions to zero mean and unit variance, then scales and shifts them."""

    _shown = ("eps", "elementwise_affine", "bias")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        given = normalized_shape
        shape = tuple(given) if isinstance(given, Sequence) else (given,)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self._add_affine(shape, device, dtype, elementwise_affine, bias)

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}"
