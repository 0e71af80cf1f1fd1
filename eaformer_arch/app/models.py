"""The models that the page offers, and what it says about each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..weights.catalogue import build_model_table
from ..weights.downloads import DOWNLOADS, Download
from ..weights.files import locate_weights

# Each model's purpose and limitations. docs/models.md has them in full.
_DESCRIPTIONS = {
    "denoise": (
        "For camera noise and film grain.",
        "Very strong noise leaves blotches, and fine texture can be smoothed away.",
    ),
    "lowlight": (
        "For dark and backlit photos.",
        "It can brighten photos that were meant to be dark, and lifts noise with the shadows.",
    ),
    "derain": ("For falling rain streaks.", "Drops on the lens, mist and strongly slanted rain stay."),
    "desnow": ("For falling snow.", "Large, soft flakes often stay, and small lights can be taken for snow."),
    "deblur": (
        "For slight camera shake and motion.",
        "Long or tangled shake mostly stays, and small print can be smeared.",
    ),
    "defocus": (
        "For slightly missed focus.",
        "Strong blur stays, and a background that was meant to be soft can be sharpened.",
    ),
}
_DOWNLOAD_LIMITATION = "It is much slower than the bundled models, and can fail on other kinds of damage."


def describe_models(custom_models: Sequence[str]) -> list[dict[str, Any]]:
    """Describe the user's weights files, then the named models. The first entry is the default."""
    models: dict[str, dict[str, Any]] = {}
    for name, task, _, _, license_text in build_model_table()[1:]:
        default = f"For {task.lower()}.", _DOWNLOAD_LIMITATION if name in DOWNLOADS else ""
        models[name] = {
            "label": name,
            "help": " ".join(_DESCRIPTIONS.get(name, default)),
            "license": license_text,
            "download_size": DOWNLOADS[name].size if name in DOWNLOADS else None,
        }
    file_names = [Path(name).name for name in custom_models]
    for name, file_name in zip(custom_models, file_names, strict=True):
        label = file_name if file_names.count(file_name) == 1 else name
        models.setdefault(name, {"label": label, "help": f"Your own weights, from {name}."})
    return [{"name": name, **models[name]} for name in dict.fromkeys([*custom_models, "denoise", *models])]


def get_download(model: str) -> Download | None:
    """Return the download behind `model`, unless it has none or a file of that name takes precedence."""
    download = DOWNLOADS.get(model)
    return download if download and locate_weights(model) == download.path else None


def list_missing_downloads() -> list[str]:
    return [name for name in DOWNLOADS if not locate_weights(name).is_file()]
