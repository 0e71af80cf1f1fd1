from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
import yaml
from scipy import ndimage

from eaformer_arch import EAFormer
from eaformer_arch.errors import InputError
from eaformer_arch.inspection.probe import record_features
from eaformer_arch.network.cost import count_multiply_adds
from tests.helpers import TINY
from tests.inference.reference import noise, run_reference


def test_weights_and_options_give_the_same_counts(eaformer, net, weights):
    Path("a.yml").write_text(yaml.safe_dump({"network_g": {"type": "EAFormer", **TINY}}))
    counts = count_multiply_adds(net, 720, 1280)
    for source in (weights, "a.yml"):
        text = " ".join(eaformer("inspect", source, "--size", "1280x720").stdout.split())
        assert f"parameters {sum(p.numel() for p in net.parameters()):,} " in text
        assert f"1280×720 {counts.convolutions / 1e9:.2f} G {counts.total / 1e9:.2f} G" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [({"name": "a"}, "no network_g"), ({"network_g": {"type": "EAFormer", "dims": 8}}, "dims")],
)
def test_a_wrong_option_file_is_named(eaformer, options, message):
    Path("a.yml").write_text(yaml.safe_dump(options))
    with pytest.raises(InputError, match=f"a.yml: .*{message}"):
        eaformer("inspect", "a.yml")


def test_the_probe_shows_the_networks_own_quantities(net):
    image = noise(64, 80, 3)
    recorded = record_features(net, image)
    square = image[:, 8:72]
    np.testing.assert_allclose(recorded.restored * 255, run_reference(net, square), atol=0.01)

    block = net.encoders[0][0]
    with torch.no_grad():
        features = block.attention_norm(net.stem(torch.tensor(square / 255).float().permute(2, 0, 1)[None]))
        block.edge_filter.beta.zero_()
        edges = block.edge_filter(features)[0].numpy()
    np.testing.assert_allclose(recorded.edge_responses[0], np.sqrt((edges**2).mean(0)), atol=1e-5)

    sobel = np.stack([ndimage.sobel(plane, mode="constant") for plane in features[0].numpy()]) / 8
    terms = block.edge_filter.alpha[1, :, None, None].detach().numpy() * sobel
    np.testing.assert_allclose(recorded.operator_terms[1], max(terms, key=np.linalg.norm), atol=1e-5)
    assert recorded.operator_use[3] == pytest.approx(
        net.bottleneck[0].edge_filter.alpha.abs().mean(1).tolist()
    )

    bands = recorded.bands[1]
    frequencies = np.abs(np.fft.fftfreq(32))
    rows, columns = (
        np.interp(frequencies, np.arange(128) / 255, size)
        for size in (bands.mask[127:, 127], bands.mask[127, 127:])
    )
    filtered = np.fft.ifft2(np.fft.fft2(bands.low + bands.high) * np.outer(rows, columns)).real
    np.testing.assert_allclose(
        bands.low, filtered / bands.mask[127, 127], atol=0.01 * np.abs(bands.low).max()
    )


def test_the_sheet_has_every_panel(eaformer, weights):
    PIL.Image.fromarray(noise(40, 50)).save("a.png")
    eaformer("inspect", weights, "--image", "a.png", "--size", "8x8", "-o", "sheet.svg")
    drawing = Path("sheet.svg").read_text()
    assert drawing.count("<image ") == 2 + 4 + 9 + 3 * 3
    assert "Sobel x" in drawing


def test_an_ablated_grey_network_still_gets_a_sheet(eaformer):
    net = EAFormer(**TINY, inp_channels=1, out_channels=1, use_dmfef=False, use_afnm=False)
    torch.save(net.state_dict(), "plain.pth")
    PIL.Image.fromarray(noise(40, 50, 3)).save("a.png")
    eaformer("inspect", "plain.pth", "--image", "a.png", "--size", "8x8", "-o", "sheet.svg")
    assert "This network has no AFNM." in Path("sheet.svg").read_text()
