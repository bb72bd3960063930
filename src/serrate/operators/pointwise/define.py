"""The `pointwise` decorator: from a scalar formula to a whole operator."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from serrate.core import dtypes, geometry
from serrate.core.dtypes import NUMBERS, dtype
from serrate.core.geometry import Shape
from serrate.core.operator import Api, Mask, Operator
from serrate.core.registry import Primitive, composite, register
from serrate.core.tensor import Spec, Tensor
from serrate.lang.types import float64, int64
from serrate.operators.elementwise import Formula, Launch, prepare_formula

Takes = Literal["any", "numbers", "integers", "floats"]
Gives = Literal["same", "float", "bool"]

_ACCEPTED = {
    "any": dtypes.ALL + dtypes.COMPLEX,
    "numbers": dtypes.INTEGERS + dtypes.FLOATS,
    "integers": (dtypes.boolean, *dtypes.INTEGERS),
    "floats": dtypes.FLOATS,
}


def pointwise(
    takes: Takes = "any", gives: Gives = "same", cost: int = 1, api: Api = Api.ALL, **options: Any
) -> Callable[[Formula], Primitive]:
    """Define an operator by what it does to one element.

    Parameters annotated `Element`, `Operand` or `MaybeOperand` are broadcast and promoted together,
    a `Mask` is only broadcast, and any other is a number. The formula sees them all in the promoted
    type, which `takes` restricts. With `gives="float"` integers become the default float first.
    `cost` is one element's work, where an addition is 1. The option `check(*arguments)` adds to
    the shape rule.
    """

    def define(formula: Formula) -> Primitive:
        return register(Pointwise(formula, takes, gives, cost, api=api, **options))

    return define


def pointwise_expression(
    takes: Takes, api: Api = Api.ALL, gives: Gives = "same", **options: Any
) -> Callable[[Formula], Primitive]:
    """The same for a NumPy expression, where the kernel language has no exact way to say it."""

    def define(expression: Formula) -> Primitive:
        def rule(*args: Any) -> Spec:
            return _describe(op, args, takes, gives)

        def promoted(*operands: Any) -> Any:
            common = dtypes.widened(promote(operands))._numpy
            return expression(*[np.asarray(each).astype(common, copy=False) for each in operands])

        op = Primitive(
            expression, "structured", rule, api, elementwise=True, twin=promoted, **options
        )
        return register(op)

    return define


def complex_pointwise(
    op: Operator,
    expression: Formula | None = None,
    gives: Gives | Literal["real"] | None = None,
    holomorphic: bool = True,
) -> Operator:
    """Give a pointwise operator its complex form: a NumPy expression, or else its own formula."""
    gives, expression = gives or getattr(op, "gives", "same"), expression or op.definition
    promoted = [position for position, role in op.roles if role != _MASK]

    def rule(*args: Any) -> Spec:
        spec = _describe(op, args, "any", "float" if gives == "float" else "same")
        for name, number in list(zip(op.parameters, args, strict=True))[len(op.roles) :]:
            dtypes.check_fits(f"{op.name}, `{name}`", number, spec.dtype)
        if gives == "real":
            return spec._replace(dtype=spec.dtype.to_real())
        return spec._replace(dtype=dtypes.boolean) if gives == "bool" else spec

    def twin(*args: Any) -> Any:
        common = promote([args[position] for position in promoted])._numpy
        return expression(
            *[np.asarray(arg, common) if n in promoted else arg for n, arg in enumerate(args)]
        )

    return op.complex_form(twin, rule=rule, holomorphic=holomorphic)


@composite(api=Api.FUNCTION)
def result_type(tensor1: Any, tensor2: Any) -> dtype:
    """The dtype that arithmetic on two tensors or numbers gives."""
    return promote([tensor1, tensor2])


def promote(operands: Sequence[Any]) -> dtype:
    """Scalar tensors, and after them Python numbers, count only if they are of a higher kind."""
    tiers: list[dtype | None] = [None, None, None]
    for each in operands:
        if isinstance(each, Tensor):
            tier, found = int(not each._shape), each._dtype
        elif isinstance(each, np.ndarray):
            tier, found = int(not each.ndim), dtypes.of_array(each.dtype)
        else:
            tier, found = 2, dtypes.of_number(each)
        earlier = tiers[tier]
        tiers[tier] = found if earlier is None else dtypes.promote_types(earlier, found)
    common = max(filter(None, tiers), key=_category)
    if common.is_complex:  # The first float or complex tier sets the precision.
        return next(each for each in tiers if each and each._is_inexact).to_complex()
    return common


def _category(each: dtype) -> int:
    return each._category


def _describe(op: Operator, args: Sequence[Any], takes: Takes, gives: Gives) -> Spec:
    """The shape rule, with the promoted dtype even where the result is bool."""
    shape: Shape = ()
    operands, tensors = [], []
    for position, role in op.roles:
        arg = args[position]
        if isinstance(arg, Tensor):
            tensors.append(arg)
            shape = geometry.broadcast(op.name, arg._shape, shape)
        if role != _MASK:
            operands += [] if arg is None else [arg]
        elif arg._dtype is not dtypes.boolean:
            name = op.parameters[position]
            raise RuntimeError(
                f"{op.name}: `{name}` is {arg._dtype}; pass a bool tensor, such as `x != 0`"
            )
    common = promote(operands)
    if common not in _ACCEPTED[takes]:
        raise RuntimeError(f"{op.name}: it takes {takes}, but got {common}; convert with to()")
    if gives == "float" and not common._is_inexact:
        common = dtypes.get_default_dtype()
    return Spec(shape, common, _strides_for(shape, tensors))


_MASK = Mask.__metadata__[0]


def _strides_for(shape: Shape, tensors: list[Tensor]) -> Shape | None:
    """A result keeps the order in memory of its first operand that is not broadcast."""
    for tensor in tensors:
        if tensor._shape == shape and not geometry.repeats(shape, tensor._strides):
            return None if tensor.is_contiguous() else geometry.strides_like(shape, tensor._strides)
    return None


class Pointwise(Primitive):
    def __init__(
        self,
        formula: Formula,
        takes: Takes,
        gives: Gives,
        cost: int,
        check: Any = None,
        **options: Any,
    ) -> None:
        options |= {"elementwise": True, "any_float": check is None}
        super().__init__(formula, "structured", self.describe, **options)
        self.takes, self.gives, self.cost, self.check = takes, gives, cost, check
        self.preparation(self.choose_kernel)

    def describe(self, *args: Any) -> Spec:
        spec = _describe(self, args, self.takes, self.gives)
        if self.check:
            self.check(*args)
        for position in range(len(self.roles), len(args)):
            name, number = self.parameters[position], args[position]
            if not isinstance(number, NUMBERS):
                raise TypeError(
                    f"{self.name}: `{name}` must be a number, but got {type(number).__name__}"
                )
            if isinstance(number, float) and not spec.dtype.is_floating_point:
                raise RuntimeError(
                    f"{self.name}: `{name}` is {number}, but the tensors are {spec.dtype}; "
                    "pass an integer"
                )
        return spec._replace(dtype=dtypes.boolean) if self.gives == "bool" else spec

    def common_dtype(self, operands: Sequence[Any]) -> dtype:
        common = promote(
            [operands[n] for n, role in self.roles if role != _MASK and operands[n] is not None]
        )
        if self.gives == "float" and not common.is_floating_point:
            return dtypes.get_default_dtype()
        return common

    def choose_kernel(self, out: np.ndarray, *operands: Any) -> Launch:
        common = self.common_dtype(operands)
        compute, adapt = common._element.compute, _as_kernel_argument
        if self.gives == "bool":
            # Comparing needs more care than arithmetic, where the last rounding hides a difference.
            least, greatest = common._element.limits
            if any(isinstance(each, int) and not least <= each <= greatest for each in operands):
                compute = float64 if common is dtypes.int64 else int64
            elif compute is not common._element:
                adapt = partial(_rounded, common._numpy)
        adapted = [adapt(each) for each in operands]
        launch = prepare_formula(self.definition, compute, self.cost, out, *adapted)
        if all(map(operator.is_, adapted, operands)):
            return launch
        return lambda out, *operands: launch(out, *map(adapt, operands))


def _as_kernel_argument(operand: Any) -> Any:
    if isinstance(operand, np.generic):
        return operand.item()
    is_huge = isinstance(operand, int) and not -(1 << 63) <= operand < 1 << 63
    return float(operand) if is_huge else operand


def _rounded(dtype: np.dtype, operand: Any) -> Any:
    if isinstance(operand, np.ndarray) and operand.dtype == dtype:
        return operand
    with np.errstate(over="ignore"):
        rounded = np.asarray(_as_kernel_argument(operand)).astype(dtype)
    return rounded if isinstance(operand, np.ndarray) else float(rounded)
