"""The normal distribution of vectors."""

from math import prod
from typing import Any

from serrate.core import geometry
from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.distribution import Family, Flag, one_of
from serrate.distributions.location_scale import LOG_ROOT_TAU
from serrate.distributions.utils import lazy_property, vectors
from serrate.operators.linalg.cholesky import cholesky_inverse, linalg_cholesky
from serrate.operators.linalg.common import diagonal_of, identity
from serrate.operators.linalg.triangular import substituted
from serrate.operators.random import randn


def _for_each_vector(apply: Any, matrices: Tensor, rows: Tensor) -> Tensor:
    """`apply(matrices, columns)`. Dimensions that the matrices lack become columns, not copies."""
    extra = max(rows.ndim + 1 - matrices.ndim, 0)
    leading = rows.shape[:extra]
    result = apply(matrices, rows.reshape(prod(leading), *rows.shape[extra:]).movedim(0, -1))
    return result.movedim(-1, 0).reshape(leading + result.shape[:-1])


class MultivariateNormal(Family):
    """Gaussian vectors, given their covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True
    loc: Tensor

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: Flag = None,
    ) -> None:
        name, matrix = one_of(
            self,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        event = vectors(self, "loc", loc).shape[-1:]
        if vectors(self, name, matrix, 2).shape[-2:] != event + event:
            raise ValueError(
                f"MultivariateNormal: `{name}` has shape {list(matrix.shape)}; "
                f"to go with `loc` it must end in {list(event + event)}"
            )
        batch = geometry.broadcast("MultivariateNormal", loc._shape[:-1], matrix._shape[:-2])
        parameters = {"loc": loc.expand(*batch, -1), name: matrix.expand(*batch, -1, -1)}
        self._hold(validate_args, batch, event, **parameters)
        # The factor is left unexpanded, so that a matrix that the batch shares is worked on once.
        if precision_matrix is not None:
            # Reversed, the factor is upper triangular, and the transpose of its inverse is lower.
            upper = linalg_cholesky(matrix.flip(-2, -1)).flip(-2, -1)
            matrix = substituted(upper.mT, identity(upper), False)
        self._factor: Tensor = matrix if covariance_matrix is None else linalg_cholesky(matrix)

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The covariance's lower Cholesky factor."""
        return self._for_batch(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._for_batch(self._factor @ self._factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The covariance's inverse."""
        return self._for_batch(cholesky_inverse(self._factor))

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def _squared_length(self, offsets: Tensor) -> Tensor:
        """Mahalanobis's."""
        factor = self._factor.to(offsets.dtype)
        whitened = _for_each_vector(lambda L, B: substituted(L, B, False), factor, offsets)
        return whitened.square().sum(-1)

    def _log_volume(self) -> Tensor:
        return diagonal_of(self._factor).log().sum(-1) + LOG_ROOT_TAU * self._event_shape[0]

    def _draw(self, shape: Size) -> Tensor:
        noise = self._noise(randn, shape)
        return self.loc + _for_each_vector(Tensor.matmul, self._factor.to(noise.dtype), noise)

    def _log_prob(self, value: Tensor) -> Tensor:
        return self._squared_length(value - self.loc) * -0.5 - self._log_volume()

    def entropy(self) -> Tensor:
        return (self._log_volume() + self._event_shape[0] / 2).expand(self._batch_shape)
