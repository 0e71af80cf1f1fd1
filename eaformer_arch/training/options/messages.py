"""Helpers that format the errors of the option checks."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import chain
from textwrap import indent
from unicodedata import normalize

from ...errors import InputError

MAX_ERRORS_SHOWN = 40


def find_closest_match(word: str, choices: Iterable[str], min_similarity: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(normalize("NFKC", word).lower(), by_lower_case, n=1, cutoff=min_similarity)
    return by_lower_case[matches[0]] if matches else None


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    choices = sorted(choices)
    match = find_closest_match(word, choices)
    return f"did you mean '{match}'?" if match else f"the choices are {', '.join(choices) or 'none'}"


def format_unknown_value(word: str, choices: Iterable[str]) -> str:
    return f"'{word}' is unknown; {format_suggestion(word, choices)}"


def find_typo(key: str, absent: Iterable[str]) -> str | None:
    """Return the absent key that differs from `key` only in case and underscores.

    Logs any other close match.
    """
    match = find_closest_match(key, absent, 0.85)
    if match and match.replace("_", "").lower() != key.replace("_", "").lower():
        print_note(f"'{key}' is passed through unchanged. Did you mean '{match}'?")
        return None
    return match


def prefix_errors(key_path: str, errors: Iterable[str]) -> Iterator[str]:
    return (f"{key_path}:{error}" for error in errors)


def raise_if_errors(*errors: Iterable[str]) -> None:
    """Raise one InputError with a line for each error, if there are any."""
    lines = list(dict.fromkeys(chain(*errors)))
    if len(lines) > MAX_ERRORS_SHOWN:
        lines[MAX_ERRORS_SHOWN:] = [f"and {len(lines) - MAX_ERRORS_SHOWN} more"]
    if lines:
        raise InputError("\n".join(lines))


@contextmanager
def add_error_context(path: object) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{path} cannot be used:\n{indent(str(error), '  ')}") from None


def print_note(message: str) -> None:
    """Print on rank 0 only. BasicSR's logger would lose its log file if it were used this early."""
    if os.environ.get("RANK", "0") == "0":
        print(f"note: {message}", file=sys.stderr)
