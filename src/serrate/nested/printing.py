"""Jagged tensors as text: row by row, in one notation."""

from typing import Any

from serrate.core import printing
from serrate.core.tensor import data_of
from serrate.nested.jagged import JaggedTensor, extension

_NAME = "nested_tensor("


@extension
def __repr__(self: JaggedTensor) -> str:
    body = "..."
    if not self.is_meta:
        # Of many values, a sample will do to choose the notation.
        flat = data_of(self._values).reshape(-1)
        elide = printing.is_elided(max(flat.size, len(self)))
        notation = printing.notation(flat[:: flat.size // 4096 + 1])
        body = _rows(self.detach(), len(_NAME), notation, elide)
    return printing.with_notes(_NAME + body, self, size=True)


def _rows(input: Any, indent: int, notation: Any, elide: bool) -> str:
    if not input.is_nested:
        return printing.format_values(data_of(input), indent, notation, elide)
    if len(input._levels) > 1 and input._packed:  # Its rows are no tensors, but this one's are.
        dims = list(input._ragged_dims)
        input = input.movedim(dims, list(range(1, len(dims) + 1)))
    shown = printing.shown_positions(len(input), elide)
    parts = ["..." if n is None else _rows(input[n], indent + 1, notation, elide) for n in shown]
    return "[" + ("," + "\n" * (input.ndim - 1) + " " * (indent + 1)).join(parts) + "]"
