"""The `--import` option, which several commands share."""

from typing import Annotated

import typer

from ..files.user_modules import IMPORT_HELP

Imports = Annotated[list[str] | None, typer.Option("--import", metavar="MODULE", help=IMPORT_HELP)]
