"""Builds LMDBs from source samples, for every benchmark and for custom data."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from eaformer_arch.data.diagnostics import Diagnostics
from eaformer_arch.data.index import Index, is_from_training
from eaformer_arch.data.staging import commit_splits, is_prepared, open_staging_directory
from eaformer_arch.errors import InputError
from eaformer_arch.files.threads import map_in_threads

from .layouts import Benchmark
from .lmdb_writer import SplitWriter
from .records import Preprocessing, Records, make_records
from .samples import SourceSample

VALIDATION_CROP_SIZE = 256
MAX_HELD_OUT_COUNT = 16
MIN_IMAGES_TO_HOLD_OUT_TWO = 20
MIN_TOLERATED_MISMATCH_COUNT = 2


@dataclass(frozen=True)
class PrepareOptions:
    """The options that every `eaformer prepare` command takes."""

    out: Path = Path("datasets")
    split: str | None = None
    val: int | None = None
    overwrite: bool = False
    skip_bad: bool = False
    workers: int | None = None


@dataclass(frozen=True)
class _SplitPlan:
    split: str
    samples: list[SourceSample]
    preprocessing: Preprocessing
    from_training: bool = False
    held_out: bool = False


def build_dataset(
    name: str,
    splits: dict[str, list[SourceSample]],
    preprocessing: Preprocessing,
    options: PrepareOptions,
    diagnostics: Diagnostics,
    benchmark: Benchmark | None = None,
) -> list[str]:
    """Write `<out>/<name>/<split>` for every split, or for none. Returns the lines to print."""
    if not name or name.startswith(".") or set(name) & set("/\\"):
        raise InputError(f"--name {name!r} must be a directory name without slashes; --out sets its parent")
    destination = options.out / name
    with open_staging_directory(destination) as staging_directory:
        plans = _plan_splits(splits, preprocessing, destination, options, diagnostics, benchmark)
        existing = [str(destination / plan.split) for plan in plans if is_prepared(destination / plan.split)]
        if existing and not options.overwrite:
            raise InputError(f"already prepared: {', '.join(existing)}. Add --overwrite to replace, "
                             "or --split to prepare another split alone.")  # fmt: skip
        counts: dict[str, int] = {}
        held_out_digests: set[str] = set()
        for plan in sorted(plans, key=lambda plan: not plan.held_out):
            index = _write_split(
                plan,
                staging_directory,
                name,
                options,
                diagnostics,
                benchmark,
                held_out_digests if plan.split == "train" else set(),
            )
            counts[plan.split] = len(index)
            if plan.held_out:
                held_out_digests = {entry["source"] for entry in index.values()}
        for entries in (diagnostics.errors, diagnostics.messages):
            entries[:] = dict.fromkeys(entries)  # An image in two splits is reported twice.
        if benchmark:
            _drop_isolated_mismatches(diagnostics, sum(map(len, splits.values())))
        if not options.skip_bad:
            diagnostics.raise_if_errors(
                "Nothing was written. Fix these files, or add --skip-bad to exclude them."
            )
        if empty := [plan.split for plan in plans if not counts[plan.split]]:
            hint = " --val 0 holds none out." if held_out_digests else ""
            error_message = f"Nothing was written: no {empty[0]} image is left.{hint}"
            diagnostics.raise_if_errors(error_message)
            raise InputError(error_message)
        commit_splits(staging_directory, destination)
    return diagnostics.format_lines() + [
        f"{destination / p.split}: {counts[p.split]:,} stored" for p in plans
    ]


def _drop_isolated_mismatches(diagnostics: Diagnostics, pair_count: int) -> None:
    """Official sets have a few misaligned or noise-dominated pairs. A wrongly paired copy has many."""
    if len(set(diagnostics.warnings)) <= max(MIN_TOLERATED_MISMATCH_COUNT, pair_count // 100):
        diagnostics.warnings.clear()


def _plan_splits(
    splits: dict[str, list[SourceSample]],
    preprocessing: Preprocessing,
    destination: Path,
    options: PrepareOptions,
    diagnostics: Diagnostics,
    benchmark: Benchmark | None,
) -> list[_SplitPlan]:
    """Use patches for training and centre crops for validation. A user's own `val` split is not cropped."""
    uncropped = replace(preprocessing, patches=None)
    crops = (
        uncropped
        if benchmark and not benchmark.crop_val
        else replace(uncropped, center_crop_size=VALIDATION_CROP_SIZE)
    )
    preprocessing_by_split = {
        "train": preprocessing,
        "val": crops if benchmark else uncropped,
        "test": uncropped,
    }
    plans = {
        split: _SplitPlan(split, samples, preprocessing_by_split[split]) for split, samples in splits.items()
    }
    if splits.get("train") and "val" not in splits:
        if is_prepared(destination / "val") and not is_from_training(destination / "val"):
            diagnostics.messages.append(f"{destination / 'val'} was prepared separately and is kept.")
        else:
            training, validation = _hold_out_validation(
                splits["train"], options, diagnostics, benchmark.scene_pattern if benchmark else None
            )
            plans["train"] = _SplitPlan("train", training, preprocessing)
            held_out = len(training) < len(splits["train"])
            plans["val"] = _SplitPlan("val", validation, crops, from_training=True, held_out=held_out)
    return list(plans.values())


def _hold_out_validation(
    samples: list[SourceSample], options: PrepareOptions, diagnostics: Diagnostics, scene_pattern: str | None
) -> tuple[list[SourceSample], list[SourceSample]]:
    """Move evenly spaced clean images to validation, and drop every pair of their scenes from training."""
    images = list({str(sample.gt): sample for sample in samples}.values())
    count = options.val
    if count is None:
        count = min(MAX_HELD_OUT_COUNT, max(2, len(images) // 50))
        count = count if len(images) >= MIN_IMAGES_TO_HOLD_OUT_TWO else min(1, len(images) - 1)
    if count >= len(images):
        raise InputError(f"--val {count} would leave none of the {len(images)} images to train on")
    held_out = _choose_scenes(images, count, scene_pattern) if scene_pattern and count else None
    validation = _select_evenly(held_out or images, count or MAX_HELD_OUT_COUNT, options.skip_bad)
    if count == 0 or held_out == []:
        reason = (
            "No image is held out"
            if options.val == 0
            else f"One {'scene' if count else 'image'} cannot be split"
        )
        diagnostics.messages.append(
            f"{reason}: validation uses crops of the training images, and its scores are labelled "
            "accordingly."
        )
        return samples, validation
    diagnostics.messages.append(
        f"Held {len(held_out or validation):,} of the {len(images):,} training images out for validation"
        + (f", as whole scenes. It uses {len(validation)} of them." if held_out else ".")
    )
    held_out_paths = {sample.gt for sample in held_out or validation if isinstance(sample.gt, Path)}
    return [sample for sample in samples if sample.gt not in held_out_paths], validation


def _choose_scenes(images: list[SourceSample], count: int, scene_pattern: str) -> list[SourceSample]:
    """Return the images of the smallest scenes that total `count`. The largest always stays in training."""
    scenes = defaultdict(list)
    for image in images:
        match = re.search(scene_pattern, image.name)
        scenes[match.groups() if match else image.name].append(image)
    chosen: list[SourceSample] = []
    for scene in sorted(scenes.values(), key=len)[:-1]:
        if len(chosen) < count:
            chosen += scene
    return chosen


def _select_evenly(images: list[SourceSample], count: int, skip_bad: bool) -> list[SourceSample]:
    count = min(count, len(images))
    selected: list[SourceSample] = []
    for index in range(count):
        start = (2 * index + 1) * len(images) // (2 * count)
        candidates = (images[(start + step) % len(images)] for step in range(len(images)))
        usable = (s for s in candidates if s not in selected and not (skip_bad and _is_invalid_sample(s)))
        selected += islice(usable, 1)
    return selected


def _is_invalid_sample(sample: SourceSample) -> bool:
    return bool(make_records(sample, Preprocessing(), check_only=True).errors)


def _write_split(
    plan: _SplitPlan,
    staging_directory: Path,
    name: str,
    options: PrepareOptions,
    diagnostics: Diagnostics,
    benchmark: Benchmark | None,
    held_out_digests: set[str],
) -> Index:
    """Write one split, excluding any image whose source digest is in `held_out_digests`."""

    def process_sample(sample: SourceSample) -> tuple[SourceSample, Records]:
        # After the first error the build will fail, so only validate the remaining samples.
        will_fail = bool(diagnostics.errors) and not options.skip_bad
        return sample, make_records(sample, plan.preprocessing, check_only=will_fail)

    test_size = benchmark.size if benchmark else None
    unexpected_sizes, duplicate_count = [], 0
    results = map_in_threads(process_sample, plan.samples, options.workers)
    with SplitWriter(staging_directory / plan.split) as writer:
        for sample, records in tqdm(
            results, f"{name} {plan.split}", len(plan.samples), unit="image", disable=None
        ):
            diagnostics.merge(records)
            if records.source in held_out_digests:
                duplicate_count += 1
                continue
            for suffix, images in records.images.items():
                writer.add_sample(sample.name + suffix, sample.group, records.source, images)
            if records.size and (max(records.size), min(records.size)) != test_size:
                unexpected_sizes.append(records.size)
        writer.finish_split(plan.from_training, benchmark.name if benchmark else "")
    if duplicate_count:
        diagnostics.messages.append(
            f"Also held out {duplicate_count:,} that have the same clean image as a validation pair."
        )
    if test_size and unexpected_sizes and plan.split == "test":
        diagnostics.messages.append(
            f"{len(unexpected_sizes):,} test images differ from {name}'s {test_size[0]}×{test_size[1]} (one "
            "is "
            f"{unexpected_sizes[0][1]}×{unexpected_sizes[0][0]}), so scores are not comparable with the "
            "paper's."
        )
    return writer.index
