"""Memory formats: the orders in which a tensor's dimensions can lie in memory."""

from serrate.core import geometry


class memory_format:
    """How a new tensor's elements are to lie in memory."""

    _is_constant = True

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"serrate.{self._name}"

    def __reduce__(self) -> str:
        return self._name


contiguous_format: memory_format = memory_format("contiguous_format")
preserve_format: memory_format = memory_format("preserve_format")
channels_last: memory_format = memory_format("channels_last")
channels_last_3d: memory_format = memory_format("channels_last_3d")

_RANKS = {channels_last: 4, channels_last_3d: 5}


def strides_in(name: str, shape: geometry.Shape, format: memory_format) -> geometry.Shape | None:
    """The strides that a format gives to a shape. None means contiguous."""
    if format is contiguous_format:
        return None
    if not isinstance(format, memory_format):
        raise TypeError(f"{name}: the memory format is {format!r}; pass one such as channels_last")
    if format is preserve_format:
        raise RuntimeError(f"{name}: there is no format to preserve; use contiguous_format")
    if len(shape) != _RANKS[format]:
        raise RuntimeError(
            f"{name}: {format} is for {_RANKS[format]} dimensions, but the shape is "
            f"{list(shape)}; use contiguous_format"
        )
    batch, *space, channel = geometry.contiguous_strides((shape[0], *shape[2:], shape[1]))
    return batch, channel, *space


def lies_in(shape: geometry.Shape, strides: geometry.Shape, format: memory_format) -> bool:
    """Whether the elements lie in the format's order with no gaps."""
    if format is preserve_format or format is contiguous_format:
        return geometry.is_contiguous(shape, strides)
    if format in _RANKS and len(shape) != _RANKS[format]:
        return False
    wanted = strides_in("is_contiguous", shape, format) or ()
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, wanted, strict=True))
