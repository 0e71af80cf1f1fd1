"""`eaformer models`, `convert`, `export` and `inspect`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..errors import InputError
from ..files.atomic import check_output, write_atomically
from ..files.user_modules import import_user_modules
from .imports import Imports

commands = typer.Typer()

OPTION_SUFFIXES = (".yml", ".yaml")
BASELINE_NAMES = ("Restormer", "NAFNet")

Source = Annotated[str, typer.Argument(help="An EAFormer or Restormer weights file, or a model's name.")]
ParamKey = Annotated[str | None, typer.Option(help="Which weights of a checkpoint. By default params_ema.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]


@commands.command("models")
def list_models() -> None:
    """List the models that -m takes by name."""
    from ..weights.catalogue import build_model_table

    rows = build_model_table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@commands.command("convert")
def convert_file(
    weights: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="Weights, a model's name, or one of Restormer's option files."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .safetensors, .pth or .yml file.")],
    task: Annotated[str | None, typer.Option(help="What the weights restore, to record.")] = None,
    origin: Annotated[
        str | None, typer.Option(help="Where they come from. By default the file name.")
    ] = None,
    terms: Annotated[
        str | None, typer.Option(help="The license of the weights and their training data, to record.")
    ] = None,
    half: Annotated[bool, typer.Option("--half", help="Store float16, at half the size.")] = False,
    coarse_pass: Annotated[
        Literal["off", "on", "soft", "tone"] | None,
        typer.Option(
            help="Also restore a large photo at a reduced size. soft: only if it lacks fine detail. "
            "tone: take brightness and colours from that size."
        ),
    ] = None,
    augmentations: Annotated[
        str | None,
        typer.Option(help="The flips that training used, for --ensemble: of hflip,vflip,transpose, or none."),
    ] = None,
    training_set: Annotated[
        list[str] | None, typer.Option(help="Add a training set's name to the record. May be repeated.")
    ] = None,
    param_key: ParamKey = None,
    overwrite: Overwrite = False,
    imports: Imports = None,
) -> None:
    """Write EAFormer weights that record their task, origin and license, or convert an option file."""
    if Path(weights).suffix.lower() in OPTION_SUFFIXES:
        if task or origin or terms or half or param_key or coarse_pass or augmentations or training_set:
            raise InputError(f"{weights}: an option file takes only --output and --overwrite")
        _convert_options(Path(weights), output, overwrite)
        return

    from ..weights.files import locate_weights, read_weights, write_weights
    from ..weights.metadata import (
        AUGMENTATIONS_KEY,
        COARSE_PASS_KEY,
        TRAINING_SETS_KEY,
        encode_list,
        get_list,
    )

    import_user_modules(imports)
    _check_output(output, (".safetensors", ".pth"), overwrite, [locate_weights(weights)])
    loaded = read_weights(weights, param_key)
    overrides = {"task": task, "origin": origin, "terms": terms, COARSE_PASS_KEY: coarse_pass}
    if augmentations is not None:
        overrides[AUGMENTATIONS_KEY] = encode_list(_parse_augmentations(augmentations))
    if training_set:
        overrides[TRAINING_SETS_KEY] = encode_list(
            get_list(loaded.metadata, TRAINING_SETS_KEY) + training_set
        )
    if coarse_pass not in (None, "off") and loaded.config["inp_channels"] != loaded.config["out_channels"]:
        raise InputError(f"{weights}: --coarse-pass needs a network that takes one view")
    metadata = loaded.metadata | {key: text for key, text in overrides.items() if text}
    write_weights(output, replace(loaded, metadata=metadata), half, overwrite=overwrite)
    typer.echo(f"Wrote {output}: {metadata['origin']}")


def _parse_augmentations(text: str) -> list[str]:
    from ..weights.metadata import AUGMENTATIONS

    names = [] if text == "none" else [name.strip() for name in text.split(",")]
    if not set(names) <= set(AUGMENTATIONS):
        raise InputError(f"--augmentations {text!r}: expected none, or some of {','.join(AUGMENTATIONS)}")
    return names


def _convert_options(source: Path, output: Path, overwrite: bool) -> None:
    from ..training.options.restormer import convert_options

    _check_output(output, OPTION_SUFFIXES, overwrite, [source])
    text, changes = convert_options(source)
    with write_atomically(output, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text, "utf-8")
    typer.echo("\n  ".join([f"Wrote {output}, with these changes:", *changes]))


@commands.command("export")
def export_weights(
    weights: Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="An .onnx file.")],
    param_key: ParamKey = None,
    overwrite: Overwrite = False,
    imports: Imports = None,
) -> None:
    """Write an ONNX file for images of any size, and check it in ONNX Runtime."""
    from ..weights.export import CHECKED_SHAPES, export_onnx
    from ..weights.files import locate_weights, read_weights

    import_user_modules(imports)
    _check_output(output, (".onnx",), overwrite, [locate_weights(weights)])
    loaded = read_weights(weights, param_key)
    typer.echo("Exporting and checking; the full network takes some minutes.", err=True)
    max_error = export_onnx(loaded, output, overwrite=overwrite)
    sizes = ", ".join(f"{width}×{height}" for _, height, width in CHECKED_SHAPES)
    typer.echo(f"Wrote {output}: within {max_error:.1e} of PyTorch at {sizes}")


@commands.command("inspect")
def inspect_network(
    source: Annotated[
        str, typer.Argument(help="Weights, a model's name, an option file, Restormer or NAFNet.")
    ],
    size: Annotated[
        list[str] | None, typer.Option(help="WIDTHxHEIGHT to estimate costs for. May be repeated.")
    ] = None,
    image: Annotated[Path | None, typer.Option(help="Draw what DMFEF and AFNM do to this image.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The feature plot: .png, .pdf or .svg.")
    ] = Path("sheet.png"),
    overwrite: Overwrite = False,
    imports: Imports = None,
) -> None:
    """Print parameters, multiply-adds and memory, and with --image plot its intermediate features."""
    from ..files.images import read_image
    from ..inspection.summary import summarize_network

    import_user_modules(imports)
    sizes = [_parse_size(text) for text in size or ["256x256", "1280x720", "4000x3000"]]
    if image is None:
        typer.echo(summarize_network(*_load_network(source, needs_weights=False), sizes))
        return

    from ..inspection.feature_plot import write_feature_plot
    from ..inspection.probe import record_features

    _check_output(output, (".png", ".pdf", ".svg"), overwrite, [image, source])
    pixels = read_image(image).pixels
    net, metadata = _load_network(source, needs_weights=True)
    typer.echo(summarize_network(net, metadata, sizes if size else [sizes[0], pixels.shape[:2]]))
    write_feature_plot(
        record_features(net, pixels), f"Weights: {metadata['origin']}.", output, overwrite=overwrite
    )
    typer.echo(f"Wrote {output}")


def _load_network(source: str, needs_weights: bool) -> tuple[Any, dict[str, str]]:
    from ..files.option_files import get_section, read_yaml
    from ..network import EAFormer
    from ..weights.files import read_weights
    from ..weights.metadata import format_metadata

    if source in BASELINE_NAMES and not Path(source).exists():
        options: dict[str, Any] = {"network_g": {"type": source}}
    elif Path(source).suffix.lower() in OPTION_SUFFIXES:
        options = read_yaml(source)
    else:
        weights = read_weights(source)
        return weights.build_network(), format_metadata(weights.metadata)

    arguments = get_section(options, "network_g", source)
    name = str(arguments.pop("type", None))
    build: Any = EAFormer
    if name != "EAFormer":
        from ..training.options.registries import get_registry

        if not (build := get_registry("arch").get(name)):
            raise InputError(
                f"{source}: has no network_g of type EAFormer, or of a type that --import registers"
            )
    is_eaformer = isinstance(build, type) and issubclass(build, EAFormer)
    if needs_weights and not is_eaformer:
        raise InputError(f"{source}: --image draws an EAFormer's modules, which {name} lacks")
    paths = get_section(options, "path", source)
    if (start := paths.get("pretrain_network_g")) and (needs_weights or not arguments):
        key = str(paths["param_key_g"]) if paths.get("param_key_g") else None
        if is_eaformer:
            weights = read_weights(str(start), key)
            return weights.build_network(), format_metadata(weights.metadata)
        if name in BASELINE_NAMES:
            from ..training.options.network import read_stored_arguments

            arguments = read_stored_arguments(build, str(start), key)
    try:
        return build(**arguments), {"origin": f"untrained, from {Path(source).name}"}
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: network_g: {error}") from None


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×]\s*([1-9]\d{0,4})\s*", text)
    if not match:
        raise typer.BadParameter(f"{text!r} is not a size such as 1280x720", param_hint="--size")
    return int(match[2]), int(match[1])


def _check_output(path: Path, suffixes: tuple[str, ...], overwrite: bool, inputs: list[str | Path]) -> None:
    if path.suffix not in suffixes:
        raise InputError(f"{path}: the output's name must end in {' or '.join(suffixes)}")
    check_output(path, overwrite=overwrite, inputs=inputs)
