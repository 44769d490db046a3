"""From image messages to pixels. They are read by field name, so rclpy's and a bag's both do."""

from __future__ import annotations

import struct
from typing import Any

import cv2
import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.files import color_pixels, depth_units, opened, to_metres
from triathlon_ros.frames.frame import Message, check_size, grey_to_rgb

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
# Of the transport `compressedDepth`: an unused number, then the two constants that quantise 32FC1.
DEPTH_HEADER = struct.Struct('<iff')
RVL_HEADER = struct.Struct('<II')
# Nine nibbles hold the length of any run in an image within the size limit.
MAX_NIBBLES = 9
# A pixel takes at most six nibbles for its delta and one for the runs' counts.
MAX_BYTES_A_PIXEL = 4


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
        return _compressed_depth(message) if is_compressed(message) else _raw_depth(message)
    except BadInput as error:
        raise BadInput(f'depth: {error}') from None


def decode_mask(message: Message) -> np.ndarray:
    """Booleans. Nothing else passes for a mask: filtered depth would hide all but the robot."""
    try:
        if is_compressed(message) or message.encoding not in ('mono8', '8UC1'):
            raise BadInput(f'it must be a raw mono8 image, not {encoding_of(message)[:40]!r}')
        return _pixel_bytes(message, 1)[..., 0] > 0
    except BadInput as error:
        raise BadInput(f'the ignore mask: {error}') from None


def _color(message: Message) -> np.ndarray:
    encoding = encoding_of(message)
    if is_compressed(message):
        rgb = _compressed_color(message)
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


def _compressed_color(message: Message) -> np.ndarray:
    transport = message.format.partition(';')[2]
    if transport.strip().startswith('compressedDepth'):  # The one transport that carries floats.
        return grey_to_rgb(_compressed_depth(message))
    with opened(bytes(message.data), ['JPEG', 'PNG']) as image:
        rgb = color_pixels(image)
    # The encoder takes any pixels for BGR, so one that says it was handed RGB has swapped them.
    return np.ascontiguousarray(rgb[..., ::-1]) if transport.endswith('compressed rgb8') else rgb


def _compressed_depth(message: Message) -> np.ndarray:
    encoding, _, transport = (part.strip() for part in message.format.partition(';'))
    data = bytes(message.data)
    if not transport.startswith('compressedDepth'):
        return to_metres(_png(data))

    codec = transport.removeprefix('compressedDepth').strip() or 'png'
    if codec not in ('png', 'rvl') or encoding not in ('16UC1', 'mono16', '32FC1'):
        raise BadInput(
            f'the format {message.format[:60]!r} is unknown; use 16UC1 or 32FC1, as png or rvl'
        )
    if len(data) <= DEPTH_HEADER.size:
        raise BadInput(f'the data is truncated: {len(data)} bytes')
    values = (_png if codec == 'png' else decode_rvl)(data[DEPTH_HEADER.size :])
    if encoding != '32FC1':
        return to_metres(values)
    _, a, b = DEPTH_HEADER.unpack_from(data)
    with np.errstate(all='ignore'):
        return np.where(values > 0, a / (values.astype(np.float32) - b), np.float32(0))


def _png(data: bytes) -> np.ndarray:
    with opened(data, ['PNG']) as image:
        return depth_units(image)


def decode_rvl(data: bytes) -> np.ndarray:
    """Wilson's run-length, variable-length coding of 16-bit depth."""
    if len(data) < RVL_HEADER.size:
        raise _corrupt('it ends inside its header')
    width, height = RVL_HEADER.unpack_from(data)
    check_size(width, height)
    pixels = width * height
    numbers = _numbers(data[RVL_HEADER.size : RVL_HEADER.size + MAX_BYTES_A_PIXEL * pixels + 8])
    starts = _run_starts(numbers, pixels)

    is_delta = np.ones(starts[-1] + 2 + numbers[starts[-1] + 1], bool)
    is_delta[starts] = is_delta[starts + 1] = False
    zigzag = numbers[: len(is_delta)][is_delta]
    counts = np.stack([numbers[starts], numbers[starts + 1]], axis=1).ravel()
    depth = np.zeros(pixels, np.uint16)
    # Deltas are those of 16-bit values, so their sum wraps as those do.
    values = np.cumsum((zigzag >> 1) ^ -(zigzag & 1)).astype(np.uint16)
    if not values.all():
        raise _corrupt('a run of readings holds a zero')
    depth[np.repeat(np.arange(len(counts)) % 2 == 1, counts)] = values
    return depth.reshape(height, width)


def _numbers(payload: bytes) -> np.ndarray:
    octets = np.frombuffer(payload, '<u4', len(payload) // 4).astype('>u4').view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], axis=1).ravel()
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max(initial=0) > MAX_NIBBLES:
        raise _corrupt('a number is too long')
    # The last nibble is the most significant; most numbers have no other.
    numbers = nibbles[ends].astype(np.int32)
    for back in range(1, int(lengths.max(initial=0))):
        longer = np.flatnonzero(lengths > back)
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
    return numbers


def _run_starts(numbers: np.ndarray, pixels: int) -> np.ndarray:
    """Where each run's two counts stand. Only this step goes one number at a time."""
    starts, position, covered = [], 0, 0
    while covered < pixels and position + 2 <= len(numbers):
        zeros, readings = numbers.item(position), numbers.item(position + 1)
        if zeros + readings == 0:
            raise _corrupt('a run is empty')
        starts.append(position)
        position += 2 + readings
        covered += zeros + readings
    if covered > pixels:
        raise _corrupt('it holds more pixels than the image')
    if covered < pixels or position > len(numbers):
        raise _corrupt('it is truncated')
    return np.array(starts)


def _corrupt(cause: str) -> BadInput:
    return BadInput(f'the RVL stream is corrupt: {cause}')
