from tests.operators.sliding_twins import conv, conv_transpose, fold, unfold
from tests.operators.table.rows import Call, Row, Values

SINGLE, DOUBLE = ("float32",), ("float64",)
ADJOINTS = ("convolve", "convolve_transposed", "convolution_weight_gradient")


def small(*shape):
    return Values(*shape, low=-1, high=1.1)


def refused(pattern, *args, error=RuntimeError, **kwargs):
    return Call(*args, **kwargs), error, pattern


def convolution(x, w, bias, stride, padding, dilation, transposed, output_padding, groups):
    if transposed:
        return conv_transpose(x, w, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, w, bias, stride, padding, dilation, groups)


X, W = small(1, 2, 4, 3), small(2, 2, 2, 2)

ROWS = [
    Row(
        "conv1d",
        [
            Call(small(2, 2, 5), small(2, 1, 2), small(2), padding="same", dilation=3, groups=2),
            Call(small(1, 4), small(2, 1, 2), padding="valid"),
            Call(small(0, 1, 4), small(2, 1, 2)),
        ],
        conv,
        (*DOUBLE, "int64"),
        [refused("stride of 1", small(1, 4), small(1, 1, 2), None, 2, "same")],
        ADJOINTS,
    ),
    Row(
        "conv2d",
        [Call(X, small(5, 2, 2, 1), small(5), (2, 1), (1, 0))],
        conv,
        (*SINGLE, *DOUBLE, "bfloat16"),
        [
            refused("pass 4 dimensions, or 3", small(4, 3), W),
            refused("weight has shape", X, small(2, 2, 2)),
            refused("has 2 channels; .* call for 4", X, W, groups=2),
            refused("`groups` is 0", X, W, groups=0),
            refused("`groups` is 3", X, W, groups=3),
            refused("does not fit", X, W, dilation=3),
            refused("stride is \\[0, 0\\]", X, W, stride=0),
            refused("padding is \\[-1, 0\\]", X, W, padding=(-1, 0)),
            refused("'same', 'valid'", X, W, padding="full"),
            refused("one integer, or 2", X, W, stride=(1, 1, 1)),
            refused("the bias is", X, W, small(3)),
            refused("one dtype", X, Values(2, 2, 2, 2, dtype="int64")),
            refused("may be empty", small(1, 2, 0, 3), W, padding=2),
            refused("pass an integer", X, W, stride=1.5, error=TypeError),
        ],
        ADJOINTS,
    ),
    Row(
        "conv3d",
        [Call(small(1, 1, 3, 2, 3), small(2, 1, 2, 1, 2), None, (2, 1, 1), (1, 0, 0), (1, 1, 2))],
        conv,
        DOUBLE,
    ),
    Row(
        "conv_transpose1d",
        [
            Call(small(2, 2, 3), small(2, 1, 2), small(2), 2, 2, 1, 2),
            Call(small(1, 3), small(1, 2, 2), output_padding=2, dilation=3),
        ],
        conv_transpose,
        (*DOUBLE, "int64"),
        [
            refused("`output_padding` is \\[2\\]", small(1, 3), small(1, 2, 2), None, 2, 0, 2),
            refused("less padding", small(1, 3), small(1, 2, 2), padding=3),
        ],
        ADJOINTS,
    ),
    Row(
        "conv_transpose2d",
        [Call(small(1, 1, 2, 2), small(1, 5, 2, 1), small(5), (3, 1), (1, 0), (1, 0))],
        conv_transpose,
        (*SINGLE, *DOUBLE),
    ),
    Row(
        "conv_transpose3d",
        [Call(small(1, 2, 2, 2), small(1, 1, 1, 2, 2), stride=(2, 1, 1))],
        conv_transpose,
        DOUBLE,
    ),
    Row(
        "convolution",
        [
            Call(small(1, 2, 3), small(2, 2, 2), None, [1], [1], [2], transposed, [0], 1)
            for transposed in (False, True)
        ],
        convolution,
        DOUBLE,
        [refused("3, 4 or 5", small(2, 3), small(2, 2), None, [1], [0], [1], False, [0], 1)],
    ),
    Row(
        "conv_tbc",
        [Call(small(3, 2, 1), small(2, 1, 2), small(2), 1)],
        lambda x, w, b, pad: conv(x.transpose(1, 2, 0), w.T, b, 1, pad).transpose(2, 0, 1),
        DOUBLE,
    ),
    Row(
        "nn.functional.unfold",
        [Call(X, 2), Call(small(1, 4, 3), (2, 1), (2, 1), 1, (1, 2))],
        unfold,
        (*DOUBLE, "bfloat16"),
        [refused("does not fit", X, 4), refused("only the batch", small(1, 0, 3, 3), 2)],
        ("patches", "sum_patches"),
    ),
    Row(
        "nn.functional.fold",
        [Call(small(1, 8, 2), (3, 2), 2), Call(small(2, 12), (4, 3), (2, 1), (2, 1), 1, (1, 2))],
        fold,
        (*DOUBLE, "bfloat16"),
        [refused("a multiple of 4, 2", small(1, 8, 3), (3, 2), 2)],
    ),
]
