import numpy as np
import pytest

from flawline import ImageError
from flawline.drawing import draw
from flawline.preprocessing import Preprocessing

RAMP_12_BITS = np.tile(np.arange(4096, dtype=np.uint16), (8, 1))


def test_a_declared_depth_spreads_over_the_whole_range():
    image = Preprocessing().prepare(RAMP_12_BITS, bit_depth=12).image
    assert np.array_equal(image[0], np.rint(np.arange(4096) * 255 / 4095))


def test_an_undeclared_depth_is_refused_with_the_hint():
    with pytest.raises(ImageError, match=r"near black.*bit_depth"):
        Preprocessing().prepare(RAMP_12_BITS)


def test_levels_above_the_declared_depth_are_refused_not_clipped():
    with pytest.raises(ImageError, match="4095, above the declared bit depth of 10"):
        Preprocessing().prepare(RAMP_12_BITS, bit_depth=10)


def test_the_window_is_the_models_so_a_dim_frame_stays_dim():
    deep = Preprocessing(bits=12, window=(0, 4095))
    assert deep.prepare(RAMP_12_BITS).image.max() == 255
    assert deep.prepare(RAMP_12_BITS // 2).image.max() == 127


def test_a_frame_far_above_a_deep_models_window_is_refused():
    with pytest.raises(ImageError, match="12 bits"):
        Preprocessing(bits=12, window=(0, 4095)).prepare(RAMP_12_BITS * 16)


def test_a_preview_of_a_deep_frame_is_scaled_not_clipped():
    picture = draw(RAMP_12_BITS, np.zeros((0, 5)), [], [], longest=4096)
    assert picture.mean() == pytest.approx(127.5, abs=1)


@pytest.mark.parametrize("colour", [(0, 0, 0), (128, 128, 128), (255, 255, 255), (0, 0, 200)])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_flat_frame_is_blank(colour, channels):
    with pytest.raises(ImageError, match="blank"):
        Preprocessing(channels=channels).prepare(np.full((50, 50, 3), colour, np.uint8))


def test_hot_pixels_do_not_make_a_black_frame_pass():
    frame = np.zeros((50, 50), np.uint8)
    frame[3, 4] = 255
    with pytest.raises(ImageError, match="near black"):
        Preprocessing(brightness=(20, 255)).prepare(frame)


def test_a_thin_strip_keeps_at_least_a_row():
    assert Preprocessing(scale=0.01).convert(np.zeros((23, 32738), np.uint8)).shape == (1, 327)
