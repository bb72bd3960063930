"""`map_location`: the device on which a loaded storage goes."""

from collections.abc import Mapping
from typing import Any

from serrate.core import devices, dtypes
from serrate.core.devices import CPU, META
from serrate.core.storage import Storage
from serrate.core.tensor import on_storage
from serrate.operators.storages import UntypedStorage, is_storage, untyped_storage
from serrate.serialization.files import FileError


def as_untyped(storage: Storage) -> UntypedStorage:
    return untyped_storage(on_storage(storage, 0, (storage.nbytes,), (1,), dtypes.uint8))


class Placing:
    def __init__(self, map_location: Any) -> None:
        if isinstance(map_location, str):
            map_location = devices.device(map_location)
        known = map_location is None or isinstance(map_location, devices.device | Mapping)
        if not known and not callable(map_location):
            raise TypeError(
                f"load: map_location is {map_location!r}; pass a device, a dict or a function"
            )
        self._rule = map_location

    def device(self, saved_on: str) -> devices.device:
        """Where to read a storage to. A function is given it on the CPU."""
        if callable(self._rule):
            return CPU
        if isinstance(self._rule, Mapping):
            return _usable(self._rule.get(saved_on, saved_on))
        return _usable(self._rule or saved_on)

    def placed(self, storage: Storage, saved_on: str) -> Storage:
        """What a function makes of a storage that has been read."""
        if not callable(self._rule):
            return storage
        chosen = self._rule(as_untyped(storage), saved_on)
        if chosen is None:
            _usable(saved_on)
            return storage
        if not is_storage(chosen):
            raise TypeError(
                f"load: map_location gave a {type(chosen).__name__}; return a storage or None"
            )
        return chosen._elements._storage


def _usable(place: Any) -> devices.device:
    kind = str(place).partition(":")[0]
    if kind not in ("cpu", "meta"):
        raise FileError(
            f"a tensor is to go on {place!s:.40}, which cannot hold one; pass map_location='cpu'"
        )
    return CPU if kind == "cpu" else META
