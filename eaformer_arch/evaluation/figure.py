"""Draws a comparison figure: an image with a box, and each method's crop. Sizes are in inches."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from ..errors import InputError
from .crops import Crop, Scene

_DPI = 400
_GAP, _LINE_HEIGHT, _FONT_SIZE, _MIN_FONT_SIZE = 0.04, 0.125, 8, 5
_BOX_COLOR = "#e6191e"
_FONT = "STIXGeneral"  # Like Times, and comes with Matplotlib, so the figure is the same everywhere.
# Publishers reject Type 3 fonts, which are Matplotlib's default in a PDF.
_STYLE: Any = {"font.family": _FONT, "pdf.fonttype": 42, "text.parse_math": False}


class _Layout(NamedTuple):
    """The overview is on the left, with the same height as the grid of crops."""

    columns: int
    crop_width: float
    crop_height: float
    caption: float
    overview_width: float
    overview_height: float


def write_figure(scenes: Sequence[Scene], width: float, path: Path, file_format: str) -> None:
    with matplotlib.rc_context({**matplotlib.rcParamsDefault, **_STYLE}):
        draw_figure(scenes, width).savefig(path, format=file_format, dpi=_DPI)


def draw_figure(scenes: Sequence[Scene], width: float) -> Figure:
    layouts = [_compute_layout(scene, width) for scene in scenes]
    figure = Figure(
        figsize=(width, sum(layout.overview_height + layout.caption for layout in layouts)), dpi=_DPI
    )
    top = 0.0
    for scene, layout in zip(scenes, layouts, strict=True):
        _draw_scene(figure, scene, layout, top)
        top += layout.overview_height + layout.caption
    return figure


def _compute_layout(scene: Scene, width: float) -> _Layout:
    """Use two rows of crops by default, and one if a second would leave an empty cell in a small grid."""
    count = len(scene.crops)
    rows = 1 if count in (3, 5) else 2 if count <= 14 else 3
    columns = math.ceil(count / rows)
    caption = _LINE_HEIGHT * (2 + max(crop.title.count("\n") for crop in scene.crops)) + 1.5 * _GAP
    crop_shape = scene.box.height / scene.box.width
    # A panorama's overview is as wide as a 2:1 image's, and lower than the grid.
    overview_shape = min(2, scene.overview.shape[1] / scene.overview.shape[0])
    available_width = width - (columns + 1) * _GAP - overview_shape * (rows - 1) * caption
    crop_width = available_width / (columns + overview_shape * rows * crop_shape)
    if crop_width < 0.2:
        raise InputError(f"{count} crops of this shape do not fit in {width} inches; raise --width")
    height = rows * crop_width * crop_shape + (rows - 1) * caption
    return _Layout(columns, crop_width, crop_width * crop_shape, caption, height * overview_shape, height)


def _draw_scene(figure: Figure, scene: Scene, layout: _Layout, top: float) -> None:
    left = _GAP / 2
    axes = _add_axes(figure, left, top, layout.overview_width, layout.overview_height)
    height, width = scene.overview.shape[:2]
    overview = _downscale_image(scene.overview, layout.overview_width * _DPI)
    axes.imshow(overview, extent=(0, width, height, 0), interpolation="none")
    box = scene.box
    axes.add_patch(
        Rectangle(box[:2], box.width, box.height, fill=False, color=_BOX_COLOR, linewidth=1, clip_on=False)
    )
    axes.set(xlim=(0, width), ylim=(height, 0))
    with suppress(InputError):  # Omit a file name that cannot be drawn: the user did not choose it.
        _draw_caption(figure, left, top + layout.overview_height, layout.overview_width, [scene.name])

    _, *methods, _ = scene.crops
    best = max(round(crop.psnr or 0, 2) for crop in methods)
    for position, crop in enumerate(scene.crops):
        row, column = divmod(position, layout.columns)
        x = left + layout.overview_width + _GAP + column * (layout.crop_width + _GAP)
        y = top + row * (layout.crop_height + layout.caption)
        # "none" stores the pixels themselves in a PDF, and enlarges them unsmoothed in a PNG.
        _add_axes(figure, x, y, layout.crop_width, layout.crop_height).imshow(
            crop.pixels, interpolation="none"
        )
        is_best = len(methods) > 1 and 0 < position <= len(methods) and round(crop.psnr or 0, 2) == best
        _draw_caption(
            figure, x, y + layout.crop_height, layout.crop_width, _format_caption_lines(crop), is_best
        )


def _format_caption_lines(crop: Crop) -> list[str]:
    score = "PSNR" if crop.psnr is None else f"{crop.psnr:.2f} dB".replace("inf", "∞")
    return [*crop.title.split("\n"), score]


def _add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    figure_width, figure_height = figure.get_size_inches()
    axes = figure.add_axes(
        (
            left / figure_width,
            1 - (top + height + _GAP / 2) / figure_height,
            width / figure_width,
            height / figure_height,
        )
    )
    axes.set_axis_off()
    return axes


def _draw_caption(
    figure: Figure, left: float, top: float, width: float, lines: list[str], bold: bool = False
) -> None:
    """Draw centred lines under a panel, the last in bold if `bold`. A long line gets a smaller font."""
    figure_width, figure_height = figure.get_size_inches()
    for number, line in enumerate(lines, 1):
        font = FontProperties(
            family=_FONT, size=_FONT_SIZE, weight="bold" if bold and number == len(lines) else "normal"
        )
        if missing := [char for char in line if not get_font(findfont(font)).get_char_index(ord(char))]:
            raise InputError(
                f"the figure's font has no {missing[0]!r}, which is in {line!r}; use another name"
            )
        length = text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] / 72
        font.set_size(_FONT_SIZE * width / max(width, length))
        if font.get_size() < _MIN_FONT_SIZE:
            raise InputError(f"{line!r} is too long to read under its image; shorten it, or raise --width")
        baseline = 1 - (top + _GAP / 2 + number * _LINE_HEIGHT) / figure_height
        figure.text((left + width / 2) / figure_width, baseline, line, ha="center", fontproperties=font)


def _downscale_image(pixels: np.ndarray, max_width: float) -> np.ndarray:
    """Downscale to `max_width` pixels, so that a PDF does not embed a large image at full size."""
    if pixels.shape[1] <= max_width:
        return pixels
    size = round(max_width), max(1, round(pixels.shape[0] * max_width / pixels.shape[1]))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
