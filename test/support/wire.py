"""Camera messages as `rosbags` types them, encoded here independently of the decoders."""

import itertools
import struct
from dataclasses import replace

import cv2
import numpy as np
from rosbags.typesys import Stores, get_typestore

from support.pictures import millimetres

STORE = get_typestore(Stores.ROS2_HUMBLE)
Time, Header, Image, CompressedImage, CameraInfo, Roi = (
    STORE.types[name]
    for name in (
        'builtin_interfaces/msg/Time',
        'std_msgs/msg/Header',
        'sensor_msgs/msg/Image',
        'sensor_msgs/msg/CompressedImage',
        'sensor_msgs/msg/CameraInfo',
        'sensor_msgs/msg/RegionOfInterest',
    )
)
EXACT_COLORS = ['rgb8', 'bgr8', 'rgba8', 'bgra8', '8UC3', '8UC4', 'png']
LOSSY_COLORS = [
    *['yuv422', 'yuv422_yuy2', 'uyvy', 'yuyv', 'jpeg'],
    *['bayer_rggb8', 'bayer_bggr8', 'bayer_gbrg8', 'bayer_grbg8'],
]
EXACT_DEPTHS = ['16UC1', 'mono16', '32FC1', '16UC1 png', '16UC1 rvl', '16UC1 ', 'plain png']
LOSSY_DEPTHS = ['32FC1 png', '32FC1 rvl']
ORDERS = {'8UC3': 'bgr', '8UC4': 'bgra'}


def header(stamp=0, frame_id='camera'):
    return Header(Time(*divmod(stamp, 10**9)), frame_id)


def raw(pixels, encoding, head=None, padding=0, big_endian=False):
    height, width = pixels.shape[:2]
    ordered = pixels.astype(pixels.dtype.newbyteorder('>' if big_endian else '<'))
    rows = np.frombuffer(ordered.tobytes(), np.uint8).reshape(height, -1)
    rows = np.pad(rows, [(0, 0), (0, padding)], constant_values=0xAB)
    return Image(
        head or header(), height, width, encoding, int(big_endian), rows.shape[1], rows.ravel()
    )


def packed(data, form, head=None):
    return CompressedImage(head or header(), form, np.frombuffer(data, np.uint8))


def png(pixels):
    return cv2.imencode('.png', pixels)[1].tobytes()


def color_message(frame, form='rgb8', **layout):
    rgb, head = frame.color, header(frame.stamp, frame.frame_id)
    if form in ('png', 'jpeg'):
        data = cv2.imencode(f'.{form}', rgb[..., ::-1])[1].tobytes()
        return packed(data, f'rgb8; {form} compressed bgr8', head)
    if form.startswith('bayer'):
        pixels = np.empty(rgb.shape[:2], np.uint8)
        for (row, column), letter in zip(
            itertools.product((0, 1), (0, 1)), form[6:10], strict=True
        ):
            pixels[row::2, column::2] = rgb[row::2, column::2, 'rgb'.index(letter)]
    elif 'y' in form:
        bt601 = [[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]
        y, u, v = (rgb / 255 @ np.transpose(bt601) + (16, 128, 128)).transpose(2, 0, 1)
        chroma = np.where(np.arange(rgb.shape[1]) % 2, np.roll(v, 1, axis=1), u)
        planes = (chroma, y) if form in ('yuv422', 'uyvy') else (y, chroma)
        pixels = np.rint(np.dstack(planes)).astype(np.uint8)
    elif form == 'mono8':
        pixels = rgb[..., 1]
    else:
        rgba = np.dstack([rgb, np.full(rgb.shape[:2], 7, np.uint8)])
        pixels = rgba[..., ['rgba'.index(letter) for letter in ORDERS.get(form, form[:-1])]]
    return raw(pixels, form, head, **layout)


def depth_message(frame, form='16UC1', **layout):
    head, values = header(frame.stamp, frame.frame_id), millimetres(frame)
    if form == 'plain png':
        return packed(png(values), '16UC1; png compressed ', head)
    if form == '32FC1':
        holes = np.resize(np.array([np.nan, np.inf, -np.inf], np.float32), values.shape)
        return raw(np.where(values > 0, frame.depth, holes), form, head, **layout)
    if ' ' not in form:
        return raw(values, form, head, **layout)
    encoding, codec = form.split(' ')
    a, b = float('nan'), 1e30  # A 16-bit stream has garbage here.
    if encoding == '32FC1':
        a, b = 100 * 101, 1 - 100 * 101 / 10
        values = np.where(values > 0, np.rint(a / np.maximum(frame.depth, 0.2) + b), 0).astype('u2')
    data = struct.pack('<iff', 0, a, b) + (rvl(values) if codec == 'rvl' else png(values))
    return packed(data, f'{encoding}; compressedDepth {codec}'.strip(), head)


def rvl(values):
    flat, numbers, last, position = values.ravel().tolist(), [], 0, 0
    while position < len(flat):
        start = position
        while position < len(flat) and flat[position] == 0:
            position += 1
        first = position
        while position < len(flat) and flat[position] != 0:
            position += 1
        numbers += [first - start, position - first]
        for value in flat[first:position]:
            numbers.append(2 * (value - last) if value >= last else 2 * (last - value) - 1)
            last = value
    digits = ''
    for number in numbers:
        while number > 7:
            digits += f'{8 | number & 7:x}'
            number >>= 3
        digits += f'{number:x}'
    words = [int(digits[i : i + 8].ljust(8, '0'), 16) for i in range(0, len(digits), 8)]
    return struct.pack(f'<II{len(words)}I', values.shape[1], values.shape[0], *words)


def info_message(frame, matrix=None):
    width, height = frame.size
    k = frame.intrinsics.matrix().ravel() if matrix is None else np.array(matrix, float)
    return CameraInfo(
        *(header(0, frame.frame_id), height, width, 'plumb_bob', np.zeros(5), k),
        *(np.eye(3).ravel(), np.zeros(12), 0, 0, Roi(0, 0, 0, 0, False)),
    )


def camera(frame, color='rgb8', depth='16UC1', depth_delay=0, **layout):
    """The four inputs of one moment."""
    later = replace(frame, stamp=frame.stamp + depth_delay)
    return {
        'color/camera_info': info_message(frame),
        'depth/camera_info': info_message(frame),
        'color/image': color_message(frame, color, **layout),
        'depth/image': depth_message(later, depth, **layout),
    }


def bad_images(frame):
    """By name: the input, its faulty message, and a word that the status must hold."""
    color, depth = color_message(frame), depth_message(frame)
    packed_color, png_depth = color_message(frame, 'png'), depth_message(frame, '16UC1 png')
    rvl_depth, head = depth_message(frame, '16UC1 rvl'), color.header
    huge_png = png(np.zeros((1, 9000), np.uint8))
    jpeg = color_message(frame, 'jpeg')
    huge_jpeg = cv2.imencode('.jpg', np.zeros((8, 9000), np.uint8))[1].tobytes()
    huge_rvl = bytes(12) + struct.pack('<III', 60000, 60000, 0)
    colors = {
        'truncated': (replace(color, data=color.data[:-1]), 'truncated'),
        'small step': (replace(color, step=5), 'step'),
        'no rows': (replace(color, height=0), 'impossible size'),
        'huge': (replace(color, width=2**31, height=2**31), '8K'),
        'unknown': (replace(color, encoding='rgb9'), 'rgb9'),
        'cut png': (replace(packed_color, data=packed_color.data[:300]), 'corrupt'),
        'not a png': (packed(b'hello', 'png', head), 'corrupt'),
        'cut jpeg': (replace(jpeg, data=jpeg.data[:-500]), 'truncated'),
        'huge jpeg': (packed(huge_jpeg, 'jpeg', head), '8K'),
        'huge png': (packed(huge_png, 'mono8; png compressed ', head), '8K'),
    }
    depths = {
        '8-bit depth': (replace(depth, encoding='8UC1'), '8UC1'),
        'no valid depth': (replace(depth, data=np.zeros_like(depth.data)), 'valid'),
        'saturated': (replace(depth, data=np.full_like(depth.data, 255)), 'valid'),
        'cut depth png': (replace(png_depth, data=png_depth.data[:200]), 'corrupt'),
        'cut rvl': (replace(rvl_depth, data=rvl_depth.data[:200]), 'RVL'),
        'huge rvl': (packed(huge_rvl, '16UC1; compressedDepth rvl', head), '8K'),
    }
    return {
        **{name: ('color/image', *case) for name, case in colors.items()},
        **{name: ('depth/image', *case) for name, case in depths.items()},
    }
