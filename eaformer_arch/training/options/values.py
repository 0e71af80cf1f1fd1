"""The value types of option keys."""

import os
from collections.abc import Collection
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from ...errors import InputError
from .messages import format_unknown_value
from .registries import get_registry

T = TypeVar("T")


def require_choice(choices: Collection[str]) -> AfterValidator:
    def check_name(name: str) -> str:
        if name not in choices:
            raise InputError(format_unknown_value(name, choices))
        return name

    return AfterValidator(check_name)


def require_registered(registry_name: str) -> AfterValidator:
    """Validate a name against a BasicSR registry."""

    def check_name(name: str, info: ValidationInfo) -> str:
        if info.context and name not in (choices := get_registry(registry_name)):
            raise InputError(
                f"{format_unknown_value(name, choices)} (A custom class must be imported first.)"
            )
        return name

    return AfterValidator(check_name)


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _check_file_name(name: str) -> str:
    if name.strip() in {"", ".", ".."} or set(name) & set("/\\\0\n") or len(name.encode()) > 200:
        raise ValueError("names a file or directory, so it should be 1 to 200 bytes with no slash")
    return name


def _parse_path(value: Any) -> Any:
    for path in value.splitlines() if isinstance(value, str) else []:
        if "\0" in path or max(map(len, os.fsencode(path).split(os.fsencode(os.sep)))) > 255:
            raise ValueError("should be a path, each component of at most 255 bytes")
        if os.path.expanduser(path.strip()).startswith("~"):  # noqa: PTH111  (pathlib's raises)
            raise ValueError("starts with the home directory of a user who does not exist")
    return None if str(value).lower() in {"", "none"} else value


def _parse_data_roots(value: Any) -> Any:
    """BasicSR's own parser takes only text for a data root, so a list becomes lines."""
    if isinstance(value, list) and all(isinstance(path, str) for path in value):
        value = "\n".join(value)
    return _parse_path(value)


def _check_template(text: str) -> str:
    try:
        text.format("name")
    except (LookupError, AttributeError, TypeError, ValueError):
        raise ValueError("should contain one {} for the clean image's name, as in '{}x2'") from None
    return text


def _check_ascending(pair: list[float]) -> list[float]:
    if pair[0] > pair[1]:
        raise ValueError("should be [low, high]")
    return pair


def _drop_nulls(value: Any) -> Any:
    return (
        {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value
    )


def _parse_bool_or_auto(value: Any) -> Any:
    if (text := str(value).lower()) not in {"auto", "true", "false"}:
        raise ValueError("should be auto, true or false")
    return text if text == "auto" else text == "true"


def _parse_gpu_count(value: Any) -> Any:
    if value != "auto" and not str(value).isdecimal():
        raise ValueError("should be auto or an integer")
    return value if value == "auto" else int(value)


Integer = Annotated[int, BeforeValidator(_reject_boolean)]
NonNegativeInt = Annotated[int, Field(ge=0), BeforeValidator(_reject_boolean)]
PositiveInt = Annotated[int, Field(ge=1), BeforeValidator(_reject_boolean)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_reject_boolean)]
Fraction = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_reject_boolean)]
Probability = Annotated[NonNegativeFloat, Field(le=1)]
Name = Annotated[str, AfterValidator(_check_file_name)]
OptionalPath = Annotated[str | None, BeforeValidator(_parse_path)]
DataRoots = Annotated[str | None, BeforeValidator(_parse_data_roots)]
Template = Annotated[str, AfterValidator(_check_template)]
# One value, or [low, high] to draw from.
Range = Annotated[
    list[T],
    Field(min_length=2, max_length=2),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value, value]),
    AfterValidator(_check_ascending),
]
WithoutNulls = Annotated[dict[str, T], BeforeValidator(_drop_nulls)]
BoolOrAuto = Annotated[bool | Literal["auto"], BeforeValidator(_parse_bool_or_auto)]
GpuCount = Annotated[int | Literal["auto"], BeforeValidator(_parse_gpu_count)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
