"""Validates options against the schema, and formats each of pydantic's errors."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from ...errors import InputError
from ...files.option_files import read_document
from .messages import add_error_context, find_closest_match, find_typo, format_suggestion, raise_if_errors
from .overrides import Overrides
from .registries import DATASET, MODEL, NETWORK_ARGUMENTS, UPSTREAM_DATASETS
from .schema import ONE, SEVERAL, Component, Options, Section

# The schema lists every key that these classes read. Any other class may define more.
SCHEMA_CLASSES = {MODEL, DATASET, "SRModel", *UPSTREAM_DATASETS}


def check_keys(path: Path, overrides: list[str]) -> None:
    """Validate the schema before torch and BasicSR are imported, if the file uses only `SCHEMA_CLASSES`."""
    if not path.is_file():  # A pipe can be read only once.
        return
    raw_options, anchor_keys = read_document(path)
    Overrides(raw_options, overrides)
    datasets = raw_options.get("datasets")
    sections = datasets.values() if isinstance(datasets, dict) else []
    dataset_types = {str(section.get("type")) for section in sections if isinstance(section, dict)}
    if dataset_types | {str(raw_options.get("model_type"))} <= SCHEMA_CLASSES:
        with add_error_context(path):
            validate_options(raw_options, anchor_keys)


def validate_options(raw_options: dict[str, Any], anchor_keys: set[str], context: Any = None) -> Options:
    """Raises InputError with a line for each wrong value, and for each key that nothing would read.

    With `context=raw_options`, each `type` is looked up in BasicSR's registries too.
    """
    if str(raw_options.get("model_type")) in SCHEMA_CLASSES:
        for key in anchor_keys:  # Such as `common: &common`, which only defines an anchor.
            if not find_closest_match(key, Options.model_fields, 0.85):
                raw_options.pop(key, None)
    try:
        return Options.model_validate(raw_options, extra="forbid", context=context)
    except ValidationError as error:
        raise_if_errors(_format_errors(error, raw_options))
    return Options.model_validate(raw_options, context=context)


def _format_errors(error: ValidationError, raw_options: dict[str, Any]) -> Iterator[str]:
    for detail in error.errors():
        key_path = [key for key in detail["loc"] if key not in (ONE, SEVERAL)]
        rule = detail["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
        if detail["type"] in {"model_type", "dict_type"}:
            rule = "should be a mapping of indented 'key: value' lines"
        message: str | None = f"{rule}, but is {repr(detail['input'])[:60]}"
        if detail["type"] == "missing":
            message = "missing"
        elif detail["type"] == "extra_forbidden":
            message = _format_unknown_key(raw_options, key_path[:-1], str(key_path[-1]))
        elif isinstance(cause := detail.get("ctx", {}).get("error"), InputError):
            message = str(cause)
        if message:
            yield f"{':'.join(map(str, key_path))}: {message}"


def _format_unknown_key(raw_options: dict[str, Any], key_path: list[Any], key: str) -> str | None:
    schema: type[Section] = Options
    for name in key_path:
        if name in schema.model_fields:
            schema = next(_iter_sections(schema.model_fields[name].annotation), schema)
    if issubclass(schema, Component):  # `check_arguments` validates its keys against a signature.
        return None
    section, known = reduce(getitem, key_path, raw_options), schema.model_fields.keys()
    reader = (
        raw_options["datasets"][key_path[1]].get("type")
        if "datasets" in key_path
        else raw_options.get("model_type")
    )
    if str(reader) not in SCHEMA_CLASSES:
        match = find_typo(key, known - section.keys() - schema.get_added_keys())
        return match and f"unknown key; did you mean '{match}'?"
    locations = dict.fromkeys(NETWORK_ARGUMENTS, "under network_g")
    for name, location in _iter_key_locations(Options, ""):
        locations[name] = f"{locations[name]} or {location}" if name in locations else location
    if key in locations:
        return f"misplaced; it belongs {locations[key]}"
    if key.partition(".")[0] in known:
        return "unknown key; write each dotted segment on a separate line, indented under the previous one"
    if not find_closest_match(key, known, 0.7) and (match := find_closest_match(key, locations, 0.75)):
        return f"unknown key; did you mean '{match}', {locations[match]}?"
    return f"unknown key; {format_suggestion(key, known)}"


def _iter_sections(annotation: Any) -> Iterator[type[Section]]:
    """Yield the `Section` classes inside a type annotation."""
    if isinstance(annotation, type(Section)) and issubclass(annotation, Section):
        yield annotation
    for member in get_args(annotation):
        yield from _iter_sections(member)


def _iter_key_locations(schema: type[Section], key_path: str) -> Iterator[tuple[str, str]]:
    """Yield each known key with the section that it belongs in."""
    for key, field in schema.model_fields.items():
        yield key, f"under {key_path[1:]}" if key_path else "at the top level"
        for inner in set(_iter_sections(field.annotation)):
            yield from _iter_key_locations(
                inner, f"{key_path}:{key}" + ":NAME" * (key in {"datasets", "metrics"})
            )
