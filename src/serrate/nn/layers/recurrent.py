"""Recurrent layers, which run over whole sequences, and cells, which take one step."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar

from serrate.core.errors import warn
from serrate.core.mode import local
from serrate.core.tensor import Tensor
from serrate.nn import init
from serrate.nn.layers.layer import Layer
from serrate.nn.utils.rnn import PackedSequence
from serrate.operators.recurrent.cells import CELLS
from serrate.operators.recurrent.functions import one_step
from serrate.operators.recurrent.stacks import Stack, listed_states

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_PARTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
_ELMAN = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}


class _Recurrent(Layer):
    """It prints its two sizes, and then the settings in `_unremarkable` that differ from those."""

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly, within `1 / sqrt(hidden_size)` of zero."""
        reach = self.hidden_size**-0.5 if self.hidden_size else 0.0
        for parameter in self.parameters():
            init.uniform_(parameter, -reach, reach)

    def extra_repr(self) -> str:
        settings = [
            f"{name}={getattr(self, name)}"
            for name, usual in self._unremarkable
            if getattr(self, name, usual) != usual
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *settings])

    def _is_batch(self, input: Any, rank: int) -> bool:
        name = type(self).__name__
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}: the input is a {type(input).__name__}; pass a tensor")
        if input.ndim not in (rank - 1, rank):
            raise ValueError(
                f"{name}: the input has shape {list(input.shape)}; pass {rank} dimensions, "
                f"or {rank - 1} with no batch"
            )
        return input.ndim == rank


def _as_hx(states: Sequence[Tensor]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


class RNNBase(_Recurrent):
    """What `RNN`, `LSTM` and `GRU` share. `mode` is LSTM, GRU, RNN_TANH or RNN_RELU.

    The input is `[length, batch, features]` (or `batch_first`), one `[length, features]` sequence,
    a `PackedSequence`, or a jagged `[batch, ragged, features]`. The output is arranged likewise.
    A state is `[layers * directions, batch, size]`, and is zero unless it is given.
    """

    _unremarkable = (
        *(("proj_size", 0), ("num_layers", 1), ("bias", True)),
        *(("batch_first", False), ("dropout", 0), ("bidirectional", False)),
    )

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            mode=mode,
            input_size=input_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            dropout=dropout,
            bidirectional=bidirectional,
            proj_size=proj_size,
        )
        self._check_settings()
        self.dropout = float(dropout)
        gates, width = CELLS[mode].gates * hidden_size, proj_size or hidden_size
        directions = 2 if bidirectional else 1
        for n, suffix in enumerate(self._suffixes):
            features = input_size if n < directions else width * directions
            shapes = (gates, features), (gates, width), (gates,), (gates,), (width, hidden_size)
            for part, shape in zip(_PARTS, shapes, strict=True):
                if self._has(part):
                    self._reserve(part + suffix, shape, device, dtype)
        self.reset_parameters()

    def _check_settings(self) -> None:
        name, rate = type(self).__name__, self.dropout
        if self.mode not in CELLS:
            raise ValueError(f"{name}: the mode is {self.mode!r}; use one of {', '.join(CELLS)}")
        for setting in ("input_size", "hidden_size", "num_layers"):
            size = getattr(self, setting)
            if not hasattr(size, "__index__"):
                raise TypeError(f"{name}: `{setting}` is {size!r}; pass an integer")
            if size < 1:
                raise ValueError(f"{name}: `{setting}` is {size}; pass 1 or more")
        for setting in ("bias", "batch_first"):
            if not isinstance(flag := getattr(self, setting), bool):
                raise TypeError(f"{name}: `{setting}` is {flag!r}; pass True or False")
        if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 <= float(rate) <= 1:
            raise ValueError(f"{name}: `dropout` is {rate!r}; pass a probability from 0 to 1")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{name}: `proj_size` is {self.proj_size}, but only LSTM projects")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{name}: `proj_size` is {self.proj_size}; pass 0 for none, or less than "
                f"`hidden_size`, {self.hidden_size}"
            )
        if rate and self.num_layers == 1:
            message = f"`dropout` acts between layers, so with one layer {rate} does nothing"
            warn(f"{name}: {message}")

    def _has(self, part: str) -> bool:
        return bool(self.proj_size) if part == "weight_hr" else self.bias or "bias" not in part

    @property
    def _suffixes(self) -> list[str]:
        directions = ("", "_reverse") if self.bidirectional else ("",)
        return [f"_l{layer}{each}" for layer in range(self.num_layers) for each in directions]

    @property
    def _all_weights(self) -> list[list[str]]:
        return [[part + each for part in _PARTS if self._has(part)] for each in self._suffixes]

    @property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._all_weights for name in names]

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each direction of each layer."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Programs call this to have the weights laid out for speed. Every call sees to that."""

    def _stack(self, tokens: Tensor) -> Stack:
        name = type(self).__name__
        weights: list[list[Any]] = [
            [getattr(self, part + suffix) if self._has(part) else None for part in _PARTS]
            for suffix in self._suffixes
        ]
        if tokens.dtype is not (dtype := weights[0][0].dtype) and not local.mode.autocast:
            raise ValueError(
                f"{name}: the input is {tokens.dtype} and the weights are {dtype}; "
                "convert one to the other with to()"
            )
        rate = self.dropout if self.training else 0.0
        return Stack(name, self.mode, weights, 1 + bool(self.bidirectional), rate)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        name = type(self).__name__
        states = listed_states(name, self.mode, hx)
        if isinstance(input, PackedSequence):
            data, *last = self._stack(input.data).packed(*input[:3], states)
            return input._replace(data=data), _as_hx(last)
        is_batch, stack = self._is_batch(input, 3), self._stack(input)
        if input.is_nested:
            if not is_batch or input._ragged_dims != range(1, 2):
                raise ValueError(
                    f"{name}: the input has shape {list(input.shape)}; "
                    "pass [batch, ragged, features]"
                )
            values, *last = stack.jagged(input.values(), input.offsets(), states)
            return input._with_values(values), _as_hx(last)
        if is_batch:
            output, *last = stack.dense(input, states, self.batch_first)
        else:
            states = states and [each.unsqueeze(min(each.ndim, 1)) for each in states]
            output, *last = (each.squeeze(1) for each in stack.dense(input[:, None], states, False))
        return output, _as_hx(last)


class RNN(RNNBase):
    """Elman's network: `h = f(W_ih x + b_ih + W_hh h + b_hh)`, where `f` is tanh or ReLU.

    A call takes `(input, h)` and returns `(output, h)`. See `RNNBase` for their shapes.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in _ELMAN:
            raise ValueError(f"RNN: `nonlinearity` is {nonlinearity!r}; use 'tanh' or 'relu'")
        super().__init__(_ELMAN[nonlinearity], input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory. The weights' rows are the input, forget, cell and output gates.

    A call takes `(input, (h, c))` and returns `(output, (h, c))`. With `proj_size`, one more weight
    narrows `h` to that size. The arguments and shapes are those of `RNNBase`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units. The weights' rows are the reset, update and new gates.

    A call takes `(input, h)` and returns `(output, h)`. The reset gate scales the recurrent product
    with its bias. The arguments and shapes are those of `RNNBase`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(_Recurrent):
    """The weights of a cell that has `num_chunks` gates."""

    _unremarkable = (("bias", True), ("nonlinearity", "tanh"))

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)
        gates = num_chunks * hidden_size
        shapes = (gates, input_size), (gates, hidden_size), (gates,), (gates,)
        for part, shape in zip(_PARTS, shapes, strict=False):
            self._reserve(part, shape, device, dtype, wanted=bias or "bias" not in part)
        self.reset_parameters()

    def _advance(self, kind: str, input: Tensor, hx: Any) -> Any:
        name = type(self).__name__
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        if self._is_batch(input, 2):
            return one_step(name, kind, input, hx, weights)
        states = listed_states(name, kind, hx)
        hx = states and _as_hx([each.unsqueeze(0) for each in states])
        made = one_step(name, kind, input.unsqueeze(0), hx, weights)
        return (
            made.squeeze(0) if isinstance(made, Tensor) else tuple(each.squeeze(0) for each in made)
        )


class RNNCell(RNNCellBase):
    """One step of `RNN`: from `[batch, features]` and `h` to the next `h`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in _ELMAN:
            raise RuntimeError(
                f"RNNCell: `nonlinearity` is {self.nonlinearity!r}; use 'tanh' or 'relu'"
            )
        return self._advance(_ELMAN[self.nonlinearity], input, hx)


class _GatedCell(RNNCellBase):
    _kind: ClassVar[str]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, CELLS[self._kind].gates, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return self._advance(self._kind, input, hx)


class LSTMCell(_GatedCell):
    """One step of `LSTM`: from `[batch, features]` and `(h, c)` to the next `(h, c)`."""

    _kind = "LSTM"


class GRUCell(_GatedCell):
    """One step of `GRU`: from `[batch, features]` and `h` to the next `h`."""

    _kind = "GRU"
