"""Lets a user's own call of `train_pipeline` load data and resume as `basicsr train` does.

Only option files that ask for EAFormerModel are affected: its stages and micro-batches need `TrainLoader`.
"""

from collections.abc import Callable
from typing import Any

import basicsr.train

from ..options.registries import DATASET, is_eaformer_model
from ..state.resuming import load_resume_state
from .devices import resolve_gpu_count
from .loaders import Loaders, create_loaders
from .replacements import replace_helpers
from .upstream_data import patch_image_readers


def patch_train_pipeline() -> None:
    replace_helpers(
        load_resume_state=_dispatch_by_model_type(load_resume_state, basicsr.train.load_resume_state),
        create_train_val_dataloader=_dispatch_by_model_type(
            _create_loaders, basicsr.train.create_train_val_dataloader
        ),
    )


def _create_loaders(opt: dict[str, Any], logger: Any) -> Loaders:
    if any(dataset["type"] != DATASET for dataset in opt["datasets"].values()):
        patch_image_readers()  # Permanent, because the end of the script's run cannot be detected.
    return create_loaders(opt, logger)


def _dispatch_by_model_type(
    replacement: Callable[..., Any], upstream: Callable[..., Any]
) -> Callable[..., Any]:
    def call_helper(opt: dict[str, Any], *rest: Any) -> Any:
        if not is_eaformer_model(opt["model_type"]):
            return upstream(opt, *rest)
        resolve_gpu_count(opt)
        return replacement(opt, *rest)

    return call_helper
