"""`eaformer demo`."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command("demo")
def start_demo(
    task: Annotated[str, typer.Option(help="noise, rain, blur, defocus, snow or lowlight.")] = "noise",
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Each run gets a new directory in this one.")
    ] = Path("demo"),
    iterations: Annotated[int | None, typer.Option(min=1, help="Train for longer, or shorter.")] = None,
) -> None:
    """Train and test a small EAFormer through BasicSR, on photos that are already installed."""
    from ..demo import run_demo

    typer.echo(run_demo(task, out, iterations))
