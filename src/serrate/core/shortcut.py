"""The quick way through the dispatcher, for a call like one that has been seen before.

A shape rule, and the choice of a kernel, depend only on the tensors' forms and the other
arguments' values. So the first such call goes through `dispatch`, and what it found is kept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from serrate.core import dtypes, hooks, writing
from serrate.core.calling import respelled
from serrate.core.devices import CPU, device
from serrate.core.dispatch import dispatch
from serrate.core.geometry import Shape, contiguous_strides
from serrate.core.memory import POOLED_FROM, allocate
from serrate.core.mode import Mode, local
from serrate.core.operator import Operator
from serrate.core.storage import Storage
from serrate.core.tensor import Tensor, data_of, edge_of, on_storage, strided

_MOST_FORMS, _MOST_CALLS = 4096, 512
_PLAIN = (int, float, str, type(None), dtypes.dtype, device)

# A form stands for a shape, strides and dtype. It hashes by identity, which is what makes it quick.
_forms: dict[tuple[Shape, Shape, dtypes.dtype], object] = {}
_tables: list[dict[tuple[Any, ...], Any]] = []
_new = object.__new__


class _Seen(NamedTuple):
    launch: Callable[..., None]
    allocate: Callable[..., np.ndarray]
    numpy_dtype: np.dtype
    nbytes: int
    shape: Shape
    strides: Shape
    dtype: dtypes.dtype
    form: object


def forget() -> None:
    """Call it on changing any setting that a shape rule or a choice of kernel reads."""
    for table in _tables:
        table.clear()


def _form_of(tensor: Tensor) -> object:
    """None, unless the tensor's data is ready in the host's memory, and is not complex."""
    storage = tensor._storage
    if tensor._layout is not strided or storage.device is not CPU or storage.pending is not None:
        return None
    if tensor._dtype.is_complex:
        return None
    data_of(tensor)
    if len(_forms) > _MOST_FORMS:
        _forms.clear()
    tensor._form = _forms.setdefault((tensor._shape, tensor._strides, tensor._dtype), object())
    return tensor._form


def caller(op: Operator, inplace: bool) -> Callable[..., Any]:
    """The operator's functional or in-place form."""
    code, defaults = op.definition.__code__, op.definition.__defaults__ or ()
    count = code.co_argcount + code.co_kwonlyargcount
    # Filling in all the defaults is common enough to spare it `bind`.
    required = count - len(defaults) if not code.co_kwonlyargcount else -1
    positional = count if not code.co_kwonlyargcount else -1
    special = (
        op.kind == "view" or op.outputs or op.writes or op.random or op.dynamic or op.takes_lists
    )
    general = special or op.first == "updated" or (inplace and not op.elementwise)
    takes_out, any_float = op.out and not inplace, op.any_float
    table: dict[tuple[Any, ...], Any] = {}
    specs: dict[tuple[Any, ...], Any] = {}
    _tables.extend((table, specs))

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            out = kwargs.pop("out", None) if takes_out else None
            try:
                args = op.bind(*args, **kwargs)
            except TypeError:
                args = op.bind(*args, **(respelled(op, kwargs) or kwargs))
            if out is not None:
                return dispatch(op, args, out)
        elif len(args) != positional:
            args = args + defaults if len(args) == required else op.bind(*args)
        mode = local.mode
        if general or mode.intercepted:
            if general or inplace or mode.recorder is None or mode.autocast or mode.profiler:
                return dispatch(op, args, None, inplace)
            return _record(op, specs, args, mode)

        key: tuple[Any, ...] = ()
        arrays, tracked = [], False
        for arg in args:
            if isinstance(arg, Tensor):
                # Another thread's recorder may have work waiting for it.
                key += (arg._storage.pending or arg._form or _form_of(arg),)
                arrays.append(arg._array)
                if (arg._edge if arg._base is None else edge_of(arg)) is not None:
                    tracked = mode.grad_enabled
            else:
                kind = type(arg)  # 1, 1.0 and True are equal, but are not the same argument.
                key += (kind,) if any_float and kind is float else (kind, arg)
                arrays.append(arg)
        try:
            seen = table[key]
        except (KeyError, TypeError):
            seen = None
        if seen is None:
            result = dispatch(op, args, None, inplace)
            _learn(op, table, key, args, result)
            return result
        if inplace:
            if tracked or not _is_simple_write(args):
                return dispatch(op, args, None, True)
            seen.launch(arrays[0], *arrays)
            writing.count_write(args[0])
            return args[0]

        # What `uninitialised` does, without the calls.
        launch, make, numpy_dtype, nbytes, shape, strides, dtype, form = seen
        array = make(shape, numpy_dtype)
        launch(array, *arrays)
        result = _new(Tensor)
        result._storage = Storage(array, nbytes, CPU, mode.inference)
        result._offset = 0
        result._shape = shape
        result._strides = strides
        result._dtype = dtype
        result._array = array
        result._form = form
        result._edge = result._base = None
        if tracked:
            hooks.record(op, args, (result,))
        return result

    return call


def _record(op: Operator, specs: dict[Any, Any], args: tuple[Any, ...], mode: Mode) -> Tensor:
    """The same saving under a recorder, where tensors have a geometry but perhaps no data."""
    key: tuple[Any, ...] = ()
    tracked = False
    for arg in args:
        if not isinstance(arg, Tensor):
            kind = type(arg)
            key += (kind,) if op.any_float and kind is float else (kind, arg)
        elif arg._layout is strided and arg._storage.device is CPU:
            key += (arg._shape, arg._strides, arg._dtype)
            if (arg._edge if arg._base is None else edge_of(arg)) is not None:
                tracked = mode.grad_enabled
        else:
            return dispatch(op, args)
    try:
        shape, strides, dtype, nbytes = specs[key]
    except (KeyError, TypeError):
        result = dispatch(op, args)
        if result.device is CPU and _is_understood(op, args) and not result._dtype.is_complex:
            if len(specs) > _MOST_CALLS:
                specs.clear()
            specs[key] = result._shape, result._strides, result._dtype, result._storage.nbytes
        return result
    result = on_storage(Storage(None, nbytes, CPU, mode.inference), 0, shape, strides, dtype)
    mode.recorder.record(op, args, (result,), CPU, True)
    if tracked:
        hooks.record(op, args, (result,))
    return result


def _is_understood(op: Operator, args: tuple[Any, ...]) -> bool:
    roles = dict(op.roles)
    return all(
        (n in roles and not arg._dtype.is_complex) if isinstance(arg, Tensor) else _is_plain(arg)
        for n, arg in enumerate(args)
    )


def _learn(
    op: Operator, table: dict[Any, Any], key: Any, args: tuple[Any, ...], result: Tensor
) -> None:
    forms = [arg._form for arg in args if isinstance(arg, Tensor)]
    has_forms = all(form is not None and any(form is each for each in key) for form in forms)
    if op.fill is None or not has_forms or not _is_understood(op, args) or not _form_of(result):
        return
    if result is not args[0] and result._strides != contiguous_strides(result._shape):
        return
    if len(table) > _MOST_CALLS:
        table.clear()
    array = data_of(result)
    launch = op.prepare(array, *op.replace_tensors(args, data_of)) if op.prepare else op.fill
    make: Any = np.empty if array.nbytes < POOLED_FROM else allocate
    geometry = result._shape, result._strides, result._dtype
    table[key] = _Seen(launch, make, array.dtype, array.nbytes, *geometry, result._form)


def _is_plain(arg: Any) -> bool:
    """Whether it is a value that cannot change, and that stands for itself in a key."""
    if isinstance(arg, tuple):
        return all(type(each) is not float and _is_plain(each) for each in arg)
    return isinstance(arg, _PLAIN) or getattr(arg, "_is_constant", False) is True


def _is_simple_write(args: tuple[Any, ...]) -> bool:
    """Whether the forms, which have been checked once, are all that there is to check."""
    target = args[0]
    storage = target._storage
    if storage.exposed or storage.inference or (target._base is not None and target._base._edge):
        return False
    for arg in args:
        if arg is not target and isinstance(arg, Tensor) and arg._storage is storage:
            return False
    return True
