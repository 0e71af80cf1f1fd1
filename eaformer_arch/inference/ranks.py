"""Distributes one restoration job across the processes that torchrun starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    count: int = 1

    def sum_counts(self, *counts: int) -> list[int]:
        """Wait for every rank, and add up their counts."""
        totals = torch.tensor(counts)
        if self.count > 1:
            dist.all_reduce(totals)
        return totals.tolist()

    def wait_for_ranks(self) -> None:
        self.sum_counts(0)


def is_first_rank() -> bool:
    return not _is_torchrun_process() or os.environ["RANK"] == "0"


@contextmanager
def join_ranks(enabled: bool) -> Iterator[Ranks]:
    if not (enabled and _is_torchrun_process()):
        yield Ranks()
        return
    # Ranks can differ by hours of work, and the first to finish waits for the last.
    dist.init_process_group("gloo", timeout=timedelta(days=30))
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


def _is_torchrun_process() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()
