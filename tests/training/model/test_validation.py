"""Validation with upstream BasicSR's datasets and metrics, and upstream SRModel's loop as the reference."""

import csv
import json
import logging

import cv2
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from eaformer_arch.errors import InputError
from eaformer_arch.evaluation.fidelity import ScoredPair
from eaformer_arch.evaluation.protocols import PROTOCOLS
from eaformer_arch.training.model.validation import run_validation
from tests.evaluation.pairs import make_noisy_pair, round_to_8_bits

UPSTREAM = {
    "psnr": {"type": "calculate_psnr", "crop_border": 0},
    "ssim": {"type": "calculate_ssim", "crop_border": 0},
}


def darken_batch(batch):
    return batch * 0.9137


class Items(list):
    def __init__(self, name="Set", groups=("", "", ""), **options):
        self.opt = {"name": name, **options}
        self.pairs = [make_noisy_pair(sigma=0.02 * (n + 1)) for n in range(len(groups))]
        for n, (pair, group) in enumerate(zip(self.pairs, groups, strict=True)):
            lq, gt = (torch.tensor(image).permute(2, 0, 1) for image in pair[:2])
            self.append({"lq": lq, "gt": gt, "lq_path": f"folder/{n}.png", "group": group})

    def compute_scores(self, protocol, metric):
        return [
            PROTOCOLS[protocol].score_pair(ScoredPair(darken_batch(p.restored), p.clean))[metric]
            for p in self.pairs
        ]


def create_options(root, is_train=False, paper=None, **val):
    path = {"results_root": str(root), "visualization": str(root / "visualization")}
    return {"name": "run", "is_train": is_train, "val": {"suffix": None, **val}, "path": path, "paper": paper}


def validate_items(items, opt, network=darken_batch, board=None, save=False):
    return run_validation(network, DataLoader(items), opt, 7 if opt["is_train"] else "run", board, save)


def test_metrics_and_saved_images_equal_upstream_srmodel_s(tmp_path):
    from basicsr.data import build_dataset
    from basicsr.models.sr_model import SRModel

    pairs = Items().pairs
    for role in (0, 1):
        (tmp_path / str(role)).mkdir()
        for n, pair in enumerate(pairs):
            cv2.imwrite(str(tmp_path / str(role) / f"{n}.png"), round_to_8_bits(pair[role])[..., ::-1])
    roots = {"dataroot_lq": str(tmp_path / "0"), "dataroot_gt": str(tmp_path / "1")}
    common = {"type": "PairedImageDataset", "name": "Set", "phase": "test", "scale": 1}
    dataset = build_dataset({**common, **roots, "io_backend": {"type": "disk"}})
    metrics = UPSTREAM | {
        "luma": {"type": "calculate_psnr", "crop_border": 2, "test_y_channel": True},
        "rain": {"type": "calculate_rain_ssim"},
    }
    upstream = SRModel.__new__(SRModel)
    upstream.opt, upstream.device = create_options(tmp_path / "stock", metrics=metrics), "cpu"
    upstream.net_g_ema = torch.nn.Hardtanh(0.1, 0.9137)
    upstream.nondist_validation(DataLoader(dataset), "run", None, save_img=True)

    means = validate_items(
        dataset,
        create_options(tmp_path / "ours", metrics=metrics, protocol="rain"),
        upstream.net_g_ema,
        save=True,
    )
    assert {name: means[name] for name in metrics} == pytest.approx(upstream.metric_results)
    assert means["rain_ssim"] == pytest.approx(upstream.metric_results["rain"])
    saved = [cv2.imread(str(tmp_path / who / "visualization/Set/2_run.png")) for who in ("stock", "ours")]
    assert saved[0] is not None and np.array_equal(*saved)


def test_a_test_run_reports_each_set_and_group_beside_the_paper(tmp_path, caplog, monkeypatch):
    from basicsr.utils import get_root_logger

    monkeypatch.setattr(get_root_logger(), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, logger="basicsr")
    paper = {"First": {"psnr": 26.23}, "First/indoor": {"psnr": 29.09}, "Second": {"ssim": 0.5}}
    opt = create_options(tmp_path, metrics=UPSTREAM, protocol="sidd", paper=paper)
    first, second = Items("First", ("indoor", "outdoor", "indoor")), Items("Second", protocol="gopro")
    assert list(validate_items(first, opt)) == ["psnr", "ssim", "sidd_psnr", "sidd_ssim"]
    validate_items(second, opt)

    summary = json.loads((tmp_path / "summary.json").read_text())["datasets"]
    unrounded = first.compute_scores("sidd", "psnr")
    assert summary["First"]["groups"]["indoor"]["mean"]["sidd_psnr"] == pytest.approx(np.mean(unrounded[::2]))
    assert summary["Second"]["mean"]["gopro_ssim"] == pytest.approx(
        np.mean(second.compute_scores("gopro", "ssim"))
    )
    assert summary["Second"]["paper"] == {"Second": {"gopro_ssim": 0.5}}
    rows = list(csv.DictReader((tmp_path / "First.csv").read_text().splitlines()))
    assert [float(row["sidd_psnr"]) for row in rows] == pytest.approx(unrounded)
    lines = caplog.text.splitlines()
    indoor = next(n for n, line in enumerate(lines) if line.startswith("First/indoor"))
    assert lines[indoor + 1].split() == ["the", "paper's", "29.09"]


def test_unrounded_protocols_stay_unrounded_as_registry_metrics(tmp_path):
    items = Items()
    means = validate_items(
        items, create_options(tmp_path, metrics={"exact": {"type": "calculate_sidd_psnr"}})
    )
    assert means["exact"] == pytest.approx(np.mean(items.compute_scores("sidd", "psnr")))
    assert means["exact"] != pytest.approx(np.mean(items.compute_scores("rgb", "psnr")))


def test_training_gets_curves_and_images_and_keeps_its_random_state(tmp_path):
    items, state = Items(), torch.get_rng_state()
    with SummaryWriter(tmp_path / "board") as board:
        means = validate_items(
            items, create_options(tmp_path, is_train=True, metrics=UPSTREAM), board=board, save=True
        )
    events = EventAccumulator(str(tmp_path / "board")).Reload()
    (point,), (image,) = events.Scalars("metrics/Set/psnr"), events.Images("images/Set/0")
    assert (point.step, point.value) == (7, pytest.approx(means["psnr"]))
    panels = cv2.imdecode(np.frombuffer(image.encoded_image_string, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    degraded, clean, _ = items.pairs[0].map_images(round_to_8_bits)
    assert np.array_equal(panels[:, :52], degraded) and np.array_equal(panels[:, -52:], clean)
    assert (tmp_path / "visualization/Set/1/1_7.png").is_file() and not (tmp_path / "summary.json").exists()
    assert torch.equal(state, torch.get_rng_state())


def test_without_ground_truth_images_are_saved_inside_their_directory(tmp_path):
    items = Items()
    for item, name in zip(items, ["a.b", "scene/1", "../../up"], strict=True):
        item["name"] = name
        del item["gt"]
    assert (
        validate_items(
            items, create_options(tmp_path, metrics=UPSTREAM, protocol="rain", suffix="x"), save=True
        )
        == {}
    )
    saved = {path.relative_to(tmp_path / "visualization/Set").as_posix() for path in tmp_path.rglob("*.png")}
    assert saved == {"a.b_x.png", "scene/1_x.png", "up_x.png"}


def test_bad_outputs_are_named_and_never_flatter_the_score(tmp_path):
    items = Items()
    with pytest.raises(InputError, match=r"Set, image 0.*\(39, 52, 3\)"):
        validate_items(items, create_options(tmp_path, metrics=UPSTREAM), lambda batch: batch[:, :, 1:])
    with pytest.raises(InputError, match=r"image 0.*not finite"):
        validate_items(items, create_options(tmp_path, metrics=UPSTREAM), lambda batch: batch * torch.nan)
    training = create_options(tmp_path, is_train=True, metrics=UPSTREAM)
    assert validate_items(items, training, lambda batch: batch * torch.nan) == validate_items(
        items, training, torch.zeros_like
    )


def test_upstream_images_of_one_name_in_two_directories_are_both_saved(tmp_path):
    items = Items(groups=("", ""), dataroot_lq="root")
    items[0]["lq_path"], items[1]["lq_path"] = "root/a/1.png", "root/b/1.png"
    validate_items(items, create_options(tmp_path), save=True)
    assert sorted(path.parent.name for path in tmp_path.rglob("1_run.png")) == ["a", "b"]


def test_ranks_share_the_images_and_only_the_first_reports(tmp_path, monkeypatch):
    items, all_rank_scores, restored = Items(), [[], []], []
    alone = validate_items(items, create_options(tmp_path / "alone", metrics=UPSTREAM))

    def gather_objects(everyone, rank_scores):
        all_rank_scores[rank] = rank_scores
        everyone[:] = all_rank_scores

    monkeypatch.setattr(torch.distributed, "all_gather_object", gather_objects)
    monkeypatch.setattr("eaformer_arch.training.model.validation.get_dist_info", lambda: (rank, 2))
    for rank in (1, 0):
        means = validate_items(
            items,
            create_options(tmp_path / f"rank{rank}", metrics=UPSTREAM),
            lambda x: restored.append(x) or darken_batch(x),
        )
    assert means == alone and len(restored) == len(items)
    assert (tmp_path / "rank0/Set.csv").read_text() == (tmp_path / "alone/Set.csv").read_text()
    assert not (tmp_path / "rank1").exists()
