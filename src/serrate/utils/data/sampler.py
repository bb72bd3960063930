"""The orders in which a dataset's keys are read."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from serrate.core import dtypes
from serrate.core.generator import Generator
from serrate.core.registry import FUNCTIONS
from serrate.operators.random import randint, randperm

T_co = TypeVar("T_co", covariant=True)


def check_count(caller: str, name: str, value: Any) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{caller}: `{name}` is {value!r}; pass a positive integer")


def _check_flag(caller: str, name: str, value: Any, error: type[Exception] = ValueError) -> None:
    if not isinstance(value, bool):
        raise error(f"{caller}: `{name}` is {value!r}; pass True or False")


def shuffled(count: int, generator: Generator | None) -> list[int]:
    return randperm(count, generator=generator, device="cpu").tolist()


def in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while len(batch := list(itertools.islice(rest, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def batch_count(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


class Sampler(Generic[T_co]):
    """An order of keys. Define `__iter__`, and `__len__` to give the loader a length."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__; define one")


class SequentialSampler(Sampler[int]):
    """Every index, from first to last."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices at random, which by default is as many as there are.

    Without `replacement`, none comes again until all have come.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _check_flag("RandomSampler", "replacement", replacement, TypeError)
        counted = "len(data_source)" if num_samples is None else "num_samples"
        check_count("RandomSampler", counted, self.num_samples)

    @property
    def num_samples(self) -> int:
        """How many indices a pass gives."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, left = len(self.data_source), self.num_samples
        if left and not size:
            raise ValueError(f"RandomSampler: cannot draw {left} from nothing; add samples")
        # Its own, so that the order does not depend on how far ahead a loader reads.
        seed = randint(1 << 62, (), generator=self.generator, device="cpu")
        generator = Generator().manual_seed(int(seed))
        while left > 0:
            if self.replacement:
                drawn = randint(
                    size, (min(left, 4096),), generator=generator, device="cpu"
                ).tolist()
            else:
                drawn = shuffled(size, generator)[:left]
            left -= len(drawn)
            yield from drawn

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new order on each pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[place] for place in shuffled(len(self), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each as likely as its share of the weights."""

    def __init__(
        self,
        weights: Sequence[float],
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        name = "WeightedRandomSampler"
        check_count(name, "num_samples", num_samples)
        _check_flag(name, "replacement", replacement)
        self.weights = FUNCTIONS["as_tensor"](weights, dtype=dtypes.float64, device="cpu")
        if self.weights.ndim != 1:
            raise ValueError(
                f"{name}: the weights have shape {list(self.weights.shape)}; pass a row"
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        drawn = self.weights.multinomial(
            self.num_samples, self.replacement, generator=self.generator
        )
        return iter(drawn.tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's keys, in lists of `batch_size`. `drop_last` leaves out a shorter one."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        check_count("BatchSampler", "batch_size", batch_size)
        _check_flag("BatchSampler", "drop_last", drop_last)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)
