"""Pairs degraded files with clean files by name, never by their order in a directory."""

import errno
import re
import stat
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..files.images import list_images
from .diagnostics import Diagnostics

KeyedPaths = Iterable[tuple[Hashable, Path]]


class FilePair(NamedTuple):
    name: str
    lq: Path
    gt: Path


@dataclass
class Pairing(Diagnostics):
    pairs: list[FilePair] = field(default_factory=list)
    is_heuristic: bool = False


def pair_by_name(degraded: dict[Path, str], clean: dict[Path, str]) -> Pairing:
    """Pair files by the names that the two mappings give them. No file is opened.

    If no name occurs in both, role words are ignored (`a_blur1` pairs with `a_sharp1`) and a message is
    added. Unpaired and ambiguous files become errors; call `raise_if_errors()` to reject them.
    """
    pairing = Pairing()
    matches = pair_by_key(_make_name_keys(degraded), _make_name_keys(clean), pairing)
    if not set(degraded.values()) & set(clean.values()):
        pairing = Pairing(is_heuristic=True)
        if suffix := _find_added_suffix(list(degraded.values()), set(clean.values())):
            matches = pair_by_key(
                [(n.removesuffix(suffix), p) for p, n in degraded.items()], _make_name_keys(clean), pairing
            )
        else:
            matches = pair_by_key(
                _make_token_keys(degraded, clean), _make_token_keys(clean, degraded), pairing
            )
        if matches:
            example = " with ".join(path.name for path in matches[0])
            pairing.messages.append(
                f"The names differ, so files were paired by their common words and numbers: {example}."
            )
    pairing.pairs = [FilePair(degraded[lq_path], lq_path, gt_path) for lq_path, gt_path in matches]
    return pairing


def drop_special_files(paths: Iterable[Path], messages: list[str]) -> list[Path]:
    """Drop pipes, devices and symlink loops. A broken symlink is kept, so that it is reported."""
    kept = []
    for path in paths:
        try:
            reason = "" if stat.S_ISREG(path.stat().st_mode) else "not a regular file"
        except OSError as error:
            reason = "a symlink loop" if error.errno == errno.ELOOP else ""
        if reason:
            messages.append(f"Skipped {path}: {reason}.")
        else:
            kept.append(path)
    return kept


def list_named_images(directory: Path, messages: list[str], exclude: Path | None = None) -> dict[Path, str]:
    """Map every image under `directory` to its name, skipping the subdirectory `exclude`."""
    if not directory.is_dir():
        raise InputError(
            f"{directory} is not a directory" + ("" if directory.exists() else ": there is no such path")
        )
    paths = drop_special_files(list_images(directory, recursive=True), messages)
    if exclude is not None and exclude.is_dir() and directory.resolve() in exclude.resolve().parents:
        inner = directory / exclude.resolve().relative_to(directory.resolve())
        paths = [path for path in paths if not path.is_relative_to(inner)]
    if not paths:
        raise InputError(f"{directory} contains no images")
    # macOS stores accents decomposed, so equal names can differ in their code points.
    return {
        path: unicodedata.normalize("NFC", path.relative_to(directory).with_suffix("").as_posix())
        for path in paths
    }


def pair_by_key(
    degraded: KeyedPaths,
    clean: KeyedPaths,
    diagnostics: Diagnostics,
    shared_clean: bool = False,
    allow_unpaired_clean: bool = False,
) -> list[tuple[Path, Path]]:
    """Pair the files that have equal keys, and add an error for each other file.

    `shared_clean` allows several degraded files per clean file. `allow_unpaired_clean` allows none.
    """
    groups: dict[Hashable, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for role, files in enumerate((degraded, clean)):
        for key, path in files:
            groups[key][role].append(path)
    pairs = []
    for lq_paths, gt_paths in groups.values():
        if not gt_paths:
            diagnostics.errors += [f"{path} has no clean partner" for path in lq_paths]
        elif not lq_paths:
            diagnostics.errors += [
                f"{path} has no degraded partner" for path in gt_paths if not allow_unpaired_clean
            ]
        elif len(gt_paths) == 1 and (len(lq_paths) == 1 or shared_clean):
            pairs += [(lq_path, gt_paths[0]) for lq_path in lq_paths]
        elif sorted(path.name for path in lq_paths) == sorted({path.name for path in gt_paths}):
            by_name = {path.name: path for path in gt_paths}  # `a.jpg` and `a.png` in both sets
            pairs += [(lq_path, by_name[lq_path.name]) for lq_path in lq_paths]
        else:
            diagnostics.errors.append(f"ambiguous pairing: {', '.join(map(str, lq_paths + gt_paths))}")
    return pairs


def pair_by_frame_number(
    degraded: list[Path], clean: list[Path], diagnostics: Diagnostics
) -> list[tuple[Path, Path]]:
    """Pair shots whose frame counters are at most two apart, as DPDD's are.

    Only a run of close counters with as many shots in both sets is paired, so that a missing file cannot
    shift the pairs after it.
    """
    max_distance = 2
    runs: list[tuple[list[Path], list[Path]]] = []
    last = ("", -max_distance - 1)
    roles = enumerate((degraded, clean))
    for (prefix, count), role, path in sorted(
        (_parse_frame_number(p), role, p) for role, paths in roles for p in paths
    ):
        if prefix != last[0] or count - last[1] > max_distance:
            runs.append(([], []))
        runs[-1][role].append(path)
        last = prefix, count
    pairs = []
    for lq_paths, gt_paths in runs:
        run = list(zip(lq_paths, gt_paths, strict=False))
        if len(lq_paths) == len(gt_paths) and all(
            abs(_parse_frame_number(a)[1] - _parse_frame_number(b)[1]) <= max_distance for a, b in run
        ):
            pairs += run
        else:
            diagnostics.errors += [f"{path} has no unambiguous partner" for path in lq_paths + gt_paths]
    return pairs


def _parse_frame_number(path: Path) -> tuple[str, int]:
    prefix = path.stem.rstrip("0123456789")
    return prefix, int(path.stem[len(prefix) :] or 0)


def _make_name_keys(names: dict[Path, str]) -> KeyedPaths:
    return [(name, path) for path, name in names.items()]


def _find_added_suffix(names: list[str], clean: set[str]) -> str:
    """Return the `_NAME` suffix that BasicSR appends to every saved image, or an empty string."""
    first = names[0] if names else ""
    for suffix in (first[index:] for index in reversed(range(len(first))) if first[index] == "_"):
        if all(name.endswith(suffix) and name.removesuffix(suffix) in clean for name in names):
            return suffix
    return ""


def _make_token_keys(names: dict[Path, str], others: dict[Path, str]) -> KeyedPaths:
    """Key each file by the words and numbers in its name, without those that mark its role."""
    token_lists = [_tokenize_name(name) for name in names.values()]
    other_tokens = {token for name in others.values() for token in _tokenize_name(name)}
    counts = Counter(
        token
        for tokens in token_lists
        for token in set(tokens)
        if token.isalpha() and token not in other_tokens
    )
    role_words = {word for word, count in counts.items() if 2 * count > len(token_lists)}
    # Also drop a common suffix that starts with a role word, such as `_x2` or a method's name.
    from_end = zip(*map(reversed, token_lists), strict=False) if len(token_lists) > 1 else ()
    ending = takewhile(lambda column: len(set(column)) == 1, from_end)
    suffix_length = max(
        (length for length, column in enumerate(ending, 1) if column[0] in role_words), default=0
    )
    keys = [
        tuple(token for token in tokens[: len(tokens) - suffix_length] if token not in role_words)
        for tokens in token_lists
    ]
    return [(key or path, path) for key, path in zip(keys, names, strict=True)]


def _tokenize_name(name: str) -> list[str]:
    return [token.lstrip("0") or "0" for token in re.findall(r"\d+|[^\W\d_]+", name.casefold())]
