"""Transforms that treat each piece of a tensor in a way of its own."""

from collections.abc import Sequence
from typing import Any

from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.transform import Transform
from serrate.distributions.utils import sum_last
from serrate.operators.joining import stack


class _Piecewise(Transform):
    """The domain knows how to cut a tensor, and how to join the results."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        if not tseq or not all(isinstance(each, Transform) for each in tseq):
            raise AssertionError(f"{type(self).__name__}: got {tseq!r:.80}; pass some transforms")
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(each.bijective for each in tseq)
        self.domain = self._joined([each.domain for each in tseq])
        self.codomain = self._joined([each.codomain for each in tseq])

    def _joined(self, parts: list[Any]) -> Any:
        raise NotImplementedError

    def _pieces(self, *wholes: Tensor) -> Any:
        return zip(self.transforms, *map(self.domain._cut, wholes), strict=True)

    def _call(self, x: Tensor) -> Tensor:
        return self.domain._join([each(piece) for each, piece in self._pieces(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.domain._join([each.inv(piece) for each, piece in self._pieces(y)], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        rank, dim = self.domain.event_dim, self.dim % x.ndim
        is_in_event = dim >= x.ndim - rank
        # How many dimensions of a piece are outside the event.
        kept = x.ndim - rank if is_in_event else self.domain._cut(x)[0].ndim - rank
        logs = [
            sum_last(each.log_abs_det_jacobian(a, b), a.ndim - kept - each.domain.event_dim)
            for each, a, b in self._pieces(x, y)
        ]
        return stack(logs).sum(0) if is_in_event else self.domain._join(logs, dim)


class CatTransform(_Piecewise):
    """Applies each transform to its stretch of `dim`. The `lengths` are by default all 1."""

    _parameters = ("transforms", "dim", "lengths")

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        self.lengths = [1] * len(tseq) if lengths is None else list(lengths)
        super().__init__(tseq, dim, cache_size)

    @property
    def length(self) -> int:
        """The size of `dim`."""
        return sum(self.lengths)

    def _joined(self, parts: list[Any]) -> Any:
        return constraints.cat(parts, self.dim, self.lengths)


class StackTransform(_Piecewise):
    """Applies each transform to the slice at its own index of `dim`."""

    _parameters = ("transforms", "dim")

    def _joined(self, parts: list[Any]) -> Any:
        return constraints.stack(parts, self.dim)
