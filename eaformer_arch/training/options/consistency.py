"""Validates option keys against each other, and against the command."""

from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from ...data.image_sets import parse_data_roots
from ...data.lmdb_cache import is_lmdb
from ...degradations import DEGRADATIONS, settings_of
from ...evaluation.protocols import PROTOCOLS, resolve_protocol
from ...network.backends.local_attention import MIN_WINDOW_SIZE
from ...weights.files import is_model_name
from .messages import format_suggestion, format_unknown_value, prefix_errors, print_note
from .registries import (
    DATASET,
    MODEL,
    UPSTREAM_DATASETS,
    UPSTREAM_PAIRED_DATASET,
    get_registry,
    is_eaformer_model,
    is_upstream,
)
from .schema import GAUSSIAN, READ_BY_LAUNCHER, DatasetOptions, Degradation, Logger, Options, Section

IGNORED_LOADER_KEYS = {
    "dataset_enlarge_ratio": "the loader never restarts between epochs",
    "prefetch_mode": "workers always load ahead",
    "num_prefetch_queue": "each worker loads two batches ahead",
    "persistent_workers": "workers always last for the whole run",
    "use_shuffle": "training always shuffles, and scoring never does",
}


def check_required_sections(options: Options, is_train: bool) -> Iterator[str]:
    """Check that the sections which training or testing needs are present."""
    datasets, train = options.datasets, options.train
    if not is_train and "train" in datasets:
        yield "datasets:train: this is a file for 'basicsr train'; test with one from options/test"
        return
    if is_train and "train" not in datasets:
        yield "datasets:train: missing. Is this a file for 'basicsr test'?"
        return
    phases = ["val"] if is_train else ["test", "val"]
    for key in datasets:
        if key != "train" and key.split("_")[0] not in phases:
            example = f"{phases[0]}_{''.join(filter(str.isdigit, key)) or 2}"
            yield (
                f"datasets:{key}: unknown key; "
                f"{format_suggestion(key, [phases[0], example] + ['train'] * is_train)}"
            )
    if not datasets:
        yield "datasets: contains no dataset to test on"
    if options.model_type in {MODEL, "SRModel"}:
        yield from _check_required_keys(options, "network_g")
        if is_train:
            loss = [] if train.perceptual_opt or train.losses else ["pixel_opt"]
            yield from prefix_errors("train", _check_required_keys(train, "optim_g", "scheduler", *loss))
    if train.losses and train.pixel_opt:
        yield "train:losses: it replaces pixel_opt; delete that, or add --force_yml train:pixel_opt=null"


def check_consistency(options: Options) -> Iterator[str]:
    if options.channels and options.scale != 1:
        yield f"scale: should be 1, as the network keeps an image's size, but is {options.scale}"
    for name, count in Counter(dataset.name for dataset in options.scored_sets).items():
        if count > 1:
            yield f"datasets: {count} are named '{name}', and their results would overwrite each other"
    for key, dataset in options.datasets.items():
        yield from prefix_errors(f"datasets:{key}", _check_dataset(dataset, key == "train", options))
    yield from _check_ignored_keys(options)
    if "train" in options.datasets:
        yield from _check_wandb(options.logger)
    if is_eaformer_model(options.model_type):
        for key in ("gradient_checkpointing", "compile"):
            if getattr(options.train, key) is True and not options.has_eaformer:
                yield f"train:{key}: works only with 'type: EAFormer' under network_g"
        yield from _check_best_metric(options)
        if options.val.local_window and not options.has_eaformer:
            yield "val:local_window: works only with 'type: EAFormer', which also takes Restormer's weights"
        elif (options.val.local_window or MIN_WINDOW_SIZE) < MIN_WINDOW_SIZE:
            yield f"val:local_window: should be at least {MIN_WINDOW_SIZE}, but is {options.val.local_window}"


def check_weights(options: Options, is_train: bool) -> Iterator[str]:
    weights = {key: path for key, path in options.path if key.startswith("pretrain_network") and path}
    if not is_train and not weights:
        yield "path:pretrain_network_g: missing; without weights a test would score a random network"
    if is_train and options.path.resume_state:
        weights = {"resume_state": options.path.resume_state}
    for key, path in weights.items():
        if (
            not (options.has_eaformer and is_model_name(str(path)))
            and not Path(str(path)).expanduser().is_file()
        ):
            yield f"path:{key}: there is no file {path}; name one with --force_yml path:{key}=FILE"


def check_roots(source: DatasetOptions) -> Iterator[str]:
    """A RestorationDataset has clean images, and either their stored partners or a degradation."""
    yield from _check_required_keys(source, "dataroot_gt")
    gt_roots, lq_roots = parse_data_roots(source.dataroot_gt), parse_data_roots(source.dataroot_lq)
    if source.degradation and lq_roots:
        yield "degradation: it replaces dataroot_lq, so give only one of them"
    elif not source.degradation and not lq_roots:
        yield "dataroot_lq: missing; give it, or a degradation such as {type: gaussian, sigma: 25}"
    elif lq_roots and len(lq_roots) != len(gt_roots):
        yield f"dataroot_lq: expected {len(gt_roots)} path(s), one per dataroot_gt, got {len(lq_roots)}"


def _check_dataset(dataset: DatasetOptions, is_training_set: bool, options: Options) -> Iterator[str]:
    for key, reason in IGNORED_LOADER_KEYS.items():
        if getattr(dataset, key) is not None:
            print_note(f"{dataset.name}: {key} is not needed, and has no effect: {reason}")
    if is_training_set:
        patch = ["gt_size"] if dataset.type in {DATASET, UPSTREAM_PAIRED_DATASET} else []
        yield from _check_required_keys(dataset, "batch_size_per_gpu", *patch)
    elif dataset.mix:
        yield "mix: only a training set takes it; score each source as a dataset of its own"
    if dataset.type == DATASET:
        yield from _check_restoration_dataset(dataset, options.scale)
    elif dataset.type in UPSTREAM_DATASETS:
        yield from _check_upstream_dataset(dataset)
    else:
        return
    channels, network = 1 if dataset.color in {"gray", "y"} else 3, options.channels
    if network and network != (channels, channels):
        yield (
            f"color: the images have {channels} channel(s), but network_g has "
            f"inp_channels: {network[0]} and out_channels: {network[1]}"
        )


def _check_restoration_dataset(dataset: DatasetOptions, scale: int) -> Iterator[str]:
    for index, source in enumerate(dataset.sources):
        errors, listed = list(check_roots(source)), isinstance(source.degradation, list)
        for position, step in enumerate(source.steps):
            errors += prefix_errors(f"degradation:{position}" if listed else "degradation", _check_step(step))
        yield from prefix_errors(f"mix:{index}", errors) if dataset.mix else errors
    if dataset.color not in {"rgb", "gray"}:
        yield f"color: {format_unknown_value(str(dataset.color), ['rgb', 'gray'])}"
    if scale != 1:
        yield f"type: {DATASET} pairs images of one size; use {UPSTREAM_PAIRED_DATASET} for scale {scale}"
    for key in ("mean", "std", "meta_info_file", "filename_tmpl"):
        if getattr(dataset, key) not in (None, "{}"):
            yield f"{key}: {DATASET} does not read this key; {UPSTREAM_PAIRED_DATASET} does"


def _check_step(step: Degradation) -> Iterator[str]:
    if step.type == GAUSSIAN:
        yield from _check_required_keys(step, "sigma")
    for key, value in step:
        accepting_types = [
            degradation_type for degradation_type in DEGRADATIONS if key in settings_of(degradation_type)
        ]
        if value is not None and accepting_types and step.type not in accepting_types:
            yield f"{key}: only 'type: {' or '.join(accepting_types)}' takes it"
        if key in {"length", "radius"} and value and step.strength:
            yield f"{key}: it replaces strength, so give only one of them"


def _check_upstream_dataset(dataset: DatasetOptions) -> Iterator[str]:
    keys = ["dataroot_lq", "dataroot_gt"] if dataset.type == UPSTREAM_PAIRED_DATASET else ["dataroot_lq"]
    yield from _check_required_keys(dataset, *keys)
    if dataset.backend not in ("disk", "lmdb", "memcached"):
        yield f"io_backend:type: {format_unknown_value(dataset.backend, ['disk', 'lmdb', 'memcached'])}"
    for key in keys:
        roots = parse_data_roots(getattr(dataset, key))
        if len(roots) > 1:
            yield f"{key}: {dataset.type} takes one path; {DATASET} takes several"
        elif roots and dataset.backend == (wrong := "disk" if is_lmdb(roots[0]) else "lmdb"):
            yield f"io_backend:type: should be {'lmdb' if wrong == 'disk' else 'disk'} for {roots[0]}"
    for key, other_key in (("mean", "std"), ("std", "mean")):
        values, channel_count = getattr(dataset, key), 1 if dataset.color == "y" else 3
        if values is None and getattr(dataset, other_key) is not None:
            yield f"{key}: missing; {other_key} needs it"
        elif values is not None and len(values) not in (1, channel_count):
            yield f"{key}: should have {channel_count} value(s), one per channel, but has {len(values)}"
    if not all(dataset.std or []):
        yield "std: should not contain 0"
    if dataset.color not in (None, "y", "rgb"):
        yield f"color: {dataset.type} supports only 'y', not {dataset.color!r}; {DATASET} has 'gray'"


def _check_ignored_keys(options: Options) -> Iterator[str]:
    """Report added keys that BasicSR's own classes would silently ignore."""
    sections = {"": options, "train:": options.train, "val:": options.val}
    for key_path, section in (
        sections | {f"datasets:{key}:": dataset for key, dataset in options.datasets.items()}
    ).items():
        for key in sorted(section.get_added_keys() & section.model_fields_set - READ_BY_LAUNCHER):
            registry_name, reader, builtin_name = "model", options.model_type, MODEL
            if isinstance(section, DatasetOptions) and key != "protocol":
                registry_name, reader, builtin_name = "dataset", section.type, DATASET
            if is_upstream(get_registry(registry_name)[reader]):
                yield f"{key_path}{key}: {reader} does not read this key; {builtin_name} does"


def _check_wandb(logger: Logger) -> Iterator[str]:
    if logger.wandb and logger.wandb.project is not None:
        if not find_spec("wandb"):
            yield "logger:wandb: needs a package that is not installed; run `eaformer-setup wandb`"
        if not logger.use_tb_logger:
            yield "logger:wandb: syncs TensorBoard's events, so it needs logger:use_tb_logger=true"


def _check_best_metric(options: Options) -> Iterator[str]:
    val = options.val
    if val.best_metric and options.scored_sets and "train" in options.datasets:
        metrics = list(val.metrics or {})
        if protocol := resolve_protocol(options.scored_sets[0].protocol, val.protocol, val.gt_mean):
            suffixes = ["", "_gt_mean"] if val.gt_mean else [""]
            metrics += [
                f"{protocol}_{name}{suffix}" for name in PROTOCOLS[protocol].metrics for suffix in suffixes
            ]
        if val.best_metric not in metrics:
            yield f"val:best_metric: {format_unknown_value(val.best_metric, metrics)}"


def _check_required_keys(section: Section, *keys: str) -> Iterator[str]:
    return (f"{key}: missing" for key in keys if not getattr(section, key))
