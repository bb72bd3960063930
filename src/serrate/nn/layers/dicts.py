"""Modules that hold their members by name."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Self

from serrate.core.tensor import Tensor
from serrate.nn.base.module import Module
from serrate.nn.layers.holders import ParameterHolder

__all__ = ["ModuleDict", "ParameterDict"]


class _Keyed(Module):
    """A dict, over a subclass's `_contents` and `_put`."""

    def _contents(self) -> Mapping[str, Any]:
        return self._modules

    def _put(self, name: str, member: Any) -> None:
        self.add_module(name, member)

    def __getitem__(self, key: str) -> Any:
        return self._contents()[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self._put(key, member)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: object) -> bool:
        return key in self.keys()

    def keys(self) -> Collection[str]:
        """The names, in order."""
        return self._contents().keys()

    def values(self) -> Collection[Any]:
        """The members, in order."""
        return self._contents().values()

    def items(self) -> Collection[tuple[str, Any]]:
        """The names with their members, in order."""
        return self._contents().items()

    def pop(self, key: str) -> Any:
        """Remove and return a member."""
        member = self[key]
        delattr(self, key)
        return member

    def clear(self) -> None:
        """Remove every member."""
        for key in list(self):
            self.pop(key)

    def _pairs(self, given: Any) -> list[tuple[str, Any]]:
        """The entries of a dict, or of an iterable of pairs."""
        name = type(self).__name__
        if not isinstance(given, Iterable):
            raise TypeError(f"{name}: got a {type(given).__name__}; pass a dict, or pairs")
        pairs = list(given.items() if isinstance(given, Mapping | _Keyed) else given)
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                error = ValueError if isinstance(pair, Iterable) else TypeError
                raise error(f"{name}: got the entry {pair!r}; pass pairs of a name and a value")
        return pairs


class ModuleDict(_Keyed):
    """A dict whose modules are registered, so that their parameters are found."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def update(self, modules: Any) -> None:
        """Add or replace members, from a dict or from pairs."""
        for key, module in self._pairs(modules):
            self[key] = module


_TYPE_NAMES = {"float32": "Float", "float64": "Double", "float16": "Half", "bfloat16": "BFloat16"}


class ParameterDict(ParameterHolder, _Keyed):
    """A dict whose parameters are registered. A plain tensor put in it becomes a parameter."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def _contents(self) -> Mapping[str, Any]:
        return {key: self[key] for key in self._keys}

    def _type_name(self, tensor: Tensor) -> str:
        name = _TYPE_NAMES.get(tensor.dtype.name)
        return f"serrate.{name}Tensor" if name else str(tensor.dtype)

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(f"ParameterDict: there is no {key!r} among {list(self._keys)}")
        return getattr(self, key)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def keys(self) -> Collection[str]:
        """The names, in order."""
        return self._keys.keys()

    def update(self, parameters: Any) -> None:
        """Add or replace members. Those of a plain `dict` go in sorted by name, as in PyTorch."""
        pairs = self._pairs(parameters)
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            pairs.sort(key=lambda pair: pair[0])
        for key, value in pairs:
            self[key] = value

    def pop(self, key: str) -> Any:
        """Remove and return a member."""
        member = super().pop(key)
        del self._keys[key]
        return member

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last name and its member."""
        for key in reversed(self):
            return key, self.pop(key)
        raise KeyError("ParameterDict: it is empty, so there is nothing to pop")

    def get(self, key: str, default: Any = None) -> Any:
        """The member of that name, or `default`."""
        return self[key] if key in self._keys else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The member of that name, which is first set to `default` if there is none."""
        self[key] = self.get(key, default)
        return self[key]

    def copy(self) -> "ParameterDict":
        """Another dict of the same members."""
        return ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> "ParameterDict":
        """A new dict in which each of the names has `default`."""
        return ParameterDict((key, default) for key in keys)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __or__(self, other: Any) -> "ParameterDict":
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> "ParameterDict":
        return ParameterDict(other) | self
