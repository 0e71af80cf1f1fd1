import pytest

from tests.training.options.support import make_image, write_set


@pytest.fixture(autouse=True)
def options_directory(tmp_path, monkeypatch):
    """The current directory holds the directories and weights that the sample options name."""
    monkeypatch.chdir(tmp_path)
    for role in ("lq", "gt"):
        write_set(role, {f"{index}": make_image(index) for index in range(2)})
    (tmp_path / "weights.pth").touch()
    return tmp_path
