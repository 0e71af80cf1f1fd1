"""Models by name. Every download here is from the test's own server on loopback."""

import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from spandrel_extra_arches.architectures.Restormer import Restormer

from eaformer_arch import load
from eaformer_arch.errors import WeightsError
from eaformer_arch.weights import downloads
from eaformer_arch.weights import files as weights_module
from tests.helpers import TINY, randomise
from tests.inference.image_files import read_pixels, write_file

CACHED = Path("torch/hub/checkpoints/restormer/motion_deblurring.pth")


class Release(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.startswith("/v1.0/"):  # As GitHub does.
            self.send_response(302)
            self.send_header("Location", "/asset")
            self.end_headers()
            return
        status, length, body = self.server.answer
        self.send_response(status)
        if length:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    file = io.BytesIO()
    torch.save({"params": randomise(Restormer(**TINY)).state_dict()}, file)
    with HTTPServer(("127.0.0.1", 0), Release) as server:
        server.data, server.requests = file.getvalue(), []
        server.answer = 200, len(server.data), server.data
        monkeypatch.setattr(downloads, "RELEASE_URL", f"http://127.0.0.1:{server.server_port}/v1.0")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_name_is_fetched_once_with_its_license_and_a_bar(eaformer, server, caplog):
    write_file("a.png")
    Path("own.pth").write_bytes(server.data)
    assert "100%" in eaformer("restore", "a.png", "-m", "restormer/deblur", "-o", "first.png").stderr
    assert "License: See https://github.com/swz30/Restormer/blob/main/LICENSE.md" in caplog.text
    eaformer("restore", "a.png", "-m", "restormer/deblur", "-o", "second.png")
    eaformer("restore", "a.png", "-m", "own.pth", "-o", "own.png")
    assert server.requests == ["/v1.0/motion_deblurring.pth", "/asset"]
    np.testing.assert_array_equal(read_pixels("first.png"), read_pixels("own.png"))


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda data: (200, len(data), data[:300_000]), "the connection was interrupted"),
        (lambda data: (200, len(data), data[:999]), "the connection was interrupted"),
        (lambda data: (200, None, data[:-99]), "it arrived corrupt"),
        (lambda data: (200, len(data), data[:99] + bytes(999) + data[1098:]), "it arrived corrupt"),
        (lambda data: (200, None, b"<html>Sign in to this network</html>"), "it arrived corrupt"),
        (lambda data: (404, None, b""), "the server answered 404"),
        (lambda data: (200, None, data * 2), "it exceeds the limit"),
    ],
)
def test_a_bad_download_is_not_kept(server, answer, reason, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_DOWNLOAD_BYTES", len(server.data) + 1)
    server.answer = answer(server.data)
    with pytest.raises(WeightsError, match=reason):
        load("restormer/deblur")
    assert [path for path in CACHED.parent.iterdir() if path.suffix != ".lock"] == []


def test_the_callback_reports_bytes_and_can_cancel_the_wait_for_another_process(server):
    download, reports = downloads.DOWNLOADS["restormer/deblur"], []

    def cancel_on_second_report(*report):
        reports.append(report)
        if len(reports) == 2:
            raise KeyboardInterrupt

    download.path.parent.mkdir(parents=True)
    with FileLock(download.path.with_name(f".{download.file_name}.lock")), pytest.raises(KeyboardInterrupt):
        downloads.fetch_weights(download, cancel_on_second_report)
    assert not server.requests
    downloads.fetch_weights(download, lambda *report: reports.append(report))
    assert reports[-1] == (len(server.data),) * 2 and download.path.read_bytes() == server.data


def test_a_cached_file_that_went_bad_is_fetched_again(server):
    load("restormer/deblur")
    CACHED.write_bytes(server.data[:-99])
    load("restormer/deblur")
    assert CACHED.read_bytes() == server.data


def test_without_a_network_the_message_says_what_to_put_where(server, monkeypatch):
    monkeypatch.setattr(Release, "do_GET", lambda handler: None)  # It hangs up.
    with pytest.raises(
        WeightsError, match=rf"127.*/v1.0/motion_deblurring.pth: no connection.*save it as .*{CACHED}$"
    ):
        load("restormer/deblur")
    CACHED.write_bytes(server.data)
    assert load("restormer/deblur").config["dim"] == TINY["dim"]


def test_models_lists_what_each_file_states_and_downloads_nothing(eaformer, server, weights, monkeypatch):
    monkeypatch.setattr(weights_module, "BUNDLED_DIRECTORY", Path("models"))
    eaformer("convert", weights, "-o", "models/snow.safetensors", "--task", "Snow", "--terms", "CC0 1.0")
    CACHED.parent.mkdir(parents=True)
    CACHED.write_bytes(server.data)
    rows = {
        line.split()[0]: " ".join(line.split()[1:]) for line in eaformer("models").stdout.splitlines()[1:]
    }
    assert list(rows) == [
        "snow",
        *(f"restormer/{task}" for task in ("denoise", "derain", "deblur", "defocus")),
    ]
    size = Path("models/snow.safetensors").stat().st_size / 1e6
    assert rows["snow"] == f"Snow {size:.1f} MB bundled CC0 1.0"
    assert "MB downloaded" in rows["restormer/deblur"] and "on first use" in rows["restormer/derain"]
    with pytest.raises(WeightsError, match="models by name"):
        load("restormer/desnow")
    assert server.requests == []
