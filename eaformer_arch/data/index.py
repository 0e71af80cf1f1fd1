"""The `index.json` beside a split's LMDBs, which records each image's name, group and source image."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..files.atomic import write_atomically
from .documents import read_json

INDEX_FILE = "index.json"
VERSION = 1

Index = dict[str, dict[str, str]]


def write_index(split_directory: Path, images: Index, from_training: bool, benchmark: str = "") -> None:
    document = {"version": VERSION, "benchmark": benchmark, "from_training": from_training, "images": images}
    with write_atomically(split_directory / INDEX_FILE) as temporary_path:
        temporary_path.write_text(json.dumps(document, indent=1), encoding="utf-8")


def read_index(lmdb_path: str | Path) -> Index:
    """Map each key to its `name`, and maybe its `group` and `source`. Empty for an LMDB made elsewhere.

    `source` is a digest of the full clean image, so its patches, crops and copies share it.
    """
    return _read_index_file(Path(lmdb_path).parent).get("images", {})


def read_benchmark_name(root: Path) -> str:
    """Return the benchmark that an LMDB was prepared from, or an empty string."""
    return str(_read_index_file(root.parent).get("benchmark", "")) if root.suffix == ".lmdb" else ""


def compute_source_digest(clean: np.ndarray) -> str:
    return hashlib.sha1(np.ascontiguousarray(clean).data).hexdigest()[:16]


def read_source_digests(lmdb_path: Path) -> set[str]:
    """Return the digests of the source images that an LMDB was prepared from."""
    return {entry["source"] for entry in read_index(lmdb_path).values() if "source" in entry}


def is_from_training(split_directory: Path) -> bool:
    """Whether this split was derived from the training images, and is therefore rebuilt with them."""
    return bool(_read_index_file(split_directory).get("from_training"))


def find_keys_in_training(lmdb_path: Path, training_lmdb: Path) -> set[str]:
    """Return the keys whose source image is also in `training_lmdb`."""
    images = read_index(lmdb_path)
    if any("source" in entry for entry in images.values()):
        sources = read_source_digests(training_lmdb)
        return {key for key, entry in images.items() if entry.get("source") in sources}
    # An index without digests is compared by name. Such a split was held out entirely or not at all.
    is_same_dataset = lmdb_path.resolve().parent.parent == training_lmdb.resolve().parent.parent
    if is_same_dataset and is_from_training(lmdb_path.parent):
        training = read_index(training_lmdb).values()
        names = {name for entry in training for name in (entry["name"], re.sub(r"-\d+$", "", entry["name"]))}
        if all(entry["name"] in names for entry in images.values()):
            return set(images)
    return set()


def _read_index_file(split_directory: Path) -> dict[str, Any]:
    path = split_directory / INDEX_FILE
    document = read_json(path) if path.is_file() else None
    if not isinstance(document, dict) or not isinstance(document.get("images"), dict):
        return {}  # The file is missing, or was written by another tool.
    if (version := document.get("version")) != VERSION:
        raise InputError(f"{path} has version {version!s:.40}; this release reads version {VERSION}")
    for key, entry in document["images"].items():
        if not (isinstance(entry, dict) and entry.get("name") and set(map(type, entry.values())) == {str}):
            raise InputError(
                f"{path}: the entry {key!r:.80} should have a name and only string values; prepare it again"
            )
    return document
