"""Wilson's run-length, variable-length coding of 16-bit depth."""

from __future__ import annotations

import struct

import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import check_size

SIZE = struct.Struct('<II')
# Nine nibbles hold the length of any run in an image within the size limit.
MAX_NIBBLES = 9
# A pixel takes at most six nibbles for its delta and one for the runs' counts.
MAX_BYTES_A_PIXEL = 4


def decode_rvl(data: bytes) -> np.ndarray:
    if len(data) < SIZE.size:
        raise _corrupt('it ends inside its header')
    width, height = SIZE.unpack_from(data)
    check_size(width, height)
    pixels = width * height
    numbers = _numbers(data[SIZE.size : SIZE.size + MAX_BYTES_A_PIXEL * pixels + 8])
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
