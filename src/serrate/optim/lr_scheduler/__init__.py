"""Schedules for an optimizer's learning rates. Call a scheduler's `step` after the optimizer's."""

from serrate.optim.lr_scheduler.base import LRScheduler, _LRScheduler  # noqa: F401
from serrate.optim.lr_scheduler.combined import ChainedScheduler, SequentialLR
from serrate.optim.lr_scheduler.cosines import CosineAnnealingLR, CosineAnnealingWarmRestarts
from serrate.optim.lr_scheduler.cycles import CyclicLR, OneCycleLR
from serrate.optim.lr_scheduler.factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from serrate.optim.lr_scheduler.plateau import ReduceLROnPlateau
from serrate.optim.optimizer import Optimizer  # noqa: F401

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
