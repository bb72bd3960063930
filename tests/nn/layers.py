"""A sample of each layer: its class, its arguments, and what it is called on."""

from tests.operators.table.rows import Call, Values, indices

X = Call(Values(4, 3, high=8))
PAIR = Call(Values(4, 3), Values(4, 3))
CHANCES = Call(Values(4, 3, low=0.1, high=0.9), Values(4, 3, low=0, high=1, grad=False))
CLASSES = Call(Values(4, 3), indices([0, 2, 1, 2]))
WEIGHT = Values(3, low=0.5, grad=False)
ROWS = indices([[0, 4, 4], [2, 1, 4]])
BAGS = indices([0, 4, 4, 2, 1]), indices([0, 2, 5])
IMAGES = Call(Values(2, 4, 2, 4))
SIGNS = indices([1, -1, 1, -1])
TRIPLET = Call(*[Values(4, 3)] * 3)

PLAIN = (
    "Identity ReLU ReLU6 LeakyReLU PReLU ELU GELU SiLU Sigmoid LogSigmoid Tanh Hardtanh Softplus "
    "CELU SELU Mish Hardshrink Hardsigmoid Hardswish Softshrink Softsign Tanhshrink"
)
LAYERS = [
    *((name, Call(), X) for name in PLAIN.split()),
    *((name, Call(), PAIR) for name in ("MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss")),
    ("Flatten", Call(), Call(Values(2, 3, 2))),
    ("MultiheadAttention", Call(4, 2), Call(*[Values(5, 2, 4, low=-1, high=1)] * 3)),
    ("Unflatten", Call(0, (2, -1)), X),
    ("Linear", Call(3, 2), X),
    ("Linear", Call(3, 2, bias=False), X),
    ("LayerNorm", Call(3), X),
    ("LayerNorm", Call([4, 3], eps=0.1, bias=False), X),
    ("LayerNorm", Call(3, elementwise_affine=False), X),
    ("Dropout", Call(0.0), X),
    ("Dropout", Call(1.0), X),
    ("LeakyReLU", Call(0.3), X),
    ("PReLU", Call(3, 0.1), X),
    ("ELU", Call(0.4), X),
    ("GELU", Call("tanh"), X),
    ("Hardtanh", Call(-0.5, 3), X),
    ("Softplus", Call(2, 3), X),
    ("Softmax", Call(0), X),
    ("LogSoftmax", Call(-1), X),
    ("Embedding", Call(5, 3), Call(ROWS)),
    ("Embedding", Call(5, 3, -1, 1.0, 1.0, True), Call(ROWS)),
    ("Embedding", Call(5, 3, sparse=True), Call(ROWS)),
    ("EmbeddingBag", Call(5, 3), Call(ROWS)),
    ("EmbeddingBag", Call(5, 3, 1.0, mode="max", padding_idx=-1), Call(*BAGS)),
    (
        "EmbeddingBag",
        Call(5, 3, mode="sum", sparse=True, include_last_offset=True),
        Call(*BAGS, Values(5, grad=False)),
    ),
    ("MSELoss", Call(reduction="none"), PAIR),
    ("SmoothL1Loss", Call(reduction="sum", beta=0.3), PAIR),
    ("HuberLoss", Call("sum", 0.3), PAIR),
    ("BCELoss", Call(WEIGHT), CHANCES),
    ("BCEWithLogitsLoss", Call(WEIGHT, pos_weight=WEIGHT), CHANCES),
    ("NLLLoss", Call(WEIGHT, ignore_index=1), CLASSES),
    ("CrossEntropyLoss", Call(), CLASSES),
    ("CrossEntropyLoss", Call(WEIGHT, ignore_index=0, label_smoothing=0.1), CLASSES),
    ("MarginRankingLoss", Call(0.5), Call(Values(4), Values(4), SIGNS)),
    ("Threshold", Call(0.5, -3), X),
    ("RReLU", Call(0.25, 0.25), X),
    ("Softmin", Call(1), X),
    ("GLU", Call(0), X),
    ("Softmax2d", Call(), IMAGES),
    *((name, Call(1.0), IMAGES) for name in ("Dropout2d", "Dropout3d", "FeatureAlphaDropout")),
    *((name, Call(1.0), X) for name in ("Dropout1d", "AlphaDropout")),
    *(
        (f"{kind}Pad{rank}d", Call(widths, *value), Call(Values(1, *[3] * rank)))
        for kind, *value in (
            ["Constant", 1.5],
            ["Zero"],
            ["Reflection"],
            ["Replication"],
            ["Circular"],
        )
        for rank, widths in ((1, 2), (2, (1, 0, 2, 1)), (3, 1))
    ),
    *((name, Call(2), IMAGES) for name in ("PixelShuffle", "PixelUnshuffle", "ChannelShuffle")),
    ("Upsample", Call((3, 5), mode="bicubic"), IMAGES),
    ("UpsamplingNearest2d", Call(scale_factor=2), IMAGES),
    ("UpsamplingBilinear2d", Call(scale_factor=(2, 1.5)), IMAGES),
    ("Bilinear", Call(3, 3, 2), PAIR),
    ("CosineSimilarity", Call(0), PAIR),
    ("PairwiseDistance", Call(1, keepdim=True), PAIR),
    ("NLLLoss2d", Call(), CLASSES),
    ("KLDivLoss", Call(reduction="batchmean", log_target=True), PAIR),
    ("PoissonNLLLoss", Call(False, eps=0.1), CHANCES),
    ("GaussianNLLLoss", Call(full=True, eps=1.0), Call(*PAIR.args, Values(4, 3, low=0.5))),
    ("HingeEmbeddingLoss", Call(0.5), Call(Values(4), SIGNS)),
    ("CosineEmbeddingLoss", Call(-0.5), Call(*PAIR.args, SIGNS)),
    ("SoftMarginLoss", Call(), CHANCES),
    ("MultiLabelSoftMarginLoss", Call(WEIGHT), CHANCES),
    ("MultiMarginLoss", Call(2, 0.5, WEIGHT), CLASSES),
    ("MultiLabelMarginLoss", Call(), Call(Values(4), indices([3, 0, -1, 1]))),
    ("TripletMarginLoss", Call(2.0, swap=True), TRIPLET),
    ("TripletMarginWithDistanceLoss", Call(margin=2.0), TRIPLET),
    ("CTCLoss", Call(2), Call(Values(4, 3, high=0), indices([0, 1]), indices(4), indices(2))),
    ("LinearCrossEntropyLoss", Call(3, 3, bias=True, weight=WEIGHT), CLASSES),
    ("LinearCrossEntropyLoss", Call(3, 2, out_features=(1,)), Call(*X.args, indices([[1]] * 4))),
    ("AdaptiveLogSoftmaxWithLoss", Call(3, 3, [1], 1.5, True), CLASSES),
]


def build(torch, name, arguments, dtype="float32"):
    args, kwargs = arguments.tensors(torch, dtype)
    return getattr(torch.nn, name)(*args, **kwargs).to(getattr(torch, dtype))


def run(torch, layer, inputs, dtype="float32", rounded_to=None):
    """The output, then the gradients of the inputs and of the parameters."""

    def convert(tensor):
        return tensor.to(getattr(torch, dtype)) if tensor.is_floating_point() else tensor

    args, _ = inputs.tensors(torch, rounded_to or dtype, grad=True, change=convert)
    output = layer(*args)
    if isinstance(output, tuple):
        output = torch.cat([each.flatten() for each in output])
    seed = (torch.arange(output.numel()) % 3 + 1).to(output.dtype)
    output.backward(seed.view(output.shape))
    return [output, *(each.grad for each in (*args, *layer.parameters()) if each.requires_grad)]
