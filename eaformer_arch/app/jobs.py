"""Runs previews and restorations one at a time, independently of any browser connection."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from ..errors import InputError
from ..inference.model_chain import ModelChain
from ..weights.downloads import fetch_weights
from ..weights.files import list_bundled_names
from .library import USER_ERRORS, Upload
from .models import get_download
from .rendering import ExportOptions, Renderer, create_result, read_crop

Action = Literal["preview", "compare", "restore"]
_log = logging.getLogger(__name__)


class Cancelled(Exception):
    """Raised from a progress callback, so that nothing is written."""


@dataclass(eq=False)
class Job:
    """One request. `compare` previews every bundled model. `progress` is from 0 to 1, or None if unknown."""

    action: Action
    uploads: Sequence[Upload]
    models: Sequence[str]
    strength: float = 1.0
    export_options: ExportOptions = field(default_factory=ExportOptions)
    crop_position: tuple[float, float] = (0.5, 0.5)
    status: str = "Starting"
    progress: float | None = None
    restored_count: int = 0
    is_cancelled: bool = False

    def update_status(self, status: str, progress: float | None) -> None:
        if self.is_cancelled:
            raise Cancelled
        self.status, self.progress = status, progress

    def add_progress(self, step_count: int, fraction: float) -> None:
        """Advance by `fraction` of one of `step_count` equal steps."""
        self.update_status(self.status, (self.progress or 0) + fraction / step_count)


class Worker:
    """The job queue. `summary` and `errors` describe the jobs since the queue was last empty."""

    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self.summary = ""
        self.errors: list[str] = []
        self._jobs: list[Job] = []
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1)

    def submit_job(self, job: Job) -> None:
        """Queue `job`. It supersedes earlier previews, and an identical restoration costs no inference."""
        with self._lock:
            if not self._jobs:
                self.clear_messages()
            for earlier in self._jobs:
                earlier.is_cancelled |= earlier.action != "restore"
            self._jobs.append(job)
        self._executor.submit(self.run_job, job).add_done_callback(lambda _: self._remove_job(job))

    def clear_messages(self) -> None:
        self.summary, self.errors = "", []

    def cancel_jobs(self) -> None:
        with self._lock:
            for job in self._jobs:
                job.is_cancelled = True

    def close(self) -> None:
        """Cancel every job, and wait until none writes."""
        self.cancel_jobs()
        self._executor.shutdown()

    def to_dict(self) -> dict[str, Any]:
        with self._lock:
            job = self._jobs[0] if self._jobs else None
            return {
                "job": job and {"action": job.action, "status": job.status, "progress": job.progress},
                "summary": self.summary,
                "errors": list(self.errors),
            }

    def run_job(self, job: Job) -> None:
        summary = ""
        try:
            if job.action == "restore":
                self._restore_uploads(job)
            else:
                self._preview_crop(job)
                summary = "Preview ready. Restore processes the full photo."
        except Cancelled:
            summary = "Cancelled."
        except USER_ERRORS as error:
            self.errors.append(str(error) or "out of memory")
        except Exception as error:  # Such as a fault in a custom component.
            _log.exception("The job failed")
            self.errors.append(f"{type(error).__name__}: {error} (the terminal has the traceback)")
        if job.action == "restore":
            summary = f"{summary} {job.restored_count} of {len(job.uploads)} restored.".strip()
        self.summary = summary

    def _remove_job(self, job: Job) -> None:
        with self._lock:
            self._jobs.remove(job)

    def _load_models(self, job: Job, models: Sequence[str]) -> ModelChain:
        def report_download(model: str, byte_count: int, total_bytes: int | None) -> None:
            total = f" of {total_bytes / 1e6:.1f}" if total_bytes else ""
            status = f"Downloading {model}: {byte_count / 1e6:.1f}{total} MB"
            job.update_status(status, byte_count / total_bytes if total_bytes else None)

        for model in models:
            job.update_status(f"Loading {model}", job.progress)
            if download := get_download(model):
                fetch_weights(download, partial(report_download, model))
        return self.renderer.load_models(models)

    def _preview_crop(self, job: Job) -> None:
        upload = job.uploads[0]
        model_lists = [[name] for name in list_bundled_names()] if job.action == "compare" else [job.models]
        stale_previews = [result for result in upload.results if result.is_preview]
        crop = None
        for index, models in enumerate(model_lists):
            chain = self._load_models(job, models)
            job.update_status(f"Previewing {upload.name}", index / len(model_lists))
            try:
                crop = crop or read_crop(upload, *job.crop_position)
                result = create_result(upload, models, job.strength, chain, is_preview=True)
                on_progress = partial(job.add_progress, len(model_lists))
                self.renderer.add_preview(upload, result, crop, chain, on_progress)
                upload.remove_results(stale_previews)
            except USER_ERRORS as error:
                if upload.is_removed:
                    raise Cancelled from None
                raise InputError(upload.format_error(error)) from error

    def _restore_uploads(self, job: Job) -> None:
        chain, upload_count = self._load_models(job, job.models), len(job.uploads)
        for index, upload in enumerate(job.uploads):
            job.update_status(f"Photo {index + 1} of {upload_count}: {upload.name}", index / upload_count)
            try:
                self._restore_upload(job, upload, chain)
                job.restored_count += 1
            except USER_ERRORS as error:
                if not upload.is_removed:
                    self.errors.append(upload.format_error(error))

    def _restore_upload(self, job: Job, upload: Upload, chain: ModelChain) -> None:
        """Reuse the result of the same weights if there is one, and replace that of changed weights."""
        result = create_result(upload, job.models, job.strength, chain)
        for existing in upload.results:
            if not existing.is_preview and (existing.models, existing.fingerprint) == (
                result.models,
                result.fingerprint,
            ):
                result = upload.selected_result = existing
                result.strength = job.strength
                break
        else:
            on_progress = partial(job.add_progress, len(job.uploads))
            self.renderer.add_result(upload, result, job.export_options, chain, on_progress)
        others = [other for other in upload.results if other is not result]
        upload.remove_results(
            [other for other in others if other.is_preview or other.models == result.models]
        )
