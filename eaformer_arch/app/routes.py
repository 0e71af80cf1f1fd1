"""The HTTP interface between the page and the library. Requests name IDs, never paths."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from ..errors import InputError
from ..files.atomic import write_atomically
from ..files.formats import READABLE_FORMATS
from ..files.images import MAX_FILE_BYTES
from .exports import format_stem, write_archive
from .jobs import Action, Job, Worker
from .library import USER_ERRORS, Library, Upload, create_id
from .models import describe_models, list_missing_downloads
from .rendering import ExportOptions, render_original, write_thumbnail

MAX_CHAIN_LENGTH = 6
_STATIC_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
# Python's own table comes from the registry on Windows, where it can be wrong.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

Fraction = Annotated[float, Field(ge=0, le=1)]


class JobRequest(BaseModel):
    action: Action
    upload_ids: list[str] = Field(min_length=1)
    models: list[str] = Field(min_length=1, max_length=MAX_CHAIN_LENGTH)
    strength: Fraction = 1.0
    export_options: ExportOptions = ExportOptions()
    crop_position: tuple[Fraction, Fraction] = (0.5, 0.5)


class ResultUpdate(BaseModel):
    strength: Fraction


class ExportRequest(BaseModel):
    """`results` holds pairs of an upload's ID and a result's ID."""

    results: list[tuple[str, str]] = Field(min_length=1)
    export_options: ExportOptions = ExportOptions()
    as_archive: bool = False


def build_site(library: Library, worker: Worker, custom_models: Sequence[str]) -> FastAPI:
    site = FastAPI(openapi_url=None)
    for error_type in (*USER_ERRORS, RequestValidationError, ClientDisconnect):
        site.add_exception_handler(error_type, _report_error)
    _add_upload_routes(site, library, worker)
    _add_job_routes(site, library, worker, custom_models)
    _add_export_routes(site, library, worker)

    @site.get("/")
    @site.get("/{name}")
    def get_static_file(name: str = "index.html") -> FileResponse:
        if name not in _STATIC_FILES:
            raise HTTPException(404)
        return FileResponse(_STATIC_FILES[name], media_type=_MEDIA_TYPES.get(Path(name).suffix))

    return site


def _add_upload_routes(site: FastAPI, library: Library, worker: Worker) -> None:
    @site.post("/api/uploads")
    async def add_upload(name: str, request: Request) -> dict[str, str]:
        upload = library.create_upload(name)
        try:
            await _receive_file(request, upload)
            await run_in_threadpool(write_thumbnail, upload)
        except BaseException as error:
            upload.remove_files()
            if isinstance(error, USER_ERRORS):
                raise InputError(upload.format_error(error)) from error
            raise
        return {"id": library.add_upload(upload).id}

    @site.delete("/api/uploads")
    def remove_all_uploads() -> None:
        worker.cancel_jobs()
        library.remove_uploads(library.list_uploads())
        worker.clear_messages()

    @site.delete("/api/uploads/{upload_id}")
    def remove_upload(upload_id: str) -> None:
        library.remove_uploads([library.get_upload(upload_id)])

    @site.get("/api/uploads/{upload_id}/{view}.png")
    def get_upload_image(upload_id: str, view: Literal["thumbnail", "original"]) -> FileResponse:
        upload = library.get_upload(upload_id)
        return _serve_file(
            render_original(upload) if view == "original" else upload.path.with_name("thumbnail.png")
        )

    @site.get("/api/uploads/{upload_id}/results/{result_id}/{view}.png")
    def get_result_image(upload_id: str, result_id: str, view: Literal["before", "after"]) -> FileResponse:
        return _serve_file(library.get_upload(upload_id).get_result(result_id).directory / f"{view}.png")

    @site.put("/api/uploads/{upload_id}/results/{result_id}")
    def select_result(upload_id: str, result_id: str, update: ResultUpdate) -> None:
        upload = library.get_upload(upload_id)
        result = upload.selected_result = upload.get_result(result_id)
        result.strength = update.strength

    @site.delete("/api/uploads/{upload_id}/results/{result_id}")
    def remove_result(upload_id: str, result_id: str) -> None:
        upload = library.get_upload(upload_id)
        upload.remove_results([upload.get_result(result_id)])


def _add_job_routes(site: FastAPI, library: Library, worker: Worker, custom_models: Sequence[str]) -> None:
    models = describe_models(custom_models)

    @site.get("/api/config")
    def get_config() -> dict[str, Any]:
        return {
            "models": models,
            "formats": READABLE_FORMATS,
            "max_file_bytes": MAX_FILE_BYTES,
            "max_chain_length": MAX_CHAIN_LENGTH,
        }

    @site.get("/api/state")
    def get_state() -> JSONResponse:
        # The worker is read first, so that a job that is reported as finished has all its results listed.
        state = worker.to_dict()
        state["uploads"] = [upload.to_dict() for upload in library.list_uploads()]
        return JSONResponse(state | {"missing_downloads": list_missing_downloads()})

    @site.post("/api/jobs")
    def submit_job(body: JobRequest) -> None:
        if unknown := set(body.models) - {model["name"] for model in models}:
            raise InputError(f"{min(unknown)}: is not offered; start the app with -m to add a weights file")
        uploads = list(map(library.get_upload, body.upload_ids))
        worker.submit_job(
            Job(body.action, uploads, body.models, body.strength, body.export_options, body.crop_position)
        )

    @site.delete("/api/jobs")
    def cancel_jobs() -> None:
        worker.cancel_jobs()


def _add_export_routes(site: FastAPI, library: Library, worker: Worker) -> None:
    exports: dict[str, tuple[Path, str]] = {}

    @site.post("/api/exports")
    def create_export(body: ExportRequest) -> dict[str, Any]:
        uploads = [library.get_upload(upload_id) for upload_id, _ in body.results]
        results = [(u, u.get_result(pair[1])) for u, pair in zip(uploads, body.results, strict=True)]
        if any(result.is_preview for _, result in results):
            raise InputError("a preview cannot be downloaded; restore the photo first")
        export_id, errors = create_id(), []
        if body.as_archive:
            library.remove_archives()
            path, name = library.directory / f"{export_id}.zip", "restored.zip"
            errors = write_archive(path, results, worker.renderer, body.export_options)
            if len(errors) == len(results):
                raise InputError("\n".join(errors))
        else:
            upload, result = results[0]
            try:
                path = worker.renderer.export_result(upload, result, body.export_options)
            except USER_ERRORS as error:
                raise InputError(upload.format_error(error)) from error
            name = format_stem(upload, result) + path.suffix
        exports[export_id] = path, name
        return {"url": f"api/exports/{export_id}", "errors": errors}

    @site.get("/api/exports/{export_id}")
    def get_export(export_id: str) -> FileResponse:
        if export_id not in exports:
            raise HTTPException(404)
        return _serve_file(*exports[export_id])


async def _receive_file(request: Request, upload: Upload) -> None:
    digest = hashlib.sha256()
    with write_atomically(upload.path) as temporary_path, temporary_path.open("wb") as file:
        async for chunk in request.stream():
            if file.tell() + len(chunk) > MAX_FILE_BYTES:
                raise InputError(f"is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
            file.write(chunk)
            digest.update(chunk)
    upload.digest = digest.hexdigest()


def _serve_file(path: Path, download_name: str | None = None) -> FileResponse:
    if not path.is_file():
        raise HTTPException(404)
    return FileResponse(path, filename=download_name)


def _report_error(request: Request, error: Exception) -> JSONResponse:
    message = str(error) or type(error).__name__
    if isinstance(error, RequestValidationError):
        message = "; ".join(f"{item['loc'][-1]}: {item['msg']}" for item in error.errors())
    return JSONResponse({"detail": message}, 400)
