"""`eaformer restore` on a directory of small photos, against the bare network on tensors in memory.

    python -m benchmarks.restore_folder [--model WEIGHTS_OR_NAME] [--images 100] [--side 64] [--rounds 1]

The command's start-up is taken off: it is the time of a run on one image, and the timed run has one more.
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from skimage import data

from eaformer_arch import EAFormer, load
from eaformer_arch.cli.eaformer import app
from eaformer_arch.files.images import Image, write_image
from eaformer_arch.inference.arrays import to_network_inputs
from eaformer_arch.inference.devices import choose_device
from eaformer_arch.network.precision import autocast, get_fastest_dtype

from .case import measure_seconds


def run_command(source: Path, model: str, output: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as messages:
        status = app(
            ["restore", str(source), "-m", model, "-o", str(output), "--overwrite"], standalone_mode=False
        )
    if status:
        raise SystemExit(messages.getvalue())


def run_network(net: EAFormer, images: list[torch.Tensor]) -> None:
    device = images[0].device
    with torch.no_grad(), autocast(device, get_fastest_dtype(device)):
        for image in images:
            net(image)
    if device.type == "cuda":
        torch.cuda.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="by default the paper's network, untrained")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=1, help="the fastest round counts")
    arguments = parser.parse_args()

    source_image, size = data.astronaut(), arguments.side
    corners = np.random.default_rng(0).integers(0, len(source_image) - size + 1, (arguments.images + 1, 2))
    crops = [source_image[top : top + size, left : left + size] for top, left in corners]
    with tempfile.TemporaryDirectory() as scratch:
        input_directory, output = Path(scratch, "photos"), Path(scratch, "restored")
        for number, crop in enumerate(crops):
            write_image(input_directory / f"{number}.png", Image(crop))
        model = arguments.model or f"{scratch}/untrained.pth"
        if arguments.model is None:
            torch.save(EAFormer().state_dict(), model)
        device = choose_device()
        net = load(model).to(device)
        images = [image.to(device) for crop in crops[1:] for image in to_network_inputs(net, crop)]

        cases = [
            lambda: run_command(input_directory / "0.png", model, output),
            lambda: run_command(input_directory, model, output),
            lambda: run_network(net, images),
        ]
        cases[0]()
        start_up, directory_seconds, network = np.min(
            [list(map(measure_seconds, cases)) for _ in range(arguments.rounds)], 0
        )
    print(f"{arguments.images} images of {size}×{size} on {device}, {torch.get_num_threads()} threads")
    through = directory_seconds - start_up
    print(f"bare network {network:.2f} s, command {through:.2f} s: {through / network:.2f}×")


if __name__ == "__main__":
    main()
