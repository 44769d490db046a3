"""Colour and depth images on disk."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import MAX_PIXELS, MAX_SIDE, check_size, grey_to_rgb

MILLIMETRE = 0.001
SHRUNK_SIDE = 2048
ANY_SIDE = 2**16


@contextmanager
def opened(
    source: Path | bytes, formats: list[str] | None = None, enough: int | None = None
) -> Iterator[Image.Image]:
    """An image whose pixels are not decoded yet, within a frame's limit unless it will be shrunk.

    For that, give the pixels a side that are `enough`: a JPEG may then come smaller than it is.
    """
    name = str(source) if isinstance(source, Path) else 'the compressed image'
    try:
        stream = source if isinstance(source, Path) else io.BytesIO(source)
        with Image.open(stream, formats=formats) as image:
            if enough:
                image.draft(None, (enough, enough))
            else:
                check_size(*image.size)
            yield image
    except FileNotFoundError:
        raise BadInput(f'{name} is missing') from None
    except (IsADirectoryError, PermissionError) as error:
        raise BadInput(f"{name} can't be read: {error.strerror}") from None
    except Image.DecompressionBombError:
        limit = '178 megapixels' if enough else '8192x4320 (8K)'
        raise BadInput(f'{name} is above the limit of {limit}') from None
    except Image.UnidentifiedImageError:
        raise BadInput(f'{name} is corrupt, or not in a known image format') from None
    except BadInput as error:
        raise BadInput(f'{name}: {error}') from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f'{name} is corrupt or truncated ({error})') from None


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise BadInput(f'{path} is missing') from None


def color_pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(('I', 'F')):
        return grey_to_rgb(np.asarray(image))
    return np.asarray(image if image.mode == 'RGB' else image.convert('RGB'))


def depth_units(image: Image.Image) -> np.ndarray:
    if not image.mode.startswith('I'):
        raise BadInput(f'depth must be one 16-bit channel, and this is {image.mode}')
    return np.asarray(image, np.uint16)


def to_metres(units: np.ndarray, unit: float = MILLIMETRE) -> np.ndarray:
    return np.multiply(units, np.float32(unit), dtype=np.float32)


def to_millimetres(metres: np.ndarray) -> np.ndarray:
    return np.rint(metres / MILLIMETRE).astype(np.uint16)


@dataclass(frozen=True)
class PictureSize:
    """Widths and heights of a picture file."""

    stored: tuple[int, int]
    orientation: int  # EXIF's, from 1 to 8

    @property
    def is_transposed(self) -> bool:
        return self.orientation > 4

    @property
    def shown(self) -> tuple[int, int]:
        return self.stored[::-1] if self.is_transposed else self.stored

    @property
    def max_side(self) -> int | None:
        """What to shrink it to, if it is too large for a frame."""
        fits = max(self.stored) <= MAX_SIDE and math.prod(self.stored) <= MAX_PIXELS
        return None if fits else SHRUNK_SIDE

    @property
    def read(self) -> tuple[int, int]:
        return self.within(self.max_side)

    def within(self, max_side: int | None) -> tuple[int, int]:
        scale = min(max_side / max(self.stored), 1) if max_side else 1
        width, height = (max(round(side * scale), 1) for side in self.shown)
        return width, height


def picture_size(path: Path) -> PictureSize:
    with opened(path, enough=ANY_SIDE) as image:
        # A PNG's own method would decode it, in case there is more after the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        orientation = orientation if orientation in range(1, 9) else 1
        # Pillow gives a TIFF's size as it is shown.
        is_swapped = image.format == 'TIFF' and orientation > 4
        return PictureSize(image.size[::-1] if is_swapped else image.size, orientation)


def read_color(path: Path, max_side: int | None = None) -> np.ndarray:
    with opened(path, enough=max_side) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            # The colours under transparent pixels are arbitrary; a viewer shows white.
            white = Image.new('RGBA', image.size, 'white')
            image = Image.alpha_composite(white, image.convert('RGBA'))
        pixels = color_pixels(image)
    if max_side and max(pixels.shape) > max_side:
        return cv2.resize(pixels, picture_size(path).within(max_side), interpolation=cv2.INTER_AREA)
    return pixels


def is_depth_file(path: Path) -> bool:
    with opened(path, enough=1) as image:
        return image.mode.startswith('I')


def read_depth(path: Path, unit: float = MILLIMETRE) -> np.ndarray:
    if path.suffix.lower() == '.dpt':
        return to_metres(_read_dpt(path), unit)
    with opened(path) as image:
        return to_metres(depth_units(image), unit)


def read_mask(path: Path) -> np.ndarray:
    with opened(path) as image:
        return np.asarray(image.convert('L')) > 0


def _read_dpt(path: Path) -> np.ndarray:
    """LineMOD's format: rows and columns as int32, then uint16 values."""
    data = read_bytes(path)
    try:
        return np.frombuffer(data, '<u2', offset=8).reshape(np.frombuffer(data, '<i4', 2))
    except ValueError:
        raise BadInput(f'{path} is corrupt or truncated') from None
