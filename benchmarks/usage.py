"""Counts the operators that the examples use: `python -m benchmarks.usage`.

They run under PyTorch, whose dispatcher sees the backward pass and the optimizers too. Each
training script takes ten steps, GPT-2 makes ten tokens, and the others run once.
"""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import models
from benchmarks.examples import example

# These do no work on a large tensor, or else repeat another operator that is counted.
LEFT_OUT = {
    *("_local_scalar_dense", "lift_fresh", "_record_function_enter_new", "_record_function_exit"),
    *("_unsafe_view", "_foreach_norm", "_foreach_mul_"),
}


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[str] = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := op.overloadpacket.__name__) not in LEFT_OUT:
            self.calls[name] += 1
        return op(*args, **kwargs or {})


def count() -> Counter[str]:
    counting = Counting()
    for kind in ("mlp", "cnn", "lstm", "transformer"):
        script = example(f"train_{kind}", torch)
        losses = script.train(script.make_model(), steps=10)
        with counting:
            list(losses)
    gpt2, prompt = models.gpt2(torch), models.integers(torch, 50257, 1, 8)
    minilm = models.padded_encodings(8)["PyTorch, padded"]
    script = example("resnet18", torch)
    resnet = script.resnet18().eval()
    with counting, torch.no_grad():
        gpt2.generate(prompt, 10)
        minilm()
        resnet(script.prepared(script.chessboard())).softmax(1).topk(5)
    return counting.calls


if __name__ == "__main__":
    for rank, (name, calls) in enumerate(count().most_common(), 1):
        print(f"{rank:3} {calls:5} {name}")
