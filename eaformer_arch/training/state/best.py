"""Keeps the weights that validated best."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...weights.containers import CorruptFileError
from . import checkpoints


def update_best_weights(
    experiment: Path,
    val: dict[str, Any],
    entry: dict[str, Any],
    scores: dict[str, float],
    weights: Callable[[], dict[str, Any]],
) -> str | None:
    """Save the weights if they have the best score, and return a log line.

    `entry` has the new score's `iter` and identifies its validation set. The score is stored inside
    `net_g_best.pth`, so a crash cannot separate it from its weights.
    """
    metric = val.get("best_metric") or next(iter(scores))
    if metric not in scores:
        raise InputError(f"val:best_metric is {metric!r}, but validation gives {', '.join(scores)}")
    # A default may be omitted or written out. A protocol's metric has no options, and has that in its name.
    options = {key: value for key, value in (val.get("metrics") or {}).get(metric, {}).items() if value}
    new: dict[str, Any] = entry | {"metric": metric, "score": float(scores[metric])}
    new["metric_options"] = json.dumps(options, sort_keys=True, default=str)
    if math.isnan(new["score"]):
        return None
    path, best = checkpoints.get_weights_path(experiment, "net_g", "best"), None
    with suppress(CorruptFileError):
        best = checkpoints.read_checkpoint(path).get("best")
    if best and not _is_comparable(best, new):  # Both sets of weights stay.
        stems = (f"net_g_best_at{best['iter']}" + (f"-{index}" if index > 1 else "") for index in count(1))
        path.rename(next(archive for archive in map(path.with_stem, stems) if not archive.exists()))
        best = None
    if best is None or get_best_direction(val, metric) * (new["score"] - best["score"]) > 0:
        best = new
        checkpoints.write_checkpoint({**weights(), "best": best}, path)
    return f"Best {metric} on {best['dataset']}: {best['score']:.4f} at iteration {best['iter']}."


def _is_comparable(best: dict[str, Any], new: dict[str, Any]) -> bool:
    """A set is identified by its content. An entry from an earlier release has only its name."""
    ignored = {"iter", "score", "dataset", "coverage"} if "content" in best else {"iter", "score"}
    return all(best.get(key, new[key]) == new[key] for key in new.keys() - ignored)


def get_best_direction(val: dict[str, Any], metric: str) -> int:
    settings = (val.get("metrics") or {}).get(metric, {})
    is_error = any(word in settings.get("type", metric) for word in ("mae", "lpips", "niqe"))
    return -1 if settings.get("better", "lower" if is_error else "higher") == "lower" else 1
