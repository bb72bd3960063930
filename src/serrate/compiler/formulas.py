"""What a step does to one element or to one row, for the steps that can be fused."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from serrate import lang
from serrate.compiler.trace import Step, Trace, View
from serrate.core import dtypes
from serrate.lang.primitives import as_stored
from serrate.lang.types import Type, int64
from serrate.operators.elementwise import Formula, identity
from serrate.operators.pointwise.define import Pointwise
from serrate.operators.reductions.arguments import axes_of

_REDUCERS = {"sum": "add", "mean": "add", "amax": "max", "amin": "min", "moments": "add"}
_REDUCERS |= {"max_along": "max", "min_along": "min"}


class Elementwise(NamedTuple):
    formula: Formula
    compute: Type
    positions: tuple[int, ...]  # Which of the step's arguments the formula takes.
    cost: int


class Reduction(NamedTuple):
    reducer: str
    total: Type
    whole: bool  # Over every element, or else along the last dimension.


def elementwise(step: Step) -> Elementwise | None:
    op, args = step.op, step.args
    if op.fill is None or any(view.dtype.is_complex for view in (*step.reads, *step.outputs)):
        return None
    if op.name in ("convert", "copy"):
        position = int(op.name == "copy")
        typed = args[position] if type(args[position]) is View else step.outputs[0]
        return Elementwise(identity, typed.dtype._element.compute, (position,), 1)
    if op.name == "filled":
        return Elementwise(identity, step.outputs[0].dtype._element.compute, (1,), 1)
    if not isinstance(op, Pointwise):
        return None
    common = op.common_dtype([_stand_in(arg) for arg in args])
    compute = common._element.compute
    formula = op.definition
    if op.gives == "bool" and compute is not common._element:
        formula = _on_rounded(formula, common._element)
    elif op.gives == "bool" and not compute.is_float and int in map(type, args):
        compute = int64  # A number need not fit in the tensor's dtype.
    return Elementwise(formula, compute, tuple(range(len(args))), op.cost)


def numbers_fit(trace: Trace, index: int, _: int) -> bool:
    """Whether a kernel can take the step's integers as they are."""
    args = trace.steps[index].args
    return all(-(1 << 63) <= each < 1 << 63 for each in args if type(each) is int)


def _stand_in(arg: Any) -> Any:
    """What promotion needs of an argument."""
    return np.empty((0,) * len(arg.shape), arg.dtype._numpy) if type(arg) is View else arg


@cache
def _on_rounded(formula: Formula, element: Type) -> Formula:
    def compare(*operands: Any) -> Any:
        return formula(*[as_stored(each, element) for each in operands])

    return compare


def reduction(step: Step, needs_indices: Callable[[View], bool]) -> Reduction | None:
    op, args = step.op, step.args
    if op.name not in _REDUCERS or not step.fresh or op.fill is None:
        return None
    source, result = args[0].dtype, step.outputs[0].dtype
    rank, axes = len(args[0].shape), axes_of(args[1], len(args[0].shape))
    whole = len(axes) == rank
    exact = dtypes.promote_types(source, result) is result
    if not rank or source.is_complex or result.is_complex or not exact:
        return None
    if op.name.endswith("_along") and needs_indices(step.outputs[1]):
        return None
    if not (axes == (rank - 1,) or (whole and op.name != "moments")):
        return None
    if source.is_floating_point != result.is_floating_point or result is dtypes.boolean:
        return None
    total = result._element.compute
    return Reduction(_REDUCERS[op.name], total, whole and op.name != "moments")


# The rest is inlined into kernels.


def quotient(total: Any, count: Any) -> Any:
    return total / count


def squared_distance(x: Any, centre: Any) -> Any:
    return (x - centre) * (x - centre)


def variance(squares: Any, count: Any, correction: Any) -> Any:
    return squares / max(count - correction, 0)


def deviation(squares: Any, count: Any, correction: Any) -> Any:
    return lang.sqrt(variance(squares, count, correction))
