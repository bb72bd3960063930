"""The calls that seed the default generator, and save and restore its state."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from serrate.core.generator import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextmanager
def fork_rng(devices: Sequence[Any] | None = None, enabled: bool = True) -> Iterator[None]:
    """A block after which the default generator is where it was before it."""
    if enabled and devices:
        raise RuntimeError(f"fork_rng: the devices are {devices}, but there is no GPU; pass none")
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
