"""The whole of `torch.nn` by name and signature, and its utilities by value."""

import importlib
import inspect
from operator import attrgetter

import pytest

import serrate
from tests.nn.test_lazy import LAZY
from tests.nn.test_modules import hooked_everywhere
from tests.operators.table.rows import assert_close
from tests.peers.test_recurrent import normal, with_gradients

pytestmark = pytest.mark.peers

LEFT_OUT = {
    "nn": {"intrinsic", "qat", "quantizable", "quantized"},  # Old paths to `torch.ao`.
    "nn.Module": {"T_destination", "dump_patches", "smart_apply"},  # `transformers` adds the last.
    "nn.parameter": {"UninitializedTensorMixin"},  # Ours is a subclass of `Tensor`.
    "nn.utils": {"stateless"},  # An old path to `func.functional_call`.
}


def parameters(thing):
    found = inspect.signature(thing).parameters.values()
    return [
        (each.name, each.kind, getattr(each.default, "__name__", each.default)) for each in found
    ]


def public_names(torch, path):
    owner = attrgetter(path)(torch)
    names = dir(owner) if path == "nn" else getattr(owner, "__all__", dir(owner))
    return {name for name in names if not name.startswith("_")} - LEFT_OUT.get(path, set())


def comparable(thing):
    """Not what hides its arguments in `*args`."""
    return callable(thing) and all(
        kind.name != "VAR_POSITIONAL" for _, kind, _ in parameters(thing)
    )


@pytest.mark.parametrize(
    "path",
    [
        *("nn", "nn.Module", "nn.init", "nn.parameter", "nn.modules.module", "nn.utils"),
        *("nn.utils.rnn", "nn.utils.parametrize", "nn.utils.parametrizations"),
    ],
)
@pytest.mark.filterwarnings("ignore:nn.init")
def test_names_and_signatures(torch, path):
    ours, theirs, names = (
        attrgetter(path)(serrate),
        attrgetter(path)(torch),
        public_names(torch, path),
    )
    assert sorted(name for name in names if not hasattr(ours, name)) == []
    pairs = {name: (getattr(ours, name), getattr(theirs, name)) for name in names}
    found = {name: [*map(parameters, pair)] for name, pair in pairs.items() if comparable(pair[1])}
    assert {name: pair for name, pair in found.items() if pair[0] != pair[1]} == {}


def test_each_layer_is_under_its_module_path(torch):
    for name in torch.nn.modules.__all__:
        path = getattr(torch.nn, name).__module__
        if path.startswith("torch.nn.modules"):
            module = importlib.import_module(path.replace("torch", "serrate"))
            assert getattr(module, name) is getattr(serrate.nn, name)


def test_hooks_on_every_module(torch):
    assert hooked_everywhere(serrate) == hooked_everywhere(torch)


@pytest.mark.parametrize(("name", "arguments", "shape"), LAZY)
def test_lazy_layers(torch, name, arguments, shape):
    def outcome(framework):
        layer = getattr(framework.nn, f"Lazy{name}")(*arguments)
        before = repr(layer), repr(layer.state_dict())
        layer(framework.ones(shape).cumsum(0))
        return before, repr(layer), [(key, *each.shape) for key, each in layer.state_dict().items()]

    assert outcome(serrate) == outcome(torch)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("path", "options"),
    [
        *[("parametrizations.weight_norm", {"dim": dim}) for dim in (0, 1, -1, None)],
        *[("weight_norm", {"dim": dim}) for dim in (0, None)],
        ("spectral_norm", {"n_power_iterations": 2}),
        ("parametrizations.spectral_norm", {}),
        ("parametrizations.spectral_norm", {"name": "bias", "dim": 0}),
        *[
            ("parametrizations.orthogonal", {"orthogonal_map": name, "use_trivialization": flag})
            for name in ("matrix_exp", "cayley", "householder")
            for flag in (True, False)
        ],
    ],
)
@pytest.mark.parametrize("taps", [2, 5])
def test_reparametrized_weights(torch, path, options, taps):
    def build(framework):
        layer = framework.nn.ConvTranspose1d(2, 3, taps, dtype=framework.float64)
        layer.weight.data = normal(framework, 2, 3, taps).detach()
        return attrgetter(path)(framework.nn.utils)(layer, **options)

    def outcome(framework, layer):
        outputs = [layer(normal(framework, 2, 4)) for _ in range(2)]
        return with_gradients(framework, outputs, list(layer.parameters())), layer.state_dict()

    ours, theirs = build(serrate), build(torch)
    assert (repr(ours), list(ours.state_dict())) == (repr(theirs), list(theirs.state_dict()))
    if "spectral" not in path:
        assert_close(ours.weight, theirs.weight)
    for each in ours.parameters():  # Away from the start, but with the signs that a diagonal holds.
        each.data *= 1.1
        each.data += (each == 0) * normal(serrate, *each.shape).detach()
    theirs.load_state_dict(
        {key: torch.from_dlpack(each) for key, each in ours.state_dict().items()}
    )
    assert_close(outcome(serrate, ours), outcome(torch, theirs))


def test_small_functions(torch):
    def outcome(framework):
        nn, (image, weight, grad) = (
            framework.nn,
            (normal(framework, *each) for each in ((2, 2, 5), (4, 1, 2), (2, 4, 3))),
        )
        vectors = [normal(framework, 2, seed=seed).detach().exp() for seed in range(5)]
        settings = {"stride": 2, "padding": 1, "groups": 2}
        adjoints = [
            nn.grad.conv1d_input(image.shape, weight, grad, **settings),
            nn.grad.conv1d_weight(image, weight.shape, grad, **settings),
        ]
        image.grad = image.detach().clone()
        total = nn.utils.get_total_norm([image, weight], 3)
        nn.utils.clip_grads_with_norm_(image, 0.5, total)
        return [
            with_gradients(framework, adjoints, [image, weight, grad]),
            (total, image.grad),
            nn.init.dirac_(framework.ones(6, 2, 2, 3), 2),
            nn.utils.fuse_conv_bn_weights(image, *vectors[:3], 0.1, *vectors[3:], transpose=True),
        ]

    assert_close(outcome(serrate), outcome(torch))
