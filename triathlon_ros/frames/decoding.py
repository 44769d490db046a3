"""From image messages to pixels. They are read by field name, so rclpy's and a bag's both do."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames import compressed
from triathlon_ros.frames.files import to_metres
from triathlon_ros.frames.frame import check_size, grey_to_rgb
from triathlon_ros.frames.stamps import Message

# Bytes a pixel, and OpenCV's conversion to RGB. OpenCV names a Bayer pattern by its second row.
COLOR_ENCODINGS: dict[str, tuple[int, int | None]] = {
    'rgb8': (3, None),
    'bgr8': (3, cv2.COLOR_BGR2RGB),
    'rgba8': (4, cv2.COLOR_RGBA2RGB),
    'bgra8': (4, cv2.COLOR_BGRA2RGB),
    'mono8': (1, cv2.COLOR_GRAY2RGB),
    # cv_bridge's names for an OpenCV image that was given no encoding.
    '8UC3': (3, cv2.COLOR_BGR2RGB),
    '8UC4': (4, cv2.COLOR_BGRA2RGB),
    '8UC1': (1, cv2.COLOR_GRAY2RGB),
    'yuv422': (2, cv2.COLOR_YUV2RGB_UYVY),
    'uyvy': (2, cv2.COLOR_YUV2RGB_UYVY),
    'yuv422_yuy2': (2, cv2.COLOR_YUV2RGB_YUY2),
    'yuyv': (2, cv2.COLOR_YUV2RGB_YUY2),
    'bayer_rggb8': (1, cv2.COLOR_BayerBG2RGB),
    'bayer_bggr8': (1, cv2.COLOR_BayerRG2RGB),
    'bayer_gbrg8': (1, cv2.COLOR_BayerGR2RGB),
    'bayer_grbg8': (1, cv2.COLOR_BayerGB2RGB),
}
# One channel of more than 8 bits: depth, or a picture's intensity.
DEPTH_ENCODINGS = {'16UC1': 'u2', 'mono16': 'u2', '32FC1': 'f4'}


def is_compressed(message: Message) -> bool:
    return hasattr(message, 'format')


def encoding_of(message: Message) -> str:
    """For a compressed image, the encoding that it had before."""
    return message.format.partition(';')[0].strip() if is_compressed(message) else message.encoding


def decode_color(message: Message) -> np.ndarray:
    """RGB uint8."""
    try:
        return _color(message)
    except BadInput as error:
        raise BadInput(f'colour: {error}') from None


def decode_depth(message: Message) -> np.ndarray:
    """Metres. Pixels without a reading are 0 or not finite."""
    try:
        return compressed.depth(message) if is_compressed(message) else _raw_depth(message)
    except BadInput as error:
        raise BadInput(f'depth: {error}') from None


def _color(message: Message) -> np.ndarray:
    encoding = encoding_of(message)
    if is_compressed(message):
        rgb = compressed.color(message)
        # A Bayer image is compressed as the grey mosaic that it is.
        is_mosaic = encoding in COLOR_ENCODINGS and encoding.startswith('bayer')
        if not is_mosaic or not np.array_equal(rgb[..., 0], rgb[..., 1]):
            return rgb
        pixels = rgb[..., :1]
    elif encoding in DEPTH_ENCODINGS:
        return grey_to_rgb(_values(message))
    else:
        _check_encoding(encoding, COLOR_ENCODINGS | DEPTH_ENCODINGS)
        pixels = _pixel_bytes(message, COLOR_ENCODINGS[encoding][0])
    channels, conversion = COLOR_ENCODINGS[encoding]
    if channels == 2 and pixels.shape[1] % 2:
        raise BadInput(f'{encoding} needs an even width, not {pixels.shape[1]}')
    if encoding.startswith('bayer') and min(pixels.shape[:2]) < 3:
        raise BadInput(f'the image is too small for {encoding}')
    pixels = np.ascontiguousarray(pixels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _raw_depth(message: Message) -> np.ndarray:
    _check_encoding(message.encoding, DEPTH_ENCODINGS)
    values = _values(message)
    return values.astype(np.float32) if values.dtype.kind == 'f' else to_metres(values)


def _values(message: Message) -> np.ndarray:
    dtype = np.dtype(('>' if message.is_bigendian else '<') + DEPTH_ENCODINGS[message.encoding])
    return np.ascontiguousarray(_pixel_bytes(message, dtype.itemsize)).view(dtype)[..., 0]


def _check_encoding(encoding: str, known: dict[str, Any]) -> None:
    if encoding not in known:
        raise BadInput(f'the encoding {encoding[:40]!r} is unknown; use one of {", ".join(known)}')


def _pixel_bytes(message: Message, bytes_a_pixel: int) -> np.ndarray:
    """Height x width x bytes, without the rows' padding."""
    width, height, step = message.width, message.height, message.step
    check_size(width, height)
    row = width * bytes_a_pixel
    if step < row:
        raise BadInput(f'the step is {step}, but {width} pixels of {message.encoding} take {row}')
    data = np.frombuffer(message.data, np.uint8)
    if data.size != step * height:
        fault = 'truncated' if data.size < step * height else 'too long'
        raise BadInput(
            f'the data is {fault}: {data.size} bytes, for {height} rows with a step of {step}'
        )
    return data.reshape(height, step)[:, :row].reshape(height, width, bytes_a_pixel)
