"""A module's own parameters, buffers and children, and how attributes become them."""

from typing import Any

from serrate.core.tensor import Tensor
from serrate.nn.base.everywhere import MEMBER_HOOKS
from serrate.nn.base.table import Table
from serrate.nn.parameter import Buffer, Parameter

# Each table, and what one of its members is called.
_TABLES = {"_parameters": "parameter", "_buffers": "buffer", "_modules": "submodule"}


class Members:
    _parameters: Table
    _buffers: Table
    _modules: Table
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        vars(self).update({table: Table(self) for table in _TABLES})
        vars(self)["_non_persistent_buffers_set"] = set()

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name, and is left out of every listing."""
        self._check_name("_parameters", name)
        self._store("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not learned. It is in `state_dict` only if `persistent`."""
        self._check_name("_buffers", name)
        self._store("_buffers", name, tensor)
        if not persistent:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: "Members | None") -> None:
        """Add a submodule."""
        self._check_name("_modules", name)
        self._store("_modules", name, module)

    def register_module(self, name: str, module: "Members | None") -> None:
        """Another name for `add_module`."""
        self.add_module(name, module)

    def _table(self, table: str) -> Table:
        if table not in vars(self):
            raise AttributeError(
                f"{type(self).__name__} cannot hold a {_TABLES[table]} yet; "
                "call super().__init__() first"
            )
        return vars(self)[table]

    def _check_name(self, table: str, name: str, replacing: bool = False) -> None:
        members, what = self._table(table), f"{type(self).__name__}: the {_TABLES[table]} name"
        if not isinstance(name, str):
            raise TypeError(f"{what} {name!r} is a {type(name).__name__}; use a string")
        if not name or "." in name:
            raise KeyError(f"{what} {name!r} cannot be part of a dotted path; choose another")
        if name not in members and (
            hasattr(type(self), name) or (not replacing and hasattr(self, name))
        ):
            raise KeyError(f"{what} {name!r} is taken by another attribute; choose another")

    def _store(self, table: str, name: str, value: Any) -> None:
        """Make `value` a member, in place of whatever had the name."""
        members = self._table(table)
        kind = {"_parameters": Parameter, "_buffers": Tensor, "_modules": Members}[table]
        if value is not None and not isinstance(value, kind):
            wanted = "Module" if kind is Members else kind.__name__
            raise TypeError(
                f"{type(self).__name__}: the {_TABLES[table]} {name!r} cannot be a "
                f"{type(value).__name__}; use a {wanted} or None"
            )
        if isinstance(value, Parameter) and kind is Parameter and not value.is_leaf:
            raise ValueError(
                f"{type(self).__name__}: the parameter {name!r} was computed from other tensors; "
                "compute it in forward(), or detach it"
            )
        if MEMBER_HOOKS[table] and (value is not None or kind is not Parameter):
            for hook in list(MEMBER_HOOKS[table].values()):
                if (answer := hook(self, name, value)) is not None:
                    value = answer
        if name not in members:  # One that is replaced keeps its place in the order.
            self._discard(name)
        vars(self).pop(name, None)
        self._non_persistent_buffers_set.discard(name)
        members[name] = value

    def _discard(self, name: str) -> None:
        if table := self._home(name):
            del vars(self)[table][name]
            vars(self).pop(name, None)
            self._non_persistent_buffers_set.discard(name)

    def _home(self, name: str) -> str | None:
        """The table that holds the name."""
        own = vars(self)
        for table in _TABLES:
            if name in own.get(table, ()):
                return table
        return None

    def __getattr__(self, name: str) -> Any:
        if table := self._home(name):
            members = vars(self)[table]
            # A class attribute of that name would be hidden by a shortcut.
            return members[name] if hasattr(type(self), name) else members.read(self, name)
        if isinstance(getattr(type(self), name, None), property):
            # Python comes here when a property's own code fails. Let that error be seen.
            return object.__getattribute__(self, name)
        hint = "" if "_modules" in vars(self) else "; its __init__ must call super().__init__()"
        message = f"{type(self).__name__!r} object has no attribute {name!r}{hint}"
        raise AttributeError(message, name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        home = self._home(name)
        if isinstance(value, Parameter):
            self._check_name("_parameters", name, replacing=True)
            self._store("_parameters", name, value)
        elif isinstance(value, Members) and home != "_parameters":
            self._store("_modules", name, value)
        elif isinstance(value, Buffer) and home in (None, "_buffers"):
            self._check_name("_buffers", name, replacing=True)
            vars(self).pop(name, None)
            self.register_buffer(name, value, value.persistent)
        elif home == "_buffers":
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        elif home is not None:
            self._store(home, name, value)
        elif name in _TABLES:
            replacement = Table(self, value)
            for member in vars(self).get(name, ()):
                vars(self).pop(member, None)
            vars(self)[name] = replacement
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if self._home(name):
            self._discard(name)
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[:1].isdigit())

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if not self._home(name)}
        state.pop("_compiled_by", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).update({table: Table(self, state[table]) for table in _TABLES})
        # A shallow copy has tables of its own, so it needs its own account of them too.
        self._non_persistent_buffers_set = set(self._non_persistent_buffers_set)
