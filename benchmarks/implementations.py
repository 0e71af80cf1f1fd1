"""The networks under test, each set up as its users would, or as well as we can tune it."""

import contextlib
import io
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from eaformer_arch import EAFormer, load
from eaformer_arch.acceleration.cuda_graphs import (
    EAGER_CALL_COUNT,
    GraphReplay,
    capture_graphs,
    use_capture_stream,
)
from eaformer_arch.network.model import SIZE_MULTIPLE
from eaformer_arch.network.precision import autocast, get_fastest_dtype

# An implementation is eaformer, restormer or a bundled model's name, followed by any of these, joined with
# "+".
TUNINGS = {
    "tuned": "channels-last, a fused optimiser and, on a CPU, an allocator that keeps freed memory",
    "compiled": "torch.compile on each block; for EAFormer, only in training",
    "half": "autocast to bfloat16, or to float16 on older GPUs",
    "float32": "no TF32 in a GPU's convolutions, as `basicsr test` runs",
    "replayed": "a CUDA graph of the whole training step, or of inference up to a megapixel",
    "onnx": "ONNX Runtime, for inference on a CPU",
    "checkpointed": "EAFormer's gradient checkpointing",
}
SMALL_NETWORK = {"dim": 8, "num_blocks": [1, 0, 0, 1], "num_refinement_blocks": 0}
# Restormer has five block shapes, and each may be compiled for several strides and image sizes.
RECOMPILE_LIMIT = 96


class Implementation:
    def __init__(self, name: str, device: torch.device, training: bool, small: bool = False) -> None:
        network_name, *self.tunings = name.split("+")
        if unknown_tunings := set(self.tunings) - set(TUNINGS):
            raise ValueError(f"unknown tunings {unknown_tunings}; choose from {TUNINGS}")
        self.device, is_cuda = device, device.type == "cuda"
        self.layout = torch.channels_last if "tuned" in self.tunings else torch.contiguous_format
        self.dtype = torch.float32 if "float32" in self.tunings else None
        if "half" in self.tunings:
            self.dtype = get_fastest_dtype(device) if is_cuda else torch.bfloat16
        self.net = _build_network(network_name, SMALL_NETWORK if small else {}).to(device).train(training)
        if network_name == "restormer":
            self.net.to(memory_format=self.layout)
            if "tuned" in self.tunings and self.dtype and is_cuda and not training:
                self.net.to(self.dtype)  # Autocast then has no weights to cast.
        # The training scripts of both networks enable it.
        torch.backends.cudnn.benchmark = training or "tuned" in self.tunings
        if "tuned" in self.tunings and device.type == "cpu" and not small:
            # Imported only here, since it needs BasicSR.
            from eaformer_arch.training.model.memory import keep_freed_memory

            keep_freed_memory()
        if "checkpointed" in self.tunings:
            self.net.set_gradient_checkpointing()
        if "compiled" in self.tunings:
            _compile_blocks(self.net)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        with autocast(self.device, self.dtype) if self.dtype else contextlib.nullcontext():
            return self.net(self._pad_input(image))[..., :height, :width]

    def _pad_input(self, image: Tensor) -> Tensor:
        """Restormer leaves padding to its caller."""
        right, bottom = (-size % SIZE_MULTIPLE for size in (image.shape[3], image.shape[2]))
        if (right or bottom) and not isinstance(self.net, EAFormer):
            image = nn.functional.pad(image, (0, right, 0, bottom), mode="reflect")
        return image.contiguous(memory_format=self.layout)

    def prepare_inference(self, image: Tensor) -> Callable[[], object]:
        if "onnx" in self.tunings:
            return _create_onnx_call(self.net, self._pad_input(image))
        forward = GraphReplay(self.forward) if "replayed" in self.tunings else self.forward
        return torch.no_grad()(lambda: forward(image))

    def prepare_training_step(self, image: Tensor) -> Callable[[], object]:
        parameters, target = list(self.net.parameters()), torch.rand_like(image)
        is_replayed = "replayed" in self.tunings
        is_fused = "tuned" in self.tunings or None
        optimizer = torch.optim.AdamW(parameters, 3e-4, fused=is_fused, capturable=is_replayed)

        def run_step() -> None:
            optimizer.zero_grad()
            nn.functional.l1_loss(self.forward(image), target).backward()
            nn.utils.clip_grad_norm_(parameters, 0.01)
            optimizer.step()

        return _replay_after_warmup(run_step, self.device) if is_replayed else run_step


def _replay_after_warmup(run_step: Callable[[], None], device: torch.device) -> Callable[[], object]:
    call_indices, replays = count(), []

    def run_or_replay() -> None:
        if next(call_indices) < EAGER_CALL_COUNT:
            with use_capture_stream(device):
                run_step()
            return
        if not replays:
            replays.extend(capture_graphs([run_step], device))
        replays[0]()

    return run_or_replay


def _build_network(name: str, arguments: dict[str, Any]) -> nn.Module:
    if name != "restormer":
        return EAFormer(**arguments) if name == "eaformer" else load(name)
    # Imported only here, so that EAFormer's timings need no spandrel.
    from spandrel_extra_arches.architectures.Restormer import Restormer

    return Restormer(**arguments)


def _compile_blocks(net: nn.Module) -> None:
    if isinstance(net, EAFormer):
        net.compile_training()
        return
    blocks = [module for module in net.modules() if type(module).__name__ == "TransformerBlock"]
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=False)
    torch._dynamo.config.recompile_limit = RECOMPILE_LIMIT


def _create_onnx_call(net: nn.Module, image: Tensor) -> Callable[[], object]:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        path = Path(directory, "net.onnx")
        torch.onnx.export(net, (image,), path, input_names=["image"], external_data=False)
        session = onnxruntime.InferenceSession(path, settings)
    return lambda: session.run(None, {"image": image.numpy()})
