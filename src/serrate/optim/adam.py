"""Adam and its variants."""

import math
from typing import Any

from serrate.core.tensor import Tensor
from serrate.operators.updates import adam_update, prepare
from serrate.optim.builtin import BuiltinOptimizer, Update, new_buffer, new_counter, next_step, sign
from serrate.optim.optimizer import Group, Params, State

Betas = tuple[float | Tensor, float | Tensor]


class _Moments(BuiltinOptimizer):
    _buffers = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def _options(self, group: Group) -> Any:
        lr, eps = self._numbers(group, "lr", "eps")
        return sign(group), lr, *self._pair("betas", group["betas"], below=1), eps


def _start(state: State, param: Tensor, count: Any) -> None:
    state.update(step=count, exp_avg=new_buffer(param), exp_avg_sq=new_buffer(param))


def _corrected(state: State, lr: float, beta1: float, beta2: float) -> tuple[float, float]:
    """The step size, and the factor by which the root of the second moment is still too small."""
    count = next_step(state)
    root = math.sqrt(1 - beta2**count)
    return lr * root / (1 - beta1**count), root


class Adam(_Moments):
    """Steps by `lr * mean / (sqrt(square) + eps)`, where `mean` and `square` are moving averages of
    the gradient and its square. They decay by `betas`, and are corrected for starting at zero.

    `weight_decay` adds that part of the parameter to the gradient, unless it is decoupled as in
    `AdamW`. `amsgrad` divides by the greatest `square` so far. Gradients must be dense.
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _options(self, group: Group) -> Any:
        direction, lr, *rest = super()._options(group)
        decay = self._number("weight_decay", group["weight_decay"])
        decay, shrink = (0.0, 1 - lr * decay) if group["decoupled_weight_decay"] else (decay, 1.0)
        return direction, lr, *rest, decay, shrink, group["amsgrad"]

    def _prepare(self, param: Tensor, grad: Tensor, state: State, options: Any) -> Update:
        direction, lr, beta1, beta2, eps, decay, shrink, amsgrad = options
        self._require_dense(param, grad)
        if "exp_avg" not in state:
            _start(state, param, new_counter())
        if amsgrad and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = new_buffer(param)
        peaks = state["max_exp_avg_sq"] if amsgrad else None
        step_size, root = _corrected(state, lr, beta1, beta2)
        tensors = grad, param, state["exp_avg"], state["exp_avg_sq"], peaks
        numbers = direction, decay, shrink, beta1, beta2, step_size, eps * root
        return prepare(adam_update, None, *tensors, *numbers)


class AdamW(Adam):
    """`Adam` whose weight decay multiplies the parameter by `1 - lr * weight_decay` at each step,
    and stays out of the moving averages."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def _loaded_group(self, saved: Group, own: Group) -> Group:
        return super()._loaded_group({**saved, "decoupled_weight_decay": True}, own)


class SparseAdam(_Moments):
    """`Adam` for sparse gradients. Only the rows in a gradient move, and only their averages decay.

    `eps` joins the root of the second moment before its correction, and in `Adam` after.
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _prepare(self, param: Tensor, grad: Tensor, state: State, options: Any) -> Update:
        direction, lr, beta1, beta2, eps = options
        indices, values = self._rows(grad)
        if indices is None:
            raise RuntimeError(
                f"{self._name}: the parameter of shape {list(param.shape)} has a dense gradient; "
                "use Adam for it, or make its embedding with sparse=True"
            )
        if "exp_avg" not in state:
            _start(state, param, 0)
        step_size, _ = _corrected(state, lr, beta1, beta2)
        tensors = values, param, state["exp_avg"], state["exp_avg_sq"], None
        numbers = direction, 0.0, 1.0, beta1, beta2, step_size, eps
        return prepare(adam_update, indices, *tensors, *numbers)
