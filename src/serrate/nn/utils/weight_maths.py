"""The arithmetic of weight norm and spectral norm, which each come in two forms."""

from serrate.autograd.grad_mode import no_grad
from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.base.module import Module
from serrate.nn.layers.convolution import _ConvTransposeNd
from serrate.nn.parameter import is_lazy
from serrate.operators.linalg.norms import linalg_vector_norm


def weight_of(caller: str, module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or is_lazy(weight):
        raise ValueError(
            f"{caller}: {name!r} of {type(module).__name__} is {weight!r}; name a tensor that has "
            "values, and call a lazy module once first"
        )
    return weight


def magnitudes(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`. Both None and -1 stand for the whole tensor."""
    if dim is None or dim == -1:
        return linalg_vector_norm(weight)
    shape = [1] * weight.ndim
    shape[dim] = weight.size(dim)
    return linalg_vector_norm(as_matrix(weight, dim), dim=1).view(shape)


def scaled_to(magnitude: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    return direction * (magnitude / magnitudes(direction, dim))


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).unsqueeze(-1).flatten(1)


def output_dim(module: Module, dim: int | None) -> int:
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


def check_iterations(count: int) -> None:
    if count < 1:
        raise ValueError(f"spectral_norm: `n_power_iterations` is {count}; pass 1 or more")


def unit(vector: Tensor, eps: float) -> Tensor:
    return functional.normalize(vector, dim=0, eps=eps)


@no_grad()
def guesses(matrix: Tensor, eps: float) -> list[Tensor]:
    """A random start for the left singular vector, and for the right one."""
    return [unit(matrix.new_empty(size).normal_(), eps) for size in matrix.shape]


@no_grad()
def iterate(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Bring two vectors nearer to the first singular ones, in place, `left` first."""
    for _ in range(count):
        left.copy_(unit(matrix @ right, eps))
        right.copy_(unit(matrix.mH @ left, eps))


def greatest_stretch(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # Copies, since the next call changes the vectors, perhaps before this one's backward pass.
    return left.conj().clone() @ (matrix @ right.clone())
