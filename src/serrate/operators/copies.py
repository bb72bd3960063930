"""Views without the aliasing: copies of them, and copies with a view's part replaced."""

from collections.abc import Callable, Sequence
from typing import Any

from serrate.core.calling import check_tensors
from serrate.core.formats import contiguous_format
from serrate.core.operator import Api, Operand
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators import shapes, views


def _slice(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    before = (slice(None),) * views.existing_dim("slice", input, dim)
    return input[*before, start:end:step]


def _define_copy(name: str, view: Callable[..., Any]) -> None:
    def copied(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        seen = view(input, *args, **kwargs)
        if isinstance(seen, Tensor):
            return seen.clone(memory_format=contiguous_format)
        return tuple(each.clone(memory_format=contiguous_format) for each in seen)

    copied.__name__ = copied.__qualname__ = f"{name}_copy"
    copied.__doc__ = _SUMMARIES.get(name, f"What `{name}` gives, copied into contiguous memory.")
    composite(api=Api.BOTH if name == "narrow" else Api.FUNCTION, out=True)(copied)


_SUMMARIES = {
    "alias": "A contiguous copy.",
    "slice": "A contiguous copy of `start:end:step` along `dim`, which comes before those three.",
}
_define_copy("alias", lambda input: input)
_define_copy("slice", _slice)
_define_copy("split", lambda input, split_size, dim=0: shapes.split(input, split_size, dim))
for _name in ("expand", "narrow", "t", "unfold", "view"):
    _define_copy(_name, getattr(shapes, _name))
for _name in (
    *("as_strided", "diagonal", "permute", "select", "split_with_sizes", "squeeze"),
    *("transpose", "unbind", "unsqueeze"),
):
    _define_copy(_name, getattr(views, _name))


def _replaced(
    name: str, whole: Tensor, src: Tensor, view: Callable[..., Any], *args: Any
) -> Tensor:
    check_tensors(name, src=src)
    result = whole.clone()
    part = view(result, *args)
    if part._shape != src._shape:
        raise RuntimeError(
            f"{name}: `src` has shape {list(src._shape)}; pass one of {list(part._shape)}"
        )
    part.copy_(src)
    return result


@composite(along="dim")
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in the part that `select` shows."""
    return _replaced("select_scatter", input, src, views.select, dim, index)


@composite(out=True, along="dim")
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` at `start:end:step` along a dimension."""
    return _replaced("slice_scatter", input, src, _slice, dim, start, end, step)


@composite()
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in the part that `diagonal` shows."""
    return _replaced("diagonal_scatter", input, src, views.diagonal, offset, dim1, dim2)


@composite()
def as_strided_scatter(
    input: Tensor,
    src: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
) -> Tensor:
    """The tensor on a copy of its storage, with `src` in the part that `as_strided` shows."""
    storage = views.as_strided(input, (input._storage.nbytes // input.itemsize,), (1,), 0)
    offset = input._offset if storage_offset is None else storage_offset
    changed = _replaced("as_strided_scatter", storage, src, views.as_strided, size, stride, offset)
    return views.as_strided(changed, input._shape, input._strides, input._offset)


@composite(api=Api.FUNCTION, along=())
def fill(input: Tensor, value: Operand) -> Tensor:
    """A copy with every element set to one value."""
    return input.clone().fill_(value)
