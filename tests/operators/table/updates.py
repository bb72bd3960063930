"""The first step of each optimizer. Later ones are tested in `tests/optim`."""

import numpy as np

from tests.operators.table.rows import FLOATS, Call, Row, Values


def first_step(name, update, direction, **options):
    def call(torch, start, grad):
        param = start.detach().clone()
        param.grad = grad
        getattr(torch.optim, name)([param], lr=0.5, **options).step()
        return param

    return Row(
        f"optim.{name}",
        [Call(Values(*shape), Values(*shape)) for shape in [(3, 4), (2, 3, 2), (), (0, 2)]],
        lambda start, grad: start - 0.5 * direction(grad),
        FLOATS,
        covers=(update,),
        orders=0,
        call=call,
    )


ROWS = [
    first_step("SGD", "sgd_update", lambda grad: grad * 1.5, momentum=0.5, nesterov=True),
    first_step("Adagrad", "adagrad_update", lambda grad: grad / (np.abs(grad) + 1), eps=1),
    first_step("Adam", "adam_update", lambda grad: grad / (np.abs(grad) + 1), eps=1),
    first_step(
        "Adadelta", "adadelta_update", lambda grad: grad / np.sqrt(grad * grad + 1), rho=0, eps=1
    ),
    first_step("Adamax", "adamax_update", lambda grad: grad / (np.abs(grad) + 1), eps=1),
    first_step("ASGD", "asgd_update", lambda grad: grad, lambd=0),
    first_step("RAdam", "blended_adam_update", lambda grad: grad),
    first_step("RMSprop", "rmsprop_update", lambda grad: grad / (np.abs(grad) + 1), alpha=0, eps=1),
    first_step("Rprop", "rprop_update", np.sign),
]
