"""A module's parameters as one vector, in another memory format, or left unfilled."""

from collections.abc import Iterable
from typing import Any

from serrate._functions import cat
from serrate.core.formats import memory_format as Format
from serrate.core.tensor import Tensor
from serrate.nn.base.module import Module
from serrate.nn.layers.convolution import _ConvNd


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the parameters, end to end."""
    return cat([each.reshape(-1) for each in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter a view of its stretch of the vector."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: `vec` is a {type(vec).__name__}; pass a tensor")
    targets = list(parameters)
    sizes = [each.numel() for each in targets]
    if vec.ndim != 1 or len(vec) < sum(sizes):
        raise RuntimeError(
            f"vector_to_parameters: `vec` has shape {list(vec.shape)}; pass [{sum(sizes)}]"
        )
    for target, stretch in zip(targets, vec.detach()[: sum(sizes)].split(sizes), strict=True):
        target.data = stretch.view(target.shape)


def skip_init(module_cls: type[Module], *args: Any, **kwargs: Any) -> Any:
    """Make a module whose memory is not filled. Its constructor must take `device`."""
    import inspect

    if not issubclass(module_cls, Module):
        raise RuntimeError(f"skip_init: got {module_cls!r}; pass a subclass of Module")
    taken = inspect.signature(module_cls).parameters.values()
    if not any(each.name == "device" or each.kind is each.VAR_KEYWORD for each in taken):
        raise RuntimeError(f"skip_init: {module_cls.__name__} takes no `device`; give it one")
    device = kwargs.get("device") or "cpu"
    return module_cls(*args, **kwargs | {"device": "meta"}).to_empty(device=device)


def _with_format(module: Module, rank: int, memory_format: Format) -> Module:
    for each in module.modules():
        if isinstance(each, _ConvNd) and each._rank == rank:
            each.weight.data = each.weight.detach().clone(memory_format=memory_format)
    return module


def convert_conv2d_weight_memory_format(module: Module, memory_format: Format) -> Module:
    """Lay out the weights of all 2-D convolutions, and nothing else, in a memory format."""
    return _with_format(module, 2, memory_format)


def convert_conv3d_weight_memory_format(module: Module, memory_format: Format) -> Module:
    """Lay out the weights of all 3-D convolutions, and nothing else, in a memory format."""
    return _with_format(module, 3, memory_format)
