"""One inference call or training step of each implementation, on a batch that is already on the device."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from ..implementations import SMALL_NETWORK, Implementation

CallFactory = Callable[[Tensor], Callable[[], object]]

ROOT = Path(__file__).parents[2]
# EAFormer trains through its model class, on these recipes. The job's environment selects the backend.
RECIPES = {"eaformer": "Deblur_GoPro", "eager": "Deblur_GoPro", "bundled": "Bundled_Denoise"}
IMPLEMENTATIONS = {
    "eaformer": "eaformer+half+replayed",
    "eager": "eaformer+half+replayed",
    "bundled": "denoise+half+replayed",
    "restormer": "restormer",
    "tuned": "restormer+tuned+half+compiled+replayed",
}


def read_recipe(name: str) -> dict[str, Any]:
    return yaml.safe_load(get_option_path("train", name).read_bytes())


def get_option_path(command: str, name: str) -> Path:
    return ROOT / "options" / command / f"{name}.yml"


def build_call_factory(task: str, implementation: str, device: torch.device, is_small: bool) -> CallFactory:
    if task == "training" and implementation in RECIPES:
        return _build_model_step_factory(read_recipe(RECIPES[implementation]), is_small)
    name = IMPLEMENTATIONS[implementation]
    if is_small:  # A CPU has no CUDA graphs, and may emulate bfloat16.
        name = name.replace("+replayed", "").replace("+half", "")
        torch.compiler.set_stance("force_eager")
    subject = Implementation(name, device, training=task == "training", small=is_small)
    return subject.prepare_training_step if task == "training" else subject.prepare_inference


def _build_model_step_factory(options: dict[str, Any], is_small: bool) -> CallFactory:
    """The calls that BasicSR's loop makes for one iteration, without its loader."""
    from eaformer_arch.training.model.base import build_model

    options |= {"is_train": True, "dist": False, "rank": 0, "world_size": 1, "num_gpu": int(not is_small)}
    options["path"] = {"experiments_root": ""}
    options["network_g"] |= SMALL_NETWORK if is_small else {}
    # The automatic choice would depend on the memory that concurrent jobs hold.
    options["train"] |= {"progressive": [], "gradient_checkpointing": False}
    torch.backends.cudnn.benchmark = True  # as BasicSR's pipeline sets it
    model, iterations = build_model(options), count(1)

    def create_step(image: Tensor) -> Callable[[], object]:
        batch = {"lq": image, "gt": torch.rand_like(image)}

        def run_step() -> None:
            iteration = next(iterations)
            model.update_learning_rate(iteration, options["train"].get("warmup_iter", -1))
            model.feed_data(batch)
            model.optimize_parameters(iteration)

        return run_step

    return create_step
