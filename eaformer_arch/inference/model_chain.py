"""Runs several models in order, and blends the output with the input."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ..errors import InputError
from ..files.images import from_float, to_float
from ..network import EAFormer
from ..weights.containers import compute_digest
from ..weights.files import read_weights
from .arrays import Restorer, check_image
from .devices import choose_device
from .options import DEFAULT_OPTIONS, InferenceOptions, list_orientations

Model = EAFormer | str | Path
ProgressCallback = Callable[[float], object]


class ModelChain:
    """Loaded models, reusable for many images. A network object runs on its current device."""

    def __init__(
        self,
        models: Model | Sequence[Model],
        strength: float = 1.0,
        *,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
        inference_options: InferenceOptions = DEFAULT_OPTIONS,
    ) -> None:
        if not 0 <= strength <= 1:
            raise InputError(f"the strength must be from 0 to 1, not {strength}")
        self.strength = float(strength)
        self.labels = inference_options.labels
        self.restorers: list[Restorer] = []
        self.names: list[str] = []
        for model in to_model_list(models):
            if isinstance(model, EAFormer):
                net, name = model, "the given network"
            else:
                net, name = read_weights(model).build_network().to(choose_device(device)), str(model)
            self.restorers.append(Restorer(net, dtype, inference_options))
            self.names.append(name)
        self.takes_several_views = any(r.net.config["inp_channels"] not in (1, 3) for r in self.restorers)
        if self.takes_several_views and strength != 1:
            raise InputError(
                f"strength={strength} cannot blend the output of a network that takes several views; use "
                "strength 1"
            )

    def __call__(
        self, image: np.ndarray, progress_callback: ProgressCallback = lambda done: None
    ) -> np.ndarray:
        """`progress_callback` receives each completed fraction of the work, and can raise to cancel it."""
        check_image(image)
        if self.strength == 0:
            return image.copy()
        if self.strength == 1 and len(self.restorers) == 1:
            return self.restorers[0](image, progress_callback)
        restored = original = image if image.dtype == np.float64 else to_float(image)
        for restorer in self.restorers:
            restored = restorer(restored, lambda done: progress_callback(done / len(self.restorers)))
        if self.strength != 1:
            restored -= original
            restored *= self.strength
            restored += original
        return from_float(restored, image.dtype)

    @cached_property
    def fingerprint(self) -> str:
        """A string that changes with the weights, their order and every setting that affects the result."""
        settings: list[object] = [self.strength, self.labels]
        for restorer in self.restorers:
            net = restorer.net
            settings += [
                compute_digest({name: tensor.cpu() for name, tensor in net.state_dict().items()}),
                type(net).__qualname__,
                net.config,
                restorer.coarse_pass,
                restorer.options.ensemble and list_orientations(net.augmentations),
                (restorer.device.type, restorer.dtype, restorer.allow_int16),
            ]
        return json.dumps(settings, sort_keys=True, default=str)


def to_model_list(models: Model | Sequence[Model]) -> list[Model]:
    listed = list(models) if isinstance(models, list | tuple) else [models]
    if not listed or not all(isinstance(model, Model) for model in listed):
        actual = ", ".join(type(model).__name__ for model in listed) or "an empty list"
        raise TypeError(f"a model is an EAFormer, a name or a path, not {actual}")
    return listed  # type: ignore[return-value]
