"""A module's state as one flat dict, and back."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import Any

from serrate.autograd.graph import RemovableHandle
from serrate.core.tensor import Tensor
from serrate.nn.base.hooks import Hook, Hooked, HookTable
from serrate.nn.base.loading import IncompatibleKeys, Load
from serrate.nn.base.tree import Tree
from serrate.nn.parameter import is_lazy

_EXTRA = "_extra_state"
_ASSIGN = "assign_to_params_buffers"


class State(Tree, Hooked):
    _state_dict_pre_hooks: HookTable
    _state_dict_hooks: HookTable
    _load_state_dict_pre_hooks: HookTable
    _load_state_dict_post_hooks: HookTable

    # Saved beside the state. A class that changes its keys raises it, and reads it when loading.
    _version = 1

    def get_extra_state(self) -> Any:
        """Override this, and `set_extra_state`, to save something that is not a tensor."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        """Override this to take back what `get_extra_state` gave."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state()")

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the module's state is collected."""
        return self._add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may edit the dict."""
        return self._add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call a hook before the module is loaded. It may edit the dict and the three lists.

        It gets the module, and then the seven arguments of `_load_from_state_dict`.
        """
        return self._add_hook(self._load_state_dict_pre_hooks, hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the two lists."""
        return self._add_hook(self._load_state_dict_post_hooks, hook)

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """The older `register_state_dict_post_hook`, whose hook may return the dict."""
        return self.register_state_dict_post_hook(partial(_editing, hook))

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        """The older `register_load_state_dict_pre_hook`, which programs still call."""
        return self.register_load_state_dict_pre_hook(
            hook if with_module else partial(_without_module, hook)
        )

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(State, method)

    def _saved_tensors(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in (self._parameters | self._buffers).items()
            if tensor is not None and name not in self._non_persistent_buffers_set
        }

    def _present_children(self) -> dict[str, "State"]:
        """Under every name that they have, unlike `named_children`."""
        return {name: child for name, child in self._modules.items() if child is not None}

    def _notify(self, hooks: HookTable, *args: Any) -> None:
        for hook in list(hooks.values()):
            if hook(self, *args) is not None:
                raise RuntimeError(
                    f"{type(self).__name__}: what the hook {hook!r} returned would be lost; "
                    "have it edit its arguments, and return None"
                )

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Every parameter and persistent buffer, by path. The values share the module's memory.

        They are detached unless `keep_vars`. With `destination`, that dict is filled and returned.
        """
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix.removesuffix(".")] = metadata
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._present_children().items():
            child.state_dict(
                destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
            )
        self._notify(self._state_dict_hooks, destination, prefix, metadata)
        return destination

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Add this module's own state, not its children's. Subclasses may override it."""
        for name, tensor in self._saved_tensors().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if self._overrides("get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers. If they do not fit, nothing changes.

        With `strict`, the keys must be exactly those of `state_dict()`. With `assign`, the module
        takes the given tensors themselves, with their dtypes and devices.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: got a {type(state_dict).__name__}; pass a dict")
        for key in state_dict:
            if not isinstance(key, str):
                raise TypeError(f"load_state_dict: the key {key!r} must be a string")
        watched = any(
            each._load_state_dict_post_hooks or each._overrides("_load_from_state_dict")
            for each in self.modules()
        )
        keys, load = IncompatibleKeys([], []), Load(at_once=watched)
        try:
            _load_tree(
                self, "", state_dict, getattr(state_dict, "_metadata", {}), assign, keys, load
            )
            if faults := [*(_key_faults(keys) if strict else ()), *load]:
                heading = f"load_state_dict: the state does not fit {type(self).__name__}"
                raise RuntimeError("\n  ".join([f"{heading}, so none was loaded", *faults]))
        except BaseException:
            load.roll_back()
            raise
        load.commit()
        return keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own state, not its children's. Subclasses may override it."""
        findings = missing_keys, unexpected_keys, error_msgs
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(self, state_dict, prefix, local_metadata, strict, *findings)

        given = {
            key.removeprefix(prefix): value
            for key, value in state_dict.items()
            if key.startswith(prefix)
        }
        wanted = [*self._saved_tensors(), *[_EXTRA] * self._overrides("set_extra_state")]
        if strict:
            below = tuple(f"{name}." for name in self._present_children())
            missing_keys += [prefix + name for name in wanted if name not in given]
            unexpected_keys += [
                prefix + name for name in given if name not in wanted and not name.startswith(below)
            ]

        load = error_msgs if isinstance(error_msgs, Load) else Load(at_once=False)
        assign = local_metadata.get(_ASSIGN, False)
        for name in filter(given.__contains__, wanted):
            if name == _EXTRA:
                load.put_extra_state(self, given[name], self._overrides("get_extra_state"))
            else:
                load.put_tensor(self, name, prefix + name, given[name], assign)
        if load is not error_msgs:  # The caller is not `load_state_dict`.
            error_msgs += load
            load.commit()


def _editing(hook: Hook, module: State, state: dict[str, Any], *rest: Any) -> None:
    answer = hook(module, state, *rest)
    if answer is not None and answer is not state:
        state.clear()
        state.update(answer)


def _without_module(hook: Hook, module: State, *args: Any) -> None:
    hook(*args)


def _load_tree(
    module: State,
    prefix: str,
    state: Mapping[str, Any],
    metadata: Mapping[str, Any],
    assign: bool,
    keys: IncompatibleKeys,
    load: Load,
) -> None:
    # A dict of its own, so that what hooks do to it never reaches the caller's.
    part = OrderedDict(each for each in state.items() if each[0].startswith(prefix))
    notes = metadata.get(prefix.removesuffix("."), {}) | ({_ASSIGN: True} if assign else {})
    module._load_from_state_dict(part, prefix, notes, True, *keys, load)
    for name, child in module._present_children().items():
        _load_tree(child, f"{prefix}{name}.", part, metadata, assign, keys, load)
    module._notify(module._load_state_dict_post_hooks, keys)


def _key_faults(keys: IncompatibleKeys) -> list[str]:
    return [
        f"{kind} keys, which strict=False would allow: {', '.join(map(repr, names))}"
        for kind, names in zip(("Missing", "Unexpected"), keys, strict=True)
        if names
    ]
