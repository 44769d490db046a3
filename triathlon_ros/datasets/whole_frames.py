"""What a take keeps beside each picture: the camera's intrinsics, and for a crop its frame and box.

The trainer learns the crops, since photos and older takes are crops too. Geometry needs the rest.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
from PIL import Image

from triathlon_ros.atomic import replacing
from triathlon_ros.datasets.json_files import read_json
from triathlon_ros.datasets.sample import ImageFiles, Sample
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Box, Frame, Intrinsics

FOLDER = 'whole_frames'
JPEG_QUALITY = 95


class _Facts(msgspec.Struct):
    intrinsics: Intrinsics | None
    box: Box | None


def save(picture: Path, frame: Frame, box: Box | None) -> None:
    whole = picture.parent / FOLDER / picture.name
    whole.parent.mkdir(exist_ok=True)
    if box:
        write_pair(whole, frame.color, frame.depth)
    with replacing(whole.with_suffix('.json')) as file:
        file.write_bytes(msgspec.json.encode(_Facts(frame.intrinsics, box), enc_hook=float))


def attached(sample: Sample, files: ImageFiles) -> Sample:
    whole = files.color.parent / FOLDER / files.color.name
    if not whole.with_suffix('.json').exists():
        return sample
    facts = read_json(whole.with_suffix('.json'), _Facts)
    color = whole if facts.box else files.color
    source = ImageFiles(color, files.depth and _depth_of(color), facts.intrinsics)
    return replace(sample, as_recorded=replace(sample, source=source, box=facts.box))


def write_pair(path: Path, color: np.ndarray, depth: np.ndarray | None) -> None:
    # Both are written before either gets its name, so that Ctrl-C leaves whole pairs.
    with replacing(path) as color_file:
        Image.fromarray(color).save(color_file, 'JPEG', quality=JPEG_QUALITY)
        if depth is not None:
            depth = cv2.resize(depth, color.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            with replacing(_depth_of(path)) as file:
                Image.fromarray(np.rint(depth / MILLIMETRE).astype(np.uint16)).save(file, 'PNG')


def _depth_of(color: Path) -> Path:
    return color.with_name(f'{color.stem}_depth.png')
