"""Pickles an object as PyTorch would, with its storages left out."""

import io
import pickle
from collections import OrderedDict
from functools import cache
from typing import Any

from serrate.core import devices, dtypes, formats
from serrate.core.geometry import Size
from serrate.core.storage import Storage
from serrate.core.tensor import Tensor, layout
from serrate.nested.jagged import JaggedTensor
from serrate.nn.parameter import Buffer, Parameter
from serrate.operators.sparse import SparseTensor
from serrate.operators.storages import TypedStorage, is_storage
from serrate.serialization import names

# Only the pickler that is written in Python can name a function without importing it.
_PythonPickler: Any = pickle._Pickler


class _Name:
    """Stands for something of PyTorch's, which need not be installed."""

    def __init__(self, path: str) -> None:
        self.opcode = pickle.GLOBAL + "{0}\n{2}\n".format(*path.rpartition(".")).encode()

    def __call__(self) -> None:
        """A pickler takes only what can be called for a function."""


_name = cache(_Name)


class _Pickler(_PythonPickler):
    def __init__(self, file: Any, protocol: int) -> None:
        super().__init__(file, protocol)
        self.storages: dict[str, Storage] = {}
        self._references: dict[Storage, tuple[str, dtypes.dtype]] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, dtypes.dtype | formats.memory_format):
            obj = _name(repr(obj).replace("serrate.", "torch."))
        if type(obj) is not _Name:
            super().save(obj, save_persistent_id)
        elif id(obj) in self.memo:
            self.write(self.get(self.memo[id(obj)][0]))
        else:
            self.write(obj.opcode)
            self.memoize(obj)

    def persistent_id(self, obj: Any) -> Any:
        if not is_storage(obj):
            return None
        storage = obj._elements._storage
        if storage.device is devices.META:
            raise RuntimeError("save: a storage on the meta device has no data; save a tensor")
        key, dtype = self._reference(obj._elements)
        kind = _name(names.STORAGE_CLASSES[dtype])
        return "storage", kind, key, str(storage.device), storage.nbytes // dtype.itemsize

    def _reference(self, tensor: Tensor) -> tuple[str, dtypes.dtype]:
        """A storage has one key and one dtype in a file, however many tensors look at it."""
        storage = tensor._storage
        if storage not in self._references:
            key = str(len(self.storages))
            dtype = dtypes.uint8 if storage.nbytes % tensor.itemsize else tensor._dtype
            self.storages[key], self._references[storage] = storage, (key, dtype)
        return self._references[storage]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            return self._tensor(obj)
        if type(obj) is Size:
            return _name(names.SIZE), (tuple(obj),)
        if type(obj) is devices.device:
            return _name(names.DEVICE), (str(obj),)
        if type(obj) is layout:
            return _name(names.LAYOUT), (f"torch.{obj._name}",)
        if type(obj) is bytes and not obj and self.proto < 3:  # PyTorch refuses to call `bytes`.
            return _name("_codecs.encode"), ("", "latin1")
        return NotImplemented

    def _tensor(self, tensor: Tensor) -> Any:
        if isinstance(tensor, SparseTensor):
            parts = tensor._places, tensor._entries, tensor.shape, tensor._coalesced
            return _name(names.SPARSE_TENSOR), (tensor._layout, parts)
        if isinstance(tensor, JaggedTensor):
            return _jagged(tensor)
        kind = type(tensor)
        if kind.__reduce_ex__ is not Tensor.__reduce_ex__:
            return NotImplemented
        attributes = {name: each for name, each in vars(tensor).items() if name[:1] != "_"}
        if kind is Parameter:
            args: Any = tensor.detach(), tensor.requires_grad, OrderedDict()
            if attributes:
                return _name(names.PARAMETER_WITH_ATTRIBUTES), (*args, attributes)
            return _name(names.PARAMETER), args
        function, dense = self._dense(tensor)
        if kind is Tensor and not attributes:
            return function, dense
        named = _name(names.TENSOR_CLASS) if kind in (Tensor, Buffer) else kind
        return _name(names.WITH_ATTRIBUTES), (function, named, dense, attributes)

    def _dense(self, tensor: Tensor) -> tuple[_Name, tuple[Any, ...]]:
        view = tuple(tensor._shape), tuple(tensor._strides), tensor.requires_grad
        if tensor.is_meta:
            return _name(names.META_TENSOR), (tensor._dtype, *view)
        args: Any = TypedStorage._on(tensor), int(tensor._offset), *view, OrderedDict()
        if self._reference(tensor)[1] is tensor._dtype:
            return _name(names.TENSOR), args
        return _name(names.TENSOR_OF_DTYPE), (*args, tensor._dtype)


def _jagged(tensor: JaggedTensor) -> Any:
    if len(tensor._levels) > 1:
        return _name(names.DEEP_JAGGED_TENSOR), tensor.__reduce_ex__(2)[1]
    parts: dict[str, Any] = {
        "values": tensor._values.detach(),
        "offsets": tensor.offsets(),
        "lengths": None,
        "_ragged_idx": tensor._packed + 1,
        "_metadata_cache": {},
        "requires_grad": tensor.requires_grad,
    }
    return _name(names.JAGGED_TENSOR), (parts,)


def dump(obj: Any, pickle_module: Any, protocol: int) -> tuple[bytes, dict[str, Storage]]:
    """The pickle, and the storages that it refers to by key."""
    kind = _Pickler
    if pickle_module is not pickle:
        theirs = getattr(pickle_module, "Pickler", None)
        if not isinstance(theirs, type) or not issubclass(theirs, _PythonPickler):
            raise TypeError(
                f"save: pickle_module is {pickle_module!r:.80}; pass pickle, or a module such as "
                "dill whose Pickler extends the one that is written in Python"
            )
        kind = type("Pickler", (_Pickler, theirs), {})  # type: ignore[assignment]
    file = io.BytesIO()
    pickler = kind(file, protocol)
    pickler.dump(obj)
    return file.getvalue(), pickler.storages
