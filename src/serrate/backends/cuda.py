"""CUDA's libraries, which are not used. Their switches can be set, and affect nothing on a CPU."""

from types import SimpleNamespace

__all__ = ["is_built", "matmul"]

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
)


def is_built() -> bool:
    """Whether this release could keep tensors on a GPU, given one."""
    return False
