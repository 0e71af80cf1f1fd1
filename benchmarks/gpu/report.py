"""Formats the jobs' records as Markdown. Any record may be missing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .scheduler import Job

Record = dict[str, Any]

LABELS = {
    "eaformer": "EAFormer",
    "eager": "EAFormer, eager backend",
    "restormer": "Restormer as published",
    "tuned": "Restormer, tuned",
    "bundled": "Bundled denoiser",
}
KERNEL_ROW_COUNT = 10
MAX_KERNEL_NAME_LENGTH = 70
MAX_ERROR_LENGTH = 200


def format_report(jobs: Sequence[Job]) -> str:
    """The most important sections come last, where a terminal shows them."""

    def select_records(record_type: str) -> list[Record]:
        return [record for job in jobs for record in job.records if record["type"] == record_type]

    device = next(iter(select_records("device")), None)
    sections = [
        "# GPU check",
        *(
            _format_profile(record)
            for record in select_records("profile")
            if record["implementation"] == "eaformer"
        ),
        _format_jobs(jobs),
        "\n".join(
            f"- {job.name}: {record['text']}."
            for job in jobs
            for record in job.records
            if record["type"] == "summary"
        ),
        _format_stages(select_records("stage")),
        device
        and f"On {device['name']}, torch {device['torch_version']}. "
        f"A copy moves {device['bytes_per_second'] / 1e9:,.0f} GB/s.",
        _format_table(
            ["Case", "Implementation", "Median ms", "Over EAFormer", "Peak MB"],
            _list_timing_rows(select_records("timing"), select_records("traffic"), device),
        ),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _list_timing_rows(
    timings: list[Record], traffic: list[Record], device: Record | None
) -> Iterator[list[str]]:
    traffic_by_case = {_format_case(record): record for record in traffic}
    for case in dict.fromkeys(map(_format_case, timings)):
        records = {record["implementation"]: record for record in timings if _format_case(record) == case}
        reference_seconds = records.get("eaformer", {}).get("seconds")
        for implementation in filter(records.__contains__, LABELS):
            seconds, peak_bytes = records[implementation]["seconds"], records[implementation]["peak_bytes"]
            ratio = f"{seconds / reference_seconds:.2f}×" if reference_seconds else ""
            memory = f"{peak_bytes / 1e6:,.0f}" if peak_bytes else ""
            yield [case, LABELS[implementation], f"{1000 * seconds:.2f}", ratio, memory]
        if device and reference_seconds and (counts := traffic_by_case.get(case)):
            floor_seconds = counts["byte_count"] / device["bytes_per_second"]
            label = f"Floor: {counts['byte_count'] / 1e9:.1f} GB in {counts['operation_count']:,} operations"
            ratio = f"EAFormer takes {reference_seconds / floor_seconds:.2f}× the floor"
            yield [case, label, f"{1000 * floor_seconds:.2f}", ratio, ""]


def _format_stages(stages: list[Record]) -> str:
    rows = [
        [
            f"{s['batch_size']}×{s['gt_size']}²",
            f"{s['iters']:,}",
            f"{1000 * s['seconds']:.2f}",
            _format_hours([s]),
        ]
        for s in stages
    ]
    if rows:
        rows.append(["Total", f"{sum(stage['iters'] for stage in stages):,}", "", _format_hours(stages)])
    return _format_table(["`basicsr train`, Deblur_GoPro", "Iterations", "Median ms", "Hours"], rows)


def _format_hours(stages: list[Record]) -> str:
    return f"{sum(stage['iters'] * stage['seconds'] for stage in stages) / 3600:.2f}"


def _format_profile(record: Record) -> str:
    kernels = record["kernels"]
    rows = [
        [
            f"`{kernel['name'][:MAX_KERNEL_NAME_LENGTH]}`",
            str(kernel["count"]),
            f"{1000 * kernel['seconds']:.2f}",
        ]
        for kernel in kernels[:KERNEL_ROW_COUNT]
    ]
    total_seconds = sum(kernel["seconds"] for kernel in kernels)
    rows.append(["All", str(sum(kernel["count"] for kernel in kernels)), f"{1000 * total_seconds:.2f}"])
    return _format_table([f"Slowest kernels, {_format_case(record)}", "Calls", "ms"], rows)


def _format_jobs(jobs: Sequence[Job]) -> str:
    rows = (
        [
            job.name,
            f"{job.concurrent_seconds:.0f} + {job.exclusive_seconds:.0f}",
            f"FAILED: {job.error[:MAX_ERROR_LENGTH]}" if job.error else "passed",
        ]
        for job in jobs
    )
    return _format_table(["Job", "Seconds, concurrent + alone", "Result"], rows)


def _format_case(record: Record) -> str:
    batch_size, _, height, width = record["shape"]
    return f"{record['task']}, {batch_size}×{width}×{height}"


def _format_table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""
