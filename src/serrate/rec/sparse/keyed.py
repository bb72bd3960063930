"""Dense vectors for several features, side by side."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from serrate._functions import cat
from serrate.core.geometry import as_integer, wrap_dim
from serrate.core.tensor import Tensor
from serrate.rec.sparse import rows

_OWNER = "KeyedTensor"


class KeyedTensor:
    """A tensor in which `keys[i]` names the next `length_per_key[i]` entries along `key_dim`.

    `offset_per_key` and `index_per_key` follow from the other arguments, and must agree.
    """

    def __init__(
        self,
        keys: Sequence[str],
        length_per_key: Sequence[int],
        values: Tensor,
        key_dim: int = 1,
        offset_per_key: list[int] | None = None,
        index_per_key: dict[str, int] | None = None,
    ) -> None:
        self._keys = rows.checked_keys(_OWNER, keys)
        rows.check_values(_OWNER, values, None)
        self._values, self._key_dim = values, key_dim
        self._lengths = [as_integer(_OWNER, "a key's length", each) for each in length_per_key]
        size = values.shape[wrap_dim(_OWNER, key_dim, values.ndim)]
        is_whole = sum(self._lengths) == size and min(self._lengths, default=0) >= 0
        if len(self._lengths) != len(self._keys) or not is_whole:
            raise ValueError(
                f"{_OWNER}: the keys are {self._keys!s:.80} and their lengths {self._lengths!s:.80}"
                f"; pass one for each key, and make them add up to {size}"
            )
        self._index = {key: number for number, key in enumerate(self._keys)}
        rows.check_agrees(_OWNER, "offset_per_key", offset_per_key, self.offset_per_key)
        rows.check_agrees(_OWNER, "index_per_key", index_per_key, lambda: self._index)

    def _parts(self) -> dict[str, Any]:
        """For `serrate.export`, which takes inputs apart and puts results together."""
        return {
            "keys": self._keys,
            "length_per_key": self._lengths,
            "values": self._values,
            "key_dim": self._key_dim,
        }

    @classmethod
    def _from_parts(cls, **parts: Any) -> "KeyedTensor":
        return cls(**parts)

    @staticmethod
    def from_tensor_list(
        keys: Sequence[str], tensors: Sequence[Tensor], key_dim: int = 1, cat_dim: int = 1
    ) -> "KeyedTensor":
        """From a tensor for each key, joined along `cat_dim`."""
        lengths = [each.size(key_dim) for each in tensors]
        return KeyedTensor(keys, lengths, cat(list(tensors), cat_dim), key_dim)

    def keys(self) -> list[str]:
        """The features' names."""
        return list(self._keys)

    def values(self) -> Tensor:
        """The whole tensor."""
        return self._values

    def key_dim(self) -> int:
        """The dimension that the keys divide."""
        return self._key_dim

    def length_per_key(self) -> list[int]:
        """Each key's width."""
        return list(self._lengths)

    def offset_per_key(self) -> list[int]:
        """Where each key starts, and then where the last one ends."""
        return [0, *accumulate(self._lengths)]

    def device(self) -> Any:
        """The values' device."""
        return self._values.device

    def size_in_bytes(self) -> int:
        """The size of the values."""
        return rows.size_in_bytes(self._values)

    def __getitem__(self, key: str) -> Tensor:
        number = rows.find(_OWNER, self._index, key)
        start = sum(self._lengths[:number])
        return self._values.narrow(self._key_dim, start, self._lengths[number])

    def to_dict(self) -> dict[str, Tensor]:
        """A view for each key."""
        if not self._keys:
            return {}
        return dict(zip(self._keys, self._values.split(self._lengths, self._key_dim), strict=True))

    @staticmethod
    def regroup(
        keyed_tensors: Sequence["KeyedTensor"], groups: Sequence[Sequence[str]]
    ) -> list[Tensor]:
        """For each group of keys, their values side by side, from whichever tensor has each."""
        dims = {each._key_dim % each._values.ndim for each in keyed_tensors}
        if len(dims) != 1:
            raise ValueError(
                f"regroup: the keys divide the dimensions {sorted(dims)}; "
                "pass one or more KeyedTensors with the same `key_dim`"
            )
        parts = {key: part for each in keyed_tensors for key, part in each.to_dict().items()}
        return [cat([rows.find("regroup", parts, key) for key in keys], *dims) for keys in groups]

    @staticmethod
    def regroup_as_dict(
        keyed_tensors: Sequence["KeyedTensor"], groups: Sequence[Sequence[str]], keys: Sequence[str]
    ) -> dict[str, Tensor]:
        """`regroup`, with a name for each group."""
        if len(keys) != len(groups):
            raise ValueError(
                f"regroup_as_dict: {len(groups)} groups have {len(keys)} names; pass one for each"
            )
        return dict(zip(keys, KeyedTensor.regroup(keyed_tensors, groups), strict=True))

    def to(self, device: Any, non_blocking: bool = False) -> "KeyedTensor":
        """The same values on another device."""
        values = self._values.to(device, non_blocking=non_blocking)
        return KeyedTensor(self._keys, self._lengths, values, self._key_dim)

    def __repr__(self) -> str:
        return (
            f"KeyedTensor(keys={self._keys}, length_per_key={self._lengths}, values={self._values})"
        )
