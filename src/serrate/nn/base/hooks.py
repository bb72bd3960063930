"""The tables in which a module keeps its hooks."""

from collections import OrderedDict
from typing import Any

from serrate.autograd.graph import RemovableHandle
from serrate.nn.base.everywhere import CALL_HOOKS, Hook
from serrate.nn.base.members import Members

HookTable = OrderedDict[int, Hook]

_TABLES = (
    *CALL_HOOKS,
    *("_state_dict_pre_hooks", "_state_dict_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)
# Where PyTorch lists the hooks that have each option.
_THEIR_OPTIONS = {
    "_forward_pre_hooks_with_kwargs": "with_kwargs",
    "_forward_hooks_with_kwargs": "with_kwargs",
    "_forward_hooks_always_called": "always_call",
}


class Hooked(Members):
    _hook_options: dict[int, set[str]]  # By handle: the options that are on.

    def __init__(self) -> None:
        super().__init__()
        vars(self).update({table: OrderedDict() for table in _TABLES}, _hook_options={})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_hook_options" not in state:  # PyTorch pickled it.
            state = {table: OrderedDict() for table in _TABLES} | state
            state["_hook_options"] = {
                key: {name for keys, name in _THEIR_OPTIONS.items() if key in state.get(keys, ())}
                for table in _TABLES
                for key in state[table]
            }
        super().__setstate__(state)

    def _add_hook(
        self, table: HookTable, hook: Hook, prepend: bool = False, **options: bool
    ) -> RemovableHandle:
        if not callable(hook):
            raise TypeError(f"{type(self).__name__}: the hook {hook!r} must be callable")
        handle = RemovableHandle(table, self._hook_options)
        while handle.id in self._hook_options:  # Unpickled hooks were numbered in another process.
            handle = RemovableHandle(table, self._hook_options)
        table[handle.id] = hook
        table.move_to_end(handle.id, last=not prepend)
        self._hook_options[handle.id] = {name for name, is_on in options.items() if is_on}
        return handle
