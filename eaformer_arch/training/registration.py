"""Adds this package's classes to BasicSR's registries. Imported when BasicSR is imported."""

from typing import Any

from basicsr.utils import registry as basicsr

from ..acceleration.selection import register_backends
from ..network import EAFormer
from .baselines import BASELINES
from .loading.datasets import RestorationDataset
from .model.eaformer import EAFormerModel
from .model.losses import (
    AmplitudeLoss,
    BurnOutLoss,
    EdgeLoss,
    FFTLoss,
    PatchLogMSELoss,
    PatchRMSELoss,
    SSIMLoss,
)
from .model.metrics import PROTOCOL_METRICS
from .workarounds.user_scripts import patch_train_pipeline

entry: Any
for registry, entry in (
    (basicsr.ARCH_REGISTRY, EAFormer),
    (basicsr.MODEL_REGISTRY, EAFormerModel),
    (basicsr.DATASET_REGISTRY, RestorationDataset),
    (basicsr.LOSS_REGISTRY, PatchRMSELoss),
    (basicsr.LOSS_REGISTRY, PatchLogMSELoss),
    (basicsr.LOSS_REGISTRY, BurnOutLoss),
    *((basicsr.METRIC_REGISTRY, metric) for metric in PROTOCOL_METRICS.values()),
):
    if entry.__name__ not in registry:
        registry.register(entry)
# Many projects define these names too. BasicSR falls back to the `_basicsr` suffix if the name is not
# registered.
for registry, entry in (
    *((basicsr.ARCH_REGISTRY, baseline) for baseline in BASELINES.values()),
    *((basicsr.LOSS_REGISTRY, loss) for loss in (FFTLoss, AmplitudeLoss, SSIMLoss, EdgeLoss)),
):
    if f"{entry.__name__}_basicsr" not in registry:
        registry.register(entry, suffix="basicsr")
patch_train_pipeline()
register_backends()
