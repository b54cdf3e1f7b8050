"""Which process this is among those that share an epoch, and the seed that they agree on."""

import os
from typing import NamedTuple

import torch
import torch.distributed as dist

from shardmill.base.errors import ShardmillError
from shardmill.loading.settings import Settings


class Ranks(NamedTuple):
    rank: int
    size: int


def in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def find_ranks(settings: Settings) -> Ranks:
    """The ranks as they are now: a trainer may start its process group after making a loader."""
    if settings.world_size is not None:
        return Ranks(settings.rank or 0, settings.world_size)
    if settings.distributed and in_group():
        return Ranks(dist.get_rank(), dist.get_world_size())
    if settings.distributed and os.environ.get("WORLD_SIZE", "1") != "1":
        raise ShardmillError(
            "This is one of several ranks, but torch.distributed has no process group yet. Start "
            "it before using the loader, or pass rank, world_size and seed."
        )
    if in_group() and dist.get_world_size() > 1:
        raise ShardmillError(
            f"All {dist.get_world_size()} ranks of this process group would load the same rows. "
            "Pass distributed=True to share the rows out, or world_size=1 if each rank is meant "
            "to read all of its split."
        )
    return Ranks(0, 1)


def draw_seed(settings: Settings) -> int:
    """This process's seed. Torch's generator is used only if there is something to draw."""
    if settings.seed is not None:
        return settings.seed
    several = settings.world_size not in (None, 1)
    if several and settings.shuffled and not needs_agreement(settings):
        raise ShardmillError(
            "The ranks must shuffle alike, and no process group of this size can share a seed. "
            "Pass the same seed on all ranks."
        )
    draws = settings.transform is not None or settings.map is not None
    if settings.shuffled or (draws and not several):
        return int(torch.randint(2**53, ()))
    return 0


def needs_agreement(settings: Settings) -> bool:
    """Given ranks and a seed, a loader talks to no one."""
    if not in_group() or dist.get_world_size() == 1:
        return False
    unseeded = settings.seed is None and settings.shuffled
    return settings.distributed or (unseeded and settings.world_size == dist.get_world_size())
