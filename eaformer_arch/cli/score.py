"""`eaformer score`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InputError

commands = typer.Typer()


@commands.command("score")
def score_images(
    restored: Annotated[Path, Argument(help="A method's output: a directory, an LMDB or one image.")],
    clean: Annotated[
        Path | None, Argument(help="The ground truth: a directory, a gt.lmdb or one image. Without it: NIQE.")
    ] = None,
    protocol: Annotated[
        str | None, Option(help="rgb (default), rain, gopro, realblur, dpdd, gaussian, sidd, csd or lol.")
    ] = None,
    gt_mean: Annotated[
        bool, Option("--gt-mean", help="Add, labelled, the scores after matching the clean brightness.")
    ] = False,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Score the rest when images are missing or unusable.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every image, not a table.")] = False,
    set_name: Annotated[
        str | None, Option("--set", help="The set's name in the JSON: its column in `eaformer compare`.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(help="How the images were made, such as self-ensemble. May be repeated.")
    ] = None,
    csv: Annotated[Path | None, Option(help="Also write each image's scores here.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the --csv file if it exists.")] = False,
) -> None:
    """Score restored images against clean ones as a benchmark's tables do, or on their own by NIQE."""
    from ..data.image_sets import ImageSet
    from ..evaluation.protocols import find_protocol
    from ..evaluation.scoring import score_pairs, score_without_reference
    from ..files.atomic import check_output

    if clean is None and (protocol or gt_mean):
        raise InputError("--protocol and --gt-mean need the clean images: eaformer score RESTORED CLEAN")
    find_protocol(protocol or "rgb")
    outputs, ground_truth = (
        ImageSet(restored, exclude=clean),
        ImageSet(clean, exclude=restored) if clean else None,
    )
    if csv:
        check_output(
            csv,
            overwrite=overwrite,
            inputs=outputs.list_files() + (ground_truth.list_files() if ground_truth else []),
        )
    log = partial(typer.echo, err=True)
    if ground_truth:
        report = score_pairs(outputs, ground_truth, protocol or "rgb", gt_mean, skip_bad, log)
    else:
        report = score_without_reference(outputs, skip_bad, log)
    report.provenance.labels = list(dict.fromkeys(report.provenance.labels + (label or [])))
    title = set_name or (ground_truth or outputs).infer_title()
    if not (ground_truth or outputs).root.is_file():
        report.provenance.identify_benchmark(title, [clean] if clean else [], len(report.images))
    typer.echo(report.format_json(title) if as_json else report.format_table(restored.resolve().name))
    if csv:
        report.write_csv(csv, overwrite=overwrite)
