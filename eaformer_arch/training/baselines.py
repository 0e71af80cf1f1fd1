"""The Restormer and NAFNet baselines. Their code is spandrel's, and is imported on first use."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..network import EAFormer
from ..network.config import MAX_BLOCKS, MAX_PARAMETERS, check_count, check_counts


class Baseline:
    """A lazy proxy for a network class that also validates its arguments."""

    def __init__(self, name: str, package: str, check: Callable[..., object], **defaults: Any) -> None:
        self.__name__, self.package, self.check, self.defaults = name, package, check, defaults

    def _import_member(self, name: str) -> Any:
        try:
            return getattr(import_module(f"{self.package}.architectures.{self.__name__}"), name)
        except ModuleNotFoundError:
            raise InputError(f"{self.__name__} needs {self.package}: run `eaformer-setup spandrel`") from None

    @property
    def __signature__(self) -> inspect.Signature:
        parameters = inspect.signature(self._import_member(self.__name__)).parameters.values()
        return inspect.Signature(
            [p.replace(default=self.defaults.get(p.name, p.default)) for p in parameters]
        )

    def __call__(self, **arguments: Any) -> nn.Module:
        bound = self.__signature__.bind(**arguments)
        bound.apply_defaults()
        with torch.device("meta"):
            self.check(**bound.arguments)
        return self._import_member(self.__name__)(**bound.arguments)

    def infer_arguments(self, state: dict[str, Tensor]) -> dict[str, Any]:
        """Infer the constructor arguments.

        Raises KeyError or RuntimeError for another network's state dict.
        """
        state = {name.removeprefix("module."): tensor for name, tensor in state.items()}
        return self._import_member(f"{self.__name__}Arch")().load(state).model.hyperparameters


def _check_restormer(**arguments: Any) -> None:
    EAFormer(**arguments, use_dmfef=False, use_bdca=False, use_afnm=False)  # It takes the same arguments.


def _check_nafnet(
    img_channel: int, width: int, middle_blk_num: int, enc_blk_nums: list[int], dec_blk_nums: list[int]
) -> None:
    check_count("img_channel", img_channel)
    check_count("width", width)
    check_count("middle_blk_num", middle_blk_num, minimum=0)
    levels = len(enc_blk_nums) if isinstance(enc_blk_nums, list) else 4
    check_counts("enc_blk_nums", enc_blk_nums, levels, minimum=0)
    check_counts("dec_blk_nums", dec_blk_nums, levels, minimum=0)
    blocks = [*(sum(pair) for pair in zip(enc_blk_nums, dec_blk_nums[::-1], strict=True)), middle_blk_num]
    # A block has about 7 weights for each pair of channels, and the resampling into its level about 4.
    size = sum((7 * count + 4) * (width << level) ** 2 for level, count in enumerate(blocks))
    if sum(blocks) > MAX_BLOCKS or size + 18 * width * img_channel > MAX_PARAMETERS:
        raise ValueError(f"a network may have at most {MAX_BLOCKS} blocks and {MAX_PARAMETERS:,} parameters")


BASELINES = {
    "Restormer": Baseline("Restormer", "spandrel_extra_arches", _check_restormer),
    # The authors' GoPro network of width 32. spandrel's defaults give a single block.
    "NAFNet": Baseline(
        "NAFNet", "spandrel", _check_nafnet, width=32, enc_blk_nums=[1, 1, 1, 28], dec_blk_nums=[1, 1, 1, 1]
    ),
}
