"""Element types, and PyTorch's rules for promoting them (NumPy's differ)."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from serrate.lang.types import ELEMENTS

Number = bool | int | float
NUMBERS = (int, float, np.bool_, np.integer, np.floating)
COMPLEX_NUMBERS = (complex, np.complexfloating)
ANY_NUMBERS = (*NUMBERS, *COMPLEX_NUMBERS)


class dtype:
    """The type of a tensor's elements."""

    is_complex = False

    def __init__(self, name: str) -> None:
        self.name = name
        self._element = ELEMENTS[name]
        self.itemsize = self._element.itemsize
        self.is_floating_point = self._element.is_float
        self.is_signed = self._element.kind in ("int", "float")
        self._is_inexact = self.is_floating_point  # Or complex: what can have a gradient.
        # Promotion never goes down these: bool, integer, float, complex.
        self._category = 2 if self.is_floating_point else int(self._element.is_integer)

    @cached_property
    def _numpy(self) -> np.dtype:
        return self._element.numpy

    def to_real(self) -> "dtype":
        """The dtype of each part of a complex number. Any other dtype is its own."""
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> "dtype":
        """The smallest complex dtype whose parts can hold this floating-point one."""
        if not self._is_inexact:
            raise RuntimeError(f"to_complex: {self} is not floating-point; use float32 or float64")
        return complex128 if self.to_real() is float64 else complex64

    def __repr__(self) -> str:
        return f"serrate.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)


class _complex(dtype):
    """A pair of floats. The kernel language has no such type, so NumPy does the work."""

    is_complex = is_signed = _is_inexact = True
    is_floating_point = False
    _category = 3

    def __init__(self, name: str) -> None:
        self.name = name
        self._numpy = np.dtype(name)
        self.itemsize = self._numpy.itemsize

    def __getattr__(self, name: str) -> Any:
        if name == "_element":
            raise NotImplementedError(f"no kernel takes {self}; use view_as_real()")
        raise AttributeError(name)


boolean = dtype("bool")
uint8, int8, int16, int32, int64 = map(dtype, ("uint8", "int8", "int16", "int32", "int64"))
float16, bfloat16, float32, float64 = map(dtype, ("float16", "bfloat16", "float32", "float64"))
complex64: dtype = _complex("complex64")
complex128: dtype = _complex("complex128")

COMPLEX = (complex64, complex128)
FLOATS = (float16, bfloat16, float32, float64)
INTEGERS = (uint8, int8, int16, int32, int64)
ALL = (boolean, *INTEGERS, *FLOATS)  # All that kernels take.
# The numbers by which FBGEMM names the types of output.
NUMBERED_DTYPES = {0: float32, 1: float16, 5: bfloat16}
_BY_NAME = {each.name: each for each in (*ALL, *COMPLEX)}
_default = float32


def named(name: str) -> dtype:
    if name not in _BY_NAME:
        raise TypeError(f"tensors have no dtype {name}; convert to one of {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


def as_dtype(operator: str, given: Any) -> dtype:
    """A `dtype=` argument, for which Python's own number types may stand."""
    if isinstance(given, dtype):
        return given
    if given is bool or given is int or given is float or given is complex:
        return {bool: boolean, int: int64, float: float64, complex: complex128}[given]
    raise TypeError(f"{operator}: the dtype is {given!r}; pass one such as serrate.float32")


def widened(narrow: dtype) -> dtype:
    """The dtype that arithmetic is done in."""
    return float32 if narrow is float16 or narrow is bfloat16 else narrow


def get_default_dtype() -> dtype:
    """The dtype of tensors made from Python floats."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Set the dtype of tensors made from Python floats."""
    global _default
    if d not in FLOATS:
        raise TypeError(f"set_default_dtype: the dtype is {d!r}; pass a floating-point one")
    _default = d


def of_number(number: Any) -> dtype:
    if isinstance(number, float | np.floating):
        return _default
    if isinstance(number, COMPLEX_NUMBERS):
        return _default.to_complex()
    return boolean if isinstance(number, bool | np.bool_) else int64


@cache
def of_array(numpy_dtype: np.dtype) -> dtype:
    return named(numpy_dtype.name)


def check_fits(operator: str, number: Any, dtype: dtype) -> None:
    """Refuse a number that would not survive being stored."""
    if not isinstance(number, ANY_NUMBERS):
        raise TypeError(f"{operator}: the value is a {type(number).__name__}; pass a number")
    if dtype.is_complex:
        parts = complex(number)
        fits = not any(finfo(dtype).max < abs(each) < np.inf for each in (parts.real, parts.imag))
    elif isinstance(number, COMPLEX_NUMBERS):
        fits = False
    elif dtype.is_floating_point:
        size = abs(number) if isinstance(number, int) else abs(float(number))
        fits = not finfo(dtype).max < size < np.inf
    else:
        least, greatest = dtype._element.limits
        # Negative numbers wrap around in uint8, as they do in PyTorch.
        fits = dtype is boolean or (-greatest if dtype is uint8 else least) <= number <= greatest
    if not fits:
        raise RuntimeError(f"{operator}: {number} does not fit in {dtype}; use a wider dtype")


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype that is of no lower kind or size than either."""
    if type1 is type2:
        return type1
    if type1._category != type2._category:
        if type1._is_inexact and type2._is_inexact:
            return promote_types(type1.to_complex(), type2.to_complex())
        return type1 if type1._category > type2._category else type2
    if type1.itemsize == type2.itemsize:
        return float32 if type1.is_floating_point else int16
    return type1 if type1.itemsize > type2.itemsize else type2


def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result may be stored as `to`, which must be of no lower kind."""
    return from_._category <= to._category


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        type = _default if type is None else as_dtype("finfo", type).to_real()
        if not type.is_floating_point:
            raise TypeError(f"finfo: {type} is not a floating-point dtype; use iinfo")
        fraction, greatest, digits = {
            float16: (10, 15, 3),
            bfloat16: (7, 127, 2),
            float32: (23, 127, 6),
            float64: (52, 1023, 15),
        }[type]
        self.dtype, self.bits = type.name, 8 * type.itemsize
        self.eps = 2.0**-fraction
        self.max = (2 - self.eps) * 2.0**greatest
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - greatest)
        self.resolution = 10.0**-digits

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        type = as_dtype("iinfo", type)
        if type not in INTEGERS:
            raise TypeError(f"iinfo: {type} is not an integer dtype; use finfo for floats")
        self.dtype, self.bits = type.name, 8 * type.itemsize
        self.min, self.max = type._element.limits

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
