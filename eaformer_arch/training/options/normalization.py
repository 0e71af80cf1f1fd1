"""Makes a test normalize its images as the weights' training did."""

from collections.abc import Iterator
from dataclasses import asdict

from ...errors import WeightsError
from ...weights.files import is_model_name, locate_weights, read_tensors
from ...weights.metadata import TRAINING_DIGESTS_KEY
from ...weights.normalization import NORMALIZATION_KEY, parse_normalization
from .messages import print_note
from .registries import DATASET, UPSTREAM_DATASETS, UPSTREAM_PAIRED_DATASET
from .schema import Options


def match_normalization(options: Options) -> Iterator[str]:
    """Set each test set's `mean` and `std` to those that the weights record, if they have such a record."""
    source = options.path.pretrain_network_g
    expected = _read_normalization(source, options.path.param_key_g) if source else None
    if expected is None:
        return
    for key, dataset in options.datasets.items():
        if expected == {"mean": dataset.mean, "std": dataset.std}:
            continue
        if dataset.type == DATASET:
            yield f"datasets:{key}:type: {source} trained with mean and std; use {UPSTREAM_PAIRED_DATASET}"
        elif dataset.type in UPSTREAM_DATASETS:
            dataset.mean, dataset.std = expected["mean"], expected["std"]
            print_note(
                f"{dataset.name}: using mean={dataset.mean}, std={dataset.std}, as in {source}'s training"
            )


def _read_normalization(source: str, param_key: str | None) -> dict[str, list[float] | None] | None:
    """Returns None for weights from other programs or earlier releases, and for an invalid file."""
    try:
        path = locate_weights(source)
        metadata = read_tensors(path, param_key)[2] if path.is_file() else {}
        if NORMALIZATION_KEY in metadata:
            return asdict(parse_normalization(metadata[NORMALIZATION_KEY]))
    except (WeightsError, ValueError):
        return None
    is_recorded = TRAINING_DIGESTS_KEY in metadata or is_model_name(source)
    return {"mean": None, "std": None} if is_recorded else None
