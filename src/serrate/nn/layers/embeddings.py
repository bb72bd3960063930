"""Tables of learned vectors, looked up by index."""

from typing import Any, Self

from serrate.core.tensor import Tensor
from serrate.nn import functional, init
from serrate.nn.layers.layer import Layer
from serrate.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Layer):
    _unremarkable = (
        *(("padding_idx", None), ("max_norm", None), ("norm_type", 2)),
        *(("scale_grad_by_freq", False), ("sparse", False)),
    )

    def _make_weight(
        self, rows: int, width: int, padding: int | None, given: Tensor | None, *placement: Any
    ) -> None:
        name = type(self).__name__
        if padding is not None and not -rows <= padding < rows:
            raise AssertionError(
                f"{name}: padding_idx is {padding}; it must be from {-rows} to {rows - 1}"
            )
        self.num_embeddings, self.embedding_dim = rows, width
        self.padding_idx = None if padding is None else padding % rows
        if given is None:
            self._reserve("weight", (rows, width), *placement)
            self.reset_parameters()
        elif given.shape == (rows, width):
            device, dtype = placement
            self.weight = Parameter(given.to(device=device, dtype=dtype), given.is_floating_point())
        else:
            raise AssertionError(
                f"{name}: the weight has shape {list(given.shape)}; it must be {[rows, width]}"
            )

    @classmethod
    def _around(cls, embeddings: Tensor, freeze: bool, **options: Any) -> Self:
        if embeddings.ndim != 2:
            raise AssertionError(
                f"from_pretrained: the shape is {list(embeddings.shape)}; pass [rows, width]"
            )
        return cls(*embeddings.shape, _weight=embeddings, **options).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        """Draw every row from the standard normal distribution, but zero the padding row."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()

    def extra_repr(self) -> str:
        parts = str(self.num_embeddings), str(self.embedding_dim), super().extra_repr()
        return ", ".join(filter(None, parts))


class Embedding(_Table):
    """Replaces each index with its row of a table. The options are `functional.embedding`'s."""

    _shown = ("padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )
        self._make_weight(num_embeddings, embedding_dim, padding_idx, _weight, device, dtype)
        self.requires_grad_(self.weight.requires_grad and not _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer on the memory of a matrix. It learns only if `freeze` is False."""
        return cls._around(
            embeddings,
            freeze,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return functional.embedding(input, self.weight, self.padding_idx, *options)


class EmbeddingBag(_Table):
    """Pools each bag's rows of a table into one. The options are `functional.embedding_bag`'s."""

    _shown = ("max_norm", "norm_type", "scale_grad_by_freq", "mode", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
        )
        self._make_weight(num_embeddings, embedding_dim, padding_idx, _weight, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer on the memory of a matrix. It learns only if `freeze` is False."""
        return cls._around(
            embeddings,
            freeze,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return functional.embedding_bag(input, self.weight, offsets, *options, *bags)
