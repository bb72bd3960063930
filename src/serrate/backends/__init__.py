"""What scripts ask of PyTorch's vendor libraries, and set on them. Serrate uses none of them."""

from serrate.backends import cuda, cudnn, mkldnn, mps

__all__ = ["cuda", "cudnn", "mkldnn", "mps"]
