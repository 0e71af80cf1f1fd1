"""Serves the page on loopback, from a private temporary directory that is removed on exit."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from ..errors import InputError
from .guard import GuardMiddleware
from .jobs import Worker
from .library import Library
from .rendering import Renderer
from .routes import build_site

HOST = "127.0.0.1"


def serve_app(custom_models: Sequence[str], port: int, device: str | None) -> None:
    """Serve until Ctrl-C, a request to terminate, or the closing of the terminal."""
    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and under nohup it stays ignored.
        if (signal_number := getattr(signal, name, None)) and signal.getsignal(
            signal_number
        ) != signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: sys.exit())
    with (
        _open_listener(port) as listener,
        tempfile.TemporaryDirectory(prefix="eaformer-app-") as temporary_directory,
    ):
        library, worker = Library(Path(temporary_directory).resolve()), Worker(Renderer(device))
        for model in custom_models:
            worker.renderer.load_models([model])  # Fail on invalid weights at startup.
        os.environ["FASTAPI_OTEL_AUTO_CONFIGURE"] = "false"  # Ignore telemetry settings of other programs.
        token = secrets.token_hex(16)
        site = GuardMiddleware(build_site(library, worker, custom_models), token)
        server = uvicorn.Server(uvicorn.Config(site, log_level="warning", ws="none", lifespan="off"))
        # Outside the main thread, uvicorn installs no signal handlers.
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            print(f"Open http://{HOST}:{listener.getsockname()[1]}/{token}/ in your browser.")
            print("Ctrl-C ends the app, and removes its copies of your photos and the results.", flush=True)
            while thread.is_alive():
                thread.join(0.5)
        finally:
            logging.getLogger("uvicorn.error").disabled = True  # It would report each open page as an error.
            server.should_exit = server.force_exit = True
            worker.cancel_jobs()
            library.remove_uploads(library.list_uploads())
            worker.close()
            thread.join(5)


def _open_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on port {port} ({reason}); choose another with --port") from None
