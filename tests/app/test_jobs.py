"""The app's jobs and exports against the command, without a browser."""

import shutil
import zipfile

import cv2
import numpy as np
import PIL.Image
import pytest
import torch

from eaformer_arch import restore
from eaformer_arch.app import rendering
from eaformer_arch.app.exports import write_archive
from eaformer_arch.app.jobs import Job, Worker
from eaformer_arch.app.library import Library
from eaformer_arch.app.rendering import ExportOptions, Renderer, render_original
from eaformer_arch.errors import InputError


@pytest.fixture
def worker():
    return Worker(Renderer("cpu"))


@pytest.fixture
def add_upload(tmp_path):
    library, rng = Library(tmp_path), np.random.default_rng(0)

    def add_random_image(name, channel_count=3, dtype=np.uint8):
        upload = library.create_upload(name)
        cv2.imwrite(str(upload.path), rng.integers(0, np.iinfo(dtype).max, (24, 40, channel_count), dtype))
        upload.digest = upload.id
        return library.add_upload(upload)

    return add_random_image


def read_pixels(path):
    return np.array(PIL.Image.open(path))


@pytest.mark.parametrize(("model_count", "strength"), [(1, 1.0), (1, 0.35), (2, 1.0), (2, 0.6), (1, 0.0)])
@pytest.mark.parametrize("format", ["png", "tif", "webp", "same"])
def test_exports_are_the_commands_files(
    eaformer, worker, add_upload, weights, tmp_path, format, model_count, strength
):
    uploads = [add_upload("a.jpg"), add_upload("b.png", 1), add_upload("c.png", 4, np.uint16)]
    worker.run_job(Job("restore", uploads, [str(weights)] * model_count))
    flags = ["-m", weights] * model_count + ["--strength", strength, "--format", format, "--quality", 70]
    for upload in uploads:
        eaformer("restore", upload.path, *flags, "--no-metadata", "--device", "cpu", "-o", upload.name[0])
        upload.selected_result.strength = strength
        path = worker.renderer.export_result(
            upload, upload.selected_result, ExportOptions(format, 70, "none")
        )
        assert path.read_bytes() == (tmp_path / upload.name[0] / f"source{path.suffix}").read_bytes()


def test_an_archive_has_unique_names_and_reports_what_it_lacks(worker, add_upload, weights, tmp_path):
    uploads = [add_upload("a.jpg"), add_upload("clear.png", 4), add_upload("A.png"), add_upload("<b>.png")]
    options = ExportOptions("jpg")
    worker.run_job(Job("restore", uploads, [str(weights)], export_options=options))
    results = [(upload, upload.selected_result) for upload in uploads]
    errors = write_archive(tmp_path / "all.zip", results, worker.renderer, options)
    assert errors == ["clear.png: JPEG does not support transparency; write PNG, TIFF or WebP"]
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        assert archive.namelist() == ["a_net_g.jpg", "A_net_g-2.jpg", "_b__net_g.jpg"]
        assert (
            archive.read("A_net_g-2.jpg") == worker.renderer.export_result(*results[2], options).read_bytes()
        )


def test_an_evicted_output_is_recomputed_unless_the_weights_changed(
    eaformer, worker, add_upload, net, weights, tmp_path, monkeypatch
):
    monkeypatch.setattr(rendering, "MAX_CACHE_BYTES", 1)
    first, second = uploads = [add_upload("a.png"), add_upload("b.png")]
    worker.run_job(Job("restore", uploads, [str(weights)]))
    assert [path.parent for path in tmp_path.rglob("*.npy")] == [second.selected_result.directory]
    first.selected_result.strength = second.selected_result.strength = 0.5
    eaformer("restore", first.path, "-m", weights, "--strength", 0.5, "--device", "cpu", "-o", "expected.png")
    path = worker.renderer.export_result(first, first.selected_result, ExportOptions())
    assert path.read_bytes() == (tmp_path / "expected.png").read_bytes()

    net.output.weight.data *= 0.5
    torch.save({"params": net.state_dict()}, weights)
    with pytest.raises(InputError, match="weights have changed"):
        worker.renderer.export_result(second, second.selected_result, ExportOptions())


def test_a_result_is_reused_for_the_same_weights_and_replaced_for_new_ones(worker, add_upload, net, weights):
    upload = add_upload("a.png")
    worker.run_job(Job("restore", [upload], [str(weights)]))
    (first,) = upload.results
    worker.run_job(Job("restore", [upload], [str(weights)], 0.5))
    assert upload.results == (first,) and first.strength == 0.5
    net.output.weight.data *= 0.5
    torch.save({"params": net.state_dict()}, weights)
    worker.run_job(Job("restore", [upload], [str(weights)]))
    assert len(upload.results) == 1 and first not in upload.results and not first.directory.exists()


def test_the_original_is_shown_upright(add_upload):
    upload, exif = add_upload("a.jpg"), PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(read_pixels(upload.path)).save(upload.path, exif=exif)
    assert np.array_equal(read_pixels(render_original(upload)), np.rot90(read_pixels(upload.path), -1))


def test_the_preview_restores_the_chosen_crop(worker, add_upload, net, weights, monkeypatch):
    monkeypatch.setattr(rendering, "PREVIEW_SIZE", 16)
    upload = add_upload("a.png")
    worker.run_job(Job("preview", [upload], [str(weights)], crop_position=(1, 0.5)))
    before, after = (read_pixels(upload.selected_result.directory / f"{n}.png") for n in ("before", "after"))
    assert np.array_equal(before, read_pixels(upload.path)[4:20, 24:])
    assert np.array_equal(after, restore(net, before))


def test_a_failed_or_removed_upload_does_not_stop_the_batch(worker, add_upload, weights):
    broken, removed, _ = uploads = [add_upload(f"{name}.png") for name in "abc"]
    shutil.copy(weights, broken.path)
    removed.remove_files()
    worker.run_job(Job("restore", uploads, [str(weights)]))
    assert worker.summary == "1 of 3 restored." and not removed.path.parent.exists()
    assert len(worker.errors) == 1 and worker.errors[0].startswith("a.png: not a readable")


def test_a_missing_model_is_one_error(worker, add_upload):
    worker.run_job(Job("restore", [add_upload("a.png"), add_upload("b.png")], ["gone.pth"]))
    assert len(worker.errors) == 1 and worker.errors[0].startswith("gone.pth: no such weights file")
