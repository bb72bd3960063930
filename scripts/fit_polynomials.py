"""Derive the coefficients and constants of `serrate.lang.maths`, and print its `tables.py`.

python scripts/fit_polynomials.py > src/serrate/lang/maths/tables.py
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from mpmath import mp  # type: ignore[import-untyped]

mp.dps = 80
SINGLE, DOUBLE = 24, 53  # Significant bits.
NODES = 200  # Even, so that no node is at the middle, where some targets are 0 / 0.
REWEIGHTINGS = 12

Curve = Callable[[Any], Any]


class Family(NamedTuple):
    """Polynomials P that make `weight * (P - target)` small between `low` and `high`.

    The weight turns an error in P into a relative error in the function that P serves.
    """

    meaning: str
    target: Curve
    weight: Curve
    low: Any
    high: Any


def rounded(value: Any, bits: int) -> Any:
    with mp.workprec(bits):
        return +value


def horner(coefficients: Sequence[Any], x: Any) -> Any:
    total = mp.zero
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def moments(nodes: list[Any], weights: list[Any], count: int) -> list[Any]:
    """The weighted sums of the nodes' first powers."""
    sums = []
    for _ in range(count):
        sums.append(mp.fsum(weights))
        weights = [weight * node for weight, node in zip(weights, nodes, strict=True)]
    return sums


def least_squares(gram: list[Any], right: list[Any], fixed: list[Any]) -> list[Any]:
    """Solve the normal equations for the coefficients that follow the fixed ones."""
    free = range(len(fixed), len(right))
    matrix = mp.matrix([[gram[i + j] for j in free] for i in free])
    rest = [right[i] - mp.fdot(fixed, gram[i : i + len(fixed)]) for i in free]
    return list(mp.lu_solve(matrix, rest))


def fit(family: Family, count: int, bits: int) -> tuple[list[Any], Any]:
    """Nearly minimax coefficients of `bits` bits, lowest power first, and their greatest error."""
    middle, radius = (family.high + family.low) / 2, (family.high - family.low) / 2
    nodes = [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * NODES)) for i in range(NODES)]
    targets, weights = list(map(family.target, nodes)), list(map(family.weight, nodes))

    def errors(coefficients: list[Any]) -> list[Any]:
        points = zip(nodes, targets, weights, strict=True)
        return [abs(weight * (horner(coefficients, x) - y)) for x, y, weight in points]

    # Lawson's method: least squares tends to minimax as the worst nodes gain emphasis.
    emphasis = [weight**2 for weight in weights]
    for _ in range(REWEIGHTINGS):
        gram = moments(nodes, emphasis, 2 * count - 1)
        right = moments(nodes, [a * b for a, b in zip(emphasis, targets, strict=True)], count)
        misses = errors(least_squares(gram, right, []))
        worst = max(misses)
        emphasis = [old * miss / worst for old, miss in zip(emphasis, misses, strict=True)]

    # Round one coefficient at a time, so that the later ones make up for it.
    fixed: list[Any] = []
    while len(fixed) < count:
        fixed.append(rounded(least_squares(gram, right, fixed)[0], bits))
    return fixed, max(errors(fixed))


def of_root(curve: Curve) -> Curve:
    return lambda z: curve(mp.sqrt(z))


def scaled_erfc(t: Any) -> Any:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erfinv_of_depth(w: Any) -> tuple[Any, Any]:
    """The x for which w is -log(1 - x^2), and erfinv(x). Newton's method keeps the far tail."""
    x = mp.sqrt(-mp.expm1(-w))
    log_tail = -w - mp.log1p(x)
    return x, mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_tail, mp.sqrt(w))


def erfinv_centre(t: Any) -> Any:
    x, y = erfinv_of_depth(t + 2.5)
    return y / x


def erfinv_tail(t: Any) -> Any:
    w = mp.exp(t + 4)
    return erfinv_of_depth(w)[1] / mp.sqrt(w)


MARGIN = mp.mpf("1.002")  # A reduction that rounds can land just outside its interval.
HALF_LN2 = MARGIN * mp.ln2 / 2
ATANH_END = MARGIN * (3 - 2 * mp.sqrt(2)) ** 2
OCTANT_END = MARGIN * (mp.pi / 4) ** 2

EXP = Family(
    "exp(r) = 1 + r + r^2 P(r)",
    lambda r: (mp.expm1(r) - r) / r**2,
    lambda r: r**2 / mp.exp(r),
    -HALF_LN2,
    HALF_LN2,
)
EXPM1 = EXP._replace(meaning="expm1(r) = r + r^2 P(r)", weight=lambda r: r**2 / mp.expm1(r))
EXP2 = Family(
    "2^r = 1 + r P(r)", lambda r: (2**r - 1) / r, lambda r: r / 2**r, -mp.one / 2, mp.one / 2
)
LOG = Family(
    "log(1 + f) = f + f^2 P(f)",
    lambda f: (mp.log1p(f) - f) / f**2,
    lambda f: f**2 / mp.log1p(f),
    mp.sqrt(0.5) - 1,
    mp.sqrt(2) - 1,
)
ATANH = Family(
    "2 atanh(s) = 2 s + s^3 P(s^2)",
    of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
    lambda z: z / 2,
    mp.zero,
    ATANH_END,
)
ATANH_REST = ATANH._replace(
    meaning="2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2)",
    target=lambda z: (ATANH.target(z) - mp.mpf(2) / 3) / z,
    weight=lambda z: z**2 / 2,
)
SIN = Family(
    "sin(r) = r + r^3 P(r^2)",
    of_root(lambda r: (mp.sin(r) - r) / r**3),
    of_root(lambda r: r**3 / mp.sin(r)),
    mp.zero,
    OCTANT_END,
)
COS = Family(
    "cos(r) = 1 - r^2 / 2 + r^4 P(r^2)",
    of_root(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4),
    of_root(lambda r: r**4 / mp.cos(r)),
    mp.zero,
    OCTANT_END,
)
ERF = Family(
    "erf(x) = x + x P(x^2)",
    of_root(lambda x: mp.erf(x) / x - 1),
    of_root(lambda x: x / mp.erf(x)),
    mp.zero,
    mp.one,
)
ERFC_ROOT = Family(
    "erf(1 + t) = 1 - (5 / 8 + P(t))^4",
    lambda t: mp.erfc(1 + t) ** 0.25 - 0.625,
    lambda t: 4 * mp.erfc(1 + t) ** 0.75,
    mp.zero,
    mp.mpf(3),
)
ERFC = Family(
    "(1 + 2 x) exp(x^2) erfc(x) = 1 + P((x - 4) / (x + 4))",
    lambda t: scaled_erfc(t) - 1,
    lambda t: 1 / scaled_erfc(t),
    -mp.one,
    mp.mpf(24) / 32,  # x = 28
)
ATAN = Family(
    "atan(t) = t + t^3 P(t^2)",
    of_root(lambda t: (mp.atan(t) - t) / t**3),
    of_root(lambda t: t**3 / mp.atan(t)),
    mp.zero,
    MARGIN / 4,
)
ERFINV = Family(
    "erfinv(x) = x P(-log(1 - x^2) - 2.5)", erfinv_centre, lambda t: 1, mp.mpf(-2.5), mp.mpf(2.5)
)
ERFINV_TAIL = Family(
    "erfinv(x) = sqrt(w) P(log(w) - 4), w = -log(1 - x^2)",
    erfinv_tail,
    lambda t: 1,
    mp.log(5) - 4,
    mp.log(746) - 4,
)
LGAMMA = Family(
    "lgamma(2 + z) = z P(z)", lambda z: mp.loggamma(2 + z) / z, lambda z: 2, -mp.one / 2, mp.one / 2
)
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)
DIGAMMA = Family(
    "digamma(x) = (x - root) P(x - 1.5) / x",
    lambda z: mp.digamma(z + 1.5) * (z + 1.5) / (z + 1.5 - DIGAMMA_ROOT),
    lambda z: 1,
    -mp.one / 2,
    mp.one / 2,
)

# The name, the family, how many coefficients, and how many bits each has.
POLYNOMIALS = [
    ("EXP_32", EXP, 5, SINGLE),
    ("EXP_64", EXP, 10, DOUBLE),
    ("EXPM1_32", EXPM1, 6, SINGLE),
    ("EXPM1_64", EXPM1, 11, DOUBLE),
    ("EXP2_32", EXP2, 6, SINGLE),
    ("EXP2_64", EXP2, 11, DOUBLE),
    ("LOG_32", LOG, 9, SINGLE),
    ("ATANH_64", ATANH, 7, DOUBLE),
    ("ATANH_REST_64", ATANH_REST, 7, DOUBLE),
    ("SIN_32", SIN, 3, SINGLE),
    ("SIN_64", SIN, 6, DOUBLE),
    ("COS_32", COS, 3, SINGLE),
    ("COS_64", COS, 6, DOUBLE),
    ("ERF_32", ERF, 7, SINGLE),
    ("ERF_64", ERF, 12, DOUBLE),
    ("ERFC_ROOT_32", ERFC_ROOT, 9, SINGLE),
    ("ERFC_ROOT_64", ERFC_ROOT._replace(high=mp.mpf(5)), 22, DOUBLE),
    ("ERFC_32", ERFC._replace(high=mp.mpf(7) / 15), 12, DOUBLE),  # x = 11
    ("ERFC_64", ERFC, 24, DOUBLE),
    ("ATAN_32", ATAN, 5, SINGLE),
    ("ATAN_64", ATAN, 12, DOUBLE),
    ("ERFINV", ERFINV, 12, DOUBLE),
    ("ERFINV_TAIL", ERFINV_TAIL, 12, DOUBLE),
    ("LGAMMA", LGAMMA, 18, DOUBLE),
    ("DIGAMMA", DIGAMMA, 17, DOUBLE),
]

# The name, the meaning, the value, and the bits in each of the parts that add up to it.
# Short parts have exact products with the whole numbers that multiply them.
SUMS = [
    ("LN2_32", "log(2)", mp.ln2, (15, SINGLE)),
    ("LN2_64", "log(2)", mp.ln2, (41, DOUBLE)),
    ("LOG10_2_32", "log10(2)", mp.log10(2), (15, SINGLE)),
    ("LOG10_2_64", "log10(2)", mp.log10(2), (41, DOUBLE)),
    ("LOG2_E_32", "log2(e)", 1 / mp.ln2, (SINGLE, SINGLE)),
    ("LOG2_E_64", "log2(e)", 1 / mp.ln2, (DOUBLE, DOUBLE)),
    ("LOG10_E_32", "log10(e)", 1 / mp.ln10, (SINGLE, SINGLE)),
    ("LOG10_E_64", "log10(e)", 1 / mp.ln10, (DOUBLE, DOUBLE)),
    ("TWO_THIRDS", "2 / 3", mp.mpf(2) / 3, (DOUBLE, DOUBLE)),
    ("HALF_PI", "pi / 2", mp.pi / 2, (DOUBLE, DOUBLE)),
    ("HALF_PI_PARTS", "pi / 2", mp.pi / 2, (33, 33, 33, DOUBLE)),
    ("HALF_PI_32", "pi / 2", mp.pi / 2, (SINGLE, SINGLE)),
    ("DIGAMMA_ROOT", "The positive zero of digamma", DIGAMMA_ROOT, (DOUBLE, DOUBLE)),
]
TWO_OVER_PI_WORDS = 20
BERNOULLI_NUMBERS = 12


def split(value: Any, widths: Sequence[int]) -> list[Any]:
    parts: list[Any] = []
    for bits in widths:
        parts.append(rounded(value - mp.fsum(parts), bits))
    return parts


def two_over_pi() -> list[str]:
    with mp.workprec(64 * (TWO_OVER_PI_WORDS + 1)):
        bits = int(mp.ldexp(2 / mp.pi, 64 * (TWO_OVER_PI_WORDS - 1)))
    return [f"0x{(bits >> 64 * i) % 2**64:016X}" for i in reversed(range(TWO_OVER_PI_WORDS))]


def table(name: str, comment: str, items: Sequence[Any]) -> str:
    lines = [f"    {item if isinstance(item, str) else float(item)}," for item in items]
    return "\n".join([f"# {comment}", f"{name} = (", *lines, ")"])


def sections() -> Iterator[str]:
    yield '"""Written by scripts/fit_polynomials.py. Coefficients start at the lowest power."""'
    for name, family, count, bits in POLYNOMIALS:
        coefficients, error = fit(family, count, bits)
        interval = f"[{float(family.low):.3g}, {float(family.high):.3g}]"
        comment = f"{family.meaning}, P on {interval}, error 2^{float(mp.log(error, 2)):.1f}"
        yield table(name, comment, coefficients)
    for name, meaning, value, widths in SUMS:
        comment = f"{meaning}, as a sum of parts with {', '.join(map(str, widths))} bits"
        yield table(name, comment, split(value, widths))
    bernoulli = [mp.bernoulli(2 * k) for k in range(1, BERNOULLI_NUMBERS + 1)]
    yield table("BERNOULLI", "The Bernoulli numbers B2, B4, B6 and so on", bernoulli)
    yield table("TWO_OVER_PI", "2 / pi in base 2^64, from its whole part on", two_over_pi())


if __name__ == "__main__":
    print("\n\n".join(sections()))
