"""Bags of one real frame each, for scripts/aarch64: python -m support.real_bags DATA FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from support import wire
from support.bags import START, write_bag
from triathlon_ros import Frame, Intrinsics

# Colour, depth, depth's unit in metres, and the camera.
FRAMES = {
    'nyuv2': (
        *('nyuv2/rgb/0056.jpg', 'nyuv2/depth/0056.png', 1e-3),
        Intrinsics(518.86, 519.47, 325.58, 253.74),
    ),
    'linemod': (
        *('lmo_frames/test/000002/rgb/000003.jpg', None, 0),
        Intrinsics(572.4, 573.6, 325.3, 242.0),
    ),
    'ycb_video': (
        *('ycb_video/test/000000/rgb/000001.jpg', 'ycb_video/test/000000/depth/000001.png', 1e-4),
        Intrinsics(1066.8, 1067.5, 313.0, 241.3),
    ),
}

if __name__ == '__main__':
    data, folder = map(Path, sys.argv[1:])
    for name, (color, depth, unit, intrinsics) in FRAMES.items():
        pixels = np.asarray(Image.open(data / color).convert('RGB'))
        metres = np.asarray(Image.open(data / depth)) * unit if depth else np.ones(pixels.shape[:2])
        messages = wire.camera(Frame(pixels, metres, intrinsics, stamp=START))
        write_bag(folder / name, [{k: v for k, v in messages.items() if depth or 'color' in k}])
