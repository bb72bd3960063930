"""The 60 operators that the examples call most often, on 2**20 elements of float32.

They are in the order of `python -m benchmarks.usage`, mostly under PyTorch's inner names. Each is
reached as a program would reach it, so a backward operator is timed through `autograd.grad`.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from benchmarks.common import FRAMEWORKS, TOLERANCES, Wanted, normal, own
from benchmarks.harness import Case

# For each one. Their geometric mean, under the table, is to be 1.
TARGET = 0.5
SIDE = 1024

Run = Callable[[], Any]


class Operands:
    """One framework's tensors, made when they are first asked for."""

    def __init__(self, torch: Any) -> None:
        self.torch, self.F = torch, torch.nn.functional
        self.a, self.b = self.normal(SIDE, SIDE), self.normal(SIDE, SIDE, seed=1)
        self.row, self.labels = self.normal(SIDE, seed=2), torch.arange(SIDE) * 7 % 1000

    def normal(self, *shape: int, seed: int = 0) -> Any:
        return own(self.torch, normal(*shape, seed=seed))

    @cached_property
    def positive(self) -> Any:
        return self.normal(SIDE, SIDE, seed=3).abs() + 0.5

    @property
    def images(self) -> Any:
        return self.a.view(16, 64, 32, 32)

    @property
    def heads(self) -> Any:
        return self.a.view(16, 8, 128, 64)

    def layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.F.layer_norm(x, (SIDE,), weight, bias)

    def batch_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.F.batch_norm(x, None, None, weight, bias, training=True)

    def convolution(self) -> tuple[Any, ...]:
        return partial(self.F.conv2d, padding=1), self.images, self.normal(64, 64, 3, 3)

    def lstm(self) -> tuple[Any, ...]:
        layer = self.torch.nn.LSTM(128, 128)
        for seed, each in enumerate(layer.parameters()):
            each.detach().copy_(self.normal(*each.shape, seed=seed) / 20)
        return lambda x: layer(x)[0], self.a.view(128, 64, 128)

    def attention(self) -> tuple[Any, ...]:
        others = [self.normal(*self.heads.shape, seed=seed) for seed in (1, 2)]
        return self.F.scaled_dot_product_attention, self.heads, *others

    def backward(self, function: Callable[..., Any], *inputs: Any) -> Run:
        leaves = [each.detach().requires_grad_() for each in inputs]
        output = function(*leaves)
        grad = self.normal(*output.shape, seed=4) if output.ndim else None
        return lambda: self.torch.autograd.grad(output, leaves, grad, retain_graph=True)[0]


def first(function: Callable[..., Any], *args: Any) -> Run:
    return lambda: function(*args)[0]


def empty(x: Operands) -> Run:
    """Its result has no values to compare, so another tensor stands in for it."""
    return lambda: (x.torch.empty(SIDE, SIDE), x.a)[1]


WORK: dict[str, Callable[[Any], Run]] = {
    "view": lambda x: partial(x.a.view, -1, 64),
    "t": lambda x: x.a.t,
    "add_": lambda x: partial(x.a.add_, x.b),
    "detach": lambda x: x.a.detach,
    "mul_": lambda x: partial(x.a.mul_, -1.0),
    "addmm": lambda x: partial(x.F.linear, x.a, x.b, x.row),
    "slice": lambda x: partial(x.a.__getitem__, (slice(None), slice(10, 500))),
    "add": lambda x: partial(x.torch.add, x.a, x.b),
    "div": lambda x: partial(x.torch.div, x.a, x.positive),
    "lerp_": lambda x: partial(x.a.lerp_, x.b, 0.1),
    "addcmul_": lambda x: partial(x.a.addcmul_, x.b, x.b, value=0.1),
    "sqrt": lambda x: x.positive.sqrt,
    "addcdiv_": lambda x: partial(x.a.addcdiv_, x.b, x.positive, value=0.1),
    "transpose": lambda x: partial(x.heads.transpose, 1, 2),
    "mm": lambda x: partial(x.torch.mm, x.a, x.b),
    "native_layer_norm": lambda x: partial(x.layer_norm, x.a, x.row, x.b[0]),
    "copy_": lambda x: partial(x.a.copy_, x.b),
    "clone": lambda x: x.a.clone,
    "permute": lambda x: partial(x.heads.permute, 2, 0, 1, 3),
    "sum": lambda x: partial(x.positive.sum, 0),
    "attention": lambda x: partial(*x.attention()),
    "gelu": lambda x: partial(x.F.gelu, x.a),
    "unbind": lambda x: first(x.a.view(4, -1).unbind),
    "select": lambda x: partial(x.a.__getitem__, 3),
    "zeros_like": lambda x: partial(x.torch.zeros_like, x.a),
    "empty": empty,
    "unsqueeze": lambda x: partial(x.a.unsqueeze, 1),
    "select_backward": lambda x: x.backward(lambda a: a[1], x.a.view(4, -1)),
    "relu": lambda x: x.a.relu,
    "ones_like": lambda x: partial(x.torch.ones_like, x.a),
    "threshold_backward": lambda x: x.backward(x.torch.relu, x.a),
    "convolution": lambda x: partial(*x.convolution()),
    "native_batch_norm": lambda x: partial(x.batch_norm, x.images, x.row[:64], x.row[64:128]),
    "squeeze": lambda x: partial(x.a[None].squeeze, 0),
    "native_layer_norm_backward": lambda x: x.backward(x.layer_norm, x.a, x.row, x.b[0]),
    "_to_copy": lambda x: x.a.double().float,
    "_log_softmax": lambda x: partial(x.a.log_softmax, 1),
    "nll_loss_forward": lambda x: partial(x.F.nll_loss, x.positive, x.labels),
    "nll_loss_backward": lambda x: x.backward(partial(x.F.nll_loss, target=x.labels), x.a),
    "_log_softmax_backward_data": lambda x: x.backward(lambda a: a.log_softmax(1), x.a),
    "stack": lambda x: partial(x.torch.stack, x.a.chunk(4), 1),
    "max_pool2d_with_indices": lambda x: partial(x.F.max_pool2d, x.images, 2),
    "embedding": lambda x: partial(x.F.embedding, x.labels, x.a),
    "max_pool2d_with_indices_backward": lambda x: x.backward(x.torch.nn.MaxPool2d(2), x.images),
    "native_batch_norm_backward": lambda x: x.backward(
        x.batch_norm, x.images, x.row[:64], x.row[64:128]
    ),
    "convolution_backward": lambda x: x.backward(*x.convolution()),
    "zeros": lambda x: partial(x.torch.zeros, SIDE, SIDE),
    "mkldnn_rnn_layer": lambda x: partial(*x.lstm()),
    "mkldnn_rnn_layer_backward": lambda x: x.backward(*x.lstm()),
    "gelu_backward": lambda x: x.backward(x.F.gelu, x.a),
    "attention_backward": lambda x: x.backward(*x.attention()),
    "relu_": lambda x: x.a.relu_,
    "mean": lambda x: partial(x.positive.view(16, 64, 32, 32).mean, (2, 3)),
    "expand": lambda x: partial(x.row.expand, SIDE, SIDE),
    "linalg_vector_norm": lambda x: partial(x.torch.linalg.vector_norm, x.a),
    "mse_loss": lambda x: partial(x.F.mse_loss, x.a, x.b),
    "mse_loss_backward": lambda x: x.backward(partial(x.F.mse_loss, target=x.b), x.a),
    "reciprocal": lambda x: x.positive.reciprocal,
    "mul": lambda x: partial(x.torch.mul, x.a, x.b),
    "clamp": lambda x: partial(x.a.clamp, max=1.0),
}


def cases(wanted: Wanted) -> Iterator[Case]:
    for name, make in WORK.items():
        if wanted(name):
            contenders = {label: make(Operands(each)) for label, each in FRAMEWORKS.items()}
            yield Case(name, TARGET, contenders, 5 * TOLERANCES["float32"])
