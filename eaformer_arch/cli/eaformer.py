"""The `eaformer` command."""

import typer

from . import compare, demo, prepare, restore, score, weights
from .app import commands as app_commands
from .encoding import restart_in_utf8_mode
from .errors import format_cli_errors

app = typer.Typer(
    help="Restore photos with EAFormer, and prepare and score its data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (restore, demo, prepare, score, compare, weights):
    app.add_typer(module.commands)
app.add_typer(app_commands)


def main() -> None:
    restart_in_utf8_mode()
    with format_cli_errors():
        app()
