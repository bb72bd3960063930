"""Each optimizer with each of its options, and a run that works in either framework."""

import numpy as np
import pytest

SHAPES = [(6, 5), (7,), ()]
DENSE = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("SGD", {"maximize": True, "weight_decay": 0.1}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 2.0, "eps": 0.01}),
    ("Adagrad", {"maximize": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.3, 0.6), "eps": 0.01, "amsgrad": True}),
    ("Adam", {"maximize": True, "weight_decay": 0.1}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "betas": (0.9, 0.7), "amsgrad": True, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    ("Adafactor", {}),
    ("Adafactor", {"beta2_decay": -0.5, "eps": (0.5, 2), "weight_decay": 0.1, "maximize": True}),
    ("Adafactor", {"d": 1.1}),
    ("Adamax", {}),
    ("Adamax", {"betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("ASGD", {}),
    ("ASGD", {"lambd": 0.5, "alpha": 0.6, "t0": 0, "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"weight_decay": 0.1, "maximize": True}),
    ("RAdam", {"betas": (0.5, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("Rprop", {}),
    ("Rprop", {"etas": (0.3, 2), "step_sizes": (0.005, 0.04), "maximize": True}),
]
SPARSE = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 2.0, "maximize": True}),
    ("SparseAdam", {}),
    ("SparseAdam", {"betas": (0.5, 0.9), "eps": 0.1, "maximize": True}),
]
every_setting = pytest.mark.parametrize(
    ("name", "options", "sparse"),
    [(*each, False) for each in DENSE] + [(*each, True) for each in SPARSE],
    ids=str,
)


class Run:
    """An optimizer on random gradients, which depend only on the step's number."""

    def __init__(self, torch, name, options, sparse, dtype="float64"):
        self.torch, self.sparse, self.dtype = torch, sparse, getattr(torch, dtype)
        random = np.random.default_rng(0)
        shapes = [shape for shape in SHAPES if shape or not sparse]
        self.params = [self.values(random, shape).requires_grad_() for shape in shapes]
        groups = [{"params": self.params[:1], "lr": 0.03}, {"params": self.params[1:]}]
        self.optimizer = getattr(torch.optim, name)(groups, lr=0.01, **options)

    def values(self, random, shape):
        values = random.normal(size=shape)
        if self.dtype.is_complex:
            values = values + 1j * random.normal(size=shape)
        return self.torch.tensor(values, dtype=self.dtype)

    def gradient(self, random, shape):
        if not self.sparse:
            return self.values(random, shape)
        rows = self.torch.tensor(random.integers(shape[0], size=(1, 4)))
        return self.torch.sparse_coo_tensor(rows, self.values(random, (4, *shape[1:])), shape)

    def steps(self, start, stop):
        for number in range(start, stop):
            random = np.random.default_rng(number + 1)
            for n, param in enumerate(self.params):
                absent = n == 1 and number % 7 == 0
                param.grad = None if absent else self.gradient(random, tuple(param.shape))
            self.optimizer.param_groups[0]["lr"] *= 0.99
            self.optimizer.step()
        return self

    def take_over(self, other, state_dict):
        for param, source in zip(self.params, other.params, strict=True):
            param.detach().copy_(self.torch.tensor(source.tolist(), dtype=self.dtype))
        self.optimizer.load_state_dict(state_dict)
        return self

    def result(self):
        return np.concatenate([np.ravel(param.tolist()) for param in self.params])
