"""`eaformer app`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from ..errors import InputError
from ..files.user_modules import import_user_modules
from .imports import Imports

commands = typer.Typer()


@commands.command("app")
def run_app(
    model: Annotated[
        list[str] | None,
        typer.Option("--model", "-m", help="A weights file to offer beside the named models. Repeatable."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 7860,
    device: Annotated[
        str | None, typer.Option(help="Such as cpu or cuda:1. By default, a GPU if there is one.")
    ] = None,
    imports: Imports = None,
) -> None:
    """Restore photos in your browser. The page is served to this computer only."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("the app needs FastAPI and uvicorn; install them with `eaformer-setup app`")

    from ..app.server import serve_app

    import_user_modules(imports)
    serve_app(model or [], port, device)
