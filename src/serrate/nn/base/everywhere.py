"""Hooks on every module at once, for tools that watch a whole program."""

from collections.abc import Callable
from typing import Any

from serrate.autograd.graph import RemovableHandle
from serrate.core.errors import warn

Hook = Callable[..., Any]

# Under the names of the tables that each module has: of hooks on calls, and of members.
CALL_HOOKS: dict[str, dict[int, Hook]] = {
    table: {}
    for table in ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
}
MEMBER_HOOKS: dict[str, dict[int, Hook]] = {"_parameters": {}, "_buffers": {}, "_modules": {}}
# By handle, for each hook on calls: the options that are on. A plain call checks only this.
CALL_OPTIONS: dict[int, set[str]] = {}


def _add(table: str, hook: Hook, **options: bool) -> RemovableHandle:
    if not callable(hook):
        raise TypeError(f"a hook on all modules must be callable, but got {hook!r}")
    hooks = (CALL_HOOKS | MEMBER_HOOKS)[table]
    handle = RemovableHandle(hooks, CALL_OPTIONS)
    if table in CALL_HOOKS:
        CALL_OPTIONS[handle.id] = {name for name, is_on in options.items() if is_on}
    hooks[handle.id] = hook
    return handle


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_forward_pre_hook` for every module. It runs before their own hooks."""
    return _add("_forward_pre_hooks", hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook` for every module. It runs before their own hooks."""
    return _add("_forward_hooks", hook, with_kwargs=with_kwargs, always_call=always_call)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook` for every module."""
    return _add("_backward_pre_hooks", hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_hook` for every module."""
    return _add("_backward_hooks", hook)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_backward_hook` for every module."""
    warn_of_full_hook("register_module_backward_hook")
    return register_module_full_backward_hook(hook)


def warn_of_full_hook(caller: str) -> None:
    warn(
        f"{caller}: this registers a full backward hook, whose `grad_input` belongs to the "
        "module's arguments and not to its last operator; register a full one to silence this",
        FutureWarning,
    )


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` as any module gains one. It may return another."""
    return _add("_parameters", hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` as any module gains one. It may return another."""
    return _add("_buffers", hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, submodule)` as any module gains one. It may return another."""
    return _add("_modules", hook)
