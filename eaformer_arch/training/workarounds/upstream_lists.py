"""Replaces the functions with which BasicSR's datasets pair directories and read lists of images."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...data.documents import read_bytes
from ...data.image_sets import list_lmdb_images
from ...errors import InputError
from ...files.images import IMAGE_SUFFIXES, list_images

Pairs = list[dict[str, str]]

_SUFFIXES = "|".join(map(re.escape, IMAGE_SUFFIXES))
# A name may contain spaces, so it ends at the first image suffix that whitespace or the line's end follows.
_LISTED_NAME = re.compile(rf".+?(?:{_SUFFIXES})(?=[\s,]|$)", re.IGNORECASE)


def read_meta_info_file(list_path: str, directory: str) -> list[str]:
    """Return the listed file names, each of which exists under `directory`."""
    path = Path(list_path).expanduser()
    try:
        data = read_bytes(path)
        text = data.decode("utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeError:
        raise InputError(f"meta_info_file: {path} is neither UTF-8 nor UTF-16 text") from None
    except InputError as error:
        raise InputError(f"meta_info_file: {error}") from None
    lines = filter(None, map(str.strip, text.splitlines()))
    names = [match[0] if (match := _LISTED_NAME.match(line)) else line.split()[0] for line in lines]
    if not names:
        raise InputError(f"meta_info_file: {path} lists no images")
    if missing := [name for name in names if not Path(directory, name).is_file()]:
        raise InputError(
            f"meta_info_file: {len(missing):,} of the {len(names):,} images that {path} lists are not in "
            f"{directory}, such as {missing[0]!r:.120}"
        )
    return names


def pair_listed_images(
    directories: Sequence[str], roles: Sequence[str], list_path: str, template: str
) -> Pairs:
    names = read_meta_info_file(list_path, directories[1])
    return _pair_images(directories, roles, names, template)


def pair_directories(directories: Sequence[str], roles: Sequence[str], template: str) -> Pairs:
    degraded, clean = (list_images(Path(directory), recursive=False) for directory in directories)
    if len(degraded) != len(clean):
        raise InputError(
            f"{directories[0]} and {directories[1]} have a different number of images: "
            f"{len(degraded):,} and {len(clean):,}"
        )
    return _pair_images(directories, roles, [path.name for path in clean], template)


def pair_lmdbs(directories: Sequence[str], roles: Sequence[str]) -> Pairs:
    degraded, clean = (set(list_lmdb_keys(directory)) for directory in directories)
    if unpaired := degraded ^ clean:
        raise InputError(f"only one of {directories[0]} and {directories[1]} has the key {min(unpaired)!r}")
    return [{f"{role}_path": key for role in roles} for key in sorted(clean)]


def list_lmdb_keys(directory: str) -> list[str]:
    """A key with a dot gets a suffix, because models cut a path at its last dot to name the saved image."""
    return [f"{key}.png" if "." in key else key for key in list_lmdb_images(Path(directory))]


def _pair_images(directories: Sequence[str], roles: Sequence[str], names: list[str], template: str) -> Pairs:
    """Find each clean image's partner. Its suffix may differ, and it may be in the same subdirectory."""
    lq_directory, gt_directory = map(Path, directories)
    paths_by_stem = defaultdict(list)
    for directory in {lq_directory, *((lq_directory / name).parent for name in names)}:
        for path in list_images(directory, recursive=False) if directory.is_dir() else []:
            paths_by_stem[directory, path.stem].append(path)
    pairs = []
    for name in map(Path, names):
        stem = template.format(name.stem)
        candidates = paths_by_stem[(lq_directory / name).parent, stem] or paths_by_stem[lq_directory, stem]
        candidates = [path for path in candidates if path.suffix == name.suffix] or candidates
        if len(candidates) != 1:
            raise InputError(
                f"{gt_directory / name} has {len(candidates)} partners named {stem}.* in {lq_directory}; "
                "expected 1. Set filename_tmpl, or use RestorationDataset, which pairs differing names."
            )
        pairs.append({f"{roles[0]}_path": str(candidates[0]), f"{roles[1]}_path": str(gt_directory / name)})
    return pairs
