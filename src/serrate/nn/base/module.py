"""`Module` itself: its modes and how it prints."""

from collections.abc import Iterable
from textwrap import indent
from typing import Any, Self

from serrate.nn.base.calling import Calling
from serrate.nn.base.conversion import Conversion
from serrate.nn.base.members import Members
from serrate.nn.base.state import State


class Module(Calling, State, Conversion):
    """The base of all layers and models.

    A subclass calls `super().__init__()`, assigns its parameters, buffers and submodules as
    attributes, and defines `forward`. Calling the module runs `forward` and any hooks.
    """

    training: bool
    call_super_init = False  # A subclass sets it to pass arguments on to bases listed after this.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.training = True
        if self.call_super_init:
            super(Members, self).__init__(*args, **kwargs)
        elif args or kwargs:
            raise TypeError(
                f"{type(self).__name__}: Module.__init__ got {[*args, *kwargs]}; pass it nothing"
            )

    def train(self, mode: bool = True) -> Self:
        """Tell this module and all below it whether they are being trained, as dropout asks."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode is {mode!r}; pass True or False")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`. It does not stop gradients; `no_grad` does that."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or else fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.detach_().zero_()

    def extra_repr(self) -> str:
        """Override this to show the module's settings when it is printed."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _shown_children(self) -> Iterable[tuple[str, str]]:
        return ((name, repr(child)) for name, child in self._modules.items())

    def __repr__(self) -> str:
        settings = self.extra_repr()
        entries = [f"({label}): {text}" for label, text in self._shown_children()]
        if not entries and "\n" not in settings:
            return f"{self._get_name()}({settings})"
        body = "\n".join([settings, *entries] if settings else entries)
        return f"{self._get_name()}(\n{indent(body, '  ')}\n)"
