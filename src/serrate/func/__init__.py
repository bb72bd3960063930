"""Transforms that make one function from another, and modules called as functions."""

from serrate.func.derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp
from serrate.func.mapping import vmap
from serrate.func.modules import functional_call, stack_module_state

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
