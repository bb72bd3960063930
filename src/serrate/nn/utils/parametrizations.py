"""Ready-made parametrizations: weight norm, spectral norm, and orthogonal matrices."""

from functools import partial
from typing import Any

from serrate._functions import cat, eye, where
from serrate.autograd.grad_mode import no_grad
from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.base.module import Module
from serrate.nn.init import orthonormal_columns
from serrate.nn.layers.layer import Layer
from serrate.nn.utils import weight_maths as maths
from serrate.nn.utils.parametrize import register_parametrization
from serrate.operators.linalg.solving import linalg_solve

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_FIRST_ITERATIONS = 15
_MAPS = ("matrix_exp", "cayley", "householder")


class _WeightNorm(Layer):
    def forward(self, magnitude: Tensor, direction: Tensor) -> Tensor:
        return maths.scaled_to(magnitude, direction, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return maths.magnitudes(weight, self.dim), weight


def _rename_old_keys(
    name: str, module: Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    keys = [f"{prefix}{name}_{letter}" for letter in "gv"]
    if all(key in state for key in keys):
        for n, key in enumerate(keys):
            state[f"{prefix}parametrizations.{name}.original{n}"] = state.pop(key)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Learn a weight's magnitude apart from its direction: one for each slice along `dim`, or with
    None, one in all. The module also loads what `nn.utils.weight_norm` saved."""
    maths.weight_of("weight_norm", module, name)
    register_parametrization(module, name, _WeightNorm(dim=dim), unsafe=True)
    module.register_load_state_dict_pre_hook(partial(_rename_old_keys, name))
    return module


class _SpectralNorm(Layer):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        maths.check_iterations(n_power_iterations)
        super().__init__(n_power_iterations=n_power_iterations, dim=dim, eps=eps)
        if weight.ndim > 1:
            matrix = maths.as_matrix(weight.detach(), dim)
            for name, guess in zip(("_u", "_v"), maths.guesses(matrix, eps), strict=True):
                self.register_buffer(name, guess)
            maths.iterate(matrix, self._u, self._v, _FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return maths.unit(weight, self.eps)
        matrix = maths.as_matrix(weight, self.dim)
        if self.training:
            maths.iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / maths.greatest_stretch(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divide a weight by its greatest singular value, as a matrix with a row for each output.

    In training, every use refines the estimate by `n_power_iterations` steps.
    """
    weight, dim = maths.weight_of("spectral_norm", module, name), maths.output_dim(module, dim)
    return register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, dim, eps)
    )


class _Orthogonal(Layer):
    """Maps what lies below a tall matrix's diagonal to orthonormal columns, turned by `base`.

    A wide matrix is handled as its transpose. For reflections, the diagonal holds signs.
    """

    def __init__(self, shape: Any, orthogonal_map: str, has_base: bool) -> None:
        super().__init__(shape=shape, orthogonal_map=orthogonal_map, is_wide=shape[-2] < shape[-1])
        if has_base:
            self.register_buffer("base", None)

    def _turned(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.is_wide else matrix

    def forward(self, free: Tensor) -> Tensor:
        tall = self._turned(free)
        columns = _reflected(tall) if self.orthogonal_map == "householder" else self._rotated(tall)
        return self._turned(self.base @ columns if hasattr(self, "base") else columns)

    def _rotated(self, tall: Tensor) -> Tensor:
        height, width = tall.shape[-2:]
        lower = functional.pad(tall.tril(), (0, height - width))
        skew = lower - lower.mH
        if self.orthogonal_map == "matrix_exp":
            return skew.matrix_exp()[..., :width]
        identity = eye(height, dtype=tall.dtype, device=tall.device)
        return linalg_solve(identity - skew / 2, identity + skew / 2)[..., :width]

    @no_grad()
    def right_inverse(self, value: Tensor) -> Tensor:
        if value.shape != self.shape:
            raise ValueError(
                f"orthogonal: the value has shape {list(value.shape)}; assign {list(self.shape)}"
            )
        tall = self._turned(value)
        if hasattr(self, "base"):
            *batch, height, width = tall.shape
            others = tall.new_empty(*batch, height, height - width).normal_()
            self.base = orthonormal_columns(cat([tall, others], -1))
            free = value.new_zeros(value.shape)
            free.diagonal(0, -2, -1).fill_(-1)  # Each map takes this to the identity.
            return free
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"orthogonal: {self.orthogonal_map} cannot be inverted; "
                "pass use_trivialization=True to assign to the weight"
            )
        mirrors, scales = tall.geqrf()
        signs = mirrors.diagonal(0, -2, -1)
        signs.copy_(where(scales == 0, -signs, signs).sign())
        return self._turned(mirrors)


def _reflected(tall: Tensor) -> Tensor:
    mirrors, signs = tall.tril(-1), tall.diagonal(0, -2, -1).int()
    return mirrors.orgqr(2 / (1 + mirrors.square().sum(-2))) * signs.unsqueeze(-2)


def orthogonal(
    module: Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Module:
    """Keep a matrix's columns orthonormal, or its rows if it is wide. It may be a batch.

    The map is "matrix_exp" (the default if it is square or complex), "cayley" or "householder".
    With `use_trivialization`, what is learned is a turn away from the first value.
    """
    weight = maths.weight_of("orthogonal", module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: {name!r} has shape {list(weight.shape)}; name a matrix")
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    maps = _MAPS[:2] if weight.is_complex() else _MAPS
    if orthogonal_map not in maps:
        raise ValueError(f"orthogonal: the map is {orthogonal_map!r}; use one of {maps}")
    step = _Orthogonal(weight.shape, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, step, unsafe=True)
