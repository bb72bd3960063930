"""Carries a batch from a worker to the loader.

Elements travel beside the pickle. Large ones go in an anonymous file where the system has those,
which is quicker than a pipe and leaves nothing behind, however the processes end.
"""

import io
import os
import pickle
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple

import numpy as np

from serrate.core import dtypes
from serrate.core.devices import CPU
from serrate.core.geometry import Shape, contiguous_strides
from serrate.core.memory import allocate
from serrate.core.mode import local
from serrate.core.tensor import Tensor, adopt, data_of

_FILE_FROM = 128 << 10
_BYTE = np.dtype(np.uint8)


class Parcel(NamedTuple):
    pickled: bytes
    sizes: list[int]
    contents: list[bytes] | None  # None if they are in the file.
    file: Any


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """A tensor's own pickle holds its whole storage, which may be the whole dataset."""
        if type(obj) is not Tensor or obj.device is not CPU:
            return NotImplemented
        if obj.requires_grad and not obj.is_leaf:
            raise RuntimeError(
                "DataLoader: a tensor's history cannot leave the worker; detach() the tensor"
            )
        elements = np.require(data_of(obj), requirements=["C", "W"]).reshape(-1).view(_BYTE)
        described = obj._shape, obj._dtype.name, obj.requires_grad
        attributes = {name: value for name, value in vars(obj).items() if name[0] != "_"}
        return _tensor_on, (pickle.PickleBuffer(elements), *described), attributes or None


def _tensor_on(memory: np.ndarray, shape: Shape, dtype_name: str, requires_grad: bool) -> Tensor:
    dtype = dtypes.named(dtype_name)
    array = memory.view(dtype._numpy).reshape(shape)
    tensor = adopt(array, shape, contiguous_strides(shape), dtype, local.mode.inference)
    return tensor.requires_grad_(requires_grad)


def pack(thing: Any) -> Parcel:
    """A copy of it as it is now, since the dataset may reuse its memory."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(stream, 5, buffer_callback=buffers.append).dump(thing)
    parts = [each.raw() for each in buffers]
    sizes = [each.nbytes for each in parts]
    if sum(sizes) < _FILE_FROM or not hasattr(os, "memfd_create"):
        return Parcel(stream.getvalue(), sizes, [bytes(each) for each in parts], None)
    file = open(os.memfd_create("serrate-batch"), "wb")  # noqa: SIM115
    file.writelines(parts)
    file.seek(0)
    return Parcel(stream.getvalue(), sizes, None, file)


def send(connection: Connection, label: Any, parcel: Parcel) -> None:
    connection.send((label, *parcel[:3]))
    if parcel.file is not None:
        with parcel.file:
            send_handle(connection, parcel.file.fileno(), os.getppid())


def receive(connection: Connection) -> tuple[Any, bytes, list[np.ndarray]]:
    """The label, and what `unpack` takes."""
    label, pickled, sizes, contents = connection.recv()
    buffers = [allocate((size,), _BYTE) for size in sizes]
    if contents is None:
        with open(recv_handle(connection), "rb") as file:
            for buffer in buffers:
                file.readinto(buffer.data)
    else:
        for buffer, content in zip(buffers, contents, strict=True):
            buffer.data[:] = content
    return label, pickled, buffers


def unpack(pickled: bytes, buffers: list[np.ndarray]) -> Any:
    return pickle.loads(pickled, buffers=buffers)
