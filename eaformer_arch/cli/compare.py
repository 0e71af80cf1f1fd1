"""`eaformer compare` and `eaformer figure`: tables and figures for a paper."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InputError

commands = typer.Typer()
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]


class TableFormat(StrEnum):
    md = "md"
    tex = "tex"
    csv = "csv"


@commands.command("compare")
def compare_results(
    results: Annotated[
        list[str],
        Argument(help="Result directories, or `score --json` files. NAME=PATH names a row; seeds share one."),
    ],
    table_format: Annotated[
        TableFormat | None, Option("--format", help="Default: the output's suffix, or else md.")
    ] = None,
    metric: Annotated[
        list[str] | None, Option(help="Show only this metric, such as psnr. May be repeated.")
    ] = None,
    digits: Annotated[int, Option(min=1, max=8, help="Decimals; PSNR and NIQE get one fewer.")] = 3,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the table here, not to the screen.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Put runs side by side as a Markdown, LaTeX or CSV table."""
    from ..evaluation import comparison
    from ..evaluation.report import escape_surrogates
    from ..evaluation.summaries import get_summary_path
    from ..evaluation.tables import FORMATS
    from ..files.atomic import check_output, write_atomically

    runs = list(map(_parse_named_path, results))
    if output:
        check_output(output, overwrite=overwrite, inputs=[get_summary_path(path) for _, path in runs])
    write = FORMATS.get(table_format or (output.suffix[1:].lower() if output else ""), FORMATS["md"])
    text = escape_surrogates(write(comparison.compare_runs(runs, metric or [], digits)))
    if output:
        with write_atomically(output, overwrite=overwrite) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    else:
        typer.echo(text, nl=False)


@commands.command("figure")
def draw_figure(
    methods: Annotated[list[str], Argument(help="Each method's results, as NAME=DIRECTORY.")],
    clean: Annotated[Path, Option(help="The ground truth: a directory or an LMDB.")],
    degraded: Annotated[Path, Option(help="The inputs: a directory or an LMDB.")],
    image: Annotated[list[str], Option(help="The image's name. Repeat it for more rows.")],
    output: Annotated[Path, Option("--output", "-o", help="A .pdf, .png or .svg file.")],
    box: Annotated[
        list[str] | None,
        Option(
            help="LEFT,TOP,SIZE or LEFT,TOP,WIDTH,HEIGHT for each image, or auto: where methods differ most."
        ),
    ] = None,
    protocol: Annotated[
        str | None, Option(help="How PSNR is computed. Default: as in the methods' test runs, or else rgb.")
    ] = None,
    width: Annotated[float, Option(min=2, max=20, help="In inches; the default spans two columns.")] = 7.16,
    overwrite: Overwrite = False,
) -> None:
    """Draw an image with a box, and each method's enlarged crop with its PSNR."""
    from ..evaluation.crops import FigureSources, parse_box
    from ..evaluation.figure import write_figure
    from ..evaluation.protocols import find_protocol
    from ..evaluation.report import escape_surrogates
    from ..files.atomic import check_output, write_atomically

    if (file_format := output.suffix[1:].lower()) not in ("pdf", "png", "svg"):
        raise InputError(f"{output}: a figure is written as .pdf, .png or .svg")
    if box and len(box) != len(image):
        raise InputError(
            f"give one --box for each --image, not {len(box)} for {len(image)}; `auto` chooses one"
        )
    boxes = [parse_box(text) for text in box or ["auto"] * len(image)]
    directories = {name or path.resolve().name: path for name, path in map(_parse_named_path, methods)}
    if len(directories) < len(methods):
        raise InputError("two methods have the same name; write each as NAME=DIRECTORY")
    sources = FigureSources(clean, degraded, directories)
    check_output(output, overwrite=overwrite, inputs=sources.list_files())
    protocol = protocol or sources.infer_protocol()
    scenes = [
        sources.build_scene(name, find_protocol(protocol), crop_box)
        for name, crop_box in zip(image, boxes, strict=True)
    ]
    with write_atomically(output, overwrite=overwrite) as temporary_path:
        write_figure(scenes, width, temporary_path, file_format)
    chosen = " ".join(f"--box {','.join(map(str, scene.box))}" for scene in scenes)
    typer.echo(
        escape_surrogates(f"{output}: {chosen}. PSNR is of the whole image, by the {protocol} protocol.")
    )


def _parse_named_path(argument: str) -> tuple[str | None, Path]:
    """Parse `NAME=PATH` or `PATH`. Either may contain `=`, so split where an existing path begins."""
    splits = [
        (argument[:position], argument[position + 1 :])
        for position, char in enumerate(argument)
        if char == "="
    ]
    candidates = [(name.strip() or None, Path(path).expanduser()) for name, path in [("", argument), *splits]]
    return next(
        (candidate for candidate in candidates if os.path.lexists(candidate[1])),
        candidates[min(1, len(splits))],
    )
