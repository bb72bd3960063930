"""Which entries of the database count, and in which dtypes."""

import re
import warnings

import torch

DTYPES = (torch.float32, torch.int64, torch.bfloat16)


def is_private(entry):
    """A part of its name starts with an underscore, and is not a special method."""
    return any(part.startswith("_") and not part.endswith("__") for part in entry.name.split("."))


def is_cuda_only(entry):
    """It has no dtype on a CPU, or it compiles CUDA source whatever dtypes it declares."""
    return not entry.supported_dtypes("cpu") or entry.name.startswith("jiterator")


def counted(pattern=""):
    """Every entry and variant but the private and CUDA-only ones, if its name has the pattern."""
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db

    public = [entry for entry in op_db if not is_private(entry) and not is_cuda_only(entry)]
    return [entry for entry in public if re.search(pattern, entry.full_name)]


def trials(entry):
    """Each dtype in which the entry is tried, and whether that is for its gradients."""
    supported = entry.supported_dtypes("cpu")
    # The few that take complex numbers alone would otherwise pass untried.
    dtypes = [dtype for dtype in DTYPES if dtype in supported] or [torch.complex64]
    found = [(dtype, False) for dtype in dtypes]
    if entry.supports_autograd and dtypes[0] in entry.supported_backward_dtypes("cpu"):
        found.append((dtypes[0], True))
    return found
