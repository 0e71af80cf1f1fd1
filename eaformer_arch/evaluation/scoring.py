"""Scores saved images: against clean files or a prepared LMDB, or without a reference."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from ..data.diagnostics import Diagnostics
from ..data.image_sets import ImageSet, count_training_images, pair_sets
from ..data.pairing import FilePair
from ..data.similarity import format_mismatch_warning, is_same_scene
from ..errors import InputError
from ..files.images import to_float, to_rgb, truncate_to_8_bits
from ..files.threads import map_in_threads
from .fidelity import ScoredPair, split_rows
from .protocols import NIQE, Protocol, compute_rounded_luma, find_protocol
from .report import ImageScore, Provenance, SetScores, compute_clean_digest
from .summaries import find_test_summary

Item = TypeVar("Item")
Log = Callable[[str], object]


def score_pairs(
    outputs: ImageSet, ground_truth: ImageSet, protocol_name: str, gt_mean: bool, skip_bad: bool, log: Log
) -> SetScores:
    """Score a directory or LMDB against another, or a file against a file. Messages go to `log`."""
    protocol = find_protocol(protocol_name).drop_unavailable_metrics(log)
    if outputs.root.is_file() != ground_truth.root.is_file():
        raise InputError(
            f"{outputs.root} and {ground_truth.root} should both be images, or both be directories or LMDBs"
        )
    pairing = pair_sets(outputs, ground_truth)

    def score_item(files: FilePair) -> ImageScore:
        pair = make_scored_pair(
            files, outputs.read(files.lq), ground_truth.read(files.gt), protocol
        ).map_images(to_float)
        if is_same_scene(pair.restored, pair.clean) is False:
            pairing.warnings.append(format_mismatch_warning(f"{files.lq} and {files.gt}"))
        metrics = protocol.score_pair(pair, gt_mean)
        return ImageScore(
            files.name, ground_truth.groups.get(files.gt, ""), metrics, compute_clean_digest(pair.clean)
        )

    images = _score_items(score_item, pairing.pairs, pairing, skip_bad, log)
    provenance = _build_provenance(outputs.root, pairing)
    training_image_count = max(provenance.training_images, count_training_images([ground_truth.root]))
    return SetScores(
        protocol_name,
        images,
        replace(provenance, clean=str(ground_truth.root), training_images=training_image_count),
    )


def score_without_reference(outputs: ImageSet, skip_bad: bool, log: Log) -> SetScores:
    """Score with NIQE, which needs no clean images."""
    from .niqe import compute_niqe, load_pristine_model  # SciPy is slow to import.

    def score_item(path: Path) -> ImageScore:
        pixels = outputs.read(path)
        luma = np.vstack(
            [
                np.rint(compute_rounded_luma(to_float(pixels[rows]))[..., 0] * 255)
                for rows in split_rows(pixels)
            ]
        )
        return ImageScore(outputs.names[path], outputs.groups.get(path, ""), {NIQE: compute_niqe(luma)})

    load_pristine_model()
    diagnostics = Diagnostics(messages=list(outputs.messages))
    images = _score_items(score_item, list(outputs.names), diagnostics, skip_bad, log)
    return SetScores(NIQE, images, replace(_build_provenance(outputs.root, diagnostics), clean=""))


def make_scored_pair(
    files: FilePair, restored: np.ndarray, clean: np.ndarray, protocol: Protocol
) -> ScoredPair:
    """Return the stored pixels with equal shapes. Grey becomes RGB, unless the clean image has colour."""
    pair = ScoredPair(restored, clean)
    if restored.shape[:2] != clean.shape[:2]:
        sizes = [f"{pixels.shape[1]}×{pixels.shape[0]}" for pixels in (restored, clean)]
        raise InputError(f"{files.lq} is {sizes[0]}, but {files.gt} is {sizes[1]}")
    if restored.shape[2] < clean.shape[2] and (clean != clean[..., :1]).any():
        raise InputError(f"{files.lq} is grey, but {files.gt} is in colour")
    pair = pair if restored.shape == clean.shape else pair.map_images(to_rgb)
    return pair.map_images(truncate_to_8_bits) if protocol.reads_high_byte else pair


def _score_items(
    score_item: Callable[[Item], ImageScore],
    items: Sequence[Item],
    diagnostics: Diagnostics,
    skip_bad: bool,
    log: Log,
) -> list[ImageScore]:
    """A mean over a subset is not comparable, so any error is raised unless `skip_bad` is set."""

    def try_score(item: Item) -> ImageScore | InputError:
        try:
            return score_item(item)
        except InputError as error:
            return error

    hint = "" if skip_bad else "No score is given. Fix these, or add --skip-bad to score the others."
    if not skip_bad:
        diagnostics.raise_if_errors(hint)
    results = list(
        tqdm(map_in_threads(try_score, items), total=len(items), unit="image", leave=False, disable=None)
    )
    diagnostics.errors += [str(result) for result in results if isinstance(result, InputError)]
    images = [result for result in results if isinstance(result, ImageScore)]
    if not (skip_bad and images):
        diagnostics.raise_if_errors(hint)
    for line in diagnostics.format_lines():
        log(line)
    return images


def _build_provenance(restored: Path, diagnostics: Diagnostics) -> Provenance:
    """Images that `basicsr test` saved inherit that run's weights and labels."""
    recorded = find_test_summary(restored) or Provenance()
    known = {field.name: getattr(recorded, field.name) for field in fields(Provenance)}
    return replace(Provenance(**known), restored=str(restored), metrics={}, skipped=diagnostics.errors)
