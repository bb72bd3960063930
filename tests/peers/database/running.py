"""Trying an entry on all its samples."""

import contextlib
import functools
import warnings
from typing import NamedTuple

import numpy as np
import torch

import serrate
from tests.peers.database import judging
from tests.peers.database.ambiguity import RULES
from tests.peers.database.carrying import Carrier, Result, flatten, result_of, short_name
from tests.peers.database.entries import trials

LACKING, RAISES, WRONG = "lacking", "raises", "WRONG"
# PyTorch's gradient contradicts its own results, so differences of those results judge ours.
# In `as_strided_scatter` it passes a gradient to the input's elements that were overwritten.
BY_DIFFERENCES = {"as_strided_scatter"}
STEP = 2**-20


class Failure(NamedTuple):
    kind: str
    reason: str
    error: Exception


@contextlib.contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class Call:
    """A sample, ready to run in one framework. It gives its results, or else its gradients."""

    def __init__(self, entry, sample, gradients, framework, wide=False, followed=None):
        self.entry, self.sample, self.gradients = entry, sample, gradients
        self.carrier = carrier = Carrier(framework, wide)
        self.function = carrier.function(entry)
        self.args, self.kwargs = carrier.carry(((sample.input, *sample.args), sample.kwargs))
        self.inputs = list(carrier.tensors)
        self.followed = followed  # Which results have a gradient: PyTorch's choice is used for all.

    def run(self):
        with default_dtype(torch.float64 if self.carrier.wide else torch.float32):
            returned = self.function(*self.args, **self.kwargs)
            found = self._differentiate(returned) if self.gradients else flatten(returned)
        self.results = [result_of(each) for each in found]
        return self

    def _differentiate(self, returned):
        framework = self.carrier.framework
        # The database's way of leaving out what has no well-defined gradient.
        outputs = flatten(self.carrier.carry(self.sample.output_process_fn_grad)(returned))
        recorded = [at for at, each in enumerate(outputs) if getattr(each, "requires_grad", False)]
        if self.followed is None:
            self.followed = recorded
        outputs = {at: outputs[at].to_dense() for at in self.followed if at in recorded}
        weights = [weights_for(framework, output, at) for at, output in outputs.items()]
        inputs = [each for each in self.inputs if each.requires_grad]
        found = [None] * len(inputs)
        if outputs:
            found = framework.autograd.grad([*outputs.values()], inputs, weights, allow_unused=True)
        pairs = zip(inputs, found, strict=True)
        return [framework.zeros_like(each) if grad is None else grad for each, grad in pairs]

    def differences(self):
        """The gradients, from how the one result changes when each element is nudged."""

        def total():
            output = self.function(*self.args, **self.kwargs)
            return (output * weights_for(torch, output, 0)).sum().item()

        found = []
        for tensor in (each.detach() for each in self.inputs if each.requires_grad):
            slopes = np.zeros(tensor.shape)
            for at in np.ndindex(slopes.shape):
                before = total()
                tensor[at] += STEP
                slopes[at] = (total() - before) / STEP
            found.append(Result("float32", slopes))
        return found

    def comparable(self):
        results = self.results
        if self.gradients or self.entry.name not in RULES:
            return results
        input = result_of(self.sample.input).values
        arrays = [each.values for each in results]
        common = RULES[self.entry.name](arrays, input, *self.sample.args, **self.sample.kwargs)
        return [Result(results[0].kind, np.asarray(each)) for each in common]

    def draws(self):
        """For each result, many draws of it."""
        return list(zip(*(self.run().comparable() for _ in range(judging.DRAWS)), strict=True))


def weights_for(framework, output, seed):
    real, imaginary = np.random.default_rng(seed).integers(-64, 64, (2, *output.shape)) / 32
    weights = real + 1j * imaginary if output.dtype.is_complex else real
    return framework.tensor(np.asarray(weights), dtype=output.dtype)


def check_sample(entry, sample, dtype, gradients):
    state = torch.get_rng_state()
    theirs = Call(entry, sample, gradients, torch).run()
    is_random = not torch.equal(state, torch.get_rng_state())

    @functools.cache
    def exact():
        with contextlib.suppress(Exception):  # Some calls have no meaning in float64.
            return Call(entry, sample, gradients, torch, wide=True).run()
        return theirs

    ours = Call(entry, sample, gradients, serrate, followed=theirs.followed).run()
    judging.check_forms(ours.results, theirs.results, strides=entry.has_nondeterministic_output)
    if entry.has_nondeterministic_output:  # Such as `empty`.
        return
    what = "gradient" if gradients else "result"
    if is_random:
        for at, draws in enumerate(zip(ours.draws(), exact().draws(), strict=True)):
            judging.check_distribution(f"{what} {at}", *draws, dtype)
        return
    if gradients and entry.name in BY_DIFFERENCES:
        theirs.results = exact().results = exact().differences()

    def compare(what, read):
        wide = functools.cache(lambda: read(exact()))
        for at, pair in enumerate(zip(read(ours), read(theirs), strict=True)):
            judging.check_values(f"{what} {at}", *pair, lambda at=at: wide()[at], dtype)

    compare(what, Call.comparable)
    if not gradients:  # Arguments change in the same way: mostly, not at all.
        compare("after the call, tensor", lambda call: [*map(result_of, call.inputs)])


def described(value):
    if isinstance(value, torch.Tensor):
        return f"{short_name(value.dtype)}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(described, value))})"
    return repr(value)


def failure_of(error, where, sample):
    named = [f"{name}={described(value)}" for name, value in sample.kwargs.items()]
    call = ", ".join([*map(described, (sample.input, *sample.args)), *named])
    if isinstance(error, judging.Wrong):
        return Failure(WRONG, f"{where} ({call}): {error}", error)
    if isinstance(error, AttributeError) and "has no attribute" in str(error):
        return Failure(LACKING, str(error), error)
    return Failure(RAISES, f"{where} ({call}): {type(error).__name__}: {error}", error)


def failures(entry):
    """Every sample is tried, so that one that raises cannot hide a later one that is wrong."""
    for dtype, gradients in trials(entry):
        torch.manual_seed(0)
        serrate.manual_seed(0)
        samples = list(entry.sample_inputs("cpu", dtype, requires_grad=gradients))
        for at, sample in enumerate(samples):
            try:
                check_sample(entry, sample, short_name(dtype), gradients)
            except Exception as error:
                where = f"{short_name(dtype)}{' gradients' * gradients}, sample {at}"
                yield failure_of(error, where, sample)


def verdict(entry):
    """The entry's gravest failure, or None if it passes."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            Carrier(serrate).function(entry)
        except AttributeError as error:
            return Failure(LACKING, str(error), error)
        gravity = [WRONG, RAISES, LACKING].index
        return min(failures(entry), key=lambda failure: gravity(failure.kind), default=None)
