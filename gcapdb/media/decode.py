"""Image files -> upright 8-bit RGB pixels, no larger than they need to be."""

import io
import logging
import math
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from PIL.PsdImagePlugin import PsdImageFile

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.media import MOST_MISSING
from gcapdb.media.formats import WHITE_IS_ZERO, is_clip, is_raw, open_other, opened_raw

if TYPE_CHECKING:
    from gcapdb.media.clips import Clip

# Named, so that a file's content cannot choose a decoder such as EPS, which runs a program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PSD")
_BAND_PIXELS = 4_000_000
_LARGE_PIXELS = 50_000_000  # larger images take turns, or threads would multiply the memory
_THUMBNAIL_PIXELS = 320 * 240  # a smaller preview cannot stand in for a raw file
_TOO_LARGE = f"the image has more than {limits.PIXELS:,} pixels. Use a smaller copy."
_one_large_image = threading.Lock()

pi_heif.register_heif_opener()
# Pillow's remarks on odd EXIF name no file, and the user can do nothing about them.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # nor do tifffile's
# Pillow's own ceiling would refuse a large scan, and it can only be set for the whole process.
if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < limits.PIXELS:
    Image.MAX_IMAGE_PIXELS = limits.PIXELS
    warnings.filterwarnings("error", category=Image.DecompressionBombWarning)
# Likewise for a PNG with over 1 MiB of XMP. The ceiling on all its text together stays.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


@dataclass(frozen=True)
class Picture:
    """`image` may be reduced; `width` and `height` are those of the whole, upright original."""

    image: Image.Image
    width: int
    height: int
    second: float | None = None  # in a clip


def load_pictures(source: Path | BinaryIO | Image.Image, side: int) -> list[Picture]:
    """A photo's one, or a few frames of a clip."""
    if isinstance(source, Image.Image):
        return [load_picture(source, side)]
    with binary(source) as file:
        if not is_clip(file):
            return [load_picture(file, side)]
        with opened_clip(file) as clip:
            return [Picture(image, *clip.size, second) for second, image in clip.shots(side)]


def load_picture(
    source: Path | BinaryIO | Image.Image, side: int, second: float | None = None
) -> Picture:
    """Decode as little as keeps `side` * `side` pixels. An InputError gives the cause alone.

    Of a clip, the frame at this `second`, or else one from near its middle.
    """
    if isinstance(source, Image.Image):
        with translated_errors():
            upright = ImageOps.exif_transpose(source)
            return Picture(_reduced(upright, _factor(upright, side)), *upright.size)
    with binary(source) as file:
        if is_clip(file):
            with opened_clip(file) as clip:
                middle = clip.seconds / 2
                at, image = clip.look(middle, side) if second is None else clip.frame(second, side)
                return Picture(image, *clip.size, at)
        if is_raw(file):
            return _raw_picture(file, side)
        try:
            return _picture(file, side)
        except InputError as error:
            if "truncated" in str(error) and (picture := _ended_jpeg(file, side)):
                return picture
            raise


def _ended_jpeg(file: BinaryIO, side: int) -> Picture | None:
    """A JPEG that lacks only its end. Given an end marker, libjpeg leaves the rest mid-grey."""
    file.seek(0)
    if (start := file.read(2)) != b"\xff\xd8":
        return None
    ended = io.BytesIO(start + file.read() + b"\xff\xd9")
    with opened(ended) as image, _loaded(image, side):
        grey = np.isin(np.atleast_3d(np.asarray(image)), (127, 128)).all(axis=2)
    missing = np.logical_and.accumulate(np.flipud(grey)).mean()
    return _picture(ended, side) if missing <= MOST_MISSING else None


def _picture(file: BinaryIO, side: int) -> Picture:
    with opened(file) as image, _loaded(image, side) as size:
        turn = exif_turn(image)
        small = _reduced(image, _factor(image, side))
        image.close()
    return _upright(small, size, turn)


@contextmanager
def _loaded(image: Image.Image, side: int) -> Iterator[tuple[int, int]]:
    """Decodes the image and gives its full size. Large ones take turns, to spare the memory."""
    size = image.size
    drafted = _draft(image, side)
    # Whatever the draft, libjpeg holds two bytes for each sample of a progressive file.
    progressive = drafted and image.info.get("progressive")
    pixels = math.prod(size if progressive else image.size)
    with _one_large_image if pixels > _LARGE_PIXELS else nullcontext():
        try:
            image.load()
        except OSError:
            if progressive:  # Pillow reports libjpeg's lack of memory as damage
                np.empty((*size, len(image.getbands())), np.int16)  # raises MemoryError if so
            raise
        # Pillow turns a TIFF upright while it loads it, so its size is read afterwards.
        yield size if drafted else image.size


def _raw_picture(file: BinaryIO, side: int) -> Picture:
    """The camera's preview if it is large enough, else a development."""
    with opened_raw(file) as raw:
        if raw.sensor_pixels > limits.PIXELS:
            raise InputError(_TOO_LARGE)
        image, area = _preview(raw.preview(), side)
        if image is None or area < min(side**2, math.prod(raw.size) // 4):
            try:
                with _one_large_image:  # LibRaw uses every core by itself
                    image = raw.developed()
            except Exception:  # as LibRaw's are for a compression that it lacks
                if image is None or area < _THUMBNAIL_PIXELS:
                    raise
    small = _reduced(image, _factor(image, side))
    width, height = raw.size
    if raw.orientation >= 5 and (width - height) * (small.width - small.height) < 0:
        return Picture(small, height, width)  # a converter has turned the preview already
    return _upright(small, raw.size, raw.orientation)


def _preview(image: Image.Image | None, side: int) -> tuple[Image.Image | None, int]:
    """Decoded, with the number of pixels that it had. A damaged one is none."""
    if image is not None:
        area = image.width * image.height
        with suppress(OSError):
            _draft(image, side)
            image.load()
            return image, area
    return None, 0


def _upright(small: Image.Image, size: tuple[int, int], turn: int) -> Picture:
    width, height = size[::-1] if turn >= 5 else size  # a quarter turn
    small.getexif()[ExifTags.Base.Orientation] = turn
    return Picture(ImageOps.exif_transpose(small), width, height)


@contextmanager
def binary(source: Path | BinaryIO) -> Iterator[BinaryIO]:
    """Pillow never gets a path: it would map the file, and then scramble a rotated TIFF."""
    with translated_errors():
        if isinstance(source, Path):
            with source.open("rb") as file:
                yield file
        else:
            yield source if source.seekable() else io.BytesIO(source.read())


@contextmanager
def opened(file: BinaryIO) -> Iterator[Image.Image]:
    """The image with its header read."""
    with translated_errors():
        try:
            image: Image.Image = Image.open(file, formats=_FORMATS)
        except Image.UnidentifiedImageError:
            image = open_other(file)
        with image:
            if image.width * image.height > limits.PIXELS:
                raise InputError(_TOO_LARGE)
            if isinstance(image, PsdImageFile) and image.mode == "RGBA":  # merged on white already
                image._mode, image.tile = "RGB", image.tile[:3]
            # pi-heif sets EXIF's turn aside for the container's own, which some phones leave out.
            if turn := image.info.get("original_orientation"):
                file.seek(0)
                if not re.search(rb"\0\0\0\x09(irot|imir)", file.read()):
                    image.getexif()[ExifTags.Base.Orientation] = turn
            yield image


@contextmanager
def opened_clip(file: BinaryIO) -> Iterator["Clip"]:
    try:
        from gcapdb.media.clips import Clip
    except ImportError:
        raise InputError("clips need OpenCV 5.1, which on a Mac needs macOS 15") from None
    with ExitStack() as stack:
        yield Clip(file, stack)


@contextmanager
def translated_errors() -> Iterator[None]:
    """Whatever goes wrong with an image file in the block becomes an InputError."""
    try:
        yield
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(_TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        raise InputError(
            "not a readable JPEG, PNG, WebP, TIFF, GIF, BMP, AVIF, HEIC, JPEG XL, JPEG 2000, "
            "8-bit PSD, raw image or video clip"
        ) from None
    except MemoryError:
        raise InputError("not enough memory to decode the image. Use a smaller copy.") from None
    except Exception as error:  # decoders report damage with exceptions of every type
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot be read ({error.strerror})") from error
        raise InputError(f"the image is damaged ({str(error).strip()})") from error


def _factor(image: Image.Image, side: int) -> int:
    factor = math.isqrt(image.width * image.height // max(side, 1) ** 2)
    return max(1, min(factor, *image.size))


def _draft(image: Image.Image, side: int) -> bool:
    if image.format not in ("JPEG", "MPO"):
        return False
    factor = _factor(image, side)
    image.draft(None, (image.width // factor, image.height // factor))
    return True


def exif_turn(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # damaged EXIF is no reason to lose sound pixels
        return 1
    return orientation if orientation in range(1, 9) else 1


def _reduced(image: Image.Image, factor: int) -> Image.Image:
    """Convert and shrink band by band, so that a scan is never in memory twice."""
    small = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)))
    levels = _levels(image)
    rows = max(1, _BAND_PIXELS // (image.width * factor)) * factor
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        small.paste(_rgb(band, levels).reduce(factor), (0, top // factor))
    return small


def _levels(image: Image.Image) -> tuple[float, float] | None:
    """The values of black and white in an image of more than eight bits."""
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        low, high = 0.0, 2.0 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    elif image.mode in ("I", "F"):
        values = np.asarray(image)
        finite = np.isfinite(values)
        low = float(values.min(initial=0, where=finite))
        high = float(values.max(initial=1, where=finite))
    else:
        return None
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO
    return (high, low) if inverted else (low, high)  # Pillow inverts only up to eight bits


def _rgb(band: Image.Image, levels: tuple[float, float] | None) -> Image.Image:
    if levels:
        black, white = levels
        grey = (np.asarray(band, dtype=np.float64) - black) * (255 / (white - black))
        band = Image.fromarray(np.nan_to_num(grey).round().clip(0, 255).astype(np.uint8))
    if band.has_transparency_data:
        paper = Image.new("RGBA", band.size, "white")
        band = Image.alpha_composite(paper, band.convert("RGBA"))
    return band if band.mode == "RGB" else band.convert("RGB")
