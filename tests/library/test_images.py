import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from flawline import ImageError
from flawline.images import decode, encode_jpeg, encode_png, find_images, load_pixels, read_header
from tests.helpers import saved

RGB = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
GREY = RGB[..., 0].copy()
LOSSLESS = [("PNG", {}), ("BMP", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"}), ("WEBP", {"lossless": True})]
EVERY = [*LOSSLESS, ("JPEG", {}), ("JPEG", {"progressive": True}), ("WEBP", {})]


@pytest.mark.parametrize(("format", "options"), LOSSLESS)
def test_colours_come_back_in_rgb_order(format, options):
    assert np.array_equal(decode(saved(RGB, format, **options)), RGB)


@pytest.mark.parametrize(
    ("format", "options"), [("PNG", {}), ("TIFF", {}), ("WEBP", {"lossless": True, "exact": True})]
)
def test_alpha_is_ignored(format, options):
    assert np.array_equal(decode(saved(np.dstack([RGB, GREY]), format, **options)), RGB)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_grey_with_alpha_keeps_its_levels(format):
    assert np.array_equal(np.atleast_3d(decode(saved(np.dstack([GREY, RGB[..., 1]]), format)))[..., 0], GREY)


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF"])
def test_a_palette_gives_colours_not_indices(format):
    picture = Image.fromarray(RGB).quantize(16)
    assert np.array_equal(decode(saved(picture, format)), picture.convert("RGB"))


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF"])
def test_one_bit_is_black_and_white(format):
    assert np.array_equal(decode(saved(GREY > 127, format)), (GREY > 127) * 255)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [GREY, RGB])
def test_sixteen_bits_stay_whole(suffix, pixels):
    deep = pixels.astype(np.uint16) * 16 + 7
    encoded = cv2.imencode(suffix, deep if deep.ndim == 2 else deep[..., ::-1])[1].tobytes()
    assert np.array_equal(decode(encoded), deep)


def test_a_cmyk_jpeg_has_its_colours():
    red = Image.new("RGB", (32, 32), (200, 30, 30)).convert("CMYK")
    assert decode(saved(red, "JPEG"))[16, 16].tolist() == pytest.approx([200, 30, 30], abs=4)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("format", "options"), [("JPEG", {}), ("PNG", {}), ("TIFF", {}), ("WEBP", {"lossless": True})])
def test_exif_orientation_turns_pixels_and_header_alike(format, options, orientation):
    upright = Image.fromarray(decode(saved(RGB, format, **options)))
    upright.getexif()[0x0112] = orientation
    encoded = saved(RGB, format, exif=upright.getexif(), **options)
    upright = ImageOps.exif_transpose(upright)
    assert np.array_equal(decode(encoded), upright)
    assert (read_header(encoded).width, read_header(encoded).height) == upright.size


@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
@pytest.mark.parametrize(("format", "options"), EVERY)
def test_a_truncated_file_is_refused(format, options, share):
    encoded = saved(RGB, format, **options)
    with pytest.raises(ImageError, match="truncated or damaged"):
        decode(encoded[: int(len(encoded) * share)])


def test_a_jpeg_with_a_hole_is_refused_although_it_ends_properly():
    encoded = encode_jpeg(RGB)
    with pytest.raises(ImageError, match="truncated or damaged"):
        decode(encoded[:900] + encoded[-2:])


def test_padding_that_cameras_add_to_a_jpeg_changes_nothing():
    encoded = encode_jpeg(RGB)
    for padded in (encoded + bytes(500), encoded[:-2] + bytes(12) + encoded[-2:]):
        assert np.array_equal(decode(padded), decode(encoded))


@given(st.sampled_from(EVERY), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
@pytest.mark.filterwarnings("ignore")
def test_any_damage_gives_pixels_or_an_image_error(kind, changes):
    encoded = bytearray(saved(RGB, kind[0], **kind[1]))
    for position, value in changes:
        encoded[position] = value
    try:
        assert decode(bytes(encoded)).dtype in (np.uint8, np.uint16)
    except ImageError as error:
        assert str(error).startswith("the ")


def test_an_oversized_frame_is_refused_from_its_header():
    encoded = encode_png(GREY)
    chunk = b"IHDR" + struct.pack(">II", 40_000, 40_000) + encoded[24:29]
    with pytest.raises(ImageError, match="40000x40000"):
        decode(encoded[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + encoded[33:])


def test_a_stack_of_pages_is_refused_but_a_thumbnail_is_not():
    with pytest.raises(ImageError, match="several pictures"):
        decode(saved(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]))
    with_thumbnail = saved(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY[:8, :8])])
    assert np.array_equal(decode(with_thumbnail), GREY)


@pytest.mark.parametrize("array", [RGB.astype(float), RGB[None], np.zeros((0, 5), np.uint8), RGB.transpose(2, 0, 1)])
def test_an_array_that_is_no_picture_is_refused(array):
    with pytest.raises(ImageError, match="expected"):
        load_pixels(array)


def test_any_name_and_letter_case_is_found_and_read(tmp_path):
    (tmp_path / "检测").mkdir()
    for name in ("检测/Öl 01.PNG", "b.JpEg", "._b.jpeg", "notes.txt"):
        (tmp_path / name).write_bytes(encode_png(RGB))
    (tmp_path / "检测/loop").symlink_to(tmp_path)
    found = list(find_images(tmp_path))
    assert [path.name for path in found] == ["b.JpEg", "Öl 01.PNG"]
    assert all(np.array_equal(load_pixels(path), RGB) for path in found)
