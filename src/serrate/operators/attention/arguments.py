"""The form in which every kind of attention reaches its implementations.

Queries, keys and values are `[batch, heads, tokens, width]`. A jagged side has a batch of one,
whose tokens are cut into rows by offsets. The mask is `[rows, heads, queries, keys]`, where any
size may be one. Tables are `[heads or 1, entries]`, and times are float64 `[batch, tokens]`.
"""

from typing import Any, NamedTuple

from serrate.core import dtypes
from serrate.core.geometry import Shape
from serrate.operators.segments.walking import segment_count


class Operands(NamedTuple):
    """What has a gradient: tensors, or their arrays."""

    query: Any
    key: Any
    value: Any
    mask: Any = None
    position_bias: Any = None
    time_bias: Any = None


class Guides(NamedTuple):
    """What has none."""

    query_offsets: Any = None
    key_offsets: Any = None
    query_times: Any = None
    key_times: Any = None
    seed: Any = None  # Of the dropout, if there is any.


class Settings(NamedTuple):
    name: str  # Of the public function.
    scale: float
    causal: bool
    dropout: float
    max_length: int = 0  # What pointwise attention divides by. Softmax attention has zero.
    bucket_width: float = 1.0

    @property
    def _is_constant(self) -> bool:
        """So that repeated calls take the dispatcher's shortcut."""
        return True


def kept_scale(dropout: float) -> float:
    return 1 / (1 - dropout) if dropout < 1 else 0.0


def check(operands: Operands, guides: Guides, settings: Settings) -> None:
    """Everything that the kernels rely on, but for the values of the offsets."""
    name, (query, key, value, mask, position_bias, time_bias) = settings.name, operands
    dtype = query._dtype
    if not dtype.is_floating_point or key._dtype is not dtype or value._dtype is not dtype:
        raise RuntimeError(
            f"{name}: the query, key and value are {dtype}, {key._dtype} and {value._dtype}; "
            "convert them to one floating dtype"
        )
    _, heads, queries, width = query._shape
    _, key_heads, keys, key_width = key._shape
    if width != key_width:
        raise RuntimeError(
            f"{name}: queries have width {width} and keys {key_width}; project them to one width"
        )
    if key._shape[:3] != value._shape[:3]:
        raise RuntimeError(
            f"{name}: the batch, heads and length are {list(key._shape[:3])} for the key and "
            f"{list(value._shape[:3])} for the value; pass one value for each key"
        )
    if heads % key_heads if key_heads else heads:
        raise RuntimeError(
            f"{name}: the query has {heads} heads and the key {key_heads}; "
            "the first must be a multiple of the second"
        )
    rows, key_rows = _rows(name, query, guides.query_offsets), _rows(name, key, guides.key_offsets)
    if rows != key_rows:
        raise RuntimeError(
            f"{name}: the query has {rows} rows and the key {key_rows}; pass batches of one size"
        )
    if mask is not None:
        lengths = [
            length if offsets is None else None
            for length, offsets in ((queries, guides.query_offsets), (keys, guides.key_offsets))
        ]
        _check_mask(name, mask, dtype, (rows, heads, *lengths))
    if position_bias is not None:
        _check_table(name, "position_bias", position_bias, heads, 2 * settings.max_length - 1)
    if time_bias is not None:
        _check_table(name, "time_bias", time_bias, heads, None)
        for times, tokens in ((guides.query_times, query), (guides.key_times, key)):
            if times._shape != tokens._shape[::2]:
                raise RuntimeError(
                    f"{name}: there are {list(times._shape)} timestamps for "
                    f"{list(tokens._shape[::2])} tokens; pass one for each token"
                )


def _rows(name: str, tokens: Any, offsets: Any) -> int:
    if offsets is None:
        return tokens._shape[0]
    if tokens._shape[0] != 1:
        raise RuntimeError(f"{name}: offsets cut a batch of {tokens._shape[0]}; pass one of 1")
    return segment_count(name, offsets)


def _check_mask(name: str, mask: Any, dtype: dtypes.dtype, scores: tuple[Any, ...]) -> None:
    if mask._dtype not in (dtypes.boolean, dtypes.float32, dtype):
        raise RuntimeError(f"{name}: the mask is {mask._dtype}; pass bool, float32 or {dtype}")
    check_mask_shape(name, mask._shape, scores)


def check_mask_shape(name: str, mask: Shape, scores: tuple[Any, ...]) -> None:
    """None stands for a ragged size."""
    pairs = zip(reversed(mask), reversed(scores), strict=False)
    if len(mask) > len(scores) or any(full is not None and n not in (1, full) for n, full in pairs):
        sizes = ", ".join("longest" if size is None else str(size) for size in scores)
        raise RuntimeError(
            f"{name}: the mask has shape {list(mask)}; pass one that broadcasts to [{sizes}]"
        )


def _check_table(name: str, label: str, table: Any, heads: int, entries: int | None) -> None:
    shape = table._shape
    fits = len(shape) == 2 and shape[0] in (1, heads) and 0 < shape[1] == (entries or shape[1])
    if not fits or not table._dtype.is_floating_point:
        wanted = entries or "buckets"
        raise RuntimeError(
            f"{name}: `{label}` is {table._dtype} {list(shape)}; "
            f"pass floats of shape [{wanted}] or [{heads}, {wanted}]"
        )
