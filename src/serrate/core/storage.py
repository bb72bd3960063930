"""The memory that a tensor and its views share."""

from typing import Any

import numpy as np

from serrate.core.devices import BACKENDS, CPU, META, device
from serrate.core.mode import local


class Storage:
    """It may have no memory yet: work that fills it can be recorded, and run on first read."""

    __slots__ = (
        "__weakref__",
        "derived",
        "device",
        "exposed",
        "inference",
        "nbytes",
        "pending",
        "root",
        "version",
    )

    def __init__(self, root: Any, nbytes: int, device: device, inference: bool) -> None:
        self.root = root  # A contiguous array on all of the memory, of any shape and dtype.
        self.nbytes = nbytes
        self.device = device
        self.inference = inference
        self.version = 0  # Counts writes, so that autograd notices a saved tensor changing.
        self.exposed = False  # NumPy or DLPack can see it, and write to it unnoticed.
        self.derived: dict[Any, Any] | None = None  # Kept until the next write of any kind.
        self.pending: Any = None  # The recorder that has yet to read or write it.

    def memory(self) -> Any:
        """The root array, with all recorded work on it done."""
        if (pending := self.pending) is not None:
            pending.flush()
        if self.root is None:
            if self.device is META:
                raise RuntimeError(
                    "a tensor on the meta device has no data; make it on the CPU to read its values"
                )
            backend = BACKENDS[self.device.type]
            self.root = backend.allocate((self.nbytes,), np.dtype(np.uint8), self.device.index)
        return self.root

    def __reduce__(self) -> tuple[Any, ...]:
        contents = None if self.device is META else self.memory().tobytes()
        return restore_storage_v1, (contents, self.nbytes)


def restore_storage_v1(contents: bytes | None, nbytes: int) -> Storage:
    """Pickles name this function, so it keeps its place and its arguments."""
    storage = Storage(None, nbytes, META if contents is None else CPU, local.mode.inference)
    if contents is not None:
        storage.memory()[...] = np.frombuffer(contents, np.uint8)
    return storage
