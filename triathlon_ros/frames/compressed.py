"""The `compressed` and `compressedDepth` transports."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.files import color_pixels, depth_units, opened, to_metres
from triathlon_ros.frames.frame import grey_to_rgb
from triathlon_ros.frames.rvl import decode_rvl

# An unused number, then the two constants that quantise 32FC1.
DEPTH_HEADER = struct.Struct('<iff')


def color(message: Any) -> np.ndarray:
    transport = message.format.partition(';')[2]
    if transport.strip().startswith('compressedDepth'):  # The one transport that carries floats.
        return grey_to_rgb(depth(message))
    with opened(bytes(message.data), ['JPEG', 'PNG']) as image:
        rgb = color_pixels(image)
    # The encoder takes any pixels for BGR, so one that says it was handed RGB has swapped them.
    return np.ascontiguousarray(rgb[..., ::-1]) if transport.endswith('compressed rgb8') else rgb


def depth(message: Any) -> np.ndarray:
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
