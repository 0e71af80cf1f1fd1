"""Finds a benchmark's splits under a source directory."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from eaformer_arch.data.diagnostics import Diagnostics
from eaformer_arch.data.pairing import drop_special_files, pair_by_frame_number, pair_by_key
from eaformer_arch.errors import InputError
from eaformer_arch.files.images import IMAGE_SUFFIXES, list_files

from .catalogue import DATASETS
from .layouts import Benchmark, Layout, compile_template
from .samples import SourceSample
from .sidd_blocks import read_blocks

Fields = dict[Path, dict[str, str]]

_SPLIT_DIRECTORY = re.compile(r"(train|val|test)(?:ing|id|idation|_c|\d*)", re.IGNORECASE)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


_DATASET_BY_ALIAS = {
    _normalize_name(alias): benchmark.name
    for benchmark in DATASETS.values()
    for alias in (benchmark.name, *benchmark.aliases)
}


def find_splits(
    dataset: Benchmark, source: Path, split_name: str | None, diagnostics: Diagnostics
) -> dict[str, list[SourceSample]]:
    """Return the samples of each split under `source`, or only of `split_name` if it is set."""
    if not source.is_dir():
        raise InputError(f"{source} is not a directory" + ("; unpack it first" if source.is_file() else ""))
    if split_name is not None and split_name not in dataset.splits:
        raise InputError(
            f"{dataset.name} has no {split_name} split to prepare, only {', '.join(dataset.splits)}"
        )
    requested = [split_name] if split_name else list(dataset.splits)
    # Do not resolve symlinks: the user's name for the directory identifies the dataset.
    tree = _SourceTree(dataset, Path(os.path.abspath(source)), diagnostics)  # noqa: PTH100
    samples_by_split = {
        split: tree.find_split(split, allow_generic=len(requested) == 1) for split in requested
    }
    if all(samples is None for samples in samples_by_split.values()):
        raise InputError(_format_not_found_error(dataset, source, requested, tree.skip_reasons))
    for split, samples in samples_by_split.items():
        count = dataset.splits[split].count
        if samples is None:
            diagnostics.messages.append(f"{source} contains no {split} split of {dataset.name}.")
        elif len(samples) != count:
            diagnostics.messages.append(
                f"Found {len(samples):,} {split} images where {dataset.name} has {count:,}."
            )
    if dataset.groups and (test := samples_by_split.get("test")):
        samples_by_split["test"] = tree.assign_groups(test)
    return {split: samples for split, samples in samples_by_split.items() if samples is not None}


class _SourceTree:
    """The files under one source directory, listed once."""

    def __init__(self, dataset: Benchmark, source: Path, diagnostics: Diagnostics) -> None:
        self.dataset, self.source, self.diagnostics = dataset, source, diagnostics
        self.files = drop_special_files(list_files(source, recursive=True), diagnostics.messages)
        self.images = [path for path in self.files if path.suffix.lower() in IMAGE_SUFFIXES]
        self.skip_reasons: dict[str, None] = {}

    def find_split(self, split: str, allow_generic: bool) -> list[SourceSample] | None:
        for layout in self.dataset.splits[split].layouts:
            if layout.generic and not allow_generic:
                continue
            degraded, clean = self._match_files(layout, layout.lq), self._match_files(layout, layout.gt)
            root = self._choose_root(clean if layout.lq is None else degraded, split, layout)
            if root is None:
                continue
            lq_files, gt_files = degraded.get(root, {}), clean.get(root, {})
            if not gt_files:
                self.skip_reasons[f"{root} has the degraded images, but no {layout.gt}"] = None
            elif layout.listing is None or self._filter_by_listing(layout.listing, lq_files, gt_files):
                return self._build_samples(layout, lq_files, gt_files)
        return None

    def assign_groups(self, samples: list[SourceSample]) -> list[SourceSample]:
        """Label the test images from `<group>_labels.npy`, if those files cover exactly these images."""
        names = [f"{group}_labels.npy" for group in self.dataset.groups]
        labels: list[tuple[int, str]] = []
        for group, name in zip(self.dataset.groups, names, strict=True):
            if path := self._find_file(name):
                try:
                    labels += [
                        (int(position), group) for position in np.load(path, allow_pickle=False).ravel()
                    ]
                except Exception as error:  # NumPy raises many exception types for a corrupt file.
                    raise InputError(f"{path} is not a NumPy array of positions ({error})") from error
        if sorted(position for position, _ in labels) != list(range(1, len(samples) + 1)):
            reason = f"do not cover these {len(samples)} test images" if labels else "were not found"
            self.diagnostics.messages.append(
                f"{' and '.join(names)} {reason}, so only a combined score is possible."
            )
            return samples
        return [replace(samples[position - 1], group=group) for position, group in sorted(labels)]

    def _match_files(self, layout: Layout, template: str | None) -> dict[Path, Fields]:
        """Return the files that match `template` and their fields, grouped by root directory."""
        roots: dict[Path, Fields] = defaultdict(dict)
        if template is not None:
            pattern = compile_template(template)
            blocks = layout.rule == "blocks"
            for path in [p for p in self.files if p.suffix.lower() == ".mat"] if blocks else self.images:
                if (match := pattern.fullmatch(path.as_posix())) and re.fullmatch(
                    layout.name_pattern, path.stem
                ):
                    fields = match.groupdict()
                    roots[Path(fields.pop("root"))][path] = fields
        return roots

    def _choose_root(self, candidates: dict[Path, Fields], split: str, layout: Layout) -> Path | None:
        """Select one root by directory names, since a download may hold several datasets with one layout."""
        named, unnamed = [], []
        for root, files in candidates.items():
            first = next(iter(files))
            directories = first.relative_to(min(root, self.source).parent).parts[-2::-1]
            owner = next(
                (
                    _DATASET_BY_ALIAS[_normalize_name(name)]
                    for name in directories
                    if _normalize_name(name) in _DATASET_BY_ALIAS
                ),
                None,
            )
            others = (
                _SPLIT_DIRECTORY.fullmatch(name)
                for name in directories
                if _normalize_name(name) not in _DATASET_BY_ALIAS
            )
            named_split = next((match[1].lower() for match in others if match), split)
            if owner not in (None, self.dataset.name):
                self.skip_reasons[f"{first.parent} is named as {owner}"] = None
            elif layout.generic and named_split != split:
                self.skip_reasons[f"{first.parent} is named as a {named_split} split"] = None
            elif owner:
                named.append(root)
            elif (
                not layout.generic or root == self.source or all(p.is_relative_to(root) for p in self.images)
            ):
                unnamed.append(root)
        roots = named or unnamed
        if len(roots) > 1:
            candidate_lines = "\n".join(f"  {root}" for root in roots)
            raise InputError(
                f"Several directories could hold {self.dataset.name}'s {split} split; name "
                f"one:\n{candidate_lines}"
            )
        return roots[0] if roots else None

    def _find_file(self, name: str) -> Path | None:
        nearby = [*self.files, self.source.parent / name]
        return next((path for path in nearby if path.name == name and path.is_file()), None)

    def _filter_by_listing(self, listing: str, lq_files: Fields, gt_files: Fields) -> bool:
        """Drop the files that `listing` does not name. False if it is missing or no file remains."""
        path = self._find_file(listing)
        if path is None:
            self.skip_reasons[f"{listing}, which lists the split's files, is missing"] = None
            return False
        lines = path.read_text(encoding="utf-8-sig", errors="replace")
        listed = {Path(entry).parts[-3:]: entry for entry in lines.split()}
        for role_files in (lq_files, gt_files):
            for file in [file for file in role_files if file.parts[-3:] not in listed]:
                del role_files[file]
        present = {file.parts[-3:] for file in (*lq_files, *gt_files)}
        missing = [entry for path_key, entry in listed.items() if path_key not in present]
        if present and missing:
            self.diagnostics.messages.append(
                f"{len(missing):,} files that {path} names are missing, such as {missing[0]}."
            )
        return bool(present)

    def _build_samples(self, layout: Layout, lq_files: Fields, gt_files: Fields) -> list[SourceSample]:
        def format_name(path: Path, fields: dict[str, str]) -> str:
            return (
                re.sub(r"<(\w+)>", lambda field: fields[field[1]], layout.name) if layout.name else path.stem
            )

        if layout.lq is None:
            return [SourceSample(format_name(path, fields), None, path) for path, fields in gt_files.items()]
        if layout.rule == "blocks":
            return read_blocks(next(iter(lq_files)), next(iter(gt_files)))
        if layout.rule.startswith("clean on"):
            half = int(layout.rule == "clean on the right")
            return [SourceSample(path.stem, path, path, clean_half=half) for path in lq_files]
        if layout.rule == "neighbours":
            pairs = pair_by_frame_number(list(lq_files), list(gt_files), self.diagnostics)
        else:
            pairs = _pair_by_fields(layout, lq_files, gt_files, self.diagnostics)
        return [
            SourceSample(format_name(lq_path, lq_files[lq_path]), lq_path, gt_path)
            for lq_path, gt_path in pairs
        ]


def _pair_by_fields(
    layout: Layout, lq_files: Fields, gt_files: Fields, diagnostics: Diagnostics
) -> list[tuple[Path, Path]]:
    shared = re.findall(r"<(\w+)>", layout.gt)
    clean = [(tuple(fields[field] for field in shared), path) for path, fields in gt_files.items()]
    known = {key for key, _ in clean}
    degraded = []
    for path, fields in lq_files.items():
        key = tuple(fields[field] for field in shared)
        degraded.append(
            (key if key in known else tuple(f.replace(layout.optional_text, "") for f in key), path)
        )
    has_several_versions = (layout.lq or "").count("<") > len(shared)
    return pair_by_key(
        degraded,
        clean,
        diagnostics,
        shared_clean=has_several_versions,
        allow_unpaired_clean=layout.allow_unpaired_clean,
    )


def _format_not_found_error(
    dataset: Benchmark, source: Path, splits: list[str], skip_reasons: dict[str, None]
) -> str:
    lines = [f"{dataset.name} was not found in {source}.", *(f"  {reason}" for reason in skip_reasons)]
    lines.append("Its images are looked for in:")
    for split in splits:
        for layout in dataset.splits[split].layouts:
            flag_hint = f"  (with --split {split})" if layout.generic and len(splits) > 1 else ""
            lines.append(f"  {split}: {layout}{flag_hint}")
    hint = "For images laid out otherwise, use `eaformer prepare pairs` or `eaformer prepare clean`."
    return "\n".join([*lines, f"It is published at {dataset.url}", hint])
