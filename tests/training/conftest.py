import pytest

from tests.training.runs import RecordingNet, Workspace


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(RecordingNet, "output_hook", None)
    monkeypatch.setattr(RecordingNet, "batches", [])
    return Workspace(tmp_path)


@pytest.fixture(params=["EAFormerModel", "SRModel"])
def each_workspace(request, workspace):
    """The workspace with our model class, and with BasicSR's own."""
    workspace.options["model_type"] = request.param
    return workspace
