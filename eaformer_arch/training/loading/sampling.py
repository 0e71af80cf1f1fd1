"""Determines the samples and the random numbers of each training step.

The samples form an infinite stream of shuffled epochs, and each step takes the next range of it. Every random
choice is a function of the seed and a stream position. A run is therefore independent of how samples are
distributed over workers, ranks and micro-batches, and there is no RNG state to save.
"""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from ..options.registries import is_eaformer_model


class PlannedStage(NamedTuple):
    steps: range
    gt_size: int | None  # None leaves it to the dataset
    batch_size: int  # for one rank, over all its micro-batches


class BatchSpec(NamedTuple):
    gt_size: int | None
    samples: list[tuple[int, int]]  # position in the stream, index in the dataset


class SamplePlan:
    def __init__(self, opt: dict[str, Any]) -> None:
        train = opt["train"]
        self.seed, self.rank, self.world_size = opt["manual_seed"], opt["rank"], opt["world_size"]
        self.total_iter = int(train["total_iter"])
        self.start = Position(**opt.get("resumed_at", {}))
        # A third-party model may give these keys another meaning.
        stage_options = train if is_eaformer_model(opt["model_type"]) else {}
        # Without a launcher, DataParallel splits one batch between the GPUs.
        batch_multiplier = (stage_options.get("accumulate") or 1) * (
            1 if opt["dist"] else max(opt["num_gpu"], 1)
        )
        stages = stage_options.get("progressive") or [
            {"gt_size": None, "batch_size": opt["datasets"]["train"]["batch_size_per_gpu"]}
        ]
        self.stages = []
        done = 0
        for number, stage in enumerate(stages, 1):
            end = self.total_iter if number == len(stages) else min(done + stage["iters"], self.total_iter)
            self.stages.append(
                PlannedStage(
                    range(done + 1, end + 1), stage["gt_size"], stage["batch_size"] * batch_multiplier
                )
            )
            done = end

    def get_stage(self, step: int) -> PlannedStage:
        return next((stage for stage in self.stages if step in stage.steps), self.stages[-1])

    def count_samples_after(self, step: int) -> int:
        """Return the number of samples that all ranks together have consumed after `step`."""
        return self.start.samples + self.world_size * sum(
            batch_size * len(range(max(steps.start, self.start.iter + 1), min(steps.stop, step + 1)))
            for steps, _, batch_size in self.stages
        )

    def iter_batches(self, dataset_size: int) -> Iterator[BatchSpec]:
        """Yield this rank's batch for each remaining step."""
        shuffled_epoch, shuffle = -1, np.empty(0, int)
        for step in range(self.start.iter + 1, self.total_iter + 1):
            _, gt_size, batch_size = self.get_stage(step)
            first = self.count_samples_after(step - 1) + self.rank * batch_size
            samples = []
            for position in range(first, first + batch_size):
                epoch, index = divmod(position, dataset_size)
                if epoch != shuffled_epoch:
                    shuffle = np.random.default_rng([self.seed, epoch]).permutation(dataset_size)
                    shuffled_epoch = epoch
                samples.append((position, int(shuffle[index])))
            yield BatchSpec(gt_size, samples)


class Position(NamedTuple):
    iter: int = 0
    samples: int = 0


def seed_generators(*key: object, cuda: bool = False) -> None:
    """Set the global generators to a state that depends on `key` alone."""
    random.seed(repr(key))
    np.random.seed(random.getrandbits(32))
    torch.default_generator.manual_seed(random.getrandbits(63))  # torch.manual_seed is far slower
    if cuda:
        torch.cuda.manual_seed_all(random.getrandbits(63))
