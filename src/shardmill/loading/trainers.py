"""What trainers find where a `DataLoader` has its samplers, and what they must not do."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DistributedSampler

from shardmill.base.errors import ShardmillError
from shardmill.loading.progress import Progress


class _StandIn:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def __iter__(self) -> Iterator[Any]:
        raise ShardmillError(
            "Something has built a new DataLoader from a shardmill loader's sampler, which would "
            "lose its order, ranks and transform. Iterate over the loader itself, and resume it "
            "with its load_state_dict or set_epoch(epoch, skip=steps)."
        )


class EpochSampler(_StandIn, DistributedSampler[int]):
    """Lightning adds no sampler of its own to this kind, and tells it each epoch."""

    shuffle = False

    def __init__(self, progress: Progress, rows: int) -> None:
        super().__init__(progress)
        self.num_samples = rows

    def set_epoch(self, epoch: int) -> None:
        self._progress.set_epoch(epoch)


class NoBatchSampler(_StandIn):
    def __init__(self, progress: Progress) -> None:
        self.sampler = _LightningGuard(progress)


class _LightningGuard(_StandIn):
    """Of all who announce an epoch, Lightning alone tells a batch sampler's sampler too."""

    def set_epoch(self, epoch: int) -> None:
        """Lightning counts a resumed epoch's old steps towards the new, shorter length."""
        if self._progress.upcoming == self._progress.shortened:
            raise ShardmillError(
                "Lightning would end this epoch before its last rows, because it resumes in "
                "mid-epoch with more ranks or larger batches. Finish the epoch with the earlier "
                "settings, or resume from a checkpoint saved at the end of an epoch."
            )


def keeps_order(stock: dict[str, Any]) -> bool:
    """Whether a loader is being made again around its own sampler, as Lightning does to predict."""
    return isinstance(getattr(stock.get("batch_sampler"), "_batch_sampler", None), NoBatchSampler)
