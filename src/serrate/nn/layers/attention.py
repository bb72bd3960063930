"""Multi-head attention."""

from typing import Any

from serrate.core.tensor import Tensor
from serrate.nn import init
from serrate.nn.functional.attention import Heads
from serrate.nn.layers.basic import Linear
from serrate.nn.layers.layer import Layer

__all__ = ["MultiheadAttention"]

_APART = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


class NonDynamicallyQuantizableLinear(Linear):
    """A `Linear` whose owner reads its weight, so `quantize_dynamic` must leave it as it is."""


class MultiheadAttention(Layer):
    """Projects queries, keys and values, lets each head attend, and projects the joined results.

    Input is `[tokens, batch, width]`, or `[batch, tokens, width]` with `batch_first`, or has no
    batch. Jagged input always has its batch first.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        sizes = f"MultiheadAttention: `embed_dim` is {embed_dim} and `num_heads` {num_heads}"
        if min(embed_dim, num_heads) < 1:
            raise ValueError(f"{sizes}; pass positive numbers")
        if embed_dim % num_heads:
            raise AssertionError(f"{sizes}; pass a width that the heads can share equally")
        widths = [embed_dim if each is None else each for each in (embed_dim, kdim, vdim)]
        stacked = len(set(widths)) == 1
        super().__init__(
            embed_dim=embed_dim,
            kdim=widths[1],
            vdim=widths[2],
            num_heads=num_heads,
            head_dim=embed_dim // num_heads,
            dropout=dropout,
            batch_first=batch_first,
            add_zero_attn=add_zero_attn,
            _qkv_same_embed_dim=stacked,
        )
        self._reserve("in_proj_weight", (3 * embed_dim, embed_dim), device, dtype, wanted=stacked)
        for name, width in zip(_APART, widths, strict=True):
            self._reserve(name, (embed_dim, width), device, dtype, wanted=not stacked)
        self._reserve("in_proj_bias", (3 * embed_dim,), device, dtype, wanted=bias)
        for name in ("bias_k", "bias_v"):
            self._reserve(name, (1, 1, embed_dim), device, dtype, wanted=add_bias_kv)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        draws = (
            (init.xavier_uniform_, [getattr(self, name) for name in ("in_proj_weight", *_APART)]),
            (init.xavier_normal_, [self.bias_k, self.bias_v]),
            (init.zeros_, [self.in_proj_bias, self.out_proj.bias]),
        )
        for draw, parameters in draws:
            for parameter in parameters:
                if parameter is not None:
                    draw(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and the weights. Without `need_weights`, memory is linear in the tokens.

        A bool mask is true where a key is hidden, and a float one is added to the scores.
        `key_padding_mask` is `[batch, keys]`. `attn_mask` is `[queries, keys]`, or has
        `batch * heads` in front. `is_causal` also hides the keys after each query.
        """
        into = self.in_proj_weight
        heads = Heads(
            self.num_heads,
            tuple(getattr(self, name) for name in _APART) if into is None else into,
            self.in_proj_bias,
            self.out_proj.weight,
            self.out_proj.bias,
            learned_token=(self.bias_k, self.bias_v),
            zero_token=self.add_zero_attn,
            dropout=self.dropout if self.training else 0.0,
            batch_first=self.batch_first,
        )
        options = is_causal, need_weights, average_attn_weights
        return heads((query, key, value), key_padding_mask, attn_mask, *options)
