"""Modules that hold their members in order."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, groupby
from typing import Any, Self

from serrate.nn.base.module import Module
from serrate.nn.layers.holders import ParameterHolder

__all__ = ["ModuleList", "ParameterList", "Sequential"]


class _Listed(Module):
    """A list, over a subclass's `_names`, `_put` and `__iter__`. Members are named by position."""

    def _names(self) -> list[str]:
        return list(self._modules)

    def _put(self, name: str, member: Any) -> None:
        self.add_module(name, member)

    def _name_at(self, index: int) -> str:
        names, position = self._names(), operator.index(index)
        if not -len(names) <= position < len(names):
            raise IndexError(
                f"{type(self).__name__}: index {position} is out of range for length {len(names)}"
            )
        return names[position]

    def _sliced(self, part: slice) -> Self:
        return type(self)(list(self)[part])

    def __len__(self) -> int:
        return len(self._names())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._sliced(index)
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, member: Any) -> None:
        self._put(self._name_at(index), member)

    def __iadd__(self, members: Iterable[Any]) -> Self:
        return self.extend(members)

    def append(self, module: Any) -> Self:
        """Add a member at the end."""
        # A slice of a `Sequential` keeps its names, so the next number may be in use.
        self._put(next(str(n) for n in count(len(self)) if not hasattr(self, str(n))), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add members at the end."""
        for member in self._checked(modules):
            self.append(member)
        return self

    def _checked(self, members: Iterable[Any]) -> list[Any]:
        raise NotImplementedError


class _ListedModules(_Listed):
    def __len__(self) -> int:
        return len(self._modules)

    def _checked(self, members: Iterable[Any]) -> list[Any]:
        """All are checked before any is added, so that an error changes nothing."""
        if not isinstance(members, Iterable):
            raise TypeError(f"{type(self).__name__}: got a {type(members).__name__}; pass a list")
        members = list(members)
        for member in members:
            if member is not None and not isinstance(member, Module):
                raise TypeError(
                    f"{type(self).__name__}: got a {type(member).__name__}; it holds only modules"
                )
        return members

    def _renumber(self, members: list[Any]) -> None:
        members = self._checked(members)
        self._modules.clear()
        self.extend(members)

    def __delitem__(self, index: int | slice) -> None:
        self.pop(index)

    def pop(self, key: int | slice) -> Any:
        """Remove and return a member, or a slice of them. The rest are numbered afresh."""
        removed, members = self[key], list(self)
        del members[key]
        self._renumber(members)
        return removed

    def insert(self, index: int, module: Module) -> Self:
        """Add a member before a position. All are numbered afresh."""
        members = list(self)
        if index != len(members):
            self._name_at(index)
        members.insert(index, module)
        self._renumber(members)
        return self


class Sequential(_ListedModules):
    """Calls modules one after another, each on the output of the last. A dict gives them names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self._put(name, module)
        else:
            self.extend(args)

    def forward(self, input: Any) -> Any:
        for step in self._modules.values():
            input = step(input)
        return input

    def _sliced(self, part: slice) -> Self:
        return type(self)({name: self._modules[name] for name in self._names()[part]})

    def __add__(self, other: "Sequential") -> "Sequential":
        if not isinstance(other, Sequential):
            raise ValueError(f"Sequential: cannot add a {type(other).__name__}; use append()")
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> "Sequential":
        if operator.index(times) < 1:
            raise ValueError(f"Sequential: cannot be repeated {times} times; pass 1 or more")
        return Sequential(*list(self) * times)

    def __imul__(self, times: int) -> Self:
        return self.extend(list(self * times)[len(self) :])

    __rmul__ = __mul__


class ModuleList(_ListedModules):
    """A list whose modules are registered, so that their parameters are found."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Module]) -> "ModuleList":
        return ModuleList([*self, *other])

    def _shown_children(self) -> Iterator[tuple[str, str]]:
        """Neighbours that print alike are shown once."""
        for text, run in groupby(super()._shown_children(), key=operator.itemgetter(1)):
            names = [name for name, _ in run]
            if len(names) == 1:
                yield names[0], text
            else:
                yield f"{names[0]}-{names[-1]}", f"{len(names)} x {text}"


class ParameterList(ParameterHolder, _Listed):
    """A list whose parameters are registered. A plain tensor put in it becomes a parameter."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names())

    def _checked(self, members: Iterable[Any]) -> list[Any]:
        if not isinstance(members, Iterable):
            raise TypeError(f"ParameterList: got a {type(members).__name__}; pass a list")
        if hasattr(members, "requires_grad"):
            raise TypeError("ParameterList: got one tensor; put it in a list, or use append()")
        return [self._as_member(each) for each in members]
