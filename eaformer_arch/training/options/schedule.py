"""Keeps the stages, the schedule and `total_iter` in agreement, also when only some are overridden."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from .messages import prefix_errors, print_note
from .overrides import Overrides
from .registries import is_eaformer_model
from .schema import DatasetOptions, Options, Scheduler, StageOptions, Training

# The dataset's key for each size that a stage sets.
STAGE_SIZES = {"gt_size": "gt_size", "batch_size": "batch_size_per_gpu"}


def resolve_schedule(options: Options, overridden: Overrides) -> Iterator[str]:
    train = options.train
    if is_eaformer_model(options.model_type) and train.progressive:
        _resolve_stage_sizes(train.progressive, options.datasets["train"], overridden)
        yield from _resolve_stage_lengths(train, overridden)
    if train.total_iter is None:
        yield "train:total_iter: missing"
        return
    if train.scheduler and not options.has_third_party_model:
        yield from prefix_errors("train:scheduler", _check_scheduler(train.scheduler, train.total_iter))
        if train.optim_g and (train.scheduler.eta_min or 0) > train.optim_g.lr:
            yield (
                f"train:scheduler:eta_min: {train.scheduler.eta_min:g} is above train:optim_g:lr "
                f"({train.optim_g.lr:g})"
            )
    if train.warmup_iter > train.total_iter and not overridden.contains_key("train", "total_iter"):
        yield f"train:warmup_iter: {train.warmup_iter:,} is more than train:total_iter ({train.total_iter:,})"


def _resolve_stage_sizes(stages: list[StageOptions], dataset: DatasetOptions, overridden: Overrides) -> None:
    """A dataset size from `--force_yml` applies to each stage whose own size is not overridden."""
    for stage_key, dataset_key in STAGE_SIZES.items():
        size, adjustable = (
            getattr(dataset, dataset_key),
            _list_adjustable_stages(stages, stage_key, overridden),
        )
        if size and overridden.contains_key("datasets", "train", dataset_key):
            for stage in adjustable:
                setattr(stage, stage_key, size)
        elif size and adjustable == stages and all(getattr(stage, stage_key) != size for stage in stages):
            print_note(f"datasets:train:{dataset_key} ({size}) is not used; train:progressive sets it")
        setattr(dataset, dataset_key, getattr(stages[0], stage_key))


def _list_adjustable_stages(
    stages: list[StageOptions], key: str, overridden: Overrides
) -> list[StageOptions]:
    return [
        stage
        for index, stage in enumerate(stages)
        if not overridden.contains_key("train", "progressive", index, key)
    ]


def _resolve_stage_lengths(train: Training, overridden: Overrides) -> Iterator[str]:
    """Overridden values take precedence, and the file's values are adjusted to match them."""
    stages, total = train.progressive, train.total_iter
    length = sum(stage.iters for stage in stages)
    adjustable = _list_adjustable_stages(stages, "iters", overridden)
    total_forced = overridden.contains_key("train", "total_iter")
    if total is None or (len(adjustable) < len(stages) and not total_forced):
        train.total_iter = length
        print_note(f"train:total_iter is {length:,}, the sum of the stages")
    elif total != length:
        remaining = total - length + sum(stage.iters for stage in adjustable)
        if not total_forced or not adjustable or remaining < 0:
            yield (
                f"train:progressive: its stages add up to {length:,} iterations, but train:total_iter is "
                f"{total:,}; make them agree, or leave total_iter out"
            )
            return
        _rescale_stages(adjustable, remaining)
        train.progressive = [stage for stage in stages if stage.iters]
        lengths = ", ".join(f"{stage.iters:,} at {stage.gt_size} px" for stage in train.progressive)
        print_note(f"the stages are scaled to train:total_iter: {lengths}")


def _rescale_stages(stages: list[StageOptions], total: int) -> None:
    ends = list(accumulate((stage.iters for stage in stages), initial=0))
    # Rounding up gives a very short run the first, cheapest stage.
    scaled = [-(-end * total // ends[-1]) for end in ends]
    for stage, (start, end) in zip(stages, pairwise(scaled), strict=True):
        stage.iters = end - start


def _check_scheduler(scheduler: Scheduler, total: int) -> Iterator[str]:
    periods = scheduler.periods if scheduler.type == "CosineAnnealingRestartLR" else None
    if periods and sum(periods) < total:
        yield f"periods: they end at {sum(periods):,}, before train:total_iter ({total:,})"
    restarts = periods or scheduler.restarts
    if restarts and len(scheduler.restart_weights or [1]) != len(restarts):
        yield f"restart_weights: should have {len(restarts)} weights, one for each restart"
    if scheduler.type == "CosineAnnealingLR" and (scheduler.T_max or total) != total:
        yield f"T_max: should be train:total_iter ({total:,}), but is {scheduler.T_max:,}; remove it"
