"""Reads batches from a dataset, in whichever process this is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from serrate.utils.data.dataset import IterableDataset, samples_at
from serrate.utils.data.sampler import batch_count, in_batches


class Exhausted:
    """What a stream gives in place of a batch once it has ended."""


@dataclass
class Reader:
    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    # These two are for a stream. Otherwise the keys come in batches.
    batch_size: int | None
    drop_last: bool

    def start(self) -> Callable[[Any], Any]:
        """Begin a pass. The function takes a batch's keys, which a stream ignores."""
        if not isinstance(self.dataset, IterableDataset):
            return self._at
        stream: Iterator[Any] = iter(self.dataset)
        if self.batch_size is not None:
            stream = in_batches(stream, self.batch_size, self.drop_last)

        def following(keys: None) -> Any:
            samples = next(stream, Exhausted)
            return samples if samples is Exhausted else self.collate(samples)

        return following

    def _at(self, keys: Any) -> Any:
        try:
            return self.collate(
                samples_at(self.dataset, keys) if self.batched else self.dataset[keys]
            )
        except StopIteration as error:  # It would end the pass early, and unnoticed.
            raise RuntimeError(f"DataLoader: reading {keys!r:.80} raised StopIteration") from error

    def count(self, sampler: Any) -> int:
        """How many batches a pass has."""
        if not isinstance(self.dataset, IterableDataset):
            return len(sampler)
        return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
