"""The choice between attention's two implementations."""

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from serrate.operators.attention.functions import choice

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """`MATH` is attention out of ordinary operators. The others all mean the tiled kernels."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(
    backends: Sequence[SDPBackend] | SDPBackend, set_priority: bool = False
) -> Iterator[None]:
    """Within the block, this thread's attention uses one of these backends.

    That is the first with `set_priority`, and otherwise the tiled kernels if they are allowed.
    """
    allowed = list(backends) if isinstance(backends, Sequence) else [backends]
    if not allowed or not all(isinstance(each, SDPBackend) for each in allowed):
        raise AssertionError(f"sdpa_kernel: got {backends!r}; pass one or more of SDPBackend")
    candidates = allowed[:1] if set_priority else allowed
    before, choice.tiled = choice.tiled, any(each is not SDPBackend.MATH for each in candidates)
    try:
        yield
    finally:
        choice.tiled = before
