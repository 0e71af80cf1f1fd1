"""The offline kit, against a pretend pip."""

import subprocess
import sys
from pathlib import Path

import pytest

from eaformer_arch import installer, offline
from eaformer_arch.cli.setup import main


@pytest.fixture
def commands(monkeypatch):
    seen = []
    monkeypatch.chdir(Path(__file__).parents[1])
    for module in (installer, offline):
        monkeypatch.setattr(module, "run_python", lambda *words, **_: seen.append(words))
    return seen


def test_the_wheelhouse_is_for_the_named_node_and_excludes_what_it_has(commands, tmp_path):
    main(["--collect-kit", str(tmp_path / "kit"), "--python", "3.13", "--machine", "aarch64"])
    download, peers, basicsr = commands
    assert {"--python-version=3.13", "--platform=manylinux_2_28_aarch64"} <= set(download) & set(peers)
    names = set(map(installer.parse_project_name, download))
    assert {
        "lmdb",
        "pydantic",
        "hypothesis",
        "setuptools",
        "pip",
    } <= names and not names & offline.PREINSTALLED_PACKAGES
    assert "--no-deps" in peers and {"wheel", "--no-deps", installer.BASICSR} <= set(basicsr)


def test_installing_uses_no_index_and_sees_this_pythons_packages(commands, tmp_path):
    for name in ("pip-1.whl", "basicsr-1.whl"):
        (tmp_path / name).touch()
    main(["--install-kit", str(tmp_path), "--venv", str(tmp_path / "venv")])
    installs = [words for words in commands if "install" in words]
    assert len(installs) == 2 and all("--no-index" in words for words in installs)
    code = "import pytest, sys; print(pytest.__file__, sys.prefix, sep='\\n')"
    actual, prefix = subprocess.check_output(
        [tmp_path / "venv/bin/python", "-c", code], text=True
    ).splitlines()
    assert actual == pytest.__file__ and prefix != sys.prefix


def test_no_other_directory_or_environment_is_written_into(commands, tmp_path):
    with pytest.raises(SystemExit, match="not a complete wheelhouse"):
        main(["--install-kit", str(tmp_path)])
    for name in ("pip-1.whl", "basicsr-1.whl", "pyvenv.cfg"):
        (tmp_path / name).touch()
    with pytest.raises(SystemExit, match="not created by --install-kit"):
        main(["--install-kit", str(tmp_path), "--venv", str(tmp_path)])
    with pytest.raises(SystemExit, match="not empty"):
        main(["--collect-kit", str(tmp_path)])
    assert not commands
