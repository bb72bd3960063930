"""Rules for the few operators whose dimensions `along` cannot express."""

from collections.abc import Callable, Sequence
from typing import Any

from serrate.core.geometry import as_integers
from serrate.core.registry import OPERATORS
from serrate.core.tensor import Tensor
from serrate.nested.jagged import JaggedTensor
from serrate.nested.rules import refuse, rule
from serrate.operators import indexing
from serrate.operators.joining import cat


def _over_classes(name: str) -> Callable[..., Tensor]:
    """The classes are in dimension 1, as in `[rows, classes, ragged]`, or last if that is
    ragged."""
    function = OPERATORS[name].function

    def loss(input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not (isinstance(input, JaggedTensor) and isinstance(target, JaggedTensor)):
            refuse(name, input if input.is_nested else target, "needs the other one jagged too")
        if input._levels != target._levels or input._values.ndim < 2:
            raise RuntimeError(
                f"{name}: the input has shape {list(input._shape)} and the target "
                f"{list(target._shape)}; give them equal offsets, and the input a dense dimension "
                "of classes"
            )
        losses = function(input._items(), target._items(), *args, **kwargs)
        return JaggedTensor(losses, input._levels) if losses.ndim else losses

    return loss


for _name in ("cross_entropy", "nll_loss"):
    rule(_name)(_over_classes(_name))


def _on_values(name: str) -> Callable[..., Tensor]:
    function = OPERATORS[name].function
    return lambda input, *args, **kwargs: input._with_values(
        function(input._values, *args, **kwargs)
    )


for _name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint"):
    rule(f"{_name}_like")(_on_values(f"{_name}_like"))


@rule("constant_pad")
def _constant_pad(input: JaggedTensor, pad: Sequence[int], value: Any) -> Tensor:
    widths = as_integers("pad", "a width", pad)
    dense = 2 * (input.ndim - input._ragged_dims.stop)
    result: Any = input._with_values(indexing.pad(input._values, widths[:dense], value))
    if not any(widths[dense:]):
        return result
    if len(input._levels) > 1 or any(widths[dense + 2 :]):
        refuse("pad", input, "is padded only from its last ragged dimension on")
    dim, (before, after) = input._packed + 1, widths[dense : dense + 2]
    kept = result[*[slice(None)] * dim, max(-before, 0) : after if after < 0 else None]

    def border(width: int) -> Tensor:
        shape = [max(width, 0) if n == dim else size for n, size in enumerate(kept._shape)]
        return kept._values.new_full(shape, value)

    return cat([border(before), kept, border(after)], dim)
