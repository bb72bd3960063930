"""What `ParameterList` and `ParameterDict` share."""

from typing import Any

from serrate.core.tensor import Tensor
from serrate.nn.base.module import Module
from serrate.nn.parameter import Parameter


class ParameterHolder(Module):
    """Its members are attributes, of any type. `_keys` has their names, in order."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}

    def _names(self) -> list[str]:
        return list(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def _as_member(self, value: Any) -> Any:
        is_plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
        return Parameter(value) if is_plain else value

    def _put(self, name: str, member: Any) -> None:
        member = self._as_member(member)
        if name not in self._keys:
            self._check_name("_parameters", name)
        elif member is not None and not isinstance(member, Parameter):
            delattr(self, name)
        setattr(self, name, member)
        self._keys[name] = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # PyTorch's ParameterList keeps only a count.
        keys = state["_keys"] if "_keys" in state else map(str, range(state["_size"]))
        super().__setstate__(state | {"_keys": dict.fromkeys(keys)})

    def _type_name(self, tensor: Tensor) -> str:
        return str(tensor.dtype)

    def extra_repr(self) -> str:
        return "\n".join(f"  ({name}): {self._summary(getattr(self, name))}" for name in self._keys)

    def _summary(self, member: Any) -> str:
        if not isinstance(member, Tensor):
            return f"Object of type: {type(member).__name__}"
        sizes = "x".join(map(str, member.shape))
        return f"Parameter containing: [{self._type_name(member)} of size {sizes}]"
