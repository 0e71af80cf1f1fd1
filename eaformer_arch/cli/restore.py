"""`eaformer restore`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..files.user_modules import import_user_modules
from .imports import Imports

commands = typer.Typer()


@commands.command("restore")
def restore_images(
    inputs: Annotated[list[Path], typer.Argument(help="Images, or directories of them.")],
    model: Annotated[
        list[str],
        typer.Option(
            "--model",
            "-m",
            help="A name from `eaformer models`, or a weights file. Repeat it to run several.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A directory, or a file name for one image.")
    ] = Path("restored"),
    strength: Annotated[
        float, typer.Option(min=0, max=1, help="0 gives the input, 1 the full effect.")
    ] = 1.0,
    ensemble: Annotated[
        bool,
        typer.Option(
            "--ensemble", help="Average the flips and rotations of the model's training, up to eight."
        ),
    ] = False,
    local_window: Annotated[
        int | None, typer.Option(help="Attend within windows of this size, such as 384, not the whole image.")
    ] = None,
    coarse_pass: Annotated[
        Literal["auto", "off"],
        typer.Option(help="auto adds the model's low-resolution pass in large images."),
    ] = "auto",
    blend_tiles: Annotated[
        int | None,
        typer.Option(help="Restore tiles of this size separately: less memory, and an approximate result."),
    ] = None,
    white_level: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="White in 16-bit files that declare no range: 4095 for 12 bits."),
    ] = None,
    format: Annotated[
        Literal["same", "png", "tif", "jpg", "webp"],
        typer.Option(help="png and tif are lossless. same keeps each file's format where it can be written."),
    ] = "png",
    quality: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="For jpg and webp; by default 95. 100 is lossless webp."),
    ] = None,
    keep_location: Annotated[
        bool, typer.Option("--keep-location", help="Also copy where it was taken.")
    ] = False,
    no_metadata: Annotated[
        bool, typer.Option("--no-metadata", help="Copy no dates, camera or author.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")] = False,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Keep earlier results, and do the rest.")
    ] = False,
    device: Annotated[
        str | None, typer.Option(help="Such as cpu or cuda:1. By default, a GPU if there is one.")
    ] = None,
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"], typer.Option(help="auto is the device's fastest.")
    ] = "auto",
    imports: Imports = None,
) -> None:
    """Restore photos. Exits with status 1 if any image fails."""
    if overwrite and skip_existing:
        raise typer.BadParameter("choose either --overwrite or --skip-existing")
    if keep_location and no_metadata:
        raise typer.BadParameter("choose either --keep-location or --no-metadata")

    import torch

    from ..inference.files import restore_files
    from ..inference.options import InferenceOptions
    from ..inference.ranks import is_first_rank

    import_user_modules(imports)
    counts = restore_files(
        inputs,
        model,
        output,
        strength=strength,
        ensemble=ensemble,
        local_window=local_window,
        coarse_pass=coarse_pass,
        blend_tiles=blend_tiles,
        white_level=white_level,
        format=format,
        quality=quality,
        metadata="none" if no_metadata else "location" if keep_location else "camera",
        existing="overwrite" if overwrite else "skip" if skip_existing else "refuse",
        device=device,
        dtype=None if precision == "auto" else getattr(torch, precision),
        torchrun=True,
    )
    if is_first_rank():
        unchanged = f" {counts.unchanged} unchanged," if counts.unchanged else ""
        totals = f"{counts.restored} restored,{unchanged} {counts.skipped} skipped, {counts.failed} failed"
        labels = InferenceOptions(ensemble, local_window, coarse_pass, blend_tiles).labels
        typer.echo("; with ".join([f"{output}: {totals}", *labels]))
        raise typer.Exit(1 if counts.failed else 0)
