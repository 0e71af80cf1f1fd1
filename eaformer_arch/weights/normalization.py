"""Lets weights that were trained with a dataset's `mean` and `std` take and return images in [0, 1]."""

import json
import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

NORMALIZATION_KEY = "normalization"


@dataclass(frozen=True)
class Normalization:
    mean: list[float]
    std: list[float]

    def normalize_input(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        mean, std = self._make_tensors(inputs[0])
        return (inputs[0] - mean) / std

    def denormalize_output(self, _: nn.Module, __: tuple[Tensor, ...], output: Tensor) -> Tensor:
        mean, std = self._make_tensors(output)
        return output * std + mean

    def register_hooks(self, net: nn.Module) -> None:
        net.register_forward_pre_hook(self.normalize_input)
        net.register_forward_hook(self.denormalize_output)

    def _make_tensors(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return image.new_tensor(self.mean).view(-1, 1, 1), image.new_tensor(self.std).view(-1, 1, 1)


def describe_normalization(dataset_opt: dict[str, Any]) -> dict[str, str]:
    """Return the metadata entry for a training set's `mean` and `std`, if it has valid ones."""
    text = json.dumps({key: dataset_opt.get(key) for key in ("mean", "std")}, default=str)
    try:
        parse_normalization(text)
    except ValueError:
        return {}
    return {NORMALIZATION_KEY: text}


def parse_normalization(text: str) -> Normalization:
    """Raises ValueError unless `text` has finite means and non-zero deviations."""
    try:
        record = json.loads(text)
        mean, std = ([float(value) for value in record[key]] for key in ("mean", "std"))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        mean = std = []
    if not (mean and std and all(std) and all(map(math.isfinite, mean + std))):
        raise ValueError(f"its metadata key {NORMALIZATION_KEY} should have lists under mean and std")
    return Normalization(mean, std)
