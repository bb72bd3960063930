"""Probability distributions: sampling, with gradients where possible, densities and divergences."""

import re
import sys
from types import ModuleType

from serrate.distributions import constraints, transforms, utils
from serrate.distributions.bounded import ContinuousBernoulli, Kumaraswamy, VonMises
from serrate.distributions.categories import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from serrate.distributions.composed import Independent, MixtureSameFamily, TransformedDistribution
from serrate.distributions.constraint_registry import biject_to, transform_to
from serrate.distributions.counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from serrate.distributions.derived import (
    LogisticNormal,
    LogNormal,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from serrate.distributions.distribution import Distribution
from serrate.distributions.exp_family import ExponentialFamily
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
from serrate.distributions.multivariate import LowRankMultivariateNormal, MultivariateNormal
from serrate.distributions.power_laws import FisherSnedecor, InverseGamma, Pareto
from serrate.distributions.transforms import *

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ContinuousBernoulli",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "ExponentialFamily",
    "FisherSnedecor",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "InverseGamma",
    "Kumaraswamy",
    "Laplace",
    "LogNormal",
    "LogisticNormal",
    "LowRankMultivariateNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "StudentT",
    "TransformedDistribution",
    "Uniform",
    "VonMises",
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
        "FisherSnedecor": "fishersnedecor",
        "LowRankMultivariateNormal": "lowrank_multivariate_normal",
        "ExponentialFamily": "exp_family",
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
