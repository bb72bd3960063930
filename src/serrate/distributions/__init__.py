"""Probability distributions: sampling, with gradients where possible, densities and divergences."""

import re
import sys
from types import ModuleType

from serrate.distributions import constraints, transforms, utils
from serrate.distributions.categories import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from serrate.distributions.composed import Independent, MixtureSameFamily, TransformedDistribution
from serrate.distributions.constraint_registry import biject_to, transform_to
from serrate.distributions.counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from serrate.distributions.derived import LogNormal, RelaxedBernoulli, RelaxedOneHotCategorical
from serrate.distributions.distribution import Distribution
from serrate.distributions.gammas import Beta, Chi2, Dirichlet, Exponential, Gamma, Weibull
from serrate.distributions.kl import kl_divergence, register_kl
from serrate.distributions.location_scale import (
    Cauchy,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    Laplace,
    Normal,
    StudentT,
    Uniform,
)
from serrate.distributions.multivariate import MultivariateNormal
from serrate.distributions.transforms import *

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Poisson",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "StudentT",
    "TransformedDistribution",
    "Uniform",
    "Weibull",
    "biject_to",
    "constraints",
    "kl_divergence",
    "register_kl",
    "transform_to",
    "transforms",
    "utils",
]
__all__ += transforms.__all__


def _add_modules() -> None:
    """Programs for PyTorch import each class from a module of its own, such as `log_normal`."""
    irregular = {
        "StudentT": "studentT",
        "RelaxedOneHotCategorical": "relaxed_categorical",
        "OneHotCategoricalStraightThrough": "one_hot_categorical",
    }
    for name in __all__:
        kind = globals()[name]
        if isinstance(kind, type) and issubclass(kind, Distribution):
            short = irregular.get(name) or re.sub(r"\B([A-Z])", r"_\1", name).lower()
            whole = f"{__name__}.{short}"
            globals()[short] = module = sys.modules.setdefault(whole, ModuleType(whole))
            setattr(module, name, kind)


_add_modules()
