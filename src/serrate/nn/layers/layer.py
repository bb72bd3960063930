"""What the ready-made layers share: keeping their settings, and printing them."""

from typing import Any

from serrate._functions import empty
from serrate.nn import init
from serrate.nn.base.module import Module
from serrate.nn.parameter import Parameter


class Layer(Module):
    """A module whose settings are attributes. It prints those in `_shown`, as they are now."""

    _shown: tuple[str, ...] = ()
    _unremarkable: tuple[tuple[str, Any], ...] = ()  # Settings that are left out at these values.

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        for name, value in settings.items():
            setattr(self, name, value)

    def _described(self, name: str) -> Any:
        return self.bias is not None if name == "bias" else getattr(self, name)

    def extra_repr(self) -> str:
        settings = [(name, self._described(name)) for name in self._shown]
        return ", ".join(
            f"{name}={value!r}"
            for name, value in settings
            if (name, value) not in self._unremarkable
        )

    def _reserve(self, name: str, shape: Any, device: Any, dtype: Any, wanted: bool = True) -> None:
        """Add a parameter for `reset_parameters` to fill, or None if it is not wanted."""
        parameter = Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None
        self.register_parameter(name, parameter)


class Affine(Layer):
    """A norm that ends with an optional scale and shift."""

    def _add_affine(self, shape: Any, device: Any, dtype: Any, weight: bool, bias: bool) -> None:
        self._reserve("weight", shape, device, dtype, wanted=weight)
        self._reserve("bias", shape, device, dtype, wanted=weight and bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Make the scale one and the shift zero."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


def factory_kwargs(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """The keywords that a module should make its tensors with: `device`, `dtype`, `memory_format`,
    and any in a dict under `factory_kwargs`."""
    plain = dict(kwargs or {})
    nested = plain.pop("factory_kwargs", {})
    if wrong := (plain.keys() - {"device", "dtype", "memory_format"}) | (plain.keys() & nested):
        raise TypeError(
            f"factory_kwargs: got {sorted(wrong)}; pass device, dtype and memory_format, each once"
        )
    return plain | nested
