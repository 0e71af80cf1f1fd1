import mmap

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eaformer_arch import EAFormer, restore
from eaformer_arch.errors import InputError
from eaformer_arch.inference import arrays
from eaformer_arch.inference.blending import blend_tiles
from eaformer_arch.inference.coarse import smooth_tone_gain
from eaformer_arch.inference.devices import iter_cgroup_headroom
from eaformer_arch.network.cost import estimate_inference_bytes
from tests.helpers import TINY, randomise
from tests.inference.reference import assert_restored, noise

CPU = torch.device("cpu")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (9, 14, 1), (9, 14, 3)])
def test_shape_and_dtype_come_back(net, dtype, shape):
    image = noise(*shape, dtype=dtype)
    restored = restore(net, image, device="cpu")
    assert restored.shape == shape
    assert_restored(restored, net, image)
    np.testing.assert_array_equal(image, noise(*shape, dtype=dtype))


@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_passes_through(net, channels):
    image = noise(9, 14, channels)
    restored = restore(net, image, device="cpu")
    np.testing.assert_array_equal(restored[..., -1], image[..., -1])
    assert_restored(restored[..., :-1], net, image[..., :-1])


def test_a_reversed_read_only_view_and_a_weights_path(net, weights):
    image = noise(9, 14, 3, dtype=np.float32)[::-1, :, ::-1]
    image.flags.writeable = False
    assert_restored(restore(weights, image, device="cpu"), net, image)


def test_a_grey_network_restores_each_colour_on_its_own():
    net = randomise(EAFormer(**TINY, inp_channels=1, out_channels=1))
    image = noise(9, 14, 3)
    restored = restore(net, image, device="cpu")
    for channel in range(3):
        assert_restored(restored[..., channel], net, image[..., channel])


def test_a_dual_pixel_network_takes_both_views():
    net = randomise(EAFormer(**TINY, inp_channels=6, dual_pixel_task=True))
    assert_restored(restore(net, noise(9, 14, 6), device="cpu"), net, noise(9, 14, 6))
    with pytest.raises(InputError, match="left and right views"):
        restore(net, noise(9, 14, 3))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (noise(3, 9, 14), "H×W×3"),
        (noise(0, 4, 3), "not empty"),
        (noise(1, 4, 4, 3), "H×W or H×W×C"),
        (noise(4, 4, 3).astype(np.int64), "not int64"),
        (noise(4, 4, 3).astype(np.float32), r"in \[0, 1\]"),
        (np.full((4, 4), np.nan), "nan"),
        (np.broadcast_to(np.uint8(0), (16_000, 16_000)), "limit"),
    ],
)
def test_ambiguous_arrays_are_rejected(net, image, message):
    with pytest.raises(InputError, match=message):
        restore(net, image)


def test_tone_smooths_the_gain_of_an_image_too_small_for_a_coarse_pass(net):
    image = torch.rand(1, 3, 24, 32, generator=torch.Generator().manual_seed(0))
    unsmoothed = restore(net, image, device="cpu")
    net.coarse_pass = "tone"
    restored = restore(net, image, device="cpu")
    torch.testing.assert_close(restored, smooth_tone_gain(unsmoothed, image).clamp(0, 1))
    assert (restored - unsmoothed).abs().max() > 1e-3


def test_an_unusable_device_is_named(net):
    with pytest.raises(InputError, match="device gpu cannot be used"):
        restore(net, noise(4, 4), device="gpu")


def test_progress_moves_within_an_image_and_leaves_no_hooks(net):
    steps = []
    restorer = arrays.Restorer(net)
    restorer(noise(16, 16, 3), steps.append)
    assert len(steps) == 8
    assert 0.8 < sum(steps) <= 1
    net(torch.rand(1, 3, 8, 8))
    assert len(steps) == 8


@given(st.integers(1, 300), st.integers(1, 300), st.integers(64, 200))
def test_tiles_cover_every_pixel_with_a_total_weight_of_one(height, width, tile_size):
    def double_tile(tile):
        assert max(tile.shape[2:]) <= tile_size
        return 2 * tile

    image = torch.rand(1, 2, height, width)
    torch.testing.assert_close(blend_tiles(double_tile, image, tile_size, 2), 2 * image)


def test_tiles_that_disagree_fade_into_each_other():
    levels = iter([0.0, 1.0])
    row = blend_tiles(lambda tile: tile + next(levels), torch.zeros(1, 1, 1, 200), 128, 1).flatten()
    assert (row[0], row[-1]) == (0, 1)
    assert row.diff().abs().max() < 1 / 30


def test_too_little_memory_is_an_error_that_suggests_a_tile_size(net, monkeypatch):
    image = noise(96, 150, 3)
    required = estimate_inference_bytes(net, 96, 150, CPU)
    monkeypatch.setattr(arrays, "get_free_bytes", lambda device: required)
    exact = restore(net, image, device="cpu")
    assert_restored(exact, net, image)
    tiled = restore(net, image, device="cpu", blend_tiles=104)
    assert 0 < np.abs(tiled - exact.astype(int)).mean() < 0.2 * np.abs(exact - image.astype(int)).mean()

    monkeypatch.setattr(arrays, "get_free_bytes", lambda device: required - 1)
    with pytest.raises(InputError, match=r"out of memory on cpu for a 150×96 image.*--blend-tiles 104"):
        restore(net, image, device="cpu")
    np.testing.assert_array_equal(restore(net, image, device="cpu", blend_tiles=104), tiled)

    monkeypatch.setattr(arrays, "get_free_bytes", lambda device: 1000)
    with pytest.raises(InputError, match=r"available=0 MiB$"):
        restore(net, image, device="cpu")


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: np.empty(2**60, np.uint8),
        lambda: mmap.mmap(-1, 2**60),
    ],
)
def test_a_failed_allocation_is_an_input_error(net, allocate):
    net.refinement[0].register_forward_pre_hook(lambda module, inputs: allocate())
    with pytest.raises(InputError, match="out of memory on cpu"):
        restore(net, noise(8, 8, 3), device="cpu")


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit_name", "usage_name"), [("RLIMIT_DATA", "data"), ("RLIMIT_AS", "vms")])
def test_process_limits_bound_the_free_memory(monkeypatch, limit_name, usage_name):
    limits = {getattr(psutil, limit_name): getattr(psutil.Process().memory_info(), usage_name) + 2**26}
    monkeypatch.setattr(
        psutil.Process, "rlimit", lambda self, key: [limits.get(key, psutil.RLIM_INFINITY)] * 2
    )
    assert arrays.get_free_bytes(CPU) == pytest.approx(2**26, rel=0.2)


def test_the_memory_check_counts_the_local_window(net, monkeypatch):
    monkeypatch.setattr(arrays, "get_free_bytes", lambda device: estimate_inference_bytes(net, 64, 96, CPU))
    assert restore(net, noise(64, 96, 3), local_window=96, device="cpu").shape == (64, 96, 3)
    with pytest.raises(InputError, match="out of memory"):
        restore(net, noise(64, 96, 3), local_window=64, device="cpu")


@pytest.mark.parametrize(
    ("membership", "directory", "limit", "usage", "cache"),
    [
        ("0::/pod/job", "pod", "memory.max", "memory.current", "inactive_file"),
        (
            "5:cpu:/\n4:memory:/hidden",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_container_limits_count_and_file_cache_is_free(tmp_path, membership, directory, limit, usage, cache):
    files = {
        "proc/self/cgroup": membership,
        "sys/fs/cgroup/pod/job/memory.max": "max",
        f"sys/fs/cgroup/{directory}/{limit}": "1000",
        f"sys/fs/cgroup/{directory}/{usage}": "700",
        f"sys/fs/cgroup/{directory}/memory.stat": f"anon 500\n{cache} 200",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(iter_cgroup_headroom(tmp_path)) == [500]


@pytest.mark.cuda
def test_a_gpu_is_chosen_and_the_network_is_left_where_it_was(net):
    devices = []
    net.register_forward_pre_hook(lambda module, inputs: devices.append(inputs[0].device.type))
    image = noise(70, 90, 3)
    difference = restore(net, image).astype(int) - restore(net, image, device="cpu")
    assert devices == ["cuda", "cpu"]
    assert net.stem.weight.device == CPU
    assert np.abs(difference).mean() < 1
