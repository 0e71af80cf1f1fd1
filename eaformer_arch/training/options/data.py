"""Validates the options against the images on disk."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from basicsr.data.paired_image_dataset import PairedImageDataset

from ...data.diagnostics import Diagnostics
from ...data.image_sets import StoredSample, check_pairs, list_samples, parse_data_roots, read_file_sample
from ...errors import InputError
from ..loading.datasets import RestorationDataset
from ..workarounds.upstream_data import patch_image_readers
from .messages import print_note
from .overrides import Overrides
from .registries import DATASET, UPSTREAM_DATASETS, UPSTREAM_PAIRED_DATASET
from .schema import DatasetOptions, Options, StageOptions

ROOT_KEYS = ("dataroot_gt", "dataroot_lq")
# Gives the command that makes a missing dataset, if there is one.
PrepareCommand = Callable[[Path], str | None]


def check_datasets_exist(options: Options, overridden: Overrides, prepare: PrepareCommand) -> Iterator[str]:
    """Remove the missing datasets that are optional, and yield an error for each other one."""
    datasets = options.datasets
    forced = {key for key in datasets for root in ROOT_KEYS if overridden.contains_key("datasets", key, root)}
    missing = {
        key: text for key, dataset in datasets.items() if (text := _describe_missing(dataset, prepare))
    }
    optional_keys = missing.keys() - forced - {"train"}
    # The file's validation set belongs to the file's training set, not to one given in its place.
    if optional_keys == datasets.keys() or "train" in datasets.keys() - forced:
        optional_keys = set()
    for key, text in missing.items():
        if key in optional_keys:
            print_note(f"{datasets.pop(key).name} is excluded: {text}")
        elif "train" in datasets.keys() - missing:
            yield f"datasets:{key}: {text}. To train without it, add --force_yml datasets:{key}=null"
        else:
            yield f"datasets:{key}: {text}"


def _describe_missing(dataset: DatasetOptions, prepare: PrepareCommand) -> str | None:
    if dataset.type not in {DATASET, *UPSTREAM_DATASETS} or dataset.backend == "memcached":
        return None  # Another class or backend may mean something else by its roots.
    roots = (
        root
        for source in dataset.sources
        for key in ROOT_KEYS
        for root in parse_data_roots(getattr(source, key))
    )
    absent = [root for root in dict.fromkeys(roots) if not root.is_dir()]
    commands = dict.fromkeys(f"'{command}'" for root in absent if (command := prepare(root)))
    hint = f"; create it with {' and '.join(commands)}" if commands else ""
    return f"there is no directory {', '.join(map(str, absent))}{hint}" if absent else None


def check_images(options: Options) -> Iterator[str]:
    for key, dataset in options.datasets.items():
        built = dataset.model_dump() | {"phase": key.split("_")[0], "scale": options.scale}
        try:
            if dataset.type == DATASET:
                restoration_dataset = RestorationDataset(built)
                samples = restoration_dataset.samples
                for text in restoration_dataset.diagnostics.messages:
                    print_note(f"{dataset.name}: {text}")
            elif dataset.type == UPSTREAM_PAIRED_DATASET and dataset.backend != "memcached":
                samples = _list_upstream_samples(built)
            else:
                continue
        except InputError as error:
            yield f"datasets:{key}: {error}"
            continue
        if key == "train":
            yield from _check_sizes(samples, dataset, options.train.progressive)


def _list_upstream_samples(dataset: dict[str, Any]) -> list[StoredSample]:
    diagnostics = Diagnostics()
    gt, lq = (parse_data_roots(dataset[key]) for key in ROOT_KEYS)
    if dataset["io_backend"]["type"] == "lmdb":
        samples = list_samples(gt, lq, diagnostics)
    else:
        roots = {"dataroot_gt": str(gt[0]), "dataroot_lq": str(lq[0])}
        try:
            with patch_image_readers():
                pairs = PairedImageDataset(dataset | roots).paths
        except (AssertionError, OSError) as error:
            raise InputError(str(error)) from None
        samples = [
            s
            for p in pairs
            for s in read_file_sample("", Path(p["gt_path"]), Path(p["lq_path"]), diagnostics)
        ]
    check_pairs(samples, diagnostics, dataset["scale"], exact=dataset["phase"] == "train")
    diagnostics.raise_if_errors()
    if not samples:
        raise InputError(f"{gt[0]} contains no images")
    return samples


def _check_sizes(
    samples: list[StoredSample], dataset: DatasetOptions, stages: list[StageOptions]
) -> Iterator[str]:
    patch_size = max([dataset.gt_size or 0, *(stage.gt_size for stage in stages)])
    batch_size = max([dataset.batch_size_per_gpu or 0, *(stage.batch_size for stage in stages)])
    if small := [sample.gt for sample in samples if min(sample.gt.size) < patch_size]:
        text = f"{len(small)} of {len(samples)} images are smaller than the {patch_size} px patch"
        text += f", such as {small[0].format_with_size()}"
        if dataset.type == DATASET and len(small) < len(samples):
            print_note(f"{dataset.name}: {text}; they are extended by mirroring")
        else:
            max_patch_size = min(min(image.size) for image in small)
            yield f"datasets:train: {text}; all fit with --force_yml datasets:train:gt_size={max_patch_size}"
    if len(samples) < batch_size:
        print_note(
            f"{dataset.name}: a batch of {batch_size} repeats images, as there are only {len(samples)}"
        )
