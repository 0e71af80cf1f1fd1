from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16

from eaformer_arch import EAFormer
from eaformer_arch.errors import InputError
from eaformer_arch.weights import export
from tests.helpers import TINY, randomise


def test_one_export_serves_every_size_float16_and_opencv(eaformer):
    # Tracing is slow, so the network has each kind of block and no more.
    net = randomise(EAFormer(**TINY | {"num_blocks": [0, 0, 0, 1]}))
    torch.save(net.state_dict(), "net.pth")
    assert eaformer("export", "net.pth", "-o", "net.onnx").exit_code == 0

    session = onnxruntime.InferenceSession("net.onnx", providers=["CPUExecutionProvider"])
    for shape in [(1, 3, 64, 64), (1, 3, 96, 160), (1, 3, 201, 123), (3, 3, 1, 1)]:
        image = torch.rand(shape, generator=torch.Generator().manual_seed(1))
        (exported,) = session.run(["restored"], {"degraded": image.numpy()})
        with torch.no_grad():
            np.testing.assert_allclose(exported, net(image), atol=1e-4, rtol=0)
    assert session.get_modelmeta().custom_metadata_map["origin"] == "net.pth"
    assert b"eaformer.py" not in Path("net.onnx").read_bytes()

    image = np.random.default_rng(0).random((1, 3, 768, 768), np.float32)
    half_model = convert_float_to_float16(onnx.load("net.onnx"), keep_io_types=True)
    # ONNX Runtime computes in float32 on a CPU, so only an output shows whether a sum fits float16.
    reductions = [node for node in half_model.graph.node if node.op_type.startswith(("Reduce", "MatMul"))]
    half_model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in reductions)
    half_outputs = onnxruntime.InferenceSession(half_model.SerializeToString()).run(None, {"degraded": image})
    assert reductions and all(np.isfinite(output).all() for output in half_outputs)
    np.testing.assert_allclose(half_outputs[0], session.run(None, {"degraded": image})[0], atol=0.02, rtol=0)

    if not cv2.__version__.startswith("4."):
        opencv_net, image = cv2.dnn.readNetFromONNX("net.onnx"), image[..., :64, :64].copy()
        opencv_net.setInput(image)
        np.testing.assert_allclose(opencv_net.forward(), session.run(None, {"degraded": image})[0], atol=1e-4)


def test_an_export_that_disagrees_with_pytorch_is_not_kept(eaformer, weights, tmp_path, monkeypatch):
    trace = export._trace_network
    other = torch.nn.Conv2d(3, 3, 1).eval()
    other.config = {"inp_channels": 3}
    monkeypatch.setattr(export, "_trace_network", lambda net: trace(other))
    with pytest.raises(InputError, match="differs from PyTorch"):
        eaformer("export", weights, "-o", "net.onnx")
    assert list(tmp_path.iterdir()) == [weights]
