"""Restores files and directories. Reads and writes overlap with inference."""

import errno
import logging
import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ..errors import InputError
from ..files.atomic import get_file_id, lock_directory, remove_partial_files
from ..files.images import read_image_bytes, read_image_size
from ..files.metadata import MetadataLevel
from ..files.white_level import check_white_level
from ..network.backends.workload import expect_calls
from .arrays import create_progress_bar
from .destinations import OutputPlan, plan_outputs
from .manifest import ResultManifest, compute_fingerprint
from .model_chain import Model, ModelChain
from .options import CoarsePassMode, InferenceOptions
from .ranks import join_ranks
from .source_image import SaveOptions, read_source_image, write_result

Existing = Literal["refuse", "skip", "overwrite"]
Job = tuple[Path, Path]

_IMAGES_IN_FLIGHT = 2
_log = logging.getLogger(__name__)


@dataclass
class RestoreCounts:
    """The numbers of images that a job restored, skipped as already done, and failed on.

    `unchanged` counts the results that were written although the model found nothing to remove.
    """

    restored: int = 0
    skipped: int = 0
    failed: int = 0
    unchanged: int = 0

    @contextmanager
    def catch_image_errors(self, source: Path) -> Iterator[None]:
        """Log and count an error for `source`, then continue. A full disk is re-raised."""
        try:
            yield
        except Exception as error:  # Codecs and allocators raise many types, and none may end the job.
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            fallback = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
            self.record_failure(source, str(error).removeprefix(f"{source}: ") or fallback)

    def record_failure(self, source: Path, reason: object) -> None:
        self.failed += 1
        _log.error("error: %s: %s", source, reason)


def restore_files(
    inputs: str | Path | Sequence[str | Path],
    model: Model | Sequence[Model],
    output: str | Path = "restored",
    *,
    strength: float = 1.0,
    ensemble: bool = False,
    local_window: int | None = None,
    coarse_pass: CoarsePassMode = "auto",
    blend_tiles: int | None = None,
    white_level: int | None = None,
    format: str = "png",
    quality: int | None = None,
    metadata: MetadataLevel = "camera",
    existing: Existing = "refuse",
    device: str | None = None,
    dtype: torch.dtype | None = None,
    torchrun: bool = False,
) -> RestoreCounts:
    """Restore image files and directories, as `eaformer restore` does.

    Args:
        inputs: An image file or a directory, or a list of them.
        model: A name from `eaformer models`, a weights file or a network, or a list of them to run in order.
        output: The directory for the results, or a file name if there is one image.
        strength: From 0, which gives the input, to 1, which gives the model's output.
        ensemble: Average over flips and rotations, as in `restore`.
        local_window: The size of local attention's windows, as in `restore`.
        coarse_pass: `auto` or `off`, as in `restore`.
        blend_tiles: The size of separately restored tiles, as in `restore`.
        white_level: The value of white in 16-bit files that declare no range, such as 4095 for 12-bit data.
        format: `png`, `tif`, `jpg`, `webp`, or `same` for each input's format.
        quality: For JPEG and WebP, from 1 to 100. By default 95.
        metadata: `camera` keeps dates, camera, exposure and author; `location` also where it was taken;
            `none` only what the image needs to display.
        existing: What to do if a result exists: `refuse` fails the image, `skip` keeps the result, and
            `overwrite` replaces it.
        device: Where to run. By default a GPU if there is one. A network that is passed in stays where it is.
        dtype: The precision to run in. By default the device's fastest.
        torchrun: Whether to distribute the images across the processes that torchrun started, if it did.

    Returns:
        The counts `restored`, `unchanged`, `skipped` and `failed`. Each failure is logged with its reason.

    Raises:
        InputError: There are no images, an argument is unsuitable, or another job is writing to `output`.
        WeightsError: A model cannot be found or read.
        WriteError: The disk is full, or `output` cannot be made.

    Example:
        >>> restore_files("photos", ["denoise", "lowlight"], "restored", format="same")  # doctest: +SKIP
        RestoreCounts(restored=19, skipped=0, failed=0, unchanged=0)
    """
    if existing not in ("refuse", "skip", "overwrite"):
        raise InputError(f"existing must be `refuse`, `skip` or `overwrite`, not {existing!r}")
    check_white_level(white_level)
    save_options = SaveOptions(quality, metadata, existing == "overwrite")
    sources = [Path(inputs)] if isinstance(inputs, str | Path) else list(map(Path, inputs))
    plan = plan_outputs(sources, Path(output), format)
    inference_options = InferenceOptions(ensemble, local_window, coarse_pass, blend_tiles)
    chain = ModelChain(model, strength, device=device, dtype=dtype, inference_options=inference_options)
    if chain.takes_several_views:
        raise InputError("this network takes several views at once; give them to restore() in Python")

    counts = RestoreCounts()
    with join_ranks(torchrun) as ranks, ExitStack() as lock:
        ranks.wait_for_ranks()  # Every rank has made its plan before any file is written.
        if ranks.index == 0:
            if plan.output_directory:
                lock.enter_context(lock_directory(plan.output_directory))
            remove_partial_files(plan.results.values())
            _log_job_summary(chain, plan, counts)
        settings = f"{chain.fingerprint} {quality} {metadata} {white_level}"
        # A single output file gets a manifest only with existing="skip".
        manifest_directory = plan.output_directory or (Path(output).parent if existing == "skip" else None)
        manifest = ResultManifest(manifest_directory, settings) if manifest_directory else None
        input_file_ids = {get_file_id(source) for source in plan.results} - {None}
        ranks.wait_for_ranks()

        jobs = []
        for source, result in list(plan.results.items())[ranks.index :: ranks.count]:
            with counts.catch_image_errors(source):
                if get_file_id(result) in input_file_ids:
                    raise InputError(f"its result would replace the input {result}; choose another output")
                if existing == "overwrite" or not os.path.lexists(result):
                    jobs.append((source, result))
                elif existing == "refuse":
                    raise InputError(f"{result} exists; pass --overwrite or --skip-existing")
                elif manifest:
                    manifest.check_result(result, compute_fingerprint(read_image_bytes(source)))
                    counts.skipped += 1
        pixel_counts = [_read_pixel_count(source) for source, _ in jobs]
        with create_progress_bar(len(jobs), disable=ranks.index > 0) as bar, logging_redirect_tqdm():
            _run_jobs(chain, jobs, pixel_counts, white_level, save_options, manifest, counts, bar)
        # torchrun kills every rank when one exits with an error, so all ranks exit together.
        return RestoreCounts(*ranks.sum_counts(*astuple(counts)))


def _log_job_summary(chain: ModelChain, plan: OutputPlan, counts: RestoreCounts) -> None:
    first = chain.restorers[0]
    precision = str(first.dtype).removeprefix("torch.")
    if first.allow_int16 and first.device.type == "cpu":
        precision += " (int16 quantization where faster)"
    description = "; ".join([", then ".join(chain.names), *chain.labels])
    _log.warning("Restoring on %s in %s with %s", first.device, precision, description)
    for message in plan.format_ignored_files():
        _log.warning("%s", message)
    for directory, error in plan.unlisted.items():
        counts.record_failure(directory, error.strerror)


def _read_pixel_count(source: Path) -> int:
    try:
        return math.prod(read_image_size(source))
    except InputError:  # It is reported when it is processed.
        return 0


def _run_jobs(
    chain: ModelChain,
    jobs: list[Job],
    pixel_counts: list[int],
    white_level: int | None,
    save_options: SaveOptions,
    manifest: ResultManifest | None,
    counts: RestoreCounts,
    bar: tqdm,
) -> None:
    writes: deque[tuple[Path, bool, Future[None]]] = deque()
    remaining_pixel_count = sum(pixel_counts)

    def finish_writes(max_pending: int) -> None:
        while len(writes) > max_pending or (writes and writes[0][-1].done()):
            source, is_unchanged, write = writes.popleft()
            with counts.catch_image_errors(source):
                write.result()
                counts.unchanged += is_unchanged
                counts.restored += not is_unchanged

    with ThreadPoolExecutor(2 * _IMAGES_IN_FLIGHT) as pool:
        upcoming = (
            pool.submit(read_source_image, source, save_options.metadata, white_level) for source, _ in jobs
        )
        reads = deque(islice(upcoming, _IMAGES_IN_FLIGHT - 1))
        for number, (source, result) in enumerate(jobs, start=1):
            reads.extend(islice(upcoming, 1))
            bar.set_description_str(f"{number}/{len(jobs)} {source.name}", refresh=False)
            with (
                counts.catch_image_errors(source),
                expect_calls(remaining_pixel_count / max(pixel_counts[number - 1], 1)),
            ):
                source_image = reads.popleft().result().restore_pixels(chain, result, bar.update)
                write = pool.submit(write_result, source_image, result, save_options, manifest)
                writes.append((source, source_image.is_unchanged, write))
                for message in source_image.warnings:
                    _log.warning("%s: %s", source, message)
            remaining_pixel_count -= pixel_counts[number - 1]
            bar.update(number - bar.n)
            finish_writes(max_pending=_IMAGES_IN_FLIGHT)
        finish_writes(max_pending=0)
