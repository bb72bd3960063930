"""Comparing tensors in tests."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from serrate.core import dtypes
from serrate.core.tensor import Tensor, data_of, strided
from serrate.operators.creation import tensor

__all__ = ["assert_close"]

# Relative and absolute, by the dtype of a real number or of a complex one's parts.
_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}
_KINDS = (Tensor, np.ndarray, dtypes.ANY_NUMBERS, Mapping, Sequence, type(None))


class _Options(NamedTuple):
    allow_subclasses: bool
    tolerances: tuple[float, float] | None
    equal_nan: bool
    checked: list[str]  # The attributes that must be equal.


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `abs(actual - expected) <= atol + rtol * abs(expected)`.

    The two are tensors, arrays or numbers, or sequences or mappings of them. Give both tolerances,
    or neither for those of the dtype, which are zero for integers. `msg` replaces the message, or
    is a function of it.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: got one of `rtol` and `atol`; pass both or neither")
    wanted = {
        "shape": True,
        "layout": check_layout,
        "stride": check_stride,
        "device": check_device,
        "dtype": check_dtype,
    }
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    options = _Options(allow_subclasses, tolerances, equal_nan, [*filter(wanted.get, wanted)])
    found = _difference(actual, expected, "", options)
    if found:
        raise AssertionError(found if msg is None else msg(found) if callable(msg) else msg)


def _difference(actual: Any, expected: Any, path: str, options: _Options) -> str | None:
    """The first way in which the two differ, if they do."""
    opening = f"assert_close{path and ', at '}{path}"
    kind = next((k for k in _KINDS if isinstance(actual, k) and isinstance(expected, k)), None)
    unrelated = not options.allow_subclasses and type(actual) is not type(expected)
    if kind is None or unrelated or isinstance(actual, str):
        raise TypeError(
            f"{opening}: a {type(actual).__name__} cannot be compared with a "
            f"{type(expected).__name__}; pass two tensors, arrays, numbers, sequences or mappings"
        )
    if actual is None:
        return None
    if kind is not Mapping and kind is not Sequence:
        found = _tensors_differ(_as_tensor(actual), _as_tensor(expected), options)
        return found and f"{opening}: {found}"
    if len(actual) != len(expected):
        return f"{opening}: the length is {len(actual)}, not {len(expected)}"
    if kind is Mapping and actual.keys() != expected.keys():
        return f"{opening}: the keys are {list(actual)}, not {list(expected)}"
    keys = expected if kind is Mapping else range(len(expected))
    inner = (_difference(actual[key], expected[key], f"{path}[{key!r}]", options) for key in keys)
    return next(filter(None, inner), None)


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else tensor(np.asarray(value), device="cpu")


def _attribute(input: Tensor, name: str) -> Any:
    if name == "stride":
        return input.stride() if input.layout is strided else None
    return getattr(input, name)


def _tensors_differ(actual: Tensor, expected: Tensor, options: _Options) -> str | None:
    for name in options.checked:
        found, wanted = _attribute(actual, name), _attribute(expected, name)
        if found != wanted:
            return f"the {name} is {found}, not {wanted}"
    if actual.is_meta or expected.is_meta:
        return None
    pair = actual, expected
    usual = [_TOLERANCES.get(each.dtype.to_real(), (0, 0)) for each in pair]
    rtol, atol = options.tolerances or map(max, *usual)
    got, given = (_values(each) for each in pair)
    if got.shape != given.shape or (actual.is_nested and not _same_rows(*pair)):
        return "the rows differ in length"
    with np.errstate(all="ignore"):
        gaps = np.abs(got * 1.0 - given * 1.0)
        near = np.isfinite(gaps) & (gaps <= atol + rtol * np.abs(given * 1.0))
    # Large integers that differ can be equal as floats.
    close = (got == given) | (near if rtol or atol else False)
    if options.equal_nan:
        close |= np.isnan(got) & np.isnan(given)
    if close.all():
        return None
    worst = np.unravel_index(np.where(close, -1, gaps).argmax(), close.shape)
    return (
        f"{close.size - close.sum()} of {close.size} elements are not within rtol={rtol} and "
        f"atol={atol}; the furthest, at {[*map(int, worst)]}, is {got[worst]}, not {given[worst]}"
    )


def _same_rows(actual: Any, expected: Any) -> bool:
    return actual.offsets().tolist() == expected.offsets().tolist()


def _values(input: Any) -> np.ndarray:
    while input.is_nested:
        input = input.values()
    dense = input.detach().to_dense()
    return data_of(dense.double() if dense.is_floating_point() else dense)
