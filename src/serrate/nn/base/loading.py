"""Loading state into a tree of modules so that a failure leaves it as it was."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from serrate.autograd.grad_mode import no_grad
from serrate.core.errors import warn
from serrate.core.tensor import Tensor, strided
from serrate.nn.parameter import Parameter, is_lazy

Action = Callable[[], object]


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` looked for in vain, and those that it had no use for."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if self.missing_keys or self.unexpected_keys:
            missing, unexpected = self
            return f"IncompatibleKeys(missing_keys={missing}, unexpected_keys={unexpected})"
        return "<All keys matched successfully>"


class Load(list[str]):
    """The faults that one load has found, and its changes.

    It travels as `error_msgs`, which overrides of `_load_from_state_dict` pass on. Changes wait for
    `commit`, which costs no memory. If the user's code could look at them sooner, they are made
    `at_once` and the old values are kept for `roll_back`.
    """

    def __init__(self, at_once: bool) -> None:
        self._at_once = at_once
        self._waiting: list[Action] = []
        self._undo: list[Action] = []

    def change(self, write: Callable[[Any], object], new: Any, old: Callable[[], Any]) -> None:
        if self._at_once:
            self._undo.append(partial(write, old()))
            _run([partial(write, new)])
        else:
            self._waiting.append(partial(write, new))

    def commit(self) -> None:
        _run(self._waiting)

    def roll_back(self) -> None:
        _run(self._undo[::-1])

    def put_tensor(self, module: Any, name: str, key: str, new: Any, assign: bool) -> None:
        own = getattr(module, name)
        if is_lazy(own) and is_lazy(new):
            return
        if fault := _misfit(own, new, assign):
            self.append(f"{key}: {fault}")
        elif is_lazy(own) and not assign:
            self.change(partial(_shape_lazy, own, type(own)), new, lambda: None)
        elif assign:
            if isinstance(own, Parameter):
                new = new if isinstance(new, Parameter) else Parameter(new, requires_grad=False)
            self.change(partial(_assign, module, name), new, lambda: own)
        else:
            if own.is_meta and not new.is_meta:
                message = f"{key} is on the meta device, which keeps no values; pass assign=True"
                warn(f"load_state_dict: {message}")
            self.change(own.copy_, new, lambda: own.detach().clone())

    def put_extra_state(self, module: Any, new: Any, readable: bool) -> None:
        if readable:
            self.change(module.set_extra_state, new, lambda: copy.copy(module.get_extra_state()))
        else:  # It could not be put back.
            self._waiting.append(partial(module.set_extra_state, new))


@no_grad()
def _run(actions: list[Action]) -> None:
    for action in actions:
        action()


def _shape_lazy(own: Any, kind: type[Tensor], new: Tensor | None) -> None:
    """Give a lazy tensor the shape and values of another. With None, make it lazy again."""
    if new is not None:
        if is_lazy(own):  # It may be shared, and so be loaded twice.
            own.materialize(new.shape)
        own.copy_(new)
    elif not is_lazy(own):
        own.data = own.new_empty(0)
        own.__class__ = kind


def _assign(module: Any, name: str, new: Tensor) -> None:
    if name in module._buffers:
        module._buffers[name] = new
    else:
        setattr(module, name, new.requires_grad_(getattr(module, name).requires_grad))


def _misfit(own: Tensor, new: Any, assign: bool) -> str | None:
    if not isinstance(new, Tensor):
        return f"the value is a {type(new).__name__}, not a tensor"
    if is_lazy(new):
        return "the value has no shape yet; call its module once before saving it"
    if not is_lazy(own) and new.shape != own.shape:
        return f"size mismatch: {list(new.shape)} was given, and the model has {list(own.shape)}"
    if new.layout is not strided and (not assign or isinstance(own, Parameter)):
        return f"the value is {new.layout}; make it dense"
    if assign and own.requires_grad and not new.dtype._is_inexact:
        return f"it requires gradients, so it cannot be assigned {new.dtype}"
    if not assign and new.is_meta and not own.is_meta:
        return "the value is on the meta device, so it has nothing to copy"
    return None
