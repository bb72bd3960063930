"""The further pointwise operators, and `special`.

Layouts are the business of the machinery that they share, so the costly ones get scalars here.
`test_special.py` sweeps their ranges.
"""

import math

import numpy as np
from mpmath import mp

import serrate.special  # noqa: F401
from tests.operators.table.rows import Call, Exactly, Row, Values, mask

WIDE = ("float32", "float64")
BFLOAT = (*WIDE, "bfloat16")
NAN, INF = math.nan, math.inf


def each(function):
    return np.vectorize(lambda *args: float(function(*map(float, args))), otypes=[float])


def at(path, reference, *points, dtypes=WIDE, **options):
    tuples = [point if isinstance(point, tuple) else (point,) for point in points]
    return Row(path, [Call(*map(Exactly, point)) for point in tuples], reference, dtypes, **options)


def constant(name, reference, *points, **options):
    return at(f"special.{name}", each(reference), *points, dtypes=("float64",), orders=0, **options)


def polynomial(name, reference):
    degrees = Exactly([[-1], [0], [1], [2], [7]])
    return Row(
        f"special.{name}",
        [Call(Values(3), degrees), Call(Values(2), 3), Call(0.5, degrees)],
        each(lambda x, n: 0 if n < 0 else reference(int(n), x)),
        ("float64", "int64"),
        orders=0,
    )


CHEBYSHEV = {
    "t": lambda n, x: mp.cos(n * mp.acos(x)).real,
    "u": lambda n, x: mp.chebyu(n, x, zeroprec=99),
    "v": lambda n, x: CHEBYSHEV["u"](n, x) - (n and CHEBYSHEV["u"](n - 1, x)),
    "w": lambda n, x: CHEBYSHEV["u"](n, x) + (n and CHEBYSHEV["u"](n - 1, x)),
}
# PyTorch's Bessel functions in float64 have about eight digits.
ROUGH = {"float64": "PyTorch's is less accurate"}
GAPS = Call(*[Exactly(values, "float32", False) for values in ([1, NAN, NAN], [NAN, 2, NAN])])
EDGES = Call(Exactly([0.0, -0.0, INF, -INF, NAN, -1], "float32", False))
WHOLE = [Call(Exactly([12, 0, -9, 0]), Exactly([18, 5, 6, 0]))]
# Only the second has a gradient.
SHAPES = [Call(Values(3, low=1.5, high=4, grad=False), Values(2, 1, low=0.5, high=5))]


def mvlgamma(x, p):
    terms = [each(mp.loggamma)(x - k / 2) for k in range(p)]
    return sum(terms) + p * (p - 1) / 4 * math.log(math.pi)


ROWS = [
    Row("asin", [Call(Values(2, 3, low=-1, high=1)), Call(Values(0))], np.arcsin, BFLOAT),
    at("acos", np.arccos, -0.9, 0.3),
    at("atan", np.arctan, -3, 0.3, dtypes=(*WIDE, "int64")),
    at("atan2", np.arctan2, (1, -2), (-3, 1), dtypes=BFLOAT),
    at("hypot", np.hypot, (3, -4), errors=[(Call(mask(2), mask(2)), RuntimeError, "floats")]),
    at("deg2rad", np.deg2rad, [30, -7], dtypes=(*BFLOAT, "int64")),
    at("rad2deg", np.rad2deg, [3, -7], dtypes=(*BFLOAT, "int64")),
    at("sinc", np.sinc, [0.05, -0.7, 2.5, 1]),
    at("sinh", np.sinh, -1.5, 0.1),
    at("cosh", np.cosh, -1.5, 0.1),
    at("asinh", np.arcsinh, -1.5, 0.1),
    at("acosh", np.arccosh, 1.5, 9),
    at("atanh", np.arctanh, -0.9, 0.1),
    at("positive", np.positive, [1, -2], errors=[(Call(mask(2)), RuntimeError, "bools")]),
    Row("signbit", [Call(Values(4)), EDGES], np.signbit, ("float32", "int64", "bool")),
    Row("isposinf", [Call(Values(4)), EDGES], np.isposinf, ("float32", "int64")),
    Row("isneginf", [Call(Values(4)), EDGES], np.isneginf, ("float32", "int64")),
    Row("copysign", [Call(Values(4), Values(4)), Call(Values(4), -0.0)], np.copysign, WIDE),
    at(
        "heaviside",
        np.heaviside,
        ([-1, 0, 2], [5, 6, 7]),
        dtypes=("float32", "int64"),
        errors=[(Call(Values(2), mask(2)), RuntimeError, "convert one")],
        orders=0,
    ),
    Row("fmax", [Call(Values(5), Values(5)), GAPS], np.fmax, (*WIDE, "int64")),
    Row("fmin", [Call(Values(5), Values(5)), GAPS], np.fmin, (*WIDE, "int64")),
    at("frac", lambda x: np.modf(x)[0], [-1.25, 2.5], dtypes=BFLOAT),
    at(
        "frexp",
        np.frexp,
        [-3, 0.1],
        dtypes=BFLOAT,
        errors=[(Call(mask(1)), RuntimeError, "floats")],
    ),
    at("ldexp", lambda a, b: a * 2.0**b, (3, -2), (-1.5, 7.5)),
    at(
        "nextafter",
        np.nextafter,
        ([1, -2], [3, -5]),
        errors=[(Call(mask(1), mask(1)), RuntimeError, "floats")],
    ),
    Row("gcd", WHOLE, np.gcd, ("int64", "int8"), [(GAPS, RuntimeError, "integers")]),
    Row("lcm", WHOLE, np.lcm, ("int64", "int8")),
    at("logaddexp", np.logaddexp, (1, 2), (900, 899), dtypes=BFLOAT),
    at("logaddexp2", np.logaddexp2, (1, 2), (-1900, -1899)),
    at("xlogy", lambda a, b: a * np.log(b), (2, 3), (0, 0.5)),
    at("special.xlog1py", lambda a, b: a * np.log1p(b), (2, 3), (0, -0.5)),
    Row(
        "float_power",
        [Call(Exactly([1, 3]), Exactly([2, -1])), Call(Exactly([1, 3]), 2)],
        np.float_power,
        ("float64", "int64"),
    ),
    at("erfinv", each(mp.erfinv), -0.3, 0.95, dtypes=BFLOAT),
    at("special.erfcx", each(lambda x: mp.erfc(x) * mp.exp(x * x)), -1, 3),
    at("special.ndtr", each(mp.ncdf), -1, 3),
    at("special.log_ndtr", each(lambda x: mp.log(mp.ncdf(x))), -9, 1),
    at("special.ndtri", each(lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1)), 0.1, 0.7),
    at("special.entr", lambda x: -x * np.log(x), 0.3, 2),
    at("lgamma", each(math.lgamma), 1.25, 3.5, 20, dtypes=(*BFLOAT, "int64")),
    at("digamma", each(mp.digamma), -2.5, 0.3, 20, covers=("trigamma",)),
    Row(
        "polygamma",
        [Call(n, Exactly(x)) for n in (0, 1, 2, 3) for x in (-1.25, 2)],
        each(mp.psi),
        WIDE,
        [(Call(-1, Values(2)), RuntimeError, "n is -1")],
        call=lambda torch, n, input: torch.polygamma(n, input),
        unlike_peer="PyTorch's trigamma has nine digits",
    ),
    Row(
        "mvlgamma",
        [Call(Exactly([2, 5]), 1), Call(Exactly([2, 5]), 3)],
        mvlgamma,
        (*BFLOAT, "int64"),
        [(Call(Values(2), 0), RuntimeError, "p is 0")],
    ),
    Row("special.zeta", SHAPES, each(mp.zeta), WIDE),
    Row("igamma", SHAPES, each(lambda a, x: mp.gammainc(a, 0, x, regularized=True)), BFLOAT),
    Row("igammac", SHAPES, each(lambda a, x: mp.gammainc(a, x, regularized=True)), BFLOAT),
    at("i0", each(lambda x: mp.besseli(0, x)), -1, 3),
    at("special.i1", each(lambda x: mp.besseli(1, x)), -1, 3),
    at("special.i0e", each(lambda x: mp.besseli(0, x) * mp.exp(-abs(x))), -1, 30),
    at("special.i1e", each(lambda x: mp.besseli(1, x) * mp.exp(-abs(x))), -1, 30),
    constant("bessel_j0", mp.j0, -1, 7, unlike_peer=ROUGH),
    constant("bessel_j1", mp.j1, -1, 7, unlike_peer=ROUGH),
    constant("bessel_y0", lambda x: mp.bessely(0, x), 1, 7, unlike_peer=ROUGH),
    constant("bessel_y1", lambda x: mp.bessely(1, x), 1, 7, unlike_peer=ROUGH),
    constant("modified_bessel_i0", lambda x: mp.besseli(0, x), 2),
    constant("modified_bessel_i1", lambda x: mp.besseli(1, x), 2),
    constant("modified_bessel_k0", lambda x: mp.besselk(0, x), 0.5, 3),
    constant("modified_bessel_k1", lambda x: mp.besselk(1, x), 0.5, 3),
    constant("scaled_modified_bessel_k0", lambda x: mp.besselk(0, x) * mp.exp(x), 0.5, 3),
    constant("scaled_modified_bessel_k1", lambda x: mp.besselk(1, x) * mp.exp(x), 0.5, 3),
    constant("spherical_bessel_j0", mp.sinc, 0, -3),
    constant("airy_ai", mp.airyai, [-7, -1, 0.5, 4]),
    *(polynomial(f"chebyshev_polynomial_{kind}", family) for kind, family in CHEBYSHEV.items()),
    *(
        polynomial(
            f"shifted_chebyshev_polynomial_{kind}", lambda n, x, family=family: family(n, 2 * x - 1)
        )
        for kind, family in CHEBYSHEV.items()
    ),
    polynomial("hermite_polynomial_h", lambda n, x: np.polynomial.Hermite.basis(n)(x)),
    polynomial("hermite_polynomial_he", lambda n, x: np.polynomial.HermiteE.basis(n)(x)),
    polynomial("laguerre_polynomial_l", lambda n, x: np.polynomial.Laguerre.basis(n)(x)),
    polynomial("legendre_polynomial_p", lambda n, x: np.polynomial.Legendre.basis(n)(x)),
]
