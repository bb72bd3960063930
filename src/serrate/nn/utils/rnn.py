"""Sequences of unequal length: in a list, padded, and packed for the recurrent layers."""

from collections import namedtuple
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from serrate._functions import arange, as_tensor, cat, empty_like, tensor
from serrate.core import dtypes
from serrate.core.devices import CPU
from serrate.core.tensor import Tensor, data_of
from serrate.operators.recurrent.walks import by_time, packed_walk, reaching

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]

Lengths = Tensor | Sequence[int]


def _converter(dtype: dtypes.dtype) -> Any:
    def convert(self: "PackedSequence") -> "PackedSequence":
        """The same sequences, with the data in this dtype."""
        return self.to(dtype)

    return convert


class PackedSequence(namedtuple("Fields", "data batch_sizes sorted_indices unsorted_indices")):
    """Every sequence's first token, then every second token, and so on, longest sequence first.

    `batch_sizes` counts the tokens of each step. `sorted_indices` gives the sequences' places in
    the batch, and is None if they were in order already.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None and isinstance(data, tuple | list) and len(data) == 2:
            data, batch_sizes = data
        if not isinstance(batch_sizes, Tensor) or batch_sizes.device is not CPU:
            raise ValueError(
                f"PackedSequence: the batch sizes are {batch_sizes!r}; pass a tensor on the CPU"
            )
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert the data as `Tensor.to` does. The batch sizes stay on the CPU."""
        return self._holding(self.data.to(*args, **kwargs))

    def _holding(self, data: Tensor) -> Self:
        if data is self.data:
            return self
        orders = [None if each is None else each.to(data.device) for each in self[2:]]
        return type(self)(data, self.batch_sizes, *orders)

    def cpu(self) -> Self:
        """The same sequences, in the host's memory."""
        return self.to(CPU)

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        """The same sequences, on a GPU."""
        return self._holding(self.data.cuda(*args, **kwargs))

    def pin_memory(self) -> Self:
        """The same sequences, with the data pinned."""
        return self._holding(self.data.pin_memory())

    def is_pinned(self) -> bool:
        """Whether the data is pinned."""
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a GPU."""
        return self.data.is_cuda

    double, float, half = map(_converter, (dtypes.float64, dtypes.float32, dtypes.float16))
    long, int, short = map(_converter, (dtypes.int64, dtypes.int32, dtypes.int16))
    char, byte = map(_converter, (dtypes.int8, dtypes.uint8))


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes another. None stays None."""
    if permutation is None:
        return None
    places = arange(len(permutation), dtype=permutation.dtype, device=permutation.device)
    return empty_like(permutation).scatter_(0, permutation, places)


def _lengths(name: str, lengths: Lengths, padded: Tensor, batch_first: bool, least: int) -> Any:
    if padded.ndim < 2:
        raise RuntimeError(
            f"{name}: the shape is {list(padded.shape)}; "
            "pass dimensions for the steps and the batch"
        )
    counts = data_of(as_tensor(lengths, dtype=dtypes.int64, device=CPU))
    room, batch = padded.shape[:2][:: -1 if batch_first else 1]
    if counts.shape != (batch,) or (counts < least).any() or (counts > room).any():
        raise RuntimeError(
            f"{name}: the lengths are {counts}; pass {batch} of them, each from {least} to {room}"
        )
    return counts


def _padded_places(walk: Any, length: int, batch_first: bool, device: Any) -> Tensor:
    """Where each packed token is in the padded batch, with its first two dimensions merged."""
    steps, ranks = by_time(walk)
    rows, batch = walk[1][ranks, 1], len(walk[1])
    return tensor(rows * length + steps if batch_first else steps * batch + rows, device=device)


def pack_padded_sequence(
    input: Tensor, lengths: Lengths, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Leave out the padding of `[length, batch, ...]`.

    With `enforce_sorted`, the lengths must never rise.
    """
    name, batch_first = "pack_padded_sequence", bool(batch_first)
    counts = _lengths(name, lengths, input, batch_first, 1)
    if not len(counts):
        raise RuntimeError(f"{name}: the batch is empty; pass at least one sequence")
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(
            f"{name}: the lengths are {counts}; put the longest first, or pass enforce_sorted=False"
        )
    order, sizes = None if enforce_sorted else np.argsort(-counts, kind="stable"), reaching(counts)
    walk = packed_walk(name, sizes, order, counts.sum())
    places = _padded_places(walk, input.shape[batch_first], batch_first, input.device)
    return PackedSequence(
        input.flatten(0, 1).index_select(0, places),
        tensor(sizes, device=CPU),
        None if order is None else tensor(order, device=input.device),
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch, in its first order, and the lengths."""
    name = "pad_packed_sequence"
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"{name}: got a {type(sequence).__name__}; pass a PackedSequence")
    data, sizes, order = sequence.data, data_of(sequence.batch_sizes), sequence.sorted_indices
    walk = packed_walk(name, sizes, None if order is None else data_of(order), len(data))
    length, batch = len(sizes) if total_length is None else total_length, len(walk[1])
    if length < len(sizes):
        raise ValueError(f"{name}: `total_length` is {length}; pass {len(sizes)} or more")
    places = _padded_places(walk, length, batch_first, data.device)
    leading = (batch, length) if batch_first else (length, batch)
    lengths = reaching(sizes)[walk[1][:, 1].argsort()]
    return _spread(data, places, leading, padding_value), tensor(lengths, device=CPU)


def _spread(tokens: Tensor, places: Tensor, leading: tuple[int, int], value: float) -> Tensor:
    padding = tokens.new_full((leading[0] * leading[1], *tokens.shape[1:]), value)
    return padding.index_copy_(0, places, tokens).unflatten(0, leading)


def pad_sequence(
    sequences: Tensor | Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors that differ in their first size, as `[longest, batch, ...]`."""
    rows = sequences.unbind() if isinstance(sequences, Tensor) else list(sequences)
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: `padding_side` is {padding_side!r}; use left or right")
    if not rows or not all(isinstance(each, Tensor) and each.ndim for each in rows):
        raise RuntimeError(
            f"pad_sequence: got {rows!r:.60}; pass at least one tensor, and no scalars"
        )
    counts = np.array([len(each) for each in rows])
    length, owners = int(counts.max()), np.repeat(np.arange(len(rows)), counts)
    starts = counts.cumsum() - (length if padding_side == "left" else counts)
    steps = np.arange(len(owners)) - starts[owners]
    places = owners * length + steps if batch_first else steps * len(rows) + owners
    leading = (len(rows), length) if batch_first else (length, len(rows))
    tokens = cat([each.to(rows[0].dtype) for each in rows])
    return _spread(tokens, tensor(places, device=tokens.device), leading, padding_value)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Lengths, batch_first: bool = False
) -> list[Tensor]:
    """A copy of each sequence, without the padding on its right."""
    counts = _lengths("unpad_sequence", lengths, padded_sequences, batch_first, 0).tolist()
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[:count].clone() for row, count in zip(rows, counts, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors that differ in their first size, or the rows of a jagged tensor."""
    rows = sequences.unbind() if isinstance(sequences, Tensor) else list(sequences)
    lengths = [len(each) for each in rows]
    return pack_padded_sequence(pad_sequence(rows), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences as a list, in their first order."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
