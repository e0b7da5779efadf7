"""The edge-length filter beside OpenCV's bilateral filter with the same window and sigmas, on one core.

Usage: python -m benchmarks.smoothing IMAGES
"""

import sys
import timeit
from pathlib import Path

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from flawline import smoothing
from flawline.images import find_images
from flawline.preprocessing import Preprocessing


def bilateral(image):
    return cv2.bilateralFilter(image, 2 * smoothing.RADIUS + 1, smoothing.SIGMA_GREY, smoothing.SIGMA_DISTANCE)


cv2.setNumThreads(0)
images = [Preprocessing().prepare(path).image for path in find_images(Path(sys.argv[1]))]
for name, smooth in {"OpenCV bilateral": bilateral, "edge length": smoothing.smooth_texture}.items():
    similarity = np.mean([structural_similarity(image, smooth(image)) for image in images])
    seconds = min(timeit.repeat(lambda smooth=smooth: list(map(smooth, images)), number=1, repeat=5))
    print(f"{name:<17} {1000 * seconds / len(images):6.2f} ms an image, SSIM to the original {similarity:.3f}")
