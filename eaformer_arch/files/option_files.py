"""A strict YAML loader: it runs no code, rejects duplicate keys, and reads 3e-4 as a float."""

import re
import unicodedata
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ..errors import InputError

MAX_BYTES = 1 << 20
MAX_VALUES = 50_000  # Counted after aliases are expanded.
MAX_DEPTH = 32

_DEPTH_ERROR = f"nested more than {MAX_DEPTH} deep"
_TAG = "tag:yaml.org,2002:"
_UNICODE_SPACE = r"[\xa0\u2000-\u200b\u202f\u205f\u3000]"
_LOOKALIKE = rf"{_UNICODE_SPACE}|[\uff1a\uff0c]"
# Matches a lookalike only where YAML expects the ASCII character, because file names may contain any.
_MISPLACED_LOOKALIKE = re.compile(
    rf"(?:^-?|[:,]){_UNICODE_SPACE}|{_UNICODE_SPACE}(?:$|#)|^\w+\uff1a|^[\d.]+\uff0c", re.ASCII
)
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
# YAML 1.1 reads 3e-4 as text, 010 as 8, 1:30 as 90 and 2024-01-01 as a date. These rules replace its own.
_PLAIN_SCALARS = {
    "null": r"~|null|",
    "bool": r"true|false|yes|no|on|off",
    "int": rf"[-+]?(?:0|(?!0){_DIGITS})",
    "float": rf"[-+]?(?:(?=.*[.e])(?:{_DIGITS}\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|\.inf)|\.nan",
}


class _Loader(yaml.CSafeLoader):
    """LibYAML's parser, as in BasicSR. Python's own rejects a tab before a value or a comment."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag_name, _pattern in _PLAIN_SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _tag_name, re.compile(rf"(?:{_pattern})\Z", re.IGNORECASE), None)


def read_yaml(path: str | Path) -> dict[str, Any]:
    """Return the mapping in an option file, with every alias expanded to a copy."""
    return read_document(path)[0]


def get_section(options: dict[str, Any], key: str, origin: object) -> dict[str, Any]:
    """Return the mapping under `key`, or an empty one. `origin` names the file in an error."""
    value = options.get(key) or {}
    if not isinstance(value, dict):
        raise InputError(
            f"{origin}: {key}: should be a mapping of indented 'key: value' lines, but is {value!r:.60}"
        )
    return value


def describe_lookalike(text: str) -> str | None:
    """Return a message if `text` contains a Unicode lookalike of a space, colon or comma."""
    match = re.search(_LOOKALIKE, text)
    return (
        match and f"it contains a {unicodedata.name(match[0]).lower()}; replace it with the ASCII character"
    )


def read_document(path: str | Path) -> tuple[dict[str, Any], set[str]]:
    """Return the mapping, and the top-level keys under which an anchor is defined."""
    try:
        with Path(path).open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the option file {path}: {error.strerror}") from None
    if len(source) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for an option file")
    with _wrap_yaml_errors(str(path), source):
        root, anchor_keys = _compose_nodes(source)
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} contains no options: expected lines of the form 'key: value'")
        return _convert_node(root, 1, count(1)), anchor_keys


def read_value(text: str, origin: str) -> Any:
    """Parse a command-line value. It is YAML only if it starts with a bracket, a quote or a tag."""
    if text.lower() == "none":  # BasicSR's spelling of null.
        return None
    with _wrap_yaml_errors(origin):
        if text.startswith(("[", "{", '"', "'", "!!")):
            return _convert_node(_compose_nodes(text)[0], 1, count(1))
        return _convert_node(
            yaml.ScalarNode(_Loader("").resolve(yaml.ScalarNode, text, (True, False)), text), 1, count(1)
        )


@contextmanager
def _wrap_yaml_errors(origin: str, source: bytes = b"") -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        lines = source.decode(errors="replace").splitlines()
        if not error.problem_mark or not lines:
            raise InputError(f"{origin}: {_format_yaml_error(error)}") from None
        line_number = error.problem_mark.line + 1
        context_lines, cause = lines[max(line_number - 2, 0) : line_number], _format_yaml_error(error)
        if (
            hint := describe_lookalike(" ".join(line.partition("#")[0] for line in context_lines))
        ) and hint not in cause:
            cause = f"{cause}. Near here {hint}"
        # repr escapes invisible characters.
        excerpt = "".join(f"\n  {line[:120]!r}" for line in context_lines)
        raise InputError(f"{origin}, line {line_number}: {cause}{excerpt}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(
            f"{origin} is not UTF-8 text, or contains control characters; save it as UTF-8"
        ) from None


def _format_yaml_error(error: yaml.MarkedYAMLError) -> str:
    start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
    message = f"{error.problem} ({error.context}{start})" if error.context else str(error.problem)
    if "cannot start any token" in message or "tab character" in message:
        message += ". Indent with spaces, not tabs, and quote text that starts with a symbol"
    elif "escape" in message or "hexdecimal" in message:
        message += ". Write a path with backslashes in single quotes"
    return message


def _compose_nodes(source: bytes | str) -> tuple[Any, set[str]]:
    """Return the root node and the top-level keys with anchors.

    Checks the depth first, because deep nesting crashes LibYAML.
    """
    event: Any
    depth, key, anchor_keys = 0, "", set()
    for event in yaml.parse(source, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _make_yaml_error(event, _DEPTH_ERROR)
        if (
            isinstance(event, yaml.ScalarEvent)
            and not event.style
            and (match := _MISPLACED_LOOKALIKE.search(event.value))
        ):
            raise _make_yaml_error(event, f"{describe_lookalike(match[0])}, or quote the text")
        if getattr(event, "anchor", None) and not isinstance(event, yaml.AliasEvent):
            anchor_keys.add(key)
        if depth == 1 and isinstance(event, yaml.ScalarEvent):
            key = event.value
    return yaml.compose(source, _Loader), anchor_keys


def _convert_node(node: yaml.Node, depth: int, counter: Iterator[int]) -> Any:
    """Convert a node to Python data. Each alias is copied, so that an override changes only one value."""
    if depth > MAX_DEPTH:
        raise _make_yaml_error(node, _DEPTH_ERROR)
    if next(counter) > MAX_VALUES:
        raise _make_yaml_error(node, f"more than {MAX_VALUES:,} values, counting each use of an alias")
    tag = node.tag.replace(_TAG, "!!")
    if isinstance(node, yaml.SequenceNode) and tag == "!!seq":
        return [_convert_node(item, depth + 1, counter) for item in node.value]
    if isinstance(node, yaml.MappingNode) and tag == "!!map":
        _check_keys(node)
        mapping = {key.value: _convert_node(item, depth + 1, counter) for key, item in node.value}
        merged = mapping.pop("<<", [])
        merged = merged if isinstance(merged, list) else [merged]
        if not all(isinstance(source, dict) for source in merged):
            raise _make_yaml_error(node, "<< takes only mappings")
        return dict(ChainMap(mapping, *merged))
    if not isinstance(node, yaml.ScalarNode) or tag[2:] not in {"str", *_PLAIN_SCALARS}:
        raise _make_yaml_error(node, f"the tag {tag} is not allowed; options are plain data")
    try:
        return yaml.constructor.SafeConstructor().construct_object(node)
    except (ValueError, LookupError):
        raise _make_yaml_error(node, f"{node.value[:40]!r} is not a {tag}") from None


def _check_keys(mapping: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _make_yaml_error(key, "a key must be a scalar")
        if not key.value.isprintable():
            raise _make_yaml_error(key, "a key contains an invisible character, such as a no-break space")
        if key.value in lines:
            raise _make_yaml_error(
                key, f"duplicate key '{key.value}', already set on line {lines[key.value]}"
            )
        lines[key.value] = key.start_mark.line + 1


def _make_yaml_error(node_or_event: Any, reason: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=reason, problem_mark=node_or_event.start_mark)
