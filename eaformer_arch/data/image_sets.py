"""Reads image sets: directories, LMDBs and single files."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..files.atomic import get_file_id
from ..files.images import decode_image, list_images, read_image, read_image_size
from ..files.threads import map_in_threads
from .diagnostics import Diagnostics
from .documents import read_text
from .index import INDEX_FILE, compute_source_digest, find_keys_in_training, read_index, read_source_digests
from .lmdb_cache import has_entry, is_lmdb, open_lmdb, read_entry
from .pairing import FilePair, Pairing, list_named_images, pair_by_name
from .similarity import is_same_scene
from .staging import recover_interrupted_commit

_META_INFO_LINE = re.compile(r"(?P<key>.+)\.\w+\s*\((?P<height>\d{1,9}), ?(?P<width>\d{1,9})(, ?\d+)?\)")
# Directory names that identify a role or a split, and not a dataset.
_GENERIC_DIRECTORY_NAMES = {"gt", "clean", "target", "sharp", "high", "normal", "norain", "test", "val"}
_PAIRS_TO_CONFIRM = 15


class StoredImage(NamedTuple):
    """A file, or with `key` an entry of an LMDB."""

    path: Path
    size: tuple[int, int]
    key: str | None = None

    def __str__(self) -> str:
        return str(self.path if self.key is None else self.path / f"{self.key}.png")

    def format_with_size(self) -> str:
        return f"{self} ({self.size[1]}×{self.size[0]})"

    def read(self) -> np.ndarray:
        if self.key is None:
            pixels = read_image(self.path).pixels
        else:
            pixels = decode_image(read_entry(self.path, self.key), str(self)).pixels
        if pixels.shape[:2] != self.size:
            raise InputError(f"{self.format_with_size()} now decodes as {pixels.shape[1]}×{pixels.shape[0]}")
        return pixels


class StoredSample(NamedTuple):
    name: str
    gt: StoredImage
    lq: StoredImage | None = None
    group: str = ""


class ImageSet:
    """The images under `root`, listed but not decoded. An LMDB entry has the path `<lmdb>/<key>.png`."""

    def __init__(self, root: Path, exclude: Path | None = None) -> None:
        recover_interrupted_commit(root)
        self.root = root
        self.messages: list[str] = []
        self.entries: dict[Path, StoredImage] = {}
        self.groups: dict[Path, str] = {}
        if root.is_file():
            self.names = {root: root.stem}
        elif is_lmdb(root):
            self.names, index = {}, read_index(root)
            for key, image in sorted(list_lmdb_images(root).items()):
                path, entry = root / f"{key}.png", index.get(key, {})
                self.entries[path] = image
                self.names[path], self.groups[path] = entry.get("name", key), entry.get("group", "")
        else:
            self.names = list_named_images(root, self.messages, exclude)

    def get_image(self, path: Path) -> StoredImage:
        return self.entries.get(path) or StoredImage(path, read_image_size(path))

    def read(self, path: Path) -> np.ndarray:
        return self.entries[path].read() if self.entries else read_image(path).pixels

    def list_files(self) -> list[Path]:
        """Every file that the set is read from."""
        return [*self.root.iterdir(), self.root.parent / INDEX_FILE] if self.entries else list(self.names)

    def infer_title(self) -> str:
        """`Rain100L` for `Rain100L/test/gt.lmdb` and for `Rain100L/target`."""
        path = self.root.resolve()
        if self.entries and read_index(self.root):
            return path.parent.parent.name + ("" if path.parent.name == "test" else f"-{path.parent.name}")
        names = [
            path.stem if path.suffix == ".lmdb" else path.name,
            *(parent.name for parent in path.parents),
        ]
        return next(name for name in names if name.lower() not in _GENERIC_DIRECTORY_NAMES) or path.name


def pair_sets(degraded: ImageSet, clean: ImageSet, confirm: bool = True) -> Pairing:
    """Pair two single files directly, LMDBs with equal keys by key, and anything else by name.

    If the names differ, pairing uses a heuristic. With `confirm`, it is verified against the image content.
    """
    if degraded.root.is_file() and clean.root.is_file():
        return Pairing(pairs=[FilePair(degraded.root.stem, degraded.root, clean.root)])
    if clean.entries and [path.name for path in degraded.entries] == [path.name for path in clean.entries]:
        return Pairing(pairs=list(map(FilePair, clean.names.values(), degraded.entries, clean.entries)))
    pairing = pair_by_name(degraded.names, clean.names)
    pairing.messages += degraded.messages + clean.messages
    if pairing.is_heuristic and confirm:
        _verify_heuristic_pairing(pairing.pairs, degraded, clean)
    return pairing


def _verify_heuristic_pairing(pairs: list[FilePair], degraded: ImageSet, clean: ImageSet) -> None:
    """Raise InputError unless most of an evenly spaced sample of `pairs` show the same scene."""
    count = min(_PAIRS_TO_CONFIRM, len(pairs))
    votes: dict[bool | None, list[FilePair]] = {True: [], False: [], None: []}
    for pair in (pairs[index * len(pairs) // count] for index in range(count)):
        with suppress(InputError):  # An unreadable file is reported when it is processed.
            votes[is_same_scene(degraded.read(pair.lq), clean.read(pair.gt))].append(pair)
        if 2 * len(votes[True]) > count:
            return
    if (mismatches := votes[False]) and len(mismatches) >= len(votes[True]):
        raise InputError(
            f"{degraded.root} and {clean.root} share no name, and files with similar names do not look like "
            "the "
            f"same scene: {mismatches[0].lq} and {mismatches[0].gt} ({len(mismatches)} of {count} pairs "
            "tried). "
            "If they belong together, give the two files of each pair the same name."
        )


def count_training_images(roots: Sequence[Path], training_roots: Sequence[Path] = ()) -> int:
    """Count the clean images under `roots` that are also training images.

    A prepared set is compared by content with `training_roots`, by default with its dataset's `train` split.
    A directory is compared by content with a prepared training set, and byte for byte with a training
    directory.
    """
    count = 0
    for root in filter(Path.is_dir, roots):
        if is_lmdb(root):
            keys: set[str] = set()
            default_roots = [root.resolve().parent.parent / "train" / "gt.lmdb"] if read_index(root) else []
            for training in filter(is_lmdb, training_roots or default_roots):
                same = get_file_id(root) == get_file_id(training)
                keys |= set(list_lmdb_images(root)) if same else find_keys_in_training(root, training)
            count += len(keys)
        elif directories := [directory for directory in training_roots if directory.is_dir()]:
            count += len(_find_identical_files(root, directories) | _find_prepared_sources(root, directories))
    return count


def _find_prepared_sources(directory: Path, training_roots: list[Path]) -> set[Path]:
    """Return the images in `directory` that an LMDB in `training_roots` was prepared from."""
    sources = {
        source
        for training_path in filter(is_lmdb, training_roots)
        for source in read_source_digests(training_path)
    }

    def is_source(path: Path) -> bool:
        with suppress(InputError):  # An unreadable file is reported when it is processed.
            return compute_source_digest(read_image(path).pixels) in sources
        return False

    paths = list_images(directory, recursive=True) if sources else []
    return set(compress(paths, map_in_threads(is_source, paths)))


def _find_identical_files(directory: Path, training_roots: list[Path]) -> set[Path]:
    """Return the images in `directory` that have a byte-identical copy under `training_roots`."""

    def list_sizes(roots: list[Path]) -> list[tuple[int, Path]]:
        paths = (path for root in roots for path in list_images(root, recursive=True))
        return [(path.stat().st_size, path) for path in paths if path.is_file()]

    def read_prefix(path: Path) -> bytes:
        with path.open("rb") as file:
            return file.read(4096)

    sized_paths, candidates = list_sizes([directory]), defaultdict(list)
    sizes = {size for size, _ in sized_paths}
    for size, path in list_sizes(training_roots):
        if size in sizes:  # Uncompressed files often have equal sizes, but rarely equal leading bytes.
            candidates[size, hash(read_prefix(path))].append(path)
    return {
        path
        for size, path in sized_paths
        if any(
            filecmp.cmp(path, training_path, shallow=False)
            for training_path in candidates[size, hash(read_prefix(path))]
        )
    }


def parse_data_roots(value: str | list[str] | None) -> list[Path]:
    """Parse a `dataroot_*` option (a list, or one path per line), and finish any interrupted replacement."""
    lines = value.splitlines() if isinstance(value, str) else value or []
    roots = [Path(line.strip()).expanduser() for line in lines if line.strip()]
    for root in roots:
        recover_interrupted_commit(root)
    return roots


def list_samples(gt_roots: list[Path], lq_roots: list[Path], diagnostics: Diagnostics) -> list[StoredSample]:
    """List the clean images, paired with those in `lq_roots`. Unusable files are added to `diagnostics`."""
    samples = []
    for position, (gt, lq) in enumerate(zip_longest(gt_roots, lq_roots), 1):
        if lq and is_lmdb(lq) != is_lmdb(gt):
            raise InputError(f"{lq} and {gt} should both be LMDBs or both be directories")
        root_samples = _disambiguate_names(_list_root_samples(gt, lq, diagnostics))
        prefix = f"{position}/" if len(gt_roots) > 1 else ""
        samples += [sample._replace(name=prefix + sample.name) for sample in root_samples]
    return samples


def read_file_sample(name: str, gt: Path, lq: Path | None, diagnostics: Diagnostics) -> list[StoredSample]:
    """Return the sample in a list, or an empty list if a header cannot be read."""
    try:
        return [
            StoredSample(
                name,
                StoredImage(gt, read_image_size(gt)),
                StoredImage(lq, read_image_size(lq)) if lq else None,
            )
        ]
    except InputError as error:
        diagnostics.errors.append(str(error))
        return []


def check_pairs(
    samples: list[StoredSample], diagnostics: Diagnostics, scale: int = 1, exact: bool = True
) -> None:
    """Check that gt is `scale` times the size of lq.

    Without `exact`, a remainder below `scale` is allowed.
    """
    for sample in samples:
        if sample.lq:
            remainders = [gt - lq * scale for gt, lq in zip(sample.gt.size, sample.lq.size, strict=True)]
            if not all(0 <= pixels < (1 if exact else scale) for pixels in remainders):
                at_scale = f" at scale {scale}" if scale > 1 else ""
                diagnostics.errors.append(
                    f"{sample.lq.format_with_size()} and {sample.gt.format_with_size()} differ in "
                    f"size{at_scale}"
                )


def _disambiguate_names(samples: list[StoredSample]) -> list[StoredSample]:
    """Keep the suffix in names such as `a.jpg` and `a.png`, whose outputs would overwrite each other."""
    name_counts = Counter(sample.name for sample in samples)
    return [s._replace(name=s.name + s.gt.path.suffix) if name_counts[s.name] > 1 else s for s in samples]


def _list_root_samples(gt: Path, lq: Path | None, diagnostics: Diagnostics) -> list[StoredSample]:
    clean, degraded = ImageSet(gt, exclude=lq), ImageSet(lq, exclude=gt) if lq else None
    listed: Sequence[tuple[str, Path | None, Path]] = [
        (name, None, path) for path, name in clean.names.items()
    ]
    if degraded:
        pairing = pair_sets(degraded, clean)
        diagnostics.merge(pairing)
        listed = pairing.pairs
    else:
        diagnostics.messages += clean.messages
    samples = []
    for name, lq_path, gt_path in listed:
        try:
            partner = degraded.get_image(lq_path) if degraded and lq_path else None
            samples.append(
                StoredSample(name, clean.get_image(gt_path), partner, clean.groups.get(gt_path, ""))
            )
        except InputError as error:
            diagnostics.errors.append(str(error))
    return samples


def list_lmdb_images(root: Path) -> dict[str, StoredImage]:
    entry_count = open_lmdb(root).stat()["entries"]
    listing = root / "meta_info.txt"
    lines = [line for line in read_text(listing).splitlines() if line.strip()]
    images = {}
    for line in lines:
        if not (entry := _META_INFO_LINE.match(line)):
            raise InputError(f"{listing}: expected 'name.png (height,width,channels) 1', not {line[:80]!r}")
        key = entry["key"]
        if "." in key and not has_entry(
            root, key
        ):  # BasicSR's tool keeps dots; some scripts cut at the first.
            key = key.partition(".")[0] or key
        images[key] = StoredImage(root, (int(entry["height"]), int(entry["width"])), key)
    if len(images) < len(lines):
        raise InputError(f"{listing}: several lines have the same key; prepare the LMDB again")
    if not lines or entry_count < len(lines):
        raise InputError(f"{root} lists {len(lines)} images and stores {entry_count}; prepare it again")
    return images
