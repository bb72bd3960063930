"""The older spellings, in which the device is part of the module's name."""

from typing import Any

from serrate.amp.autocast_mode import autocast
from serrate.amp.grad_scaler import GradScaler
from serrate.core import dtypes


def bound_to(device: str, default: dtypes.dtype) -> tuple[Any, Any]:
    """The `autocast` and `GradScaler` of `serrate.DEVICE.amp`."""

    class Autocast(autocast):
        """`serrate.autocast`, for one type of device."""

        def __init__(
            self, enabled: bool = True, dtype: dtypes.dtype = default, cache_enabled: bool = True
        ) -> None:
            super().__init__(device, dtype, enabled, cache_enabled)

    class Scaler(GradScaler):
        """`serrate.amp.GradScaler`, for one type of device."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(device, *args, **kwargs)

    for kind, name in ((Autocast, "autocast"), (Scaler, "GradScaler")):
        kind.__module__, kind.__name__, kind.__qualname__ = f"serrate.{device}.amp", name, name
    return Autocast, Scaler
