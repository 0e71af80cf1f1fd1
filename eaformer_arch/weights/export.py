"""Exports ONNX with a dynamic batch size, height and width, and verifies it in ONNX Runtime."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..files.atomic import write_atomically
from ..network import EAFormer
from .files import Weights

CHECKED_SHAPES = ((1, 64, 64), (1, 96, 160), (1, 201, 123), (2, 5, 1))
TOLERANCE = 1e-4


def export_onnx(weights: Weights, path: Path, *, overwrite: bool = True) -> float:
    """Return the maximum absolute error against PyTorch at `CHECKED_SHAPES`.

    A failing file is not written.
    """
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if find_spec(name) is None]:
        raise InputError(f"exporting needs more packages: pip install {' '.join(missing)}")
    net = weights.build_network()
    program = _trace_network(net)
    program.model.metadata_props.update(weights.metadata)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        program.save(temporary_path, external_data=False)
        max_error = _compute_max_error(net, temporary_path)
        if not max_error <= TOLERANCE:
            raise InputError(
                f"{path}: not written, because it differs from PyTorch: max_abs_error={max_error:.1e}, "
                f"tolerance={TOLERANCE:.0e}"
            )
    return max_error


def _trace_network(net: EAFormer) -> torch.onnx.ONNXProgram:
    # The exporter would fix any size that is 1, or equal to another, in the example.
    example = _make_test_image(2, net.config["inp_channels"], 43, 61)
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                net,
                (example,),
                input_names=["degraded"],
                output_names=["restored"],
                dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
                dynamo=True,
                optimize=True,  # OpenCV cannot load the shape computations that this folds.
                verbose=False,
            )
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    return program


def _compute_max_error(net: EAFormer, path: Path) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    errors = []
    for batch, height, width in CHECKED_SHAPES:
        image = _make_test_image(batch, net.config["inp_channels"], height, width)
        (exported,) = session.run(None, {"degraded": image.numpy()})
        with torch.no_grad():
            errors.append((net(image) - torch.from_numpy(exported)).abs().max())
    return torch.stack(errors).max().item()


def _make_test_image(batch: int, channels: int, height: int, width: int) -> Tensor:
    """Return smooth shapes with some noise, because a trained network can be unstable on pure noise."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(batch, channels, 6, 6, generator=generator)
    noise = torch.rand(batch, channels, height, width, generator=generator)
    return 0.9 * F.interpolate(coarse, (height, width), mode="bilinear") + 0.1 * noise
