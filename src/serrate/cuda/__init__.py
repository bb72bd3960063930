"""What a script asks before it picks a device. This release keeps no tensors on a GPU."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from serrate.core.geometry import as_integer
from serrate.core.tensor import Tensor

__all__ = [
    "device_count",
    "empty_cache",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "memory_allocated",
    "set_rng_state_all",
    "synchronize",
]


def device_count() -> int:
    """The number of GPUs that can hold tensors."""
    return 0


def is_available() -> bool:
    """Whether tensors can be kept on a GPU."""
    return device_count() > 0


def manual_seed(seed: int) -> None:
    """Seed the current GPU. With none, there is nothing to seed."""
    as_integer("manual_seed", "the seed", seed)


def manual_seed_all(seed: int) -> None:
    """Seed every GPU. With none, there is nothing to seed."""
    as_integer("manual_seed_all", "the seed", seed)


def is_initialized() -> bool:
    """Whether a GPU has been used."""
    return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU that can hold bfloat16 tensors."""
    return False


def synchronize(device: Any = None) -> None:
    """Wait until a GPU has finished its work. With none, there is nothing to wait for."""


def empty_cache() -> None:
    """Give back the GPU memory that no tensor uses. With no GPU, there is none."""


def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors take on a GPU."""
    return 0


def max_memory_allocated(device: Any = None) -> int:
    """The most bytes that tensors have taken on a GPU."""
    return 0


def get_rng_state_all() -> list[Tensor]:
    """The position of each GPU's generator."""
    return []


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Move each GPU's generator to a position that `get_rng_state_all` gave."""
    if count := len(list(new_states)):
        raise RuntimeError(f"set_rng_state_all: got {count} states, but there is no GPU; pass none")


def __getattr__(name: str) -> Any:
    if name == "amp":
        return import_module("serrate.cuda.amp")
    raise AttributeError(f"module 'serrate.cuda' has no attribute {name!r}")
