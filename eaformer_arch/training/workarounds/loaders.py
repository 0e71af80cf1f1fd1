"""Replaces `basicsr.train.create_train_val_dataloader`."""

from logging import Logger
from typing import Any

from torch.utils.data import DataLoader

from ...files.threads import count_usable_cores
from ..loading.loader import TrainLoader
from ..loading.sampling import SamplePlan
from .upstream_data import build_dataset

# The training loader, its sampler, the validation loaders, the last epoch and the last iteration.
Loaders = tuple[TrainLoader, TrainLoader, list[DataLoader], int, int]


def create_loaders(opt: dict[str, Any], logger: Logger) -> Loaders:
    validation = [
        DataLoader(build_dataset(options)) for key, options in opt["datasets"].items() if key != "train"
    ]
    dataset_opt = opt["datasets"]["train"]
    # The `cpu` prefetcher hangs on a read error. Workers, pinned memory and non-blocking copies do its job.
    dataset_opt["prefetch_mode"] = None
    plan = SamplePlan(opt)
    dataset = build_dataset(dataset_opt)
    workers = dataset_opt["num_worker_per_gpu"] * (1 if opt["dist"] else max(opt["num_gpu"], 1))
    workers = min(workers, count_usable_cores())
    train = TrainLoader(
        dataset, plan, workers, pin_memory=opt["num_gpu"] > 0 and dataset_opt.get("pin_memory") is not False
    )
    logger.info(f"Training on {len(dataset):,} images with {plan.world_size} rank(s) of {workers} worker(s).")
    for steps, gt_size, batch_size in plan.stages:
        if steps:
            logger.info(
                f"Iterations {steps[0]:,} to {steps[-1]:,}: {batch_size * plan.world_size} patches "
                f"of size {gt_size or dataset_opt.get('gt_size')} a step."
            )
    return train, train, validation, 0, plan.total_iter
