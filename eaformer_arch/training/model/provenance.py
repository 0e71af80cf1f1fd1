"""What a score is of: which weights, which pairs, and whether the weights were trained on them."""

import hashlib
import json
from pathlib import Path
from typing import Any

from torch import Tensor

from ...data.benchmarks import identify_benchmark
from ...data.digests import collect_digests, count_known_images
from ...data.image_sets import count_training_images, parse_data_roots
from ...data.index import read_index
from ...evaluation.report import Provenance, WeightsUsed
from ...weights.containers import compute_digest
from ...weights.metadata import (
    AUGMENTATIONS_KEY,
    TRAINING_DIGESTS_KEY,
    TRAINING_SETS_KEY,
    Metadata,
    encode_list,
    get_list,
)
from ...weights.normalization import describe_normalization
from ..state.run_directory import iter_recorded_training_sets


def describe_training(training: dict[str, Any]) -> Metadata:
    """Return the metadata that the options of a training set add to the weights."""
    roots = _list_clean_roots(training)
    metadata = describe_normalization(training) | {
        TRAINING_SETS_KEY: encode_list(_list_set_names(training, roots)),
        TRAINING_DIGESTS_KEY: encode_list(collect_digests(roots)),
    }
    if "use_hflip" in training or "use_rot" in training:  # A third-party class may have neither key.
        is_used = {
            "hflip": training.get("use_hflip"),
            "vflip": training.get("use_vflip") or training.get("use_rot"),
            "transpose": training.get("use_rot"),
        }
        metadata[AUGMENTATIONS_KEY] = encode_list(name for name in is_used if is_used[name])
    return metadata


def collect_provenance(
    dataset: Any, opt: dict[str, Any], weights: WeightsUsed | None, metadata: Metadata
) -> Provenance:
    """`metadata` is that of the scored weights. Weights without a record use their run's option files."""
    training_sets, trained_on = get_list(metadata, TRAINING_SETS_KEY), []
    if opt["is_train"]:
        trained_on = _list_clean_roots(opt["datasets"]["train"])
    elif weights:
        for directory, training in iter_recorded_training_sets(Path(weights.path)):
            roots = [directory / root for root in _list_clean_roots(training)]
            trained_on += roots
            training_sets += [] if TRAINING_SETS_KEY in metadata else _list_set_names(training, roots)
    clean, degraded = _list_roots(dataset.opt, "dataroot_gt"), _list_roots(dataset.opt, "dataroot_lq")
    provenance = Provenance(
        weights=weights,
        clean=", ".join(map(str, clean)),
        degraded=", ".join(map(str, degraded)),
        degradation=_describe_degradation(dataset.opt.get("degradation")),
        training_images=max(
            count_training_images(clean, [root for root in trained_on if root.is_dir()]),
            count_known_images(clean, set(get_list(metadata, TRAINING_DIGESTS_KEY))),
        ),
        training_sets=sorted(set(training_sets)),
        metrics=(opt.get("val") or {}).get("metrics") or {},
    )
    provenance.identify_benchmark(dataset.opt["name"], clean or degraded, len(dataset))
    return provenance


def compute_content_digest(dataset: Any, degradation: str) -> str:
    """Hash a validation set's pixels, whatever their names, order or storage.

    Synthesized inputs are represented by `degradation`, because their rounding may differ between machines.
    """
    keys = ("gt",) if degradation else ("lq", "gt")
    items = (dataset[index] for index in range(len(dataset)))
    digests = sorted(
        compute_digest({key: item[key] for key in keys if isinstance(item.get(key), Tensor)})
        for item in items
    )
    return hashlib.sha256(json.dumps([degradation, digests]).encode()).hexdigest()[:16]


def _list_set_names(training: dict[str, Any], roots: list[Path]) -> list[str]:
    """Each root's benchmark, or else the name it was prepared under, or else the dataset's `name`."""

    def get_name(root: Path) -> str:
        is_prepared = root.suffix == ".lmdb" and read_index(root)
        return identify_benchmark(root) or (root.absolute().parent.parent.name if is_prepared else "")

    return [name or str(training.get("name")) for name in list(map(get_name, roots)) or [""]]


def _list_clean_roots(training: dict[str, Any]) -> list[Path]:
    mix = training.get("mix")
    sources = [training | entry for entry in mix if isinstance(entry, dict)] if isinstance(mix, list) else []
    return [root for source in sources or [training] for root in _list_roots(source, "dataroot_gt")]


def _list_roots(dataset: dict[str, Any], key: str) -> list[Path]:
    """A third-party class may keep anything under these keys."""
    value = dataset.get(key)
    return parse_data_roots(
        [path for path in value if isinstance(path, str)] if isinstance(value, list) else str(value or "")
    )


def _describe_degradation(value: Any) -> str:
    """Such as `gaussian sigma=25`, or `blur length=5-9, jpeg`."""
    if isinstance(value, dict):
        settings = (
            f"{key}={_describe_degradation(item)}" for key, item in sorted(value.items()) if key != "type"
        )
        return " ".join([str(value.get("type", "")), *settings])
    if isinstance(value, list):
        tokens = list(map(_describe_degradation, value))
        return (
            ", ".join(tokens)
            if any(isinstance(item, dict) for item in value)
            else "-".join(dict.fromkeys(tokens))
        )
    return f"{value:g}" if isinstance(value, float) else "" if value is None else str(value)
