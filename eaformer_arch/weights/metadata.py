"""The metadata that weights keep through training, resuming and conversion. Every value is a string."""

import json
from collections.abc import Iterable
from pathlib import Path

from ..errors import WeightsError
from .normalization import NORMALIZATION_KEY

COARSE_PASS_KEY = "coarse_pass"
AUGMENTATIONS_KEY = "augmentations"
TRAINING_SETS_KEY = "training_sets"
TRAINING_DIGESTS_KEY = "training_digests"
# Their values are JSON lists of strings.
LIST_KEYS = (AUGMENTATIONS_KEY, TRAINING_SETS_KEY, TRAINING_DIGESTS_KEY)
# `parent` names the weights that fine-tuning started from. `origin` describes only one file.
INHERITED_KEYS = ("task", "terms", "parent", COARSE_PASS_KEY, *LIST_KEYS)
METADATA_KEYS = ("origin", NORMALIZATION_KEY, *INHERITED_KEYS)

AUGMENTATIONS = ("hflip", "vflip", "transpose")

Metadata = dict[str, str]


def encode_list(values: Iterable[str]) -> str:
    return json.dumps(sorted(set(values)))


def get_list(metadata: Metadata, key: str) -> list[str]:
    """Return the list under one of `LIST_KEYS`, or an empty list."""
    return json.loads(metadata.get(key, "[]"))


def get_augmentations(metadata: Metadata) -> tuple[str, ...]:
    """Return the recorded flips and rotations. Weights without a record are assumed to accept all."""
    recorded = get_list(metadata, AUGMENTATIONS_KEY) if AUGMENTATIONS_KEY in metadata else AUGMENTATIONS
    return tuple(name for name in AUGMENTATIONS if name in recorded)


def check_metadata(path: Path, metadata: Metadata) -> None:
    for key in LIST_KEYS:
        try:
            values: object = get_list(metadata, key)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
            raise WeightsError(f"{path}: the metadata key {key} should be a JSON list of strings")


def inherit_metadata(ancestor: Metadata, training: Metadata) -> Metadata:
    """Return the metadata of `ancestor`'s weights after the further training that `training` describes.

    Training sets accumulate. An augmentation stays only if every stage of training used it.
    """
    metadata = {key: ancestor[key] for key in INHERITED_KEYS if key in ancestor}
    for key in (TRAINING_SETS_KEY, TRAINING_DIGESTS_KEY):
        metadata[key] = encode_list(get_list(ancestor, key) + get_list(training, key))
    if AUGMENTATIONS_KEY in training:
        common = set(get_augmentations(ancestor)) & set(get_augmentations(training))
        metadata[AUGMENTATIONS_KEY] = encode_list(common)
    if NORMALIZATION_KEY in training:
        metadata[NORMALIZATION_KEY] = training[NORMALIZATION_KEY]
    return metadata


def format_metadata(metadata: Metadata) -> Metadata:
    """Return the metadata for display: lists are joined, and image digests are omitted."""
    return {
        key: ", ".join(get_list(metadata, key)) or "none" if key in LIST_KEYS else value
        for key, value in metadata.items()
        if key != TRAINING_DIGESTS_KEY
    }
