"""Imports the modules that `--import` names. An option or weights file can never cause an import."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError

IMPORT_HELP = "A module or .py file that registers your components or classes. May be repeated."


def import_user_modules(names: Iterable[str] | None) -> None:
    """Each name is a module in the current directory, an installed module, or a .py path."""
    for argument in names or ():
        path = Path(argument)
        is_file = path.suffix == ".py"
        directory, name = (path.parent, path.stem) if is_file else (Path(), argument)
        missing_error = InputError(
            f"--import {argument}: no such {'file' if is_file else 'module here or installed'}"
        )
        if (is_file and not path.is_file()) or not all(name.split(".")):
            raise missing_error
        # Append, so that a directory such as `datasets` never shadows an installed package.
        if str(directory.resolve()) not in sys.path:
            sys.path.append(str(directory.resolve()))
        importlib.invalidate_caches()
        try:
            module_file = getattr(importlib.import_module(name), "__file__", None)
        except ModuleNotFoundError as error:
            if f"{name}.".startswith(f"{error.name}."):
                raise missing_error from None
            raise InputError(f"--import {argument}: {error}") from None
        expected_file = directory / f"{name}.py"
        if expected_file.is_file() and not (module_file and expected_file.samefile(module_file)):
            raise InputError(f"--import {argument}: another module is called {name}; rename {expected_file}")
