"""What surrounds any model class's validation: what was scored, finite means, and the best weights."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from basicsr.models.base_model import BaseModel
from basicsr.utils import get_root_logger, tensor2img

from ...evaluation.report import Provenance, compute_finite_mean
from ..state.best import get_best_direction, update_best_weights
from ..workarounds.replacements import patch_attributes, replace_helpers
from .metrics import compute_metric, denormalize_image
from .provenance import collect_provenance, compute_content_digest


class ValidationMixin(BaseModel):
    """Part of TrainableModel."""

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt)
        self.image_scores: list[
            tuple[dict[str, Any], float]
        ] = []  # a metric's options, and one image's score
        self.validated_at: dict[str, Any] = {}
        self.provenances: dict[str, Provenance] = {}
        self.content_digests: dict[str, str] = {}
        # What each set's entry in `best_metric_results` was scored on. The training state stores it.
        self.validation_identities: dict[str, str] = {}

    def validation(self, dataloader: Any, current_iter: Any, tb_logger: Any, save_img: bool = False) -> None:
        """Upstream validates the last step twice, and keeps no best weights."""
        name = dataloader.dataset.opt["name"]
        if self.is_train and self.validated_at.get(name) == (current_iter, id(dataloader)):
            return
        self.validated_at[name] = current_iter, id(dataloader)
        if name not in self.provenances:
            self.provenances[name] = collect_provenance(
                dataloader.dataset, self.opt, self.weights_used, self.weights_metadata
            )
            if self.is_train and self.opt["rank"] == 0:
                self._identify_validation_set(name, dataloader.dataset)
        provenance = self.provenances[name]
        # Now, since upstream validation deletes the training batch that the check needs.
        is_candidate = self.is_train and self.opt["rank"] == 0 and self.has_finite_output()
        if tb_logger and provenance.has_training_overlap:
            tb_logger = TrainingImageScalarWriter(tb_logger)
        # The pipelines turn benchmarking on, which searches for kernels again at every image size.
        with patch_attributes(torch.backends.cudnn, benchmark=False):
            scores = self.compute_validation_scores(dataloader, current_iter, tb_logger, save_img)
        if is_candidate and scores and name == next(iter(self.validated_at)):
            names = {"params": "net_g", "params_ema": "net_g_ema"}
            nets = {key: getattr(self, net) for key, net in names.items() if hasattr(self, net)}
            entry = {"dataset": name, "training_images": provenance.training_images, "iter": current_iter}
            entry |= {"labels": provenance.labels, "overlaps": provenance.overlaps}
            entry |= {"coverage": provenance.coverage, "content": self.content_digests[name]}
            weights = partial(self.collect_weights, nets)
            if line := update_best_weights(
                self.experiment_directory, self.opt["val"], entry, scores, weights
            ):
                get_root_logger().info(" ".join([line, *provenance.format_warnings()]))

    def _identify_validation_set(self, name: str, dataset: Any) -> None:
        """Forget the best scores of a resumed run if they are of other images or metric options."""
        val = self.opt["val"]
        content = self.content_digests[name] = compute_content_digest(
            dataset, self.provenances[name].degradation
        )
        settings = {key: val.get(key) or None for key in ("metrics", "ensemble", "local_window")}
        identity = json.dumps([content, settings], sort_keys=True, default=str)
        if self.validation_identities.get(name, identity) != identity:
            getattr(self, "best_metric_results", {}).pop(name, None)
        self.validation_identities[name] = identity

    def compute_validation_scores(
        self, dataloader: Any, current_iter: Any, tb_logger: Any, save_img: bool
    ) -> dict[str, float]:
        """The model class's own validation. In training, its sets would overwrite each other's images."""
        paths = self.opt["path"]
        shared_directory = paths["visualization"]
        if self.is_train:
            paths["visualization"] = str(Path(shared_directory) / dataloader.dataset.opt["name"])
        self.image_scores.clear()

        def convert_images(images: list[torch.Tensor]) -> Any:
            return tensor2img([denormalize_image(image, dataloader.dataset.opt) for image in images])

        with replace_helpers(calculate_metric=self._record_score, tensor2img=convert_images):
            super().validation(dataloader, current_iter, tb_logger, save_img)
        paths["visualization"] = shared_directory
        provenance = self.provenances[dataloader.dataset.opt["name"]]
        pairs = (
            f"Degraded: {provenance.degraded or provenance.degradation}. Clean: {provenance.clean or 'none'}."
        )
        weights = provenance.weights or f"iteration {current_iter}"
        get_root_logger().info(" ".join([*provenance.format_warnings(), f"Weights: {weights}.", pairs]))
        results = getattr(self, "metric_results", {})
        # Video models keep a tensor for each clip there. NumPy's numbers cannot be loaded with weights_only.
        for record in getattr(self, "best_metric_results", {}).values():
            for best in record.values():
                best["val"] = float(best["val"])
        return {name: value for name, value in results.items() if isinstance(value, float)}

    def log_best_metrics(self, name: str, scores: dict[str, float], current_iter: Any) -> None:
        """BasicSR's `# psnr: … Best: …` lines, which scripts read, for a validation that lacks them."""
        val = self.opt["val"]
        self.metric_results = {key: scores[key] for key in val.get("metrics") or {} if key in scores}
        if not self.metric_results:
            return
        self._initialize_best_metric_results(name)
        for metric, score in self.metric_results.items():
            best = self.best_metric_results[name][metric]
            if best["iter"] == -1 and get_best_direction(val, metric) < 0:
                best |= {"better": "lower", "val": math.inf}
            self._update_best_metric_result(name, metric, score, current_iter)
        self._log_validation_metric_values(current_iter, name, None)

    def _record_score(self, images: dict[str, Any], metric: dict[str, Any]) -> float:
        self.image_scores.append((metric, compute_metric(images, metric)))
        return self.image_scores[-1][1]

    def _update_best_metric_result(
        self, dataset_name: str, metric: str, val: float, current_iter: Any
    ) -> None:
        """SRModel passes each mean here before it logs it. No later weights could beat an infinite one."""
        scores = [
            score for options, score in self.image_scores if options is self.opt["val"]["metrics"][metric]
        ]
        if 0 < (excluded_count := sum(not math.isfinite(score) for score in scores)) < len(scores):
            val = self.metric_results[metric] = compute_finite_mean(scores)
            get_root_logger().info(f"The mean {metric} excludes {excluded_count} non-finite score(s).")
        super()._update_best_metric_result(dataset_name, metric, val, current_iter)


class TrainingImageScalarWriter:
    """Writes a validation's scalars under `metrics_on_training_images/` instead of `metrics/`."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    def add_scalar(self, tag: str, *arguments: Any, **keywords: Any) -> None:
        self._writer.add_scalar(
            tag.replace("metrics/", "metrics_on_training_images/", 1), *arguments, **keywords
        )
