import cv2
import numpy as np
import pytest
from PIL import Image

from flawline.data import read_dataset
from tests.data.builders import SCRATCH, boxes_in, labelled, picture, problems_of, save, write

FIRST, SECOND = (8, 6, 40, 30), (50, 36, 64, 48)


def mask(first=255, second=0, dtype=np.uint8):
    pixels = np.zeros((48, 64, *np.shape(first)), dtype)
    pixels[6:30, 8:40], pixels[36:, 50:] = first, second
    return pixels


def with_palette(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    return image


@pytest.mark.parametrize("name", ["a.mask.png", "a_MASK.PNG", "masks/a.png", "masks/a.mask.png", "labels/a.bmp"])
def test_a_mask_is_found_by_its_name_or_folder(tmp_path, name):
    picture(tmp_path / "a.png")
    save(tmp_path / name, mask())
    assert boxes_in(tmp_path) == {"a.png": [("defect", *FIRST)]}
    assert (read_dataset(tmp_path).format, read_dataset(tmp_path).problems) == ("masks", ())


@pytest.mark.parametrize(
    "pixels",
    [
        mask(1),
        mask(dtype=bool),
        mask(65535, dtype=np.uint16),
        mask((255, 255, 255)),
        mask((0, 0, 0, 255)),
        cv2.blur(mask(), (3, 3)),
        with_palette(1 - mask(1), [255, 255, 255, 0, 0, 0]),
    ],
)
def test_two_tone_masks(tmp_path, pixels):
    picture(tmp_path / "a.jpg")
    save(tmp_path / "masks/a.png", pixels)
    assert boxes_in(tmp_path) == {"a.jpg": [("defect", *FIRST)]}


@pytest.mark.parametrize("pixels", [mask(1, 2), with_palette(mask(1, 2), [0, 0, 0, 128, 0, 0, 0, 128, 0])])
@pytest.mark.parametrize("names", ["scratch\npit", "_background_\nscratch\npit", None])
def test_indices_are_classes_whatever_their_colours(tmp_path, pixels, names):
    picture(tmp_path / "a.jpg")
    save(tmp_path / "masks/a.png", pixels)
    if names:
        write(tmp_path / "classes.txt", names)
    first, second = ("scratch", "pit") if names else ("defect", "defect-2")
    assert boxes_in(tmp_path) == {"a.jpg": [(first, *FIRST), (second, *SECOND)]}


def test_a_dim_region_beside_a_white_one_is_not_lost(tmp_path):
    picture(tmp_path / "a.jpg")
    save(tmp_path / "masks/a.png", mask(255, 100))
    assert boxes_in(tmp_path) == {"a.jpg": [("defect-100", *SECOND), ("defect", *FIRST)]}


def test_mvtec_layout(tmp_path):
    for name in (
        "train/good/000",
        "test/good/000",
        "test/crack/000",
        "test/hole/000",
        "test/hole/001",
        "test/hole/002",
    ):
        picture(tmp_path / f"{name}.png")
    for name, pixels in (("crack/000", mask()), ("hole/000", mask(0, 255)), ("hole/001", mask(0))):
        save(tmp_path / f"ground_truth/{name}_mask.png", pixels)
    assert boxes_in(tmp_path) == {
        "train/good/000.png": [],
        "test/good/000.png": [],
        "test/crack/000.png": [("crack", *FIRST)],
        "test/hole/000.png": [("hole", *SECOND)],
    }
    assert problems_of(read_dataset(tmp_path)) == [("001_mask.png", "unlabelled"), ("002.png", "unlabelled")]
    assert boxes_in(tmp_path, ("train", "val")) == {"train/good/000.png": []}


def test_a_blank_mask_is_a_good_part_and_a_damaged_one_is_not(tmp_path):
    for name in "ab":
        picture(tmp_path / f"{name}.jpg")
        file = save(tmp_path / f"masks/{name}.png", mask(0))
    file.write_bytes(file.read_bytes()[:50])
    assert boxes_in(tmp_path) == {"a.jpg": []}
    assert problems_of(read_dataset(tmp_path)) == [("b.png", "bad-label")]


def test_a_mask_without_its_image_is_reported(tmp_path):
    picture(tmp_path / "good/a.png")
    save(tmp_path / "masks/b.png", mask())
    assert problems_of(read_dataset(tmp_path)) == [("b.png", "unlabelled")]


def test_label_files_outrank_masks(tmp_path):
    labelled(tmp_path / "a.png", SCRATCH)
    save(tmp_path / "masks/a.png", mask(0, 255))
    assert (boxes_in(tmp_path), read_dataset(tmp_path).problems) == ({"a.png": [SCRATCH]}, ())
