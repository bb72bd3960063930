"""The long tail of shapes, copies and placed elements."""

import itertools

import numpy as np

from tests.operators.table import shapes
from tests.operators.table.indexing import along, put, scattered
from tests.operators.table.rows import Call, Exactly, Row, Values, indices

DTYPES = ("float32", "float64", "int64")
BOX, MATRIX, VECTOR, SCALAR = Values(2, 3, 4), Values(2, 4), Values(3), Values()
CHOSEN = Exactly([True, False, True, True], "bool")


def row(path, reference, *samples, errors=(), **options):
    errors = [each if len(each) == 3 else (each[0], RuntimeError, each[1]) for each in errors]
    return Row(path, list(samples), reference, DTYPES, errors, **options)


def block_diag(*blocks):
    blocks = [np.atleast_2d(each) for each in blocks]
    return np.block(
        [[a if a is b else np.zeros((len(a), b.shape[1])) for b in blocks] for a in blocks]
    )


def combinations(x, r=2, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r))).reshape(-1, r)


def diag_embed(x, offset=0, dim1=-2, dim2=-1):
    return np.moveaxis(np.apply_along_axis(np.diag, -1, x, offset), (-2, -1), (dim1, dim2))


def filled_diagonal(x, value, wrap=False):
    x = x.copy()
    np.fill_diagonal(x, value, wrap)
    return x


def masked_scatter(x, mask, source):
    x, mask = np.broadcast_arrays(x, mask)
    return put(x, mask, source.ravel()[: mask.sum()])


def index_reduce(x, dim, index, source, reduce, include_self=True):
    spread = np.broadcast_to(index.reshape(-1, *[1] * (x.ndim - dim - 1)), source.shape)
    return scattered(x, dim, spread, source, reduce, include_self)


def nonzero_static(x, size, fill_value=-1):
    return np.concatenate([np.argwhere(x), np.full((size, x.ndim), fill_value)])[:size]


def copy_of(name):
    """The view's own first sample."""
    view = next(each for each in shapes.ROWS if each.name == name)
    return row(f"{name}_copy", view.reference, view.samples[0])


def on_a_copy(torch, x, *args):
    """For what counts in the storage, whose layout the tests otherwise vary."""
    return x.clone(memory_format=torch.contiguous_format), *args


ROWS = [
    *(
        row(name, getattr(np, name), Call(SCALAR), Call(VECTOR, MATRIX, BOX))
        for name in ("atleast_1d", "atleast_2d", "atleast_3d")
    ),
    row("dstack", np.dstack, Call([MATRIX, Values(2, 4, 2)]), Call([VECTOR, VECTOR])),
    row("column_stack", np.column_stack, Call([Values(2), MATRIX]), Call([SCALAR, SCALAR])),
    row(
        "block_diag",
        block_diag,
        Call(MATRIX, VECTOR, SCALAR),
        errors=[(Call(BOX), "3 dimensions"), (Call(MATRIX, 1), TypeError, "got int")],
    ),
    row(
        "tensor_split",
        np.array_split,
        Call(BOX, 3, 2),
        Call(VECTOR, 5),
        Call(BOX, [3, 1, -1, 9], -1),
        errors=[(Call(BOX, 0), "the count is 0")],
    ),
    row("vsplit", np.vsplit, Call(MATRIX, 2), errors=[(Call(VECTOR, 1), "add dimensions")]),
    row(
        "hsplit",
        np.hsplit,
        Call(MATRIX, [1]),
        Call(VECTOR, 3),
        errors=[(Call(MATRIX, 3), "4 does not divide into 3")],
    ),
    row("dsplit", np.dsplit, Call(BOX, 2)),
    row("unsafe_chunk", np.array_split, Call(MATRIX, 2, 1), unlike_peer="its parts are not views"),
    row("unsafe_split", shapes.split, Call(MATRIX, 3, 1), unlike_peer="its parts are not views"),
    row("flipud", np.flipud, Call(MATRIX)),
    row("fliplr", np.fliplr, Call(MATRIX), errors=[(Call(VECTOR), "add a dimension")]),
    row(
        "rot90",
        np.rot90,
        *(Call(MATRIX, k) for k in range(-1, 3)),
        errors=[(Call(MATRIX, 1, (0,)), "name two"), (Call(MATRIX, 1, (0, 0)), "twice")],
    ),
    row(
        "meshgrid",
        np.meshgrid,
        Call(VECTOR, Values(2), indexing="ij"),
        Call(VECTOR, Values(2), SCALAR, indexing="xy"),
        errors=[(Call(MATRIX), "pass vectors"), (Call(VECTOR, indexing="yx"), "'yx'")],
    ),
    row(
        "cartesian_prod",
        lambda *vectors: np.array(list(itertools.product(*vectors))),
        Call(VECTOR, Values(2)),
        errors=[(Call(VECTOR, MATRIX), "pass a vector")],
    ),
    row(
        "combinations",
        combinations,
        Call(Values(5), 3),
        Call(VECTOR, 5),
        Call(VECTOR, with_replacement=True),
        errors=[(Call(VECTOR, -1), "`r` is -1")],
    ),
    *map(copy_of, ("diagonal", "narrow", "permute", "select", "split", "split_with_sizes")),
    *map(copy_of, ("squeeze", "t", "transpose", "unbind", "unfold", "unsqueeze")),
    row("alias_copy", np.copy, Call(MATRIX)),
    row("expand_copy", np.broadcast_to, Call(VECTOR, (2, 3))),
    row("view_copy", np.reshape, Call(MATRIX, (2, 2, 2))),
    row("slice_copy", lambda x, *_: x[:, 1:9:2], Call(MATRIX, -1, 1, 9, 2)),
    row(
        "as_strided_copy",
        shapes.as_strided,
        Call(MATRIX, (2, 2), (1, 3), 1),
        call=lambda torch, *args: torch.as_strided_copy(*on_a_copy(torch, *args)),
    ),
    row(
        "select_scatter",
        lambda x, src, dim, index: put(x, along(x, dim, index), src),
        Call(MATRIX, Values(2), 1, -1),
        errors=[(Call(MATRIX, SCALAR, 1, 0), r"pass one of \[2\]")],
    ),
    row(
        "slice_scatter",
        lambda x, src, dim, *ends: put(x, along(x, dim, slice(*ends)), src),
        Call(MATRIX, Values(2, 2), 1, 1, None, 2),
    ),
    row(
        "diagonal_scatter",
        lambda x, src, offset: put(x, ([0, 1], [offset, offset + 1]), src),
        Call(MATRIX, Values(2), 1),
    ),
    row(
        "as_strided_scatter",
        lambda x, src, *_: put(x, ([0, 1], [1, 0]), src),
        Call(MATRIX, Values(2), (2,), (3,), 1),
        call=lambda torch, *args: torch.as_strided_scatter(*on_a_copy(torch, *args)),
        unlike_peer="PyTorch passes a gradient to the elements that were overwritten",
    ),
    row("fill", np.full_like, Call(MATRIX, 3)),
    row(
        "diag_embed",
        diag_embed,
        Call(MATRIX),
        Call(MATRIX, -1, 2, 0),
        errors=[(Call(MATRIX, 0, 1, 1), "twice")],
    ),
    row("diagflat", np.diagflat, Call(Values(2, 2), 1), Call(SCALAR)),
    row(
        "Tensor.fill_diagonal_",
        filled_diagonal,
        Call(MATRIX, 5),
        Call(Values(7, 2), 5, True),
        Call(Values(2, 2, 2), 5),
        errors=[(Call(BOX, 1), "sizes that are equal")],
        call=lambda torch, x, *args: x.clone().fill_diagonal_(*args),
    ),
    row(
        "constant_pad_nd",
        lambda x, pad, value: np.pad(x, pad, constant_values=value),
        Call(VECTOR, (1, 2), 1),
    ),
    row(
        "put",
        lambda x, index, source, *rest: put(x.ravel(), index, source.ravel(), *rest).reshape(2, 4),
        Call(MATRIX, indices([5, -1]), Values(2, 1)),
        Call(MATRIX, indices([2, 2, 0]), VECTOR, True),
        errors=[
            (Call(MATRIX, indices([0, 1]), VECTOR), IndexError, "2 indices and 3 values"),
            (Call(MATRIX, indices([0, 1, 8]), VECTOR), IndexError, "index 8"),
        ],
    ),
    row(
        "masked_scatter",
        masked_scatter,
        Call(MATRIX, CHOSEN, Values(7)),
        errors=[(Call(MATRIX, CHOSEN, VECTOR), "at least 6")],
    ),
    row(
        "index_reduce",
        index_reduce,
        Call(MATRIX, 1, indices([3, 0, 3]), Values(2, 3), "prod"),
        Call(MATRIX, 0, indices([1, 1]), MATRIX, "mean", include_self=False),
        errors=[(Call(MATRIX, 0, indices([1, 1]), MATRIX, "sum"), "'sum'")],
    ),
    row(
        "nonzero_static",
        nonzero_static,
        Call(Exactly([[1, 0], [2, 3]]), size=2),
        Call(Exactly([0, 1]), size=3, fill_value=-2),
        orders=0,
    ),
    Row(
        "unravel_index",
        [Call(indices([[0, 5], [7, 23]]), (2, 3, 4))],
        np.unravel_index,
        ("int64",),
        [(Call(Values(2, dtype="float32"), (2,)), TypeError, r"long\(\)")],
    ),
    row(
        "resize_as_",
        lambda x, template: x.ravel()[:3],
        Call(MATRIX, VECTOR),
        orders=0,
        call=lambda torch, *args: torch.resize_as_(*on_a_copy(torch, *args)),
    ),
    row("is_same_size", lambda x, y: x.shape == y.shape, Call(BOX, BOX), Call(BOX, VECTOR)),
    row("is_signed", lambda x: x.dtype.kind != "u", Call(BOX), Call(Values(1, dtype="uint8"))),
    row("is_nonzero", bool, Call(Exactly([2])), Call(Exactly(0)), errors=[(Call(BOX), "neither")]),
    row("get_device", lambda x: -1, Call(BOX)),
    row("detach", np.copy, Call(BOX), orders=0, call=lambda torch, x: torch.detach(x)),
]
