"""Distributions and transforms that either framework can build.

Each is a function of the `distributions` module and of `t`, which makes a tensor from a list.
"""

COVARIANCE = [[2.0, 0.6], [0.6, 1.0]]
WEIGHTS = [[1.0, 2.0, 5.0], [3.0, 1.0, 2.0]]


def plain(name, *args, **kwargs):
    def build(D, t):
        def made(arg):
            return t(arg) if isinstance(arg, list) else arg

        return getattr(D, name)(*map(made, args), **{k: made(v) for k, v in kwargs.items()})

    return build


def squashed(D, t):
    base = D.Independent(D.Normal(t([[0.1, -0.3]]), t([0.5, 0.7])), 1)
    return D.TransformedDistribution(base, [D.TanhTransform(), D.AffineTransform(t([1.0]), 2.0)])


DISTRIBUTIONS = {
    "Pareto": plain("Pareto", [1.5, 0.5], [7.0, 12.0]),
    "InverseGamma": plain("InverseGamma", [7.0, 12.0], [2.0, 0.5]),
    "FisherSnedecor": plain("FisherSnedecor", [3.0, 8.0], [15.0, 24.0]),
    "Kumaraswamy": plain("Kumaraswamy", [2.0, 0.8], [3.0, 1.5]),
    "ContinuousBernoulli": plain("ContinuousBernoulli", [0.2, 0.9]),
    "ContinuousBernoulli.logits": plain("ContinuousBernoulli", logits=[-6.0, 0.5]),
    "LogisticNormal": plain("LogisticNormal", [[0.5, -1.0], [0.0, 0.3]], [0.3, 0.5]),
    "LowRankMultivariateNormal": plain(
        "LowRankMultivariateNormal", [1.0, 2.0], [[[1.0], [-0.5]], [[0.3], [2.0]]], [0.5, 1.5]
    ),
    "Normal": plain("Normal", [0.5, -1.0], [[2.0], [0.5]]),
    "Laplace": plain("Laplace", [0.5, -1.0], 1.5),
    "Cauchy": plain("Cauchy", [0.5, -1.0], [2.0, 0.5]),
    "Gumbel": plain("Gumbel", [0.5, -1.0], [2.0, 0.5]),
    "StudentT": plain("StudentT", [7.0, 12.0], 1.0, [2.0, 0.5]),
    "HalfNormal": plain("HalfNormal", [2.0, 0.5]),
    "HalfCauchy": plain("HalfCauchy", [2.0, 0.5]),
    "LogNormal": plain("LogNormal", [0.5, -1.0], [0.3, 0.5]),
    "Uniform": plain("Uniform", [0.25, 0.5], [0.75, 0.9]),
    "Exponential": plain("Exponential", [0.5, 3.0]),
    "Weibull": plain("Weibull", [2.0, 0.5], [1.5, 3.0]),
    "Gamma": plain("Gamma", [0.7, 4.0], [2.0, 0.5]),
    "Chi2": plain("Chi2", [3.0, 8.0]),
    "Beta": plain("Beta", [2.0, 0.8], [3.0, 1.5]),
    "Dirichlet": plain("Dirichlet", WEIGHTS),
    "Bernoulli": plain("Bernoulli", [0.2, 0.9]),
    "Bernoulli.logits": plain("Bernoulli", logits=[-1.0, 0.5]),
    "Geometric": plain("Geometric", [0.2, 0.7]),
    "Geometric.logits": plain("Geometric", logits=[-1.0, 0.5]),
    "Binomial": plain("Binomial", 7, [0.2, 0.9]),
    "Binomial.logits": plain("Binomial", 7, logits=[-1.0, 0.5]),
    "NegativeBinomial": plain("NegativeBinomial", [2.5, 6.0], [0.3, 0.62]),
    "Poisson": plain("Poisson", [0.5, 20.0]),
    "Categorical": plain("Categorical", WEIGHTS),
    "Categorical.logits": plain("Categorical", logits=WEIGHTS),
    "OneHotCategorical": plain("OneHotCategorical", WEIGHTS),
    "OneHotCategoricalStraightThrough": plain("OneHotCategoricalStraightThrough", WEIGHTS),
    "Multinomial": plain("Multinomial", 4, WEIGHTS),
    "RelaxedBernoulli": lambda D, t: D.RelaxedBernoulli(t(0.8), t([0.2, 0.7])),
    "RelaxedOneHotCategorical": lambda D, t: D.RelaxedOneHotCategorical(t(0.8), t(WEIGHTS)),
    "MultivariateNormal": plain("MultivariateNormal", [[1.0, 2.0], [0.0, -1.0]], COVARIANCE),
    "MultivariateNormal.precision": plain("MultivariateNormal", [1.0, 2.0], None, [COVARIANCE] * 2),
    "MultivariateNormal.tril": plain(
        "MultivariateNormal", [1.0, 2.0], scale_tril=[[1.0, 0.0], [-0.5, 2.0]]
    ),
    "Independent": lambda D, t: D.Independent(D.Normal(t(WEIGHTS), 2.0), 1),
    "MixtureSameFamily": lambda D, t: D.MixtureSameFamily(
        D.Categorical(t(WEIGHTS)), D.Normal(t([[0.0, 3.0, -2.0]] * 2), t([1.0, 0.5, 2.0]))
    ),
    "MixtureSameFamily.vectors": lambda D, t: D.MixtureSameFamily(
        D.Categorical(t([1.0, 3.0])), D.Dirichlet(t(WEIGHTS))
    ),
    "TransformedDistribution": squashed,
    "TransformedDistribution.falling": lambda D, t: D.TransformedDistribution(
        D.Exponential(t(2.0)), D.AffineTransform(t([0.0, 1.0]), t(-2.0))
    ),
    "TransformedDistribution.simplex": lambda D, t: D.TransformedDistribution(
        D.Normal(t(WEIGHTS) / 4, 0.5), D.StickBreakingTransform()
    ),
}

# Each takes a positive tensor of shape [2, 2, 2].
TRANSFORMS = {
    **{
        name: plain(f"{name}Transform")
        for name in ("Exp", "Sigmoid", "Softplus", "Tanh", "Abs", "Softmax", "StickBreaking")
    },
    "LowerCholesky": plain("LowerCholeskyTransform"),
    "Power": plain("PowerTransform", [2.0, -0.5]),
    "Affine": plain("AffineTransform", 1.0, [2.0, -0.5], event_dim=1),
    "Reshape": plain("ReshapeTransform", (2, 2), (4,)),
    "Cumulative": lambda D, t: D.CumulativeDistributionTransform(D.Normal(t(0.0), 2.0)),
    "Independent": lambda D, t: D.IndependentTransform(D.ExpTransform(), 2),
    "Inverse": lambda D, t: D.SoftplusTransform().inv,
    "Compose": lambda D, t: D.ComposeTransform(
        [D.AffineTransform(0.5, -2.0), D.StickBreakingTransform(), D.PowerTransform(t(1.0))]
    ),
    "Cat": lambda D, t: D.CatTransform([D.ExpTransform(), D.AffineTransform(1.0, -2.0)], -2),
    "Cat.events": lambda D, t: D.CatTransform(
        [D.AffineTransform(1.0, 3.0, event_dim=1), D.TanhTransform()], -1, [1, 1]
    ),
    "Stack": lambda D, t: D.StackTransform([D.SigmoidTransform(), D.ExpTransform()], 1),
    "identity": lambda D, t: D.identity_transform,
}

CONTINUOUS = ("Normal", "Laplace", "Gumbel", "Uniform", "Exponential", "Gamma", "Beta")
# The second of each pair is built with other parameters.
DIVERGENCES = [
    *((name, "Normal") for name in CONTINUOUS),
    *((p, q) for p in CONTINUOUS[3:] for q in ("Exponential", "Gamma")),
    *((name, name) for name in ("Laplace", "Gumbel", "Beta", "Cauchy", "HalfNormal", "LogNormal")),
    *((name, name) for name in ("Dirichlet", "Poisson", "OneHotCategorical", "Independent")),
    *((name, f"{name}.logits") for name in ("Bernoulli", "Geometric", "Binomial", "Categorical")),
    ("Normal", "Laplace"),
    ("Chi2", "Gamma"),
    *(("Pareto", name) for name in ("Pareto", "Exponential", "Gamma", "Normal")),
    *(("ContinuousBernoulli", name) for name in ("ContinuousBernoulli", "Exponential", "Normal")),
    *((name, "ContinuousBernoulli") for name in ("Beta", "Uniform")),
    *(("LowRankMultivariateNormal", f"{kind}MultivariateNormal") for kind in ("", "LowRank")),
    ("MultivariateNormal", "LowRankMultivariateNormal"),
    ("Bernoulli", "Poisson"),
    ("MultivariateNormal", "MultivariateNormal.precision"),
]


def maker(torch, factor=1.0, dtype="float64", leaves=None):
    """A `t`. With a list for `leaves`, its tensors require gradients and are kept there."""

    def t(values):
        made = torch.tensor(values, dtype=getattr(torch, dtype)) * factor
        if leaves is not None:
            leaves.append(made.requires_grad_())
        return made

    return t


def pair(torch, names):
    first, second = (DISTRIBUTIONS[name] for name in names)
    return first(torch.distributions, maker(torch)), second(torch.distributions, maker(torch, 0.8))


def offered(get):
    """What it returns, or None if the distribution does not have that."""
    try:
        return get()
    except NotImplementedError:
        return None
