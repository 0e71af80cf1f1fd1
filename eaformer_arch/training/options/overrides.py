"""`--force_yml KEY:KEY=VALUE`."""

from collections.abc import Iterable
from typing import Any

from ...errors import InputError
from ...files.option_files import MAX_DEPTH, describe_lookalike, read_value


class Overrides:
    """Applies command-line entries to the options in order, and records their key paths."""

    def __init__(self, options: dict[str, Any], entries: Iterable[str]) -> None:
        self._paths = [_apply_override(options, entry) for entry in entries]

    def contains_key(self, *keys: str | int) -> bool:
        """Whether the value at `keys` came from the command line, alone or within a larger value."""
        return any(keys[: len(path)] == path for path in self._paths)


def _apply_override(options: dict[str, Any], entry: str) -> tuple[str | int, ...]:
    origin = f"--force_yml {entry}"
    left, equals, text = entry.partition("=")
    names = [name.strip() for name in left.split(":")]
    if hint := describe_lookalike(left):
        raise InputError(f"{origin}: {hint}")
    if not equals or not all(names) or len(names) > MAX_DEPTH:
        raise InputError(f"{origin}: expected KEY=VALUE or KEY:KEY=VALUE, such as train:total_iter=1000")

    path: list[str | int] = []
    parent: Any = options
    for depth, name in enumerate(names):
        parent_path = ":".join(names[:depth])
        if isinstance(parent, list):
            positions = {str(index): index % len(parent) for index in range(-len(parent), len(parent))}
            if name not in positions:
                raise InputError(f"{origin}: {parent_path} is a list of {len(parent)}, numbered from 0")
            path.append(positions[name])
        elif isinstance(parent, dict):
            if "." in name and name not in parent and (depth == 0 or name.partition(".")[0] in parent):
                raise InputError(
                    f"{origin}: keys are joined by colons, so write {left.replace('.', ':')}={text}"
                )
            path.append(name)
            if parent.get(name) is None:
                parent[name] = {}
        else:
            raise InputError(f"{origin}: {parent_path} is a single value, with no keys under it")
        if depth < len(names) - 1:
            parent = parent[path[-1]]
    parent[path[-1]] = read_value(text.strip(), origin)
    return tuple(path)
