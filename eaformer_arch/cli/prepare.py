"""`eaformer prepare`: one command per benchmark, and three for your own images."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from datasets_prep.catalogue import DATASETS, DEFAULT_PATCH_GRID
from datasets_prep.layouts import Benchmark

from ..data.patch_grid import PatchGrid
from ..errors import InputError

if TYPE_CHECKING:
    from datasets_prep.builder import PrepareOptions

prepare = typer.Typer(
    help="Turn a downloaded benchmark, or your own images, into LMDBs for training and testing.",
    no_args_is_help=True,
    context_settings={"token_normalize_func": lambda token: token.lower().replace("_", "-")},
)
commands = typer.Typer()
commands.add_typer(prepare, name="prepare")


class SplitName(StrEnum):
    train = "train"
    val = "val"
    test = "test"


SourceDirectory = Annotated[Path, Argument(help="Directory of clean photos; subdirectories count.")]
Name = Annotated[str, Option(help="The dataset's directory under --out.")]
Out = Annotated[Path, Option(help="Directory that holds the prepared datasets.")]
CustomSplit = Annotated[SplitName, Option(help="Only train is cut into patches.")]
Val = Annotated[
    int | None, Option(min=0, help="Training images to hold out for validation (default: 2%, 1 to 16).")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what was prepared before.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Exclude unpaired, wrongly sized and unreadable files.")]
Workers = Annotated[int | None, Option(min=1, help="Images processed at once (default: one per core).")]
Gray = Annotated[bool, Option("--gray", help="Convert the photos to grey first.")]
Patch = Annotated[
    int | None,
    Option(min=0, help="Patch size; 0 keeps images whole (default: 512 if width and height exceed 800)."),
]
Stride = Annotated[int | None, Option(min=1, help="Step between patches (default: 13/16 of their size).")]


@prepare.command("pairs", rich_help_panel="Your own images")
def run_pairs(
    lq: Annotated[Path, Option(help="Directory of degraded images.")],
    gt: Annotated[Path, Option(help="Directory of their clean versions.")],
    name: Name,
    out: Out = Path("datasets"),
    split: CustomSplit = SplitName.train,
    patch: Patch = None,
    stride: Stride = None,
    val: Val = None,
    overwrite: Overwrite = False,
    skip_bad: SkipBad = False,
    workers: Workers = None,
) -> None:
    """Degraded and clean images in two directories, paired by name."""
    from datasets_prep.prepare import prepare_pairs

    options = _build_options(out, split, val, overwrite, skip_bad, workers)
    _print_lines(prepare_pairs(lq, gt, name, options, _build_patch_grid(patch, stride)))


@prepare.command("clean", rich_help_panel="Your own images")
def run_clean(
    source: SourceDirectory,
    name: Name,
    gray: Gray = False,
    out: Out = Path("datasets"),
    split: CustomSplit = SplitName.train,
    patch: Patch = None,
    stride: Stride = None,
    val: Val = None,
    overwrite: Overwrite = False,
    skip_bad: SkipBad = False,
    workers: Workers = None,
) -> None:
    """Clean photos alone, for recipes that degrade them while training."""
    from datasets_prep.prepare import prepare_clean

    options = _build_options(out, split, val, overwrite, skip_bad, workers)
    _print_lines(prepare_clean(source, name, options, _build_patch_grid(patch, stride), gray))


@prepare.command("synthetic", rich_help_panel="Your own images")
def run_synthetic(
    source: SourceDirectory,
    task: Annotated[
        str,
        Option(help="rain, snow, blur, defocus, lowlight, shadows, backlight, noise, camera, grain or jpeg."),
    ],
    name: Name,
    sigma: Annotated[float | None, Option(min=0, max=255, help="Level of noise (default: 25).")] = None,
    strength: Annotated[
        float | None, Option(min=0, max=1, help="Mild to severe (default: at random).")
    ] = None,
    copies: Annotated[int, Option(min=1, max=1000, help="Degraded versions of each photo.")] = 1,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same pairs.")] = 0,
    gray: Gray = False,
    out: Out = Path("datasets"),
    split: CustomSplit = SplitName.train,
    patch: Patch = None,
    stride: Stride = None,
    val: Val = None,
    overwrite: Overwrite = False,
    skip_bad: SkipBad = False,
    workers: Workers = None,
) -> None:
    """Pairs made by degrading clean photos."""
    from datasets_prep.prepare import prepare_synthetic

    options, patches = (
        _build_options(out, split, val, overwrite, skip_bad, workers),
        _build_patch_grid(patch, stride),
    )
    _print_lines(prepare_synthetic(source, name, task, options, patches, gray, seed, copies, sigma, strength))


def _add_benchmark(name: str, dataset: Benchmark) -> None:
    counts = ", ".join(f"{split.count:,} {split_name}" for split_name, split in dataset.splits.items())

    @prepare.command(name, help=f"{dataset.name}: {counts}.\n\n{dataset.url}", rich_help_panel="Benchmarks")
    def run_benchmark(
        source: Annotated[Path, Argument(help="The unpacked download, or a directory above it.")],
        out: Out = Path("datasets"),
        split: Annotated[SplitName | None, Option(help="Prepare this split alone.")] = None,
        val: Val = None,
        overwrite: Overwrite = False,
        skip_bad: SkipBad = False,
        workers: Workers = None,
    ) -> None:
        from datasets_prep.prepare import prepare_benchmark

        _print_lines(
            prepare_benchmark(name, source, _build_options(out, split, val, overwrite, skip_bad, workers))
        )


for _name, _dataset in DATASETS.items():
    _add_benchmark(_name, _dataset)


def _build_options(
    out: Path, split: SplitName | None, val: int | None, overwrite: bool, skip_bad: bool, workers: int | None
) -> "PrepareOptions":
    from datasets_prep.builder import PrepareOptions

    return PrepareOptions(out, split.value if split else None, val, overwrite, skip_bad, workers)


def _build_patch_grid(size: int | None, stride: int | None) -> PatchGrid | None:
    if size is None:
        return PatchGrid(
            DEFAULT_PATCH_GRID.size, stride or DEFAULT_PATCH_GRID.stride, DEFAULT_PATCH_GRID.min_image_size
        )
    if size and size < 16:
        raise InputError(f"--patch {size} is too small to train on; use 16 or more, or 0 for whole images")
    return (
        PatchGrid(size, stride or size * DEFAULT_PATCH_GRID.stride // DEFAULT_PATCH_GRID.size)
        if size
        else None
    )


def _print_lines(lines: list[str]) -> None:
    typer.echo("\n".join(lines).encode(errors="backslashreplace").decode())  # file names may not be UTF-8
