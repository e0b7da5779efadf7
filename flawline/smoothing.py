"""The wood paper's texture smoothing: a bilateral filter with a third weight, on the difference in edge length.

A pixel's edge length is one more than the longest among its neighbours of about the same grey. Grain breaks up after a
few pixels, while a scratch runs on, so the two do not blend even where their levels are close.
"""

import cv2
import numpy as np
from numba import float32, njit

from flawline.images import Pixels

RADIUS = 3
SIGMA_DISTANCE = 3.0
SIGMA_GREY = 20.0
SIGMA_LENGTH = 12.0
SAME_GREY = 3
LONGEST_EDGE = 48


def smooth_texture(image: Pixels) -> Pixels:
    """For 8-bit grey."""
    padded = cv2.copyMakeBorder(image, RADIUS, RADIUS, RADIUS, RADIUS, cv2.BORDER_REFLECT_101)
    smoothed: Pixels = _filter(padded, edge_lengths(padded))
    return smoothed


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def edge_lengths(image: Pixels) -> Pixels:
    """In one scan, over the neighbours already visited: the three above, and the one to the left."""
    height, width = image.shape
    lengths = np.ones((height, width), np.uint8)
    for y in range(height):
        grey, length = image[y], lengths[y]
        if y:
            _continue_edges(grey, length, image[y - 1], lengths[y - 1])
            _continue_edges(grey[1:], length[1:], image[y - 1, :-1], lengths[y - 1, :-1])
            _continue_edges(grey[:-1], length[:-1], image[y - 1, 1:], lengths[y - 1, 1:])
        left = np.int64(length[0])
        for x in range(1, width):
            same = abs(np.int64(grey[x]) - np.int64(grey[x - 1])) <= SAME_GREY
            left = max(np.int64(length[x]), same * left + 1)
            length[x] = min(left, LONGEST_EDGE)
    return lengths


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _continue_edges(grey: Pixels, length: Pixels, other_grey: Pixels, other_length: Pixels) -> None:
    for x in range(len(grey)):
        same = abs(np.int16(grey[x]) - np.int16(other_grey[x])) <= SAME_GREY
        length[x] = max(length[x], np.uint8(min(same * other_length[x] + 1, LONGEST_EDGE)))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _filter(image: Pixels, lengths: Pixels) -> Pixels:
    """Row by row and tap by tap, so that the inner loop compiles to vector instructions."""
    height, width = image.shape[0] - 2 * RADIUS, image.shape[1] - 2 * RADIUS
    smoothed = np.empty((height, width), np.uint8)
    total, weights = np.empty(width, np.float32), np.empty(width, np.float32)
    # exp(-x) is taken as (1 - x/16)^16, which is within 0.02 of it and needs no table.
    per_grey, per_length = float32(1 / (32 * SIGMA_GREY**2)), float32(1 / (32 * SIGMA_LENGTH**2))
    for y in range(height):
        grey, length = image[y + RADIUS, RADIUS:], lengths[y + RADIUS, RADIUS:]
        total[:], weights[:] = 0, 0
        for row in range(2 * RADIUS + 1):
            for column in range(2 * RADIUS + 1):
                distance2 = (row - RADIUS) ** 2 + (column - RADIUS) ** 2
                if distance2 > RADIUS**2:
                    continue
                nearness = float32(1 - distance2 / (32 * SIGMA_DISTANCE**2))
                other_grey, other_length = image[y + row, column:], lengths[y + row, column:]
                for x in range(width):
                    level = float32(other_grey[x])
                    darker, shorter = level - float32(grey[x]), float32(other_length[x]) - float32(length[x])
                    weight = max(nearness - per_grey * darker * darker - per_length * shorter * shorter, float32(0.05))
                    for _ in range(4):
                        weight *= weight
                    total[x] += weight * level
                    weights[x] += weight
        for x in range(width):
            smoothed[y, x] = np.uint8(total[x] / weights[x] + float32(0.5))
    return smoothed
