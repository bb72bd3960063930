"""Showing hooks the gradients that enter and leave one call of a module."""

from collections.abc import Callable, Sequence
from typing import Any

from serrate.autograd.function import Function
from serrate.core.tensor import Tensor
from serrate.nn.base.hooks import Hook

Grads = tuple[Tensor | None, ...]


class ModuleHook(Function):
    """The identity. Going backward, it passes all of its gradients through a function together."""

    @staticmethod
    def forward(ctx: Any, edit: Callable[[Grads], Grads], *tensors: Tensor) -> Any:
        ctx.edit = edit
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.edit(grads)


def _places(values: Sequence[Any]) -> list[int]:
    """Where the tensors that require gradients are."""
    return [at for at, each in enumerate(values) if isinstance(each, Tensor) and each.requires_grad]


def _tapped(values: tuple[Any, ...], edit: Callable[[Grads], Grads]) -> tuple[Any, ...]:
    """The same values, whose gradients `edit` will get: one for each, None where there is none."""
    places, count = _places(values), len(values)
    if not places:
        return values
    for at in places:
        if values[at].is_sparse:
            raise NotImplementedError(
                f"a module's backward hooks cannot watch a {values[at].layout} tensor; "
                "use register_hook on the tensor's values"
            )

    def edit_spread(grads: Grads) -> Grads:
        known = dict(zip(places, grads, strict=True))
        edited = edit(tuple(known.get(at) for at in range(count)))
        return tuple(edited[at] for at in places)

    taps = ModuleHook.apply(edit_spread, *(values[at] for at in places))
    replaced = dict(zip(places, taps, strict=True))
    return tuple(replaced.get(at, each) for at, each in enumerate(values))


class GradientWatch:
    """The backward hooks of one call."""

    def __init__(self, module: Any, before: list[Hook], after: list[Hook]) -> None:
        self._module, self._before, self._after = module, before, after
        self._grad_output: Grads | None = None

    def enter(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        # With no argument to wait for, the hooks run as soon as the outputs' gradients are known.
        self._no_grad_input = None if _places(args) else (None,) * len(args)
        return _tapped(args, self._at_inputs) if self._after else args

    def leave(self, output: Any) -> Any:
        if isinstance(output, Tensor):
            return _tapped((output,), self._at_outputs)[0]
        if not isinstance(output, tuple):
            raise TypeError(
                f"{type(self._module).__name__}: backward hooks cannot watch an output that is a "
                f"{type(output).__name__}; return a tensor or a tuple"
            )
        return getattr(output, "_make", type(output))(_tapped(output, self._at_outputs))

    def _at_outputs(self, grads: Grads) -> Grads:
        grads = self._edited(self._before, grads)
        if self._no_grad_input is not None:
            found = self._edited(self._after, self._no_grad_input, grads)
            if any(each is not None for each in found):
                raise RuntimeError(
                    f"{type(self._module).__name__}: no argument requires gradients, "
                    "so a backward hook cannot give any; return None"
                )
        elif self._after:
            self._grad_output = grads
        return grads

    def _at_inputs(self, grads: Grads) -> Grads:
        grad_output, self._grad_output = self._grad_output, None
        # A second derivative can reach the arguments without passing the outputs.
        return grads if grad_output is None else self._edited(self._after, grads, grad_output)

    def _edited(self, hooks: list[Hook], grads: Grads, *others: Grads) -> Grads:
        for hook in hooks:
            answer = hook(self._module, grads, *others)
            if answer is None:
                continue
            if not isinstance(answer, tuple | list) or len(answer) != len(grads):
                raise RuntimeError(
                    f"{type(self._module).__name__}: the backward hook {hook!r} must return None, "
                    f"or a tuple of {len(grads)} gradients"
                )
            grads = tuple(answer)
        return grads
