import numpy as np
from skimage import data

from eaformer_arch.evaluation.fidelity import ScoredPair

IMAGE = data.astronaut()


def make_noisy_pair(height=40, width=52, channels=3, sigma=0.05, seed=0):
    """A piece of a photo on 8-bit levels, and an unrounded noisy copy."""
    clean = np.tile(IMAGE, (2, 2, 1))[60 : 60 + height, 170 : 170 + width, :channels].astype(np.float32) / 255
    noise = np.random.default_rng(seed).normal(0, sigma, clean.shape)
    return ScoredPair((clean + noise).clip(0, 1).astype(np.float32), clean)


def round_to_8_bits(image):
    return np.rint(image * 255).astype(np.uint8)
