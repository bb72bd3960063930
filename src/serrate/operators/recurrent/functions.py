"""The recurrent layers and cells as functions of their weights."""

from collections.abc import Callable, Sequence
from typing import Any

from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.recurrent import composed
from serrate.operators.recurrent.cells import CELLS
from serrate.operators.recurrent.stacks import (
    Stack,
    check_features,
    checked_states,
    listed_states,
    operands_of,
)


def one_step(name: str, kind: str, input: Tensor, hx: Any, weights: Sequence[Any]) -> Any:
    """The next `hx`, from `[batch, features]`."""
    check_features(name, input, weights[0])
    states = listed_states(name, kind, hx)
    states = checked_states(name, kind, states, input.shape[:1], input, weights[1])
    if len(weights[0]) != len(weights[1]):
        raise RuntimeError(
            f"{name}: the weights have {len(weights[0])} and {len(weights[1])} rows; "
            "give both a row for each gate of each unit"
        )
    hidden, memory = composed.step(CELLS[kind], operands_of(input, (*weights, None), states))
    return hidden if memory is None else (hidden, memory)


def _grouped(name: str, kind: str, params: Sequence[Tensor], biased: bool, count: int) -> Any:
    least = 4 if biased else 2
    size = len(params) // max(count, 1)
    if size * count != len(params) or size not in (least, least + CELLS[kind].remembers):
        raise RuntimeError(
            f"{name}: got {len(params)} parameters; pass {least} for each direction of each "
            f"layer, of which there are {count}"
        )
    groups = [params[start : start + size] for start in range(0, len(params), size)]
    return [
        (*each[:2], *(each[2:4] if biased else (None, None)), each[-1] if size > least else None)
        for each in groups
    ]


def _define(kind: str, what: str) -> None:
    name = kind.lower()

    def layers(
        input: Tensor,
        hx: Any,
        params: Any,
        has_biases: Any,
        num_layers: Any,
        dropout: Any,
        train: Any,
        bidirectional: Any,
        batch_first: Any,
    ) -> tuple[Tensor, ...]:
        sizes = None
        if isinstance(has_biases, list | tuple):  # Packed: each argument comes one place later.
            sizes, hx, params, has_biases, num_layers = hx, params, has_biases, num_layers, dropout
            dropout, train, bidirectional = train, bidirectional, batch_first
        directions = 1 + bool(bidirectional)
        weights = _grouped(name, kind, params, has_biases, num_layers * directions)
        stack = Stack(name, kind, weights, directions, dropout if train else 0.0)
        states = listed_states(name, kind, hx)
        if sizes is None:
            return stack.dense(input, states, bool(batch_first))
        return stack.packed(input, sizes, None, states)

    def cell(
        input: Tensor,
        hx: Any,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Any:
        return one_step(f"{name}_cell", kind, input, hx, (w_ih, w_hh, b_ih, b_hh))

    layers.__doc__ = (
        f"The output and last state of {what}, with `params` in the order of the module's.\n\n"
        "For a packed sequence, pass its data and batch sizes first, and no `batch_first`."
    )
    cell.__doc__ = f"The next state of {what}, after one step."
    functions: dict[str, Callable[..., Any]] = {name: layers, f"{name}_cell": cell}
    for public, function in functions.items():
        function.__name__ = function.__qualname__ = public
        composite(api=Api.FUNCTION)(function)


_define("RNN_TANH", "an Elman network with tanh")
_define("RNN_RELU", "an Elman network with ReLU")
_define("LSTM", "a long short-term memory")
_define("GRU", "gated recurrent units")
