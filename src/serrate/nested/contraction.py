"""`einsum`, `tensordot` and `inner` with jagged operands."""

from collections.abc import Sequence
from typing import Any

from serrate.core.tensor import Tensor
from serrate.nested.broadcasting import aligned
from serrate.nested.creation import to_padded_tensor
from serrate.nested.jagged import JaggedTensor, extension
from serrate.nested.ragged import Ragged, from_lengths
from serrate.nested.rules import refuse
from serrate.operators.einsum import Label, Term, contract


@extension
def _contract(
    self: JaggedTensor, name: str, terms: Sequence[Term], output: Term, operands: Sequence[Any]
) -> Tensor:
    batch = next(term[0] for term, each in zip(terms, operands, strict=True) if each is self)
    levels = _ragged_labels(name, self, batch, terms, operands)
    kept = [label for label in output if label in levels]
    first = output.index(kept[0]) if kept else 0
    if kept and (output[0] != batch or list(output[first : first + len(kept)]) != kept):
        refuse(name, self, "must keep its batch first, and its ragged dimensions together")

    packed = (batch, *levels)
    only_on_values = len(levels) == len(self._levels) and all(
        each._levels == self._levels if each.is_nested else set(packed).isdisjoint(term)
        for term, each in zip(terms, operands, strict=True)
    )
    if only_on_values and (kept == list(levels) or set(packed).isdisjoint(output)):
        on_values = [_without(term, packed[:-1]) for term in (*terms, output)]
        values = [each._carrier() for each in operands]
        result = contract(name, tuple(on_values[:-1]), on_values[-1], values)
        return JaggedTensor(result, self._levels, first - 1) if kept else result

    if any(each.is_nested and len(each._levels) > 1 for each in operands):
        refuse(name, self, "with several ragged dimensions must keep or sum them all alike")
    padded = [_padded(name, *each, levels) for each in zip(terms, operands, strict=True)]
    result = contract(name, tuple(terms), output, padded)
    return _unpadded(name, result, first, [levels[label] for label in kept]) if kept else result


def _ragged_labels(
    name: str, first: JaggedTensor, batch: Label, terms: Sequence[Term], operands: Sequence[Any]
) -> dict[Label, Ragged]:
    levels: dict[Label, Ragged] = {}
    for term, each in zip(terms, operands, strict=True):
        if not each.is_nested:
            continue
        own = {term[dim]: each._shape[dim] for dim in each._ragged_dims}
        if (
            (term[0], len(each)) != (batch, len(first))
            or any(term.count(label) > 1 for label in (batch, *own))
            or any(levels.setdefault(label, level) != level for label, level in own.items())
        ):
            raise RuntimeError(
                f"{name}: the jagged operands have shapes {list(first._shape)} and "
                f"{list(each._shape)}; give their batches one label, and each ragged dimension a "
                "label that it shares only with others of equal offsets"
            )
    for term, each in zip(terms, operands, strict=True):
        for label, size in zip(term, each._shape, strict=True):
            if each.is_nested and label in levels and not isinstance(size, Ragged):
                refuse(name, each, "has a dense dimension with the label of a ragged one")
    return levels


def _without(term: Term, labels: Term) -> Term:
    return tuple(label for label in term if label not in labels)


def _padded(name: str, term: Term, operand: Tensor, levels: dict[Label, Ragged]) -> Tensor:
    """A dense operand has an entry for each position, as in pointwise operators, or one for all."""
    if operand.is_nested:
        return to_padded_tensor(operand, 0)
    for dim, label in enumerate(term):
        if label in levels and (size := operand._shape[dim]) != 1:
            if size < (longest := levels[label].longest()):
                raise RuntimeError(
                    f"{name}: the dense tensor has size {size} in dimension {dim}, where the "
                    f"longest row has {longest}; give it at least that many, or 1"
                )
            operand = operand.narrow(dim, 0, longest)
    return operand


def _unpadded(name: str, padded: Tensor, first: int, ragged: list[Ragged]) -> Tensor:
    """Each of the ragged dimensions, which start at `first`, has a length for each row."""
    levels: list[Ragged] = []
    for each in ragged:
        lengths = each.lengths()
        for outer in levels:
            lengths = outer.spread(lengths, name)
        levels.append(from_lengths(lengths) if levels else each)
    sizes = (*padded._shape[1:first], levels[-1].total, *padded._shape[first + len(levels) :])
    frame = JaggedTensor(padded.new_empty(()).expand(sizes), tuple(levels), first - 1)
    return frame._with_values(aligned(name, padded, frame).expand(sizes).contiguous())
