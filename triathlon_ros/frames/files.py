"""Colour and depth images on disk."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import check_size

MILLIMETRE = 0.001


@contextmanager
def opened(
    source: Path | bytes, formats: list[str] | None = None, enough: int | None = None
) -> Iterator[Image.Image]:
    """An image whose size is within the limit, and whose pixels are not decoded yet.

    A JPEG may come smaller than it is, though with `enough` pixels a side.
    """
    name = str(source) if isinstance(source, Path) else 'the compressed image'
    try:
        stream = source if isinstance(source, Path) else io.BytesIO(source)
        with Image.open(stream, formats=formats) as image:
            if enough:
                image.draft(None, (enough, enough))
            check_size(*image.size)
            yield image
    except FileNotFoundError:
        raise BadInput(f'{name} is missing') from None
    except (IsADirectoryError, PermissionError) as error:
        raise BadInput(f"{name} can't be read: {error.strerror}") from None
    except Image.DecompressionBombError:
        raise BadInput(f'{name} is above the limit of 8192x4320 (8K)') from None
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
        raise BadInput('it has more than 8 bits a pixel, like depth; colour must have 8')
    return np.asarray(image.convert('RGB'))


def depth_units(image: Image.Image) -> np.ndarray:
    if not image.mode.startswith('I'):
        raise BadInput(f'depth must be one 16-bit channel, and this is {image.mode}')
    return np.asarray(image).astype(np.uint16)


def to_metres(units: np.ndarray, unit: float = MILLIMETRE) -> np.ndarray:
    return units.astype(np.float32) * np.float32(unit)


def read_color(path: Path, max_side: int | None = None) -> np.ndarray:
    with opened(path, enough=max_side) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            # The colours under transparent pixels are arbitrary; a viewer shows white.
            white = Image.new('RGBA', image.size, 'white')
            image = Image.alpha_composite(white, image.convert('RGBA'))
        pixels = color_pixels(image)
    if max_side and (scale := max_side / max(pixels.shape)) < 1:
        size = [max(round(side * scale), 1) for side in pixels.shape[1::-1]]
        return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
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
