"""Per-image scores as means, a table, CSV and JSON."""

import csv
import hashlib
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ..data.benchmarks import format_coverage, identify_test_set, list_known_overlaps
from ..files.atomic import write_atomically
from ..files.images import from_float
from .protocols import GT_MEAN_LABEL, describe_protocol

FORMAT_VERSION = 1
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class ImageScore(NamedTuple):
    name: str
    group: str
    metrics: dict[str, float]
    clean_digest: str = ""


@dataclass
class WeightsUsed:
    path: str
    key: str | None = None  # The set of weights within the file, such as `params_ema`.
    sha256: str = ""

    def __str__(self) -> str:
        return self.path + (f" [{self.key}]" if self.key else "")


@dataclass(kw_only=True)
class Provenance:
    """The weights and data behind a score. Unknown fields are empty."""

    weights: WeightsUsed | None = None
    restored: str = ""
    degraded: str = ""
    clean: str = ""
    degradation: str = ""  # Set if the degraded images were synthesized.
    training_images: int = 0
    training_sets: list[str] = field(default_factory=list)  # Of the weights and of their ancestors.
    overlaps: list[str] = field(default_factory=list)  # Scenes that those are known to share with this set.
    benchmark: str = ""
    coverage: str = ""  # Such as "50 of 98", if the image count is not the benchmark's.
    labels: list[str] = field(default_factory=list)  # How the network was run, such as "self-ensemble".
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)  # The options of BasicSR's metrics.
    skipped: list[str] = field(default_factory=list)

    @property
    def has_training_overlap(self) -> bool:
        return bool(self.training_images or self.overlaps)

    def identify_benchmark(self, set_name: str, clean_roots: list[Path], image_count: int) -> None:
        """Set `benchmark`, `coverage` and `overlaps`. Call it after `training_sets` is set."""
        self.benchmark = identify_test_set(set_name, clean_roots)
        self.coverage = format_coverage(self.benchmark, image_count)
        self.overlaps = list_known_overlaps(self.training_sets, self.benchmark)

    def format_warnings(self) -> list[str]:
        """Return the warnings that accompany this score: labels, training overlap and missing images."""
        warnings = [f"With {', '.join(self.labels)}."] if self.labels else []
        if self.training_images:
            warnings.append(
                f"Scored on training images ({self.training_images:,}), so this is not a test result."
            )
        warnings += [f"Scored on training scenes: {overlap}." for overlap in self.overlaps]
        if self.coverage:
            warnings.append(f"Not the official {self.benchmark}: {self.coverage} images.")
        if self.skipped:
            warnings.append(f"Incomplete: missing or unusable images ({len(self.skipped):,}) were skipped.")
        return warnings


@dataclass(frozen=True)
class SetScores:
    """The scores of one set. Every image has the same metrics."""

    protocol: str | None
    images: Sequence[ImageScore]
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def metrics(self) -> list[str]:
        return list(self.images[0].metrics) if self.images else []

    def compute_means(self) -> dict[str, float]:
        return {
            name: compute_finite_mean([image.metrics[name] for image in self.images]) for name in self.metrics
        }

    def list_excluded_images(self) -> dict[str, list[str]]:
        """For each metric with a finite mean, list the images that are excluded from it."""
        names = {
            metric: [image.name for image in self.images if not math.isfinite(image.metrics[metric])]
            for metric in self.metrics
        }
        return {metric: images for metric, images in names.items() if 0 < len(images) < len(self.images)}

    def split_groups(self) -> dict[str, "SetScores"]:
        return {
            group: SetScores(self.protocol, [image for image in self.images if image.group == group])
            for group in sorted({image.group for image in self.images} - {""})
        }

    def to_summary(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "count": len(self.images),
            "mean": self.compute_means(),
            "groups": {
                name: {"count": len(g.images), "mean": g.compute_means()}
                for name, g in self.split_groups().items()
            },
            "left_out": self.list_excluded_images(),
            "fingerprint": self.compute_fingerprint(),
            **asdict(self.provenance),
        }

    def compute_fingerprint(self) -> str:
        """Equal for the same clean images, whatever their names, order or storage."""
        digests = "".join(sorted(image.clean_digest for image in self.images))
        return hashlib.sha256(digests.encode()).hexdigest()[:12] if digests else ""

    def format_json(self, set_name: str) -> str:
        images = [{"name": image.name, "group": image.group, **image.metrics} for image in self.images]
        return to_json({"set": set_name, **self.to_summary(), "images": images})

    def format_table(self, title: str, paper: Mapping[str, Mapping[str, float]] | None = None) -> str:
        """One row for the set and each group, each followed by `paper[title]` or `paper["title/group"]`."""
        rows = [["", "images", *self.metrics]]
        for name, scores in {
            title: self,
            **{f"{title}/{n}": g for n, g in self.split_groups().items()},
        }.items():
            means = scores.compute_means().items()
            rows.append(
                [name, str(len(scores.images)), *(f"{v:.{4 if 'psnr' in f else 5}f}" for f, v in means)]
            )
            if published := (paper or {}).get(name):
                rows.append(["  the paper's", "", *(str(published.get(f, "")) for f in self.metrics)])
        return escape_surrogates("\n".join([format_rows(rows), *self._format_notes()]))

    def _format_notes(self) -> list[str]:
        provenance = self.provenance
        notes = [f"Protocol {self.protocol}: {describe_protocol(self.protocol)}."] if self.protocol else []
        if provenance.weights:
            notes.append(f"Weights: {provenance.weights}")
        if provenance.clean:
            notes.append(
                f"Pairs: {provenance.restored or provenance.degraded or provenance.degradation} with "
                f"{provenance.clean}"
            )
        notes += provenance.format_warnings()
        if any(metric.endswith(GT_MEAN_LABEL) for metric in self.metrics):
            notes.append(f"*{GT_MEAN_LABEL}: brightness was matched to the ground truth, which leaks it.")
        for metric, names in self.list_excluded_images().items():
            notes.append(f"The mean {metric} excludes {len(names)} non-finite score(s), such as {names[0]}.")
        return notes

    def write_csv(self, path: Path, overwrite: bool = True) -> None:
        """Write one row per image.

        If the score has warnings, a last column, `remarks`, repeats them.
        """
        warnings = [" ".join(self.provenance.format_warnings())] if self.provenance.format_warnings() else []
        with (
            write_atomically(path, overwrite=overwrite) as temporary_path,
            temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(
                ["name", "group", *map(escape_csv_cell, self.metrics), *["remarks"] * len(warnings)]
            )
            for image in self.images:
                writer.writerow(
                    [
                        escape_csv_cell(image.name),
                        escape_csv_cell(image.group),
                        *image.metrics.values(),
                        *warnings,
                    ]
                )


def compute_clean_digest(clean: np.ndarray) -> str:
    """Hash a float H×W×C image. Only the first channel is used, so grey stored as RGB hashes equally."""
    return f"{zlib.crc32(np.ascontiguousarray(from_float(clean[..., 0], np.uint8)).data):08x}"


def escape_surrogates(text: str) -> str:
    """Escape surrogates, because file names need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def compute_finite_mean(scores: Sequence[float]) -> float:
    """Average the finite scores, so that one identical or tiny image does not make the mean non-finite."""
    return fmean([score for score in scores if math.isfinite(score)] or scores)


def format_rows(rows: Sequence[Sequence[str]]) -> str:
    """Align cells in columns: the first to the left, the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in rows
    )


def to_json(content: Mapping[str, Any]) -> str:
    """Strict JSON: an infinite score is the string "Infinity", an undefined one null."""
    loose = json.dumps({"version": FORMAT_VERSION, **content}, default=str)
    return json.dumps(
        json.loads(loose, parse_constant=lambda name: None if name == "NaN" else name), indent=2
    )


def escape_csv_cell(cell: str) -> str:
    """Prefix a quote, so that a spreadsheet does not evaluate a file name as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell
