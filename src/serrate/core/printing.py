"""Tensors as text, laid out as PyTorch's users are used to."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from serrate.core import dtypes
from serrate.core.devices import CPU
from serrate.core.registry import method
from serrate.core.tensor import Tensor, data_of

# How to spell a number, and the width of a column of them.
Notation = tuple[Callable[[Any], str], int]


@dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"threshold": math.inf},
}
_options = _Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print.

    A tensor of more than `threshold` elements shows `edgeitems` at each end of every dimension.
    `profile` is "default", "short" or "full", and the other arguments override it.
    """
    global _options
    if profile is not None:
        if profile not in _PROFILES:
            raise ValueError(
                f"set_printoptions: no profile {profile!r}; use one of {', '.join(_PROFILES)}"
            )
        _options = _Options(**_PROFILES[profile])
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    vars(_options).update({name: each for name, each in given.items() if each is not None})
    _options.sci_mode = sci_mode


@method
def __repr__(self: Tensor) -> str:
    if self.is_meta or not self.numel():
        body = "..." if self.is_meta else "[]"
        return with_notes("tensor(" + body, self, size=self.is_meta or self.ndim != 1)
    return with_notes("tensor(" + format_values(data_of(self), len("tensor(")), self, size=False)


def with_notes(text: str, tensor: Tensor, size: bool) -> str:
    """Finish a tensor's text with what its values do not show."""
    notes = [] if tensor.device is CPU else [f"device='{tensor.device}'"]
    notes += [f"size={tensor._shape}"] * size
    implied = [dtypes.get_default_dtype(), dtypes.get_default_dtype().to_complex()]
    if tensor.numel() and not tensor.is_meta:
        implied += [dtypes.int64, dtypes.boolean]
    if tensor._dtype not in implied:
        notes.append(f"dtype={tensor._dtype}")
    if tensor.grad_fn is not None:
        notes.append(f"grad_fn=<{tensor.grad_fn.name()}>")
    elif tensor.requires_grad:
        notes.append("requires_grad=True")
    margin = " " * (text.index("(") + 1)
    for note in notes:
        fits = len(text.rpartition("\n")[2]) + len(note) + 4 <= _options.linewidth
        text += (", " if fits else ",\n" + margin) + note
    return text + ")"


def is_elided(count: int) -> bool:
    return count > _options.threshold


def shown_positions(size: int, elide: bool) -> list[int | None]:
    """The positions along a dimension that are printed, with None for the gap."""
    edge = _options.edgeitems
    if elide and size > 2 * edge:
        return [*range(edge), None, *range(size - edge, size)]
    return list(range(size))


def format_values(
    array: np.ndarray, indent: int, shared: Notation | None = None, elide: bool = False
) -> str:
    """Nested brackets, for text that starts `indent` columns in.

    For a part of a larger whole, `shared` and `elide` are the whole's.
    """
    edge, elide = _options.edgeitems, elide or is_elided(array.size)
    elided = [elide and size > 2 * edge for size in array.shape]
    for dim, size in enumerate(array.shape):
        if elided[dim]:
            array = array[(slice(None),) * dim + ([*range(edge), *range(size - edge, size)],)]
    spell, width = shared or notation(array)

    def nest(values: Any, dim: int) -> str:
        if dim == len(elided):
            return spell(values).rjust(0 if array.dtype.kind == "c" else width)
        parts = [nest(each, dim + 1) for each in values]
        is_row, margin = dim + 1 == len(elided), " " * (indent + dim + 1)
        if elided[dim]:
            parts.insert(edge, " ..." if is_row else "...")
        if is_row:
            count = max(1, (_options.linewidth - indent - dim) // (width + 2))
            parts = [
                ", ".join(parts[start : start + count]) for start in range(0, len(parts), count)
            ]
        return "[" + ("," + "\n" * max(1, len(elided) - dim - 1) + margin).join(parts) + "]"

    return nest(array.tolist(), 0)


def notation(array: np.ndarray) -> Notation:
    """One way to spell all of these numbers, and the width of a column of them."""
    if array.dtype.kind == "c":
        (real, wide), (imag, wider) = notation(array.real), notation(array.imag)

        def both(number: complex) -> str:
            tail = imag(number.imag)
            return f"{real(number.real).rjust(wide)}{'' if tail[0] == '-' else '+'}{tail}j"

        return both, wide + wider + 1
    if array.dtype.kind in "biu":
        return str, max((len(str(each)) for each in array.ravel().tolist()), default=1)
    # Zeros and non-finite values look the same in any notation, so they have no say.
    telling = [each for each in array.ravel().tolist() if each and math.isfinite(each)]
    sizes = [abs(each) for each in telling] or [1.0]
    whole = all(each.is_integer() for each in telling)
    scientific = _options.sci_mode
    if scientific is None:
        scientific = max(sizes) > min(1000 * min(sizes), 1e8) or min(sizes) < 1e-4

    def spell(number: float) -> str:
        if scientific or not whole:
            return f"{number:.{_options.precision}{'e' if scientific else 'f'}}"
        return f"{number:.0f}" + "." * math.isfinite(number)

    return spell, max((len(spell(each)) for each in telling), default=1)
