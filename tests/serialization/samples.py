"""One checkpoint with every kind of thing, made by either framework, and how to compare two."""

from collections import Counter, OrderedDict

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def checkpoint(torch):
    base = torch.arange(12.0).reshape(3, 4)
    noted = torch.ones(2, requires_grad=True)
    noted.note = "kept"
    state = OrderedDict(weight=torch.nn.Parameter(torch.ones(2)))
    state._metadata = OrderedDict({"": {"version": 2}})
    return {
        "dtypes": [torch.arange(3).to(getattr(torch, name)) for name in DTYPES.split()],
        "views": (base, base.t(), base[1:, ::2], base[0].expand(2, 4), base[1, 1], base[:0]),
        "empty": torch.zeros(0, 3),
        "noted": noted,
        "state": state,
        "frozen": torch.nn.Parameter(torch.ones(1), requires_grad=False),
        "sparse": torch.sparse_coo_tensor(
            [[2, 0, 2]], [1.0, 2.0, 3.0], (4,), check_invariants=True
        ),
        "meta": torch.empty(2, 3, device="meta"),
        "torch": [torch.int8, torch.Size([2, 3]), torch.device("cuda", 1), torch.strided],
        "plain": [None, True, -(2**70), 0.5, 1j, "é", b"\xff", {1, (2, 3)}, Counter([4, 4])],
    }


def jagged(torch):
    return torch.nested.nested_tensor([torch.ones(2, 3), torch.zeros(1, 3)], layout=torch.jagged)


def described(thing):
    """Plain values, which are equal if the things are alike."""
    if hasattr(thing, "is_sparse"):
        if thing.is_nested:
            return "jagged", thing.offsets().tolist(), described(thing.values())[:4]
        if thing.is_sparse:
            return "sparse", thing.is_coalesced(), described(thing.to_dense())
        values = None if thing.is_meta else thing.tolist()
        where = thing.stride(), thing.storage_offset(), str(thing.device)
        kind = type(thing).__name__, thing.requires_grad, getattr(thing, "note", None)
        return described(thing.dtype), tuple(thing.shape), values, where, kind
    if isinstance(thing, dict):
        items = [(key, described(each)) for key, each in thing.items()]
        return type(thing), items, described(getattr(thing, "_metadata", None))
    if isinstance(thing, list | tuple):
        return type(thing).__name__, [described(each) for each in thing]
    return thing if isinstance(thing, set) else repr(thing).replace("serrate.", "torch.")


def check_checkpoint(loaded, torch):
    assert described(loaded) == described(checkpoint(torch))
    base, transposed, *_ = loaded["views"]
    base[0, 1] = -1
    assert transposed[1, 0].item() == -1
