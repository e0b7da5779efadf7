"""The one decoder behind training, evaluation and serving.

Pixels are (H, W) grey or (H, W, 3) RGB, uint8 or uint16, turned upright as their EXIF orientation says.
"""

import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

from flawline.errors import ImageError

Pixels = NDArray[Any]
ImageSource = str | os.PathLike[str] | bytes | Pixels

SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 16384 * 32768
MAX_BYTES = 1 << 30

# Used directly because Image.open refuses a 16K line-scan frame as a decompression bomb.
_HEADER_READERS: dict[bytes, Any] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"II": TiffImagePlugin.TiffImageFile,
    b"MM": TiffImagePlugin.TiffImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
}
# Many cameras pad a whole picture before its end marker. Every other complaint of libjpeg means lost pixels.
_PADDED_JPEG = re.compile(r"\b\d{1,2} extraneous bytes before marker 0xd9")


@dataclass(frozen=True)
class Header:
    format: str  # JPEG, PNG, BMP, TIFF or WEBP
    width: int  # of the upright picture
    height: int
    orientation: int  # EXIF's; 5 to 8 swap the stored width and height
    alpha: bool


def is_image_name(name: str) -> bool:
    """Hidden files do not count: they are macOS's `._` companions and copies in progress."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in SUFFIXES


def find_images(folder: Path) -> Iterator[Path]:
    return (file for file in find_files(folder) if is_image_name(file.name))


def find_files(folder: Path) -> Iterator[Path]:
    """Every file that is not hidden, in a folder and its subfolders, in order of name."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(parent).resolve()  # a link to a folder above it would go round for ever
        folders[:] = sorted(
            n for n in folders if not n.startswith(".") and not here.is_relative_to((here / n).resolve())
        )
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def suffix_of(encoded: bytes) -> str:
    """The file name ending that fits the content."""
    reader = _HEADER_READERS.get(encoded[:2])
    return f".{reader.format}".lower().replace("jpeg", "jpg") if reader else ".bin"


def read_header(source: Path | bytes) -> Header:
    """The format and size, without decoding. Refuses what is not one picture within the limits."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            return _parse_header(file)
    except OSError as error:
        raise ImageError(f"the file cannot be read: {error.strerror}") from error


def read_bytes(path: Path) -> bytes:
    """An image file's content. A large file's header is judged before the rest is read."""
    try:
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise ImageError(f"the file has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        if size > 1 << 26:
            read_header(path)
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"the file cannot be read: {error.strerror}") from error


def load_pixels(source: ImageSource, colour: bool = True) -> Pixels:
    """Without `colour`, the caller will only use the brightness, which a JPEG gives in half the time."""
    if isinstance(source, np.ndarray):
        return _from_array(source)
    return decode(source if isinstance(source, bytes) else read_bytes(Path(source)), colour)


def decode(encoded: bytes, colour: bool = True) -> Pixels:
    header = read_header(encoded)
    if header.format == "JPEG":
        return _upright(_decode_jpeg(encoded, colour), header.orientation)
    try:
        pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise ImageError(f"the {header.format} file is truncated or damaged")
    if header.format == "TIFF" and header.alpha and pixels.dtype == np.uint8:  # OpenCV has multiplied by alpha
        return _from_array(np.asarray(TiffImagePlugin.TiffImageFile(io.BytesIO(encoded)).convert("RGB")))
    pixels = _from_array(pixels)
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)


def encode_jpeg(pixels: Pixels, quality: int = 90, coarse_colour: bool = False) -> bytes:
    """For 8-bit pixels. With `coarse_colour`, four pixels share their hue, which halves the time."""
    planes = np.ascontiguousarray(np.atleast_3d(pixels))
    return bytes(
        simplejpeg.encode_jpeg(
            planes, quality, "GRAY" if pixels.ndim == 2 else "RGB", "420" if coarse_colour else "444"
        )
    )


def encode_png(pixels: Pixels) -> bytes:
    return cv2.imencode(".png", pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def _parse_header(file: IO[bytes]) -> Header:
    magic = file.read(2)
    if not magic:
        raise ImageError("the file is empty")
    if magic not in _HEADER_READERS:
        raise ImageError("the file is not a JPEG, PNG, BMP, TIFF or WebP image")
    reader = _HEADER_READERS[magic]
    file.seek(0)
    try:
        picture = reader(file)
        (width, height), orientation = picture.size, _orientation(picture)
        several = _holds_several_frames(picture)
    except Exception as error:  # Pillow's parsers raise half a dozen types on damaged input
        raise ImageError(f"the {reader.format} file is truncated or damaged: its header cannot be read") from error
    if several:
        raise ImageError(f"the {reader.format} file holds several pictures; save each frame as a file of its own")
    if orientation >= 5 and reader.format != "TIFF":  # Pillow has turned a TIFF's size already
        width, height = height, width
    _check_size(width, height)
    return Header(str(reader.format), width, height, orientation, "A" in picture.mode)


def _orientation(picture: Image.Image) -> int:
    if picture.format != "TIFF" and "exif" not in picture.info:  # asking would decode a whole PNG
        return 1
    stated = picture.getexif().get(ExifTags.Base.Orientation, 1)
    return int(stated) if stated in range(1, 9) else 1


def _holds_several_frames(picture: Image.Image) -> bool:
    """A smaller second page is only a thumbnail."""
    if not getattr(picture, "is_animated", False):
        return False
    first = picture.size
    picture.seek(1)
    return picture.size[0] * picture.size[1] >= first[0] * first[1]


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(f"the frame is {width}x{height}; expected between 1 and {MAX_PIXELS:,} pixels")


def _decode_jpeg(encoded: bytes, colour: bool, strict: bool = True) -> Pixels:
    try:
        grey = simplejpeg.decode_jpeg_header(encoded)[2] in (("Gray",) if colour else ("Gray", "YCbCr"))
        pixels: Pixels = simplejpeg.decode_jpeg(encoded, "GRAY" if grey else "RGB", strict=strict)
    except ValueError as error:
        if strict and _PADDED_JPEG.search(str(error)):
            return _decode_jpeg(encoded, colour, strict=False)
        raise ImageError(f"the JPEG file is truncated or damaged: {error}") from error
    return pixels[..., 0] if grey else pixels


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::rows, ::columns])


def _from_array(array: Pixels) -> Pixels:
    if array.dtype not in (np.uint8, np.uint16):
        raise ImageError(f"the pixels are {array.dtype}; expected 8 to 16 bits, unsigned")
    if array.ndim != 2 and (array.ndim != 3 or not 1 <= array.shape[2] <= 4):
        raise ImageError(f"the array has shape {array.shape}; expected (height, width) or (height, width, 1 to 4)")
    _check_size(array.shape[1], array.shape[0])
    if array.ndim == 3:
        array = array[..., 0] if array.shape[2] < 3 else array[..., :3]  # without alpha
    return np.ascontiguousarray(array)
