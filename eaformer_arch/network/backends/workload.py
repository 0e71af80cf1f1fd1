"""How many similar calls the caller is about to make, which decides whether compiling is worthwhile."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor

from .settings import get_settings, override_settings


def expect_calls(count: float) -> AbstractContextManager[None]:
    """Declare that the enclosed work will run `count` times. Nested counts multiply."""
    return override_settings(expected_call_count=get_settings().expected_call_count * count)


def map_with_expected_calls(function: Callable[[Any], Tensor], items: Sequence[Any]) -> list[Tensor]:
    """Apply `function` to each item, with the number of remaining items as the expected call count."""
    results = []
    for index, item in enumerate(items):
        with expect_calls(len(items) - index):
            results.append(function(item))
    return results
