"""Carrying an entry's function and arguments over to a framework, and the results back."""

import dataclasses
import dis
import functools
import re
import types
from typing import NamedTuple

import numpy as np
import torch

import serrate

WIDER = {torch.float16: torch.float64, torch.bfloat16: torch.float64, torch.float32: torch.float64}
WIDER |= {torch.complex64: torch.complex128}


def sliced(input, dim=0, start=None, end=None, step=1):
    return input[(slice(None),) * (dim % input.dim()) + (slice(start, end, step),)]


# Entries that name an internal operator, whose public spelling is syntax.
ADAPTERS = {"slice": sliced}


def short_name(constant):
    return str(constant).rpartition(".")[2]


def ours_named(path):
    return functools.reduce(getattr, path.split("."), serrate)


def is_scaffolding(value):
    """Whether it is a lambda or a wrapper of the database's own."""
    return isinstance(value, types.FunctionType) and value.__globals__["__name__"].startswith(
        "torch.testing."
    )


def global_names(code):
    inner = [global_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    loads = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return loads.union(*inner)


class Carrier:
    """Makes copies that belong to one framework. With `wide`, every float becomes a float64."""

    def __init__(self, framework, wide=False):
        self.framework, self.wide = framework, wide
        self.tensors = []  # All that have been made, in order.
        self._storages = {}

    def function(self, entry):
        if is_scaffolding(entry.op) or self.framework is torch:
            return self.carry(entry.op)
        if entry.name in ADAPTERS:
            return ADAPTERS[entry.name]
        if entry.name.startswith("__") or entry.op is getattr(torch.Tensor, entry.name, None):
            return getattr(serrate.Tensor, entry.name)
        return ours_named(entry.name)

    def carry(self, value):
        if value is torch:
            return self.framework
        if isinstance(value, torch.Tensor):
            self.tensors.append(self._tensor(value))
            return self.tensors[-1]
        if isinstance(value, torch.Size):
            return self.framework.Size(value)
        if type(value) in (list, tuple):
            return type(value)(self.carry(each) for each in value)
        if isinstance(value, dict):
            return {key: self.carry(each) for key, each in value.items()}
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return getattr(self.framework, short_name(self._widened(value)))
        if isinstance(value, torch.device):
            return self.framework.device(str(value))
        if isinstance(value, functools.partial):
            function, args, keywords = self.carry((value.func, value.args, value.keywords))
            return functools.partial(function, *args, **keywords)
        if is_scaffolding(value):
            return self._scaffolding(value)
        if self.framework is torch or type(value).__module__.startswith("torch.testing."):
            return value
        return self._counterpart(value)

    def _widened(self, dtype):
        return WIDER.get(dtype, dtype) if self.wide else dtype

    def _counterpart(self, value):
        """Our object of the same name, if this is one of PyTorch's."""
        if isinstance(value, torch.nn.Module):
            module = getattr(serrate.nn, type(value).__name__)()
            for name in value.__constants__:
                setattr(module, name, getattr(value, name))
            return module
        if dataclasses.is_dataclass(value):
            fields = self.carry(dataclasses.asdict(value))
            return getattr(serrate.nn, type(value).__name__)(**fields)
        if callable(value) and (getattr(value, "__module__", None) or "").startswith("torch"):
            # What is `linalg.lu` to a user calls itself `linalg_lu`.
            return ours_named(re.sub("^(linalg|special|fft)_", r"\1.", value.__name__))
        return value

    def _scaffolding(self, function):
        """The same code, with the framework standing in for `torch`."""
        if function.__name__ == "wrapper_set_seed":  # Draws must differ from call to call.
            return lambda operator, *args, **kwargs: operator(*args, **kwargs)
        used = global_names(function.__code__) & function.__globals__.keys()
        scope = {name: self.carry(function.__globals__[name]) for name in used}
        cells = [self.carry(cell.cell_contents) for cell in function.__closure__ or ()]
        closure = tuple(map(types.CellType, cells))
        defaults = self.carry(function.__defaults__)
        made = types.FunctionType(function.__code__, scope, None, defaults, closure)
        made.__kwdefaults__ = self.carry(function.__kwdefaults__)
        return made

    def _tensor(self, tensor):
        """With the same strides and offset, on a copy of the whole storage."""
        plain = tensor.detach().resolve_conj().resolve_neg()
        if plain.layout is torch.strided:
            key = plain.untyped_storage().data_ptr(), plain.dtype
            if key not in self._storages:  # It holds the original, whose address stays taken.
                self._storages[key] = self._storage(plain), plain
            geometry = tuple(plain.shape), plain.stride(), plain.storage_offset()
            made = self._storages[key][0].as_strided(*geometry).detach()
        elif self.framework is torch:
            made = plain.to(self._widened(plain.dtype), copy=True)
        else:
            convert = "to_sparse" if plain.is_sparse else f"to_{short_name(plain.layout)}"
            made = getattr(self._tensor(plain.to_dense()), convert)()
        return made.requires_grad_(tensor.requires_grad)

    def _storage(self, tensor):
        whole = tensor.new_empty(0).set_(tensor.untyped_storage())
        if self.framework is torch:
            return whole.to(self._widened(whole.dtype), copy=True)
        dtype = getattr(serrate, short_name(whole.dtype))
        if whole.dtype is torch.bfloat16:
            return serrate.tensor(whole.view(torch.int16).numpy()).view(dtype)
        return serrate.tensor(whole.numpy(), dtype=dtype)


class Result(NamedTuple):
    """What a framework gave, in NumPy's terms."""

    kind: str  # The dtype, and the layout unless that is strided; or the type of a plain value.
    values: np.ndarray
    strides: tuple | None = None


def flatten(value):
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in flatten(each)]
    return [value]


def result_of(value):
    if not isinstance(value, torch.Tensor | serrate.Tensor):
        return Result(type(value).__name__, np.asarray(0 if value is None else value))
    kind, layout, value = short_name(value.dtype), short_name(value.layout), value.detach()
    if layout != "strided":
        kind, value = f"{kind} {layout}", value.to_dense()
    strides = tuple(value.stride())
    if isinstance(value, torch.Tensor):
        value = value.cfloat() if value.dtype is torch.complex32 else value
        value = value.float() if value.dtype is torch.bfloat16 else value
    values = value.numpy(force=True)
    wide = {"f": np.float64, "V": np.float64, "c": np.complex128}.get(values.dtype.kind)
    return Result(kind, values.astype(wide or values.dtype), strides)
