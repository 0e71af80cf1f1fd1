import io
import os
import resource
import signal
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import requests
import torch

from eaformer_arch import EAFormer
from tests.helpers import TINY, randomise

# Downloads use the local server, and an upload named `paused...` waits while `pause_file` exists.
SETUP_CODE = """
import os, time
from eaformer_arch.app.rendering import Renderer
from eaformer_arch.weights import downloads

downloads.RELEASE_URL = {release_url!r}
run_chain = Renderer._run_chain

def run_chain_after_pause(self, upload, chain, on_progress):
    while upload.name.startswith("paused") and os.path.exists({pause_file!r}):
        on_progress(0)
        time.sleep(0.02)
    return run_chain(self, upload, chain, on_progress)

Renderer._run_chain = run_chain_after_pause
""".strip()


class ReleaseHandler(BaseHTTPRequestHandler):
    """Sends half of the weights, and the rest once `server.can_finish` is set."""

    def do_GET(self):
        server = self.server
        server.request_count += 1
        self.send_response(server.status)
        self.send_header("Content-Length", str(len(server.data)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(server.data[: len(server.data) // 2])
            server.can_finish.wait(120)
            self.wfile.write(server.data[len(server.data) // 2 :])

    def log_message(self, *arguments):
        pass


def prepare_process():
    """Apply macOS's limit of open files, and reset the signals that a background test run ignores."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session")
def release_server():
    file = io.BytesIO()
    torch.save({"params": randomise(EAFormer(**TINY)).state_dict(), "padding": torch.zeros(500_000)}, file)
    with ThreadingHTTPServer(("127.0.0.1", 0), ReleaseHandler) as server:
        server.data, server.status, server.request_count = file.getvalue(), 200, 0
        server.can_finish = threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.can_finish.set()
        server.shutdown()


@pytest.fixture(scope="session")
def start_app(tmp_path_factory, release_server):
    """Starts the real command with a tiny network, and a temporary directory of its own."""
    pytest.importorskip("uvicorn")
    pytest.importorskip("playwright")
    from benchmarks.browser import launch_app

    @contextmanager
    def run_app():
        home, scratch = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("scratch")
        weights, log, pause_file = home / "own.pth", home / "errors.log", home / "pause"
        net = randomise(EAFormer(**TINY))
        net.output.weight.data *= 0.2
        torch.save({"params": net.state_dict()}, weights)
        release_url = f"http://127.0.0.1:{release_server.server_port}"
        settings = {
            "env": os.environ | {"TMPDIR": str(scratch), "TORCH_HOME": str(home), "no_proxy": "127.0.0.1"},
            "preexec_fn": prepare_process,
            "setup_code": SETUP_CODE.format(release_url=release_url, pause_file=str(pause_file)),
        }
        with (
            log.open("w") as errors,
            launch_app("-m", str(weights), stderr=errors, **settings) as (process, url),
        ):
            yield SimpleNamespace(
                process=process, url=url, weights=weights, scratch=scratch, log=log, pause_file=pause_file
            )

    return run_app


@pytest.fixture(scope="session")
def shared_app(start_app):
    with start_app() as started:
        yield started


@pytest.fixture
def client():
    with requests.Session() as session:
        session.trust_env = False  # No proxy.
        yield session


@pytest.fixture
def app(shared_app, client):
    """The shared app, emptied after the test."""
    yield shared_app
    client.delete(f"{shared_app.url}api/uploads").raise_for_status()
    assert not any(shared_app.scratch.rglob("*.zip"))
    shared_app.pause_file.unlink(missing_ok=True)
    assert "Traceback" not in shared_app.log.read_text()
