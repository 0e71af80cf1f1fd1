"""Draws recorded features as one figure, two journal columns wide. Positions are inches from the top left."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from ..files.atomic import write_atomically
from ..network.model import EDGE_OPERATORS
from .probe import Bands, RecordedFeatures

_WIDTH, _PANEL, _PITCH, _ROW_PITCH = 7.16, 1.08, 1.13, 1.27
_LEFT, _RIGHT = 0.05, 3.77
_MIDDLE, _BOTTOM, _HEIGHT = 1.72, 5.85, 7.3
_STYLE: Any = {"font.size": 6.5, "axes.linewidth": 0.4, "pdf.fonttype": 42, "text.parse_math": False}


def write_feature_plot(
    recorded: RecordedFeatures, caption: str, path: Path, *, overwrite: bool = True
) -> None:
    with matplotlib.rc_context(_STYLE), write_atomically(path, overwrite=overwrite) as temporary_path:
        draw_feature_plot(recorded, caption).savefig(temporary_path, format=path.suffix[1:], dpi=300)


def draw_feature_plot(recorded: RecordedFeatures, caption: str) -> Figure:
    figure = Figure(figsize=(_WIDTH, _HEIGHT))
    _draw_heading(figure, _LEFT, 0.05, "(a) Image")
    for column, (title, image) in enumerate([("Input", recorded.degraded), ("Output", recorded.restored)]):
        _draw_panel(figure, _LEFT + column * _PITCH, 0.38, title, image)

    left = _RIGHT - _PITCH
    _draw_heading(
        figure, left, 0.05, "(b) DMFEF edge response", "first block of each level, RMS over channels"
    )
    for level, response in recorded.edge_responses.items():
        _draw_stretched_panel(figure, left + level * _PITCH, 0.38, _format_level(level), response, "magma")

    _draw_heading(figure, _LEFT, _MIDDLE, "(c) DMFEF operators", "first block, strongest channel")
    if recorded.operator_terms is not None:
        for index, (name, term) in enumerate(zip(EDGE_OPERATORS, recorded.operator_terms, strict=True)):
            row, column = divmod(index, 3)
            _draw_signed_panel(figure, _LEFT + column * _PITCH, _MIDDLE + 0.33 + row * _ROW_PITCH, name, term)

    _draw_heading(figure, _RIGHT, _MIDDLE, "(d) AFNM bands", "first principal component")
    for row, (level, bands) in enumerate(recorded.bands.items()):
        _draw_bands(figure, _MIDDLE + 0.33 + row * _ROW_PITCH, level, bands)

    _draw_heading(
        figure, _LEFT, _BOTTOM, "(e) Use of each operator", "mean |α| over a level's channels and blocks"
    )
    if recorded.operator_use:
        _draw_operator_weights(figure, recorded.operator_use)

    for absent, left, top, module in [
        (not recorded.operator_use, _LEFT, _MIDDLE, "DMFEF"),
        (not recorded.bands, _RIGHT, _MIDDLE, "AFNM"),
    ]:
        if absent:
            _draw_text(figure, left, top + 0.4, f"This network has no {module}.")
    _draw_text(
        figure,
        _LEFT,
        _HEIGHT - 0.05,
        f"{caption} Each map has its own scale; red is positive, blue negative.",
        color="0.35",
        size=5.5,
    )
    return figure


def _draw_bands(figure: Figure, top: float, level: int, bands: Bands) -> None:
    nyquist = (-1, 1, -1, 1)
    title = f"Mask, level {level + 1}"
    axes = _draw_panel(figure, _RIGHT, top, title, bands.mask, cmap="Blues", vmin=0, vmax=1.6, extent=nyquist)
    axes.set_yticks([-1, 0, 1], ["−½", "0", "½"], size=5.5)
    axes.get_yticklabels()[0].set_verticalalignment("bottom")
    axes.get_yticklabels()[-1].set_verticalalignment("top")
    axes.tick_params(length=1.5, width=0.4, pad=1)
    axes.set_ylabel("cycles per pixel", size=5.5, labelpad=-3)
    vertical, horizontal = (cutoff / 2 for cutoff in bands.cutoffs)
    axes.text(0, -0.94, f"cut-off ↕ {vertical:.2f}  ↔ {horizontal:.2f}", ha="center", va="bottom", size=5.5)
    _draw_stretched_panel(figure, _RIGHT + _PITCH, top, "Low band", bands.low, "gray")
    _draw_signed_panel(figure, _RIGHT + 2 * _PITCH, top, "High band", bands.high)


def _draw_operator_weights(figure: Figure, use: dict[int, np.ndarray]) -> None:
    table = np.stack(list(use.values()))
    max_value = _compute_scale_limit(table, 100)
    axes = _add_axes(figure, 0.85, _BOTTOM + 0.36, _WIDTH - 0.9, 0.85)
    axes.pcolormesh(table, cmap="Blues", vmin=0, vmax=max_value, edgecolors="white", linewidth=1)
    axes.set_xticks(np.arange(table.shape[1]) + 0.5, EDGE_OPERATORS)
    axes.set_yticks(np.arange(len(table)) + 0.5, map(_format_level, use))
    axes.tick_params(length=0, pad=2, labeltop=True, labelbottom=False)
    axes.invert_yaxis()
    axes.set_frame_on(False)
    for (row, column), value in np.ndenumerate(table):
        text_color = "white" if value > 0.7 * max_value else "black"
        axes.text(
            column + 0.5, row + 0.5, f"{value:.3f}", ha="center", va="center_baseline", color=text_color
        )


def _format_level(level: int) -> str:
    return f"Level {level + 1} ({f'1/{1 << level}' if level else 'full'})"


def _compute_scale_limit(values: np.ndarray, percentile: float = 99) -> float:
    """Return a colour scale limit that ignores a few outliers, such as the zero-padded border."""
    return float(np.percentile(np.abs(values), percentile)) or 1.0


def _draw_stretched_panel(
    figure: Figure, left: float, top: float, title: str, values: np.ndarray, colormap: str
) -> None:
    darkest, brightest = np.percentile(values, [0.5, 99.5])
    _draw_panel(figure, left, top, title, values, cmap=colormap, vmin=darkest, vmax=brightest)


def _draw_signed_panel(figure: Figure, left: float, top: float, title: str, values: np.ndarray) -> None:
    extent = _compute_scale_limit(values)
    _draw_panel(figure, left, top, title, values, cmap="RdBu_r", vmin=-extent, vmax=extent)


def _draw_panel(figure: Figure, left: float, top: float, title: str, image: np.ndarray, **style: Any) -> Axes:
    axes = _add_axes(figure, left, top, _PANEL, _PANEL)
    axes.imshow(image, **style)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, size=6.5, pad=2.5)
    return axes


def _draw_heading(figure: Figure, left: float, top: float, title: str, detail: str = "") -> None:
    heading = _draw_text(figure, left, top + 0.1, title, size=7.5, weight="bold")
    end = heading.get_window_extent().x1 / figure.dpi
    _draw_text(figure, end + 0.08, top + 0.1, detail, color="0.35")


def _draw_text(figure: Figure, left: float, baseline: float, text: str, **style: Any) -> Text:
    return figure.text(left / _WIDTH, 1 - baseline / _HEIGHT, text, **style)


def _add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    return figure.add_axes((left / _WIDTH, 1 - (top + height) / _HEIGHT, width / _WIDTH, height / _HEIGHT))
