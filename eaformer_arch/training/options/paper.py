"""Validates the published scores under `paper`, which are printed only beside a set of the same name."""

from collections.abc import Iterator
from typing import Any

from ...evaluation.protocols import GT_MEAN_LABEL, PROTOCOLS
from .messages import format_suggestion
from .schema import Options


def list_set_names(raw_options: dict[str, Any]) -> list[str]:
    """Call before the overrides are applied: one that removes or renames a set leaves its entry valid."""
    datasets = raw_options.get("datasets")
    sections = datasets.values() if isinstance(datasets, dict) else []
    return [str(section.get("name")) for section in sections if isinstance(section, dict)]


def check_paper_scores(options: Options, names_in_file: list[str]) -> Iterator[str]:
    set_names = list(dict.fromkeys([*(dataset.name for dataset in options.scored_sets), *names_in_file]))
    protocol_metrics = [name for protocol in PROTOCOLS.values() for name in protocol.metrics]
    metric_names = list(dict.fromkeys([*protocol_metrics, *(options.val.metrics or {})]))
    for name, scores in options.paper.items():
        if name.partition("/")[0] not in set_names:
            yield f"paper:{name}: names no test set; {format_suggestion(name, set_names)}"
        for metric in scores:
            if metric.removesuffix(GT_MEAN_LABEL) not in metric_names:
                yield f"paper:{name}:{metric}: unknown metric; {format_suggestion(metric, metric_names)}"
