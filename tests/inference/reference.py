import numpy as np
import torch


def run_reference(net, pixels):
    """What restoring an H×W×C image should give, in floating point."""
    scale = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    image = torch.tensor(np.float32(pixels / scale)).permute(2, 0, 1)[None]
    with torch.no_grad():
        if pixels.shape[2] == 1 and net.config["inp_channels"] == 3:
            restored = net(image.repeat(1, 3, 1, 1))[0].permute(1, 2, 0) @ torch.tensor(
                [[0.299], [0.587], [0.114]]
            )
        else:
            restored = net(image)[0].permute(1, 2, 0)
    return restored.clamp(0, 1).numpy() * scale


def assert_restored(actual, net, pixels):
    """Integer results may differ by their rounding alone."""
    assert actual.dtype == pixels.dtype
    tolerance = {"uint8": 0.501, "uint16": 0.6, "float16": 1e-3}.get(pixels.dtype.name, 1e-5)
    np.testing.assert_allclose(
        np.atleast_3d(actual), run_reference(net, np.atleast_3d(pixels)), atol=tolerance, rtol=0
    )


def noise(*shape, dtype=np.uint8):
    values = np.random.default_rng(0).random(shape)
    return (values if np.dtype(dtype).kind == "f" else values * np.iinfo(dtype).max).astype(dtype)
