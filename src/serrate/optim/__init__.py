"""Optimizers, with PyTorch's options and state dicts.

The state of a 16-bit parameter is kept in float32: in 16 bits, Adam's second moment would stop
decaying and Adagrad's sum would stop growing. `foreach` and `fused` take any value, since they
only choose among implementations and here there is one, a single pass over each parameter.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from serrate.optim.adagrad import Adagrad
from serrate.optim.adam import Adam, AdamW, SparseAdam
from serrate.optim.optimizer import Optimizer
from serrate.optim.sgd import SGD

if TYPE_CHECKING:
    from serrate.optim import lr_scheduler, swa_utils
    from serrate.optim.adadelta import Adadelta
    from serrate.optim.adafactor import Adafactor
    from serrate.optim.adamax import Adamax
    from serrate.optim.asgd import ASGD
    from serrate.optim.lbfgs import LBFGS
    from serrate.optim.muon import Muon
    from serrate.optim.nadam import NAdam
    from serrate.optim.radam import RAdam
    from serrate.optim.rmsprop import RMSprop
    from serrate.optim.rprop import Rprop

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]


def __getattr__(name: str) -> Any:
    """The rest is loaded on first use, each class from the module of its name."""
    if name not in __all__:
        raise AttributeError(f"module 'serrate.optim' has no attribute {name!r}")
    module = import_module(f"serrate.optim.{name.lower()}")
    return module if name.islower() else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
