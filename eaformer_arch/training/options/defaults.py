"""Defaults that depend on other keys. BasicSR reads most of these late, and fails if they are absent."""

from ...data.image_sets import parse_data_roots
from ...data.lmdb_cache import is_lmdb
from .registries import DATASET, UPSTREAM_DATASETS
from .schema import Options

# Validation gives metrics arrays, on which the tensor versions crash. The values are the same.
ARRAY_METRICS = {"calculate_psnr_pt": "calculate_psnr", "calculate_ssim_pt": "calculate_ssim"}


def fill_defaults(options: Options, is_train: bool) -> None:
    for key, dataset in options.datasets.items():
        if key == "train":
            dataset.set_defaults(num_worker_per_gpu=4)
            if dataset.type in {DATASET, *UPSTREAM_DATASETS}:
                dataset.set_defaults(use_hflip=False, use_rot=False)
        if dataset.type in UPSTREAM_DATASETS:
            stored = any(map(is_lmdb, parse_data_roots(dataset.dataroot_lq)))
            dataset.set_defaults(io_backend={"type": "lmdb" if stored else "disk"})
        if dataset.type == DATASET:
            dataset.set_defaults(color="gray" if options.channels == (1, 1) else "rgb")
    options.val.set_defaults(suffix=None)
    if is_train:
        options.val.set_defaults(val_freq=options.logger.save_checkpoint_freq)
    if not options.has_third_party_model:
        for metric in (options.val.metrics or {}).values():
            metric.type = ARRAY_METRICS.get(metric.type, metric.type)
