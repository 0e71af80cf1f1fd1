"""Several runs' scores as one table: a row for each method, and columns for each set."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import stdev
from typing import NamedTuple

from ..data.benchmarks import format_coverage, identify_test_set
from ..errors import InputError
from ..files.atomic import get_file_id
from .protocols import GT_MEAN_LABEL, describe_protocol
from .summaries import SUMMARY_FILE, SetSummary, get_summary_path, read_summary

TRAINED_ON, INCOMPLETE = "†", "‡"
_FLAG_NOTES = {
    TRAINED_ON: "scored on training images or their scenes, and not ranked.",
    INCOMPLETE: "the mean excludes images that were skipped or have no finite score, and is not ranked.",
}
_SEED = re.compile(r"(?<=.)[_-]seed[_-]?\d+$", re.IGNORECASE)
_CUSTOM_METRICS = "BasicSR's metrics"


class TestSet(NamedTuple):
    """The fields that must be equal for two scores to share a column."""

    set_name: str
    protocol: str
    images: int
    degradation: str
    fingerprint: str


class Column(NamedTuple):
    test: TestSet
    metric: str


@dataclass
class Cell:
    """One method's values of a metric, one for each seed."""

    values: list[float] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    rank: int | None = None  # 1 or 2

    def compute_mean(self) -> float:
        return sum(self.values) / len(self.values)

    def compute_deviation(self) -> float | None:
        return stdev(self.values) if len(self.values) > 1 and math.isfinite(self.compute_mean()) else None


Row = dict[Column, Cell]


@dataclass
class Comparison:
    titles: dict[TestSet, str]
    columns: list[Column]  # Those of one test are next to each other.
    measured: dict[str, Row]
    published: dict[str, Row]
    digits: int

    def get_decimal_count(self, column: Column) -> int:
        return self.digits - 1 if re.search("psnr|niqe", column.metric.lower()) else self.digits

    def format_notes(self) -> list[str]:
        cells = [cell for row in self.measured.values() for cell in row.values()]
        by_protocol = defaultdict(list)
        for test, title in self.titles.items():
            by_protocol[test.protocol].append(title)
        notes = [
            f"{', '.join(titles)}: {_describe_protocol(protocol)}."
            for protocol, titles in by_protocol.items()
        ]
        for name, row in self.measured.items():
            counts = sorted({len(cell.values) for cell in row.values()})
            if counts[-1] > 1:
                runs = " or ".join(map(str, counts))
                notes.append(f"{name}: mean ± sample standard deviation of {runs} runs.")
        if self.published:
            notes.append("The paper's scores are quoted, not measured here, and are not ranked.")
        if any(column.metric.endswith(GT_MEAN_LABEL) for column in self.columns):
            notes.append("GT-mean: brightness was matched to the ground truth, which leaks it.")
        return notes + [
            f"{flag} {text}" for flag, text in _FLAG_NOTES.items() if any(flag in c.flags for c in cells)
        ]


class _Score(NamedTuple):
    """One run's means on a set, or on a group in it."""

    method: str
    path: Path
    test: TestSet
    means: dict[str, float | None]
    paper: dict[str, float]
    summary: SetSummary
    coverage: str


def compare_runs(
    runs: Sequence[tuple[str | None, Path]], metrics: Sequence[str] = (), digits: int = 3
) -> Comparison:
    """Build the table.

    Runs with the same name, or with names that differ only in `_seedN`, are seeds of one method.
    """
    _check_distinct(runs)
    scores = _fill_missing_fields([score for name, path in runs for score in _read_scores(name, path)])
    known = list(dict.fromkeys(metric for score in scores for metric in score.means))
    if unknown := [metric for metric in metrics if metric not in known]:
        raise InputError(f"no result has the metric {unknown[0]!r}; choose from {', '.join(known)}")
    shown = metrics or [f for f in known if f != "aligned" and not f.endswith(GT_MEAN_LABEL)]

    measured: dict[str, Row] = defaultdict(dict)
    trained_on = {score.test for score in scores if score.summary.has_training_overlap}
    for score in scores:
        for metric in filter(score.means.__contains__, dict.fromkeys(shown)):
            cell = measured[score.method].setdefault(Column(score.test, metric), Cell())
            cell.values.append(math.nan if (value := score.means[metric]) is None else value)
            cell.flags |= _get_flags(score.summary, metric)
            # Summaries of release 0.1.0 lack this field.
            if score.test in trained_on and not score.summary.fingerprint:
                cell.flags.add(TRAINED_ON)
    scored_columns = {column for row in measured.values() for column in row}
    tests = dict.fromkeys(score.test for score in scores)
    columns = [
        c
        for test in tests
        for metric in dict.fromkeys(shown)
        if (c := Column(test, metric)) in scored_columns
    ]
    if not columns:
        raise InputError(f"there are no scores in {', '.join(str(path) for _, path in runs)}")
    _check_seeds(scores)
    coverages = {score.test: score.coverage for score in scores if score.coverage}
    titles = _build_titles(list(dict.fromkeys(column.test for column in columns)), coverages)
    table = Comparison(
        titles, columns, dict(measured), _collect_published_scores(scores, scored_columns), digits
    )
    for column in columns:
        _rank_column(table, column)
    return table


def get_metric_direction(metric: str) -> int:
    """Return 1 if higher is better, −1 if lower is better, and 0 for an unknown metric."""
    words = set(re.split(r"[\W_]", metric.lower()))
    return bool(words & {"psnr", "ssim"}) - bool(words & {"mae", "mse", "rmse", "lpips", "niqe", "fid"})


def _get_run_name(path: Path) -> str:
    real = path.resolve()
    return real.name if path.is_dir() else real.parent.name if path.name == SUMMARY_FILE else path.stem


def _check_distinct(runs: Sequence[tuple[str | None, Path]]) -> None:
    seen: dict[object, Path] = {}
    for name, path in runs:
        file = get_file_id(get_summary_path(path))
        if file and file in seen:
            raise InputError(f"{path} is given twice")
        if not name and _get_run_name(path) in seen:
            raise InputError(
                f"{seen[_get_run_name(path)]} and {path} have the same name. Write each as NAME=PATH: "
                "with the same NAME if they are seeds or sets of one method."
            )
        seen |= {file: path} if name else {file: path, _get_run_name(path): path}


def _check_seeds(scores: list[_Score]) -> None:
    """Reject two tests of one checkpoint, which would look like seeds with zero variance."""
    seen: dict[object, Path] = {}
    for score in scores:
        if (weights := score.summary.weights) and weights.sha256:
            first = seen.setdefault((score.method, score.test, weights.sha256), score.path)
            if first != score.path:
                raise InputError(
                    f"{first} and {score.path} tested the same weights, so they are not two seeds"
                )


def _read_scores(name: str | None, path: Path) -> Iterator[_Score]:
    method = name or _SEED.sub("", _get_run_name(path))
    for set_name, summary in read_summary(path).items():
        # `basicsr test` prefixes a protocol's metrics with the protocol's name.
        prefix = f"{summary.protocol}_"
        prefix = prefix if any(metric.startswith(prefix) for metric in summary.mean) else ""
        labels = f" ({', '.join(sorted(summary.labels))})" if summary.labels else ""
        means_by_title = {set_name: summary} | {
            f"{set_name}/{group}": group_means for group, group_means in summary.groups.items()
        }
        # A summary from an earlier release has no `coverage`.
        coverage = summary.coverage or format_coverage(identify_test_set(set_name, []), summary.count)
        for title, group_means in means_by_title.items():
            test = TestSet(
                title, _infer_protocol(summary), group_means.count, summary.degradation, summary.fingerprint
            )
            means = {
                f.removeprefix(prefix): value for f, value in group_means.mean.items() if f.startswith(prefix)
            }
            paper = {f.removeprefix(prefix): value for f, value in summary.paper.get(title, {}).items()}
            yield _Score(method + labels, path, test, means, paper, summary, coverage)


def _infer_protocol(summary: SetSummary) -> str:
    """Without a protocol, the options of BasicSR's metrics identify one. Their defaults equal `rgb`."""
    if summary.protocol:
        return summary.protocol
    options = {
        name: {key: v for key, v in metric_options.items() if v}
        for name, metric_options in summary.metrics.items()
    }
    defaults = {name: {"type": f"calculate_{name}"} for name in ("psnr", "ssim")}
    if options and all(metric_options == defaults.get(name) for name, metric_options in options.items()):
        return "rgb"
    return _CUSTOM_METRICS + (" " + json.dumps(options, sort_keys=True).replace('"', "") if options else "")


def _describe_protocol(protocol: str) -> str:
    is_custom = protocol.startswith(_CUSTOM_METRICS)
    return protocol if is_custom else f"protocol {protocol} ({describe_protocol(protocol)})"


def _fill_missing_fields(scores: list[_Score]) -> list[_Score]:
    """Fill in a missing fingerprint or degradation, if exactly one other test set matches."""
    tests_by_key = defaultdict(set)
    for score in scores:
        tests_by_key[score.test[:3]].add(score.test)

    def fill_score(score: _Score) -> _Score:
        test, records_degradation = score.test, score.summary.degraded or score.test.degradation
        candidates = [
            other
            for other in tests_by_key[test[:3]]
            if (not test.fingerprint or other.fingerprint == test.fingerprint)
            and (not records_degradation or other.degradation == test.degradation)
        ]
        degradations, fingerprints = (
            {value for value in values if value} for values in list(zip(*candidates, strict=True))[3:]
        )
        if len(degradations) > 1 or len(fingerprints) > 1:
            return score
        return score._replace(
            test=test._replace(degradation="".join(degradations), fingerprint="".join(fingerprints))
        )

    return list(map(fill_score, scores))


def _get_flags(summary: SetSummary, metric: str) -> set[str]:
    incomplete = summary.skipped or summary.left_out.keys() & {metric, f"{summary.protocol}_{metric}"}
    return {
        flag
        for flag, applies in ((TRAINED_ON, summary.has_training_overlap), (INCOMPLETE, incomplete))
        if applies
    }


def _build_titles(tests: list[TestSet], coverages: dict[TestSet, str]) -> dict[TestSet, str]:
    """Return each set's name, with the fields that distinguish it from other sets of that name."""
    titles = {}
    for test in tests:
        namesakes = [other for other in tests if other.set_name == test.set_name]
        details = []
        if test.degradation or any(other.degradation for other in namesakes):
            details.append(test.degradation or "other degradation")
        if len(protocols := list(dict.fromkeys(other.protocol for other in namesakes))) > 1:
            is_custom = test.protocol.startswith(_CUSTOM_METRICS)
            details.append(f"metrics {protocols.index(test.protocol) + 1}" if is_custom else test.protocol)
        if test in coverages:
            details.append(f"{coverages[test]} images")
        elif any(other.images != test.images for other in namesakes):
            details.append(f"{test.images:,} images")
        if sum(other[:4] == test[:4] for other in namesakes) > 1:
            details.append(f"images {test.fingerprint[:6] or 'unknown'}")
        titles[test] = test.set_name + (f" ({', '.join(details)})" if details else "")
    return titles


def _collect_published_scores(scores: list[_Score], columns: set[Column]) -> dict[str, Row]:
    """Return one row of published scores, or one per method if the option files disagree."""
    quoted: dict[str, Row] = defaultdict(dict)
    for score in scores:
        for metric, value in score.paper.items():
            if (column := Column(score.test, metric)) in columns:
                quoted[score.method][column] = Cell([value])
    merged = {column: cell for row in quoted.values() for column, cell in row.items()}
    if all(merged[column] == cell for row in quoted.values() for column, cell in row.items()):
        return {"The paper's scores": merged} if merged else {}
    return {f"The paper's scores, as quoted by {method}": row for method, row in quoted.items()}


def _rank_column(table: Comparison, column: Column) -> None:
    """Rank by the rounded values, so that cells which print equal get the same rank."""
    cells = [cell for row in table.measured.values() if (cell := row.get(column))]
    ranked = [cell for cell in cells if not cell.flags and not math.isnan(cell.compute_mean())]
    if len(ranked) < 2 or not (sign := get_metric_direction(column.metric)):
        return
    sort_keys = [sign * round(cell.compute_mean(), table.get_decimal_count(column)) for cell in ranked]
    ranks = dict(zip(sorted(set(sort_keys), reverse=True), (1, 2), strict=False))
    for cell, sort_key in zip(ranked, sort_keys, strict=True):
        cell.rank = ranks.get(sort_key)
