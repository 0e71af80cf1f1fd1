"""Where the real app listens, what it serves, and what it leaves behind."""

import io
import signal
import socket
import time

import PIL.Image
import psutil
import pytest

from eaformer_arch.errors import InputError, WeightsError


def upload_image(client, app, name="a.png", **options):
    file = io.BytesIO()
    PIL.Image.new("RGB", (8, 8)).save(file, "PNG")
    return client.post(f"{app.url}api/uploads", params={"name": name}, data=file.getvalue(), **options)


def submit_job(client, app, upload_id, model, **fields):
    body = {"action": "restore", "upload_ids": [upload_id], "models": [str(model)], **fields}
    return client.post(f"{app.url}api/jobs", json=body)


def test_it_listens_on_loopback_only(app, client):
    assert client.get(app.url).ok
    connections = [item for item in psutil.net_connections() if item.pid == app.process.pid]
    assert {end.ip for item in connections for end in (item.laddr, item.raddr) if end} == {"127.0.0.1"}


def test_every_route_requires_the_token(app, client):
    origin, token, _ = app.url.rsplit("/", 2)
    for route in ("", "main.js", "api/state"):
        assert client.get(app.url + route).ok
        for prefix in ("", f"/{'0' * 32}", f"/{token[:-1]}", "/é"):
            assert client.get(f"{origin}{prefix}/{route}").status_code == 403
    assert client.get(app.url.removesuffix("/")).url == app.url


def test_requests_cannot_name_paths(app, client):
    for route in ("..%2Froutes.py", "routes.py", f"api/exports/{app.weights}", "api/exports/.."):
        assert client.get(app.url + route).status_code == 404
    upload_id = upload_image(client, app, "../../escaped.png").json()["id"]
    assert [path.name for path in app.scratch.glob("eaformer-app*/*")] == [upload_id]
    assert not any(app.scratch.rglob("escaped*"))
    assert "is not offered" in submit_job(client, app, upload_id, "other.pth").json()["detail"]
    assert submit_job(client, app, upload_id, "denoise", strength=2).json()["detail"].startswith("strength: ")


def test_a_repeated_upload_is_listed_once_and_a_rejected_one_is_not_kept(app, client):
    assert upload_image(client, app).json() == upload_image(client, app).json()
    assert upload_image(client, app, "a.nef").json()["detail"].startswith("a.nef: camera RAW is not")
    assert len(list(app.scratch.glob("eaformer-app*/*"))) == 1


def test_other_sites_can_neither_use_nor_frame_it(app, client):
    assert upload_image(client, app, headers={"Origin": app.url.rsplit("/", 2)[0]}).ok
    assert upload_image(client, app, headers={"Origin": "http://other.invalid"}).status_code == 403
    assert client.get(app.url, headers={"Host": "other.invalid"}).status_code == 403
    assert "frame-ancestors 'none'" in client.get(app.url).headers["Content-Security-Policy"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_a_signal_during_a_job_removes_the_private_directory(start_app, client, signal_number):
    with start_app() as app:
        app.pause_file.touch()
        assert submit_job(client, app, upload_image(client, app, "paused.png").json()["id"], app.weights).ok
        while "Photo 1" not in client.get(f"{app.url}api/state").json()["job"]["status"]:
            time.sleep(0.02)
        (directory,) = app.scratch.glob("eaformer-app*")
        assert any(directory.glob("*/source.png")) and directory.stat().st_mode & 0o077 == 0
        app.process.send_signal(signal_number)
        app.process.wait(60)
    assert not directory.exists() and "Traceback" not in app.log.read_text()


def test_a_taken_port_a_bad_model_and_a_missing_extra_are_messages(eaformer, monkeypatch):
    pytest.importorskip("uvicorn")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="with --port"):
        eaformer("app", "--port", taken.getsockname()[1])
    with pytest.raises(WeightsError, match=r"gone\.pth: no such weights file"):
        eaformer("app", "--port", 0, "-m", "gone.pth")
    with pytest.raises(InputError, match="--import gone_parts: no such module"):
        eaformer("app", "--port", 0, "--import", "gone_parts")
    monkeypatch.setattr("eaformer_arch.cli.app.find_spec", lambda name: None)
    with pytest.raises(InputError, match="eaformer-setup app"):
        eaformer("app")
