"""Modules that only hold others."""

from collections.abc import Sequence
from typing import Any

from serrate.nn.base.module import Module
from serrate.nn.layers.layer import Layer

__all__ = ["Container", "DataParallel"]


class Container(Layer):
    """An older way to group modules, each under its keyword. Any `Module` can do that."""

    def __init__(self, **kwargs: Module | None) -> None:
        super().__init__()
        for name, module in kwargs.items():
            self.add_module(name, module)


class DataParallel(Layer):
    """Holds a model as `module`, and calls it. With no GPUs to split a batch among, it runs whole,
    as in PyTorch on such a machine."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        if device_ids or output_device is not None:
            raise RuntimeError(
                f"DataParallel: got the devices {device_ids} and {output_device}, but there is "
                "no GPU; leave them out"
            )
        super().__init__(module=module, device_ids=[], dim=dim)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
