"""Tiling and merging, with a stand-in network that sees exactly the bright blobs of its tile."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline import ImageError, geometry
from flawline.detections import Detections
from flawline.detector import Detector, View
from flawline.joining import join_pieces
from flawline.preprocessing import Prepared
from flawline.tiling import GRID, TILE_SIDE, plan_tiles
from tests.helpers import boxes

VIEW = View((192, 192), overlap=192, reach=192)


def blobs(tiles):
    for tile in tiles:
        stats = cv2.connectedComponentsWithStats((tile == 255).view(np.uint8))[2][1:]
        rows = [(left + width / 2, top + height / 2, width, height, 0, 3) for left, top, width, height, _ in stats]
        yield np.reshape(rows, (-1, 6)).T


def detect(frame):
    found = Detector(blobs, VIEW).detect(Prepared(frame, frame.shape[::-1]))
    return sorted(geometry.to_xyxy(found.boxes).round().tolist())


@given(st.integers(1, 40_000), st.integers(1, 9000), st.sampled_from([64, 192, 320]))
def test_tiles_are_of_one_bounded_size_and_cover_every_pixel(width, height, overlap):
    tiles = plan_tiles(width, height, overlap)
    assert len({(tile.x.length, tile.y.length) for tile in tiles}) == 1
    assert tiles[0].x.length * tiles[0].y.length <= TILE_SIDE**2
    for spans, length in (({tile.x for tile in tiles}, width), ({tile.y for tile in tiles}, height)):
        owners = np.zeros(length, int)
        for span in spans:
            low, high = int(max(span.core[0], 0)), int(min(span.core[1], length))
            owners[low:high] += 1
            assert span.start % GRID == 0
            assert span.start <= max(low - overlap // 2, 0)
            assert span.start + span.length >= min(high + overlap // 2, length)
        assert (owners == 1).all()


def test_no_sliver_tiles():
    assert len(plan_tiles(1920, 1080, 192)) == 2
    assert len(plan_tiles(32738, 23, 192)) == 1


@given(st.integers(900, 1150), st.integers(900, 1150))
def test_two_close_pits_stay_two_wherever_the_seams_fall(x, y):
    frame = np.zeros((2048, 2048), np.uint8)
    frame[y : y + 8, x : x + 8] = frame[y : y + 8, x + 13 : x + 21] = 255
    assert detect(frame) == [[x, y, x + 8, y + 8], [x + 13, y, x + 21, y + 8]]


@pytest.mark.parametrize("rise", [0, 40, 900, -900])
def test_a_scratch_across_three_tiles_is_one_at_full_length(rise):
    frame = np.zeros((2400, 3300), np.uint8)
    cv2.line(frame, (100, 1000), (3200, 1000 + rise), 255, 5)
    left, top, width, height = cv2.boundingRect(frame)
    assert len({tile.x for tile in plan_tiles(3300, 2400, 192)}) == 3
    assert detect(frame) == [pytest.approx([left, top, left + width, top + height], abs=2)]


@pytest.mark.parametrize(("rise", "apart"), [(0, 10), (40, 12), (900, 150)])
def test_two_parallel_scratches_stay_two(rise, apart):
    frame = np.zeros((1200, 3300), np.uint8)
    for y in (100, 100 + apart):
        cv2.line(frame, (100, y), (3200, y + rise), 255, 3)
    expected = [pytest.approx([98, y - 2, 3203, y + rise + 3], abs=3) for y in (100, 100 + apart)]
    assert sorted(detect(frame), key=lambda box: box[1]) == expected


def test_rotated_pieces_join_by_their_shape_not_their_upright_boxes():
    along, across = np.array([1, -1]) / 2**0.5, np.array([1, 1]) / 2**0.5
    pieces = [(*(1000 + along * step + across * side), 500, 8, 45) for side in (0, 14) for step in (0, 400, 800)]
    joined = join_pieces(Detections(np.array(pieces), np.full(6, 0.9), np.zeros(6, int)), 192)
    assert np.sort(joined.boxes[:, 2:4]) == pytest.approx(np.array([[8, 1300], [8, 1300]]), abs=0.1)


def test_two_slanting_scratches_with_rotated_boxes_stay_two_across_seams():
    def turned_blobs(tiles):
        for tile in tiles:
            outlines = cv2.findContours((tile == 255).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
            yield np.reshape([(*geometry.enclosing_box(outline[:, 0]), 3) for outline in outlines], (-1, 6)).T

    frame = np.zeros((1200, 3300), np.uint8)
    for y in (100, 116):
        cv2.line(frame, (100, y), (3200, y + 900), 255, 5)
    found = Detector(turned_blobs, VIEW).detect(Prepared(frame, (3300, 1200)))
    assert np.sort(found.boxes[:, 2:4]) == pytest.approx(np.array([[7, 3233]] * 2), abs=4)


def test_pieces_of_other_classes_or_far_fainter_ones_add_no_length():
    found = boxes((0, 0, 200, 10, 0.9, 0), (150, 0, 400, 10, 0.8, 1), (-200, 0, 20, 10, 0.03, 0))
    assert geometry.to_xyxy(join_pieces(found, 192).boxes)[:2].tolist() == [[0, 0, 200, 10], [150, 0, 400, 10]]


def test_a_nan_from_the_network_is_never_a_clean_frame():
    detector = Detector(lambda tiles: [np.full((6, 8), np.nan) for _ in tiles], VIEW)
    with pytest.raises(ImageError, match="not a number"):
        detector.detect(Prepared(np.zeros((64, 64), np.uint8), (64, 64)))
