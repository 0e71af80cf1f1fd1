"""Alignment and brightness matching, which use the clean image to adjust a restored one before scoring."""

import cv2
import numpy as np

from .fidelity import ScoredPair

ECC_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 0.0)
ECC_BLUR_SIZE = 5


def align_pair(pair: ScoredPair) -> ScoredPair:
    """RealBlur's protocol: one least-squares gain, then a homography. The mask is None if none is found."""
    energy = np.square(pair.restored).sum(dtype=np.float64)
    gain = float((pair.restored * pair.clean).sum(dtype=np.float64) / energy) if energy else 1.0
    scaled = pair.restored * gain
    start = np.eye(3, dtype=np.float32)
    full_mask = np.ones(pair.clean.shape[:2], np.uint8)
    try:
        _, homography = cv2.findTransformECC(  # type: ignore[call-overload]
            _to_gray(pair.clean),
            _to_gray(scaled),
            start,
            cv2.MOTION_HOMOGRAPHY,
            ECC_STOP,
            None,
            ECC_BLUR_SIZE,
        )
    except cv2.error as error:
        if error.code != cv2.Error.StsNoConv:
            raise
        return ScoredPair(scaled, pair.clean)

    def warp_image(image: np.ndarray, interpolation: int, border: int) -> np.ndarray:
        size, flags = full_mask.shape[::-1], interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, homography, size, flags=flags, borderMode=border).reshape(
            image.shape
        )

    mask = warp_image(full_mask, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).astype(bool)
    if not mask.any():
        return ScoredPair(scaled, pair.clean)
    aligned = ScoredPair(warp_image(scaled, cv2.INTER_CUBIC, cv2.BORDER_REFLECT), pair.clean, mask)
    return aligned.map_images(lambda image: image * mask[..., None])


def match_brightness(pair: ScoredPair) -> ScoredPair:
    """The "GT-mean" trick of low-light papers: scale to the clean image's mean grey level, then clip."""
    # Retinexformer, whose scores people compare with, applies the BGR weights to RGB data.
    restored, clean = (
        float(_to_gray(image, cv2.COLOR_BGR2GRAY).mean(dtype=np.float64)) for image in pair[:2]
    )
    return ScoredPair(np.clip(pair.restored * (clean / restored if restored else 1.0), 0, 1), pair.clean)


def _to_gray(image: np.ndarray, weights: int = cv2.COLOR_RGB2GRAY) -> np.ndarray:
    return cv2.cvtColor(image, weights) if image.shape[2] == 3 else image
