"""Full-size models that are fetched from their authors on first use."""

import logging
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, Full, Queue
from typing import BinaryIO

import torch
from filelock import FileLock, Timeout
from tqdm import tqdm

from ..errors import WeightsError
from ..files.atomic import wrap_write_errors, write_atomically
from .containers import CorruptFileError, read_pth
from .restormer import RESTORMER_LICENSE

RELEASE_URL = "https://github.com/swz30/Restormer/releases/download/v1.0"
LICENSE_URL = "https://github.com/swz30/Restormer/blob/main/LICENSE.md"
MAX_DOWNLOAD_BYTES = 2**30
_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.2
_log = logging.getLogger(__name__)

DownloadCallback = Callable[[int, int | None], object]
# Data, and the Content-Length if there is one.
_Block = tuple[bytes, int | None]


@dataclass(frozen=True)
class Download:
    file_name: str
    task: str
    license: str = RESTORMER_LICENSE
    size: str = "about 100 MB"

    @property
    def url(self) -> str:
        return f"{RELEASE_URL}/{self.file_name}"

    @property
    def path(self) -> Path:
        return Path(torch.hub.get_dir(), "checkpoints", "restormer", self.file_name)


DOWNLOADS = {
    "restormer/denoise": Download("real_denoising.pth", "Camera noise"),
    "restormer/derain": Download("deraining.pth", "Rain streaks"),
    "restormer/deblur": Download("motion_deblurring.pth", "Motion blur"),
    "restormer/defocus": Download("single_image_defocus_deblurring.pth", "Defocus blur"),
}


def fetch_weights(download: Download, progress_callback: DownloadCallback = lambda *_: None) -> None:
    """Download to `download.path` unless a valid file is there. Concurrent processes wait on a lock.

    `progress_callback` receives the bytes so far and the total, if known, even while nothing arrives. If it
    raises, the error propagates and nothing is kept.
    """
    if _is_valid_file(download.path):
        return
    with wrap_write_errors(download.path):
        download.path.parent.mkdir(parents=True, exist_ok=True)
        with _lock_download(download, progress_callback):
            if _is_valid_file(download.path):
                return
            _log.warning("Downloading %s\nLicense: %s (%s)", download.url, download.license, LICENSE_URL)
            with write_atomically(download.path) as temporary_path:
                with temporary_path.open("wb") as file:
                    _stream_to_file(download, file, progress_callback)
                try:
                    read_pth(temporary_path)
                except WeightsError as error:
                    raise _make_download_error(download, "it arrived corrupt, and was not kept") from error


def _is_valid_file(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        read_pth(path)
    except CorruptFileError:
        return False
    return True


@contextmanager
def _lock_download(download: Download, progress_callback: DownloadCallback) -> Iterator[None]:
    lock = FileLock(download.path.with_name(f".{download.file_name}.lock"))
    while not lock.is_locked:
        progress_callback(0, None)
        with suppress(Timeout):
            lock.acquire(timeout=_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _stream_to_file(download: Download, file: BinaryIO, progress_callback: DownloadCallback) -> None:
    total_bytes = None
    with (
        closing(_poll_blocks(download)) as blocks,
        tqdm(desc=download.file_name, unit="B", unit_scale=True, mininterval=1) as bar,
    ):
        for block, declared_bytes in blocks:
            total_bytes = bar.total = declared_bytes or total_bytes
            bar.update(file.write(block))
            if file.tell() > MAX_DOWNLOAD_BYTES:
                raise _make_download_error(download, f"it exceeds the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
            progress_callback(file.tell(), total_bytes)


def _poll_blocks(download: Download) -> Generator[_Block, None, None]:
    """Read in a thread, and yield empty blocks while the connection stalls, so that the caller can cancel."""
    queue: Queue[_Block | Exception | None] = Queue(1)
    is_closed = threading.Event()

    def put_item(item: _Block | Exception | None) -> bool:
        while not is_closed.is_set():
            with suppress(Full):
                queue.put(item, timeout=_POLL_SECONDS)
                return True
        return False

    def forward_blocks() -> None:
        try:
            with closing(_read_blocks(download)) as blocks:
                if all(map(put_item, blocks)):
                    put_item(None)
        except Exception as error:
            put_item(error)

    threading.Thread(target=forward_blocks, daemon=True).start()
    try:
        while True:
            try:
                item = queue.get(timeout=_POLL_SECONDS)
            except Empty:
                item = b"", None
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        is_closed.set()


def _read_blocks(download: Download) -> Generator[_Block, None, None]:
    import requests

    response = None
    try:
        with requests.get(download.url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if not response.ok:
                raise _make_download_error(
                    download, f"the server answered {response.status_code} {response.reason}"
                )
            length = response.headers.get("Content-Length", "")
            for block in response.iter_content(2**16):
                yield block, int(length) if length.isdecimal() else None
    except requests.exceptions.SSLError as error:
        raise _make_download_error(download, "the secure connection could not be verified") from error
    except requests.RequestException as error:
        raise _make_download_error(
            download, "no connection" if response is None else "the connection was interrupted"
        ) from error


def _make_download_error(download: Download, reason: str) -> WeightsError:
    return WeightsError(
        f"cannot download {download.url}: {reason}. "
        f"Try again, or fetch it another way and save it as {download.path}"
    )
