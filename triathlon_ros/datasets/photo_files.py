"""Tell the photos in a label's folder from their depth images, their masks and other files."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from triathlon_ros.datasets.folders import (
    PICTURES,
    pictures_below,
)
from triathlon_ros.datasets.sample import ImageFiles
from triathlon_ros.errors import BadData
from triathlon_ros.fewshot.views import COLOR, CROP, DEPTH, INFO, StoredView
from triathlon_ros.frames.files import is_depth_file, opened, read_color

# A phone's photo is far larger than any network's input.
MAX_SIDE = 640
# Words in a file's or a folder's name that only say which part of a frame it is.
ROLE = re.compile(r'[\W_]*(?<![a-z])(rgb|image|colou?r(?:map)?|depth|mask)s?(?![a-z])')
# What exports call the folder of all their pictures. It is no label.
NO_LABEL = re.compile(r'images|image_\d+|imgs?|jpegimages|data|rgb|obj_\w+_data')
TAKE_NAME = re.compile(r'take_?\d+')
WHOLE_FRAMES = 'whole_frames'  # a folder in the takes of older releases
MAX_MASK_COLORS = 8
THUMBNAIL = (24, 18)
# Grey levels between thumbnails. Sensor noise is below it, and a small step of the camera above.
MIN_CHANGE = 5.0


def pairs_below(folder: Path) -> Iterator[ImageFiles]:
    """Each photo, with the depth image that is named like it."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in pictures_below(folder):
        if not _is_uncropped(path):
            by_name[ROLE.sub('', _name_in(folder, path)).lstrip('/_- ')].append(path)
    for paths in by_name.values():
        readable = [path for path in paths if path.suffix.lower() in PICTURES]
        if not readable:
            raise BadData(f"{paths[0]} is in a format that can't be read; export it as JPEG")
        depths = [path for path in readable if is_depth_file(path)]
        colors = [path for path in readable if path not in depths]
        if len(colors) > 1:
            colors = [path for path in colors if not _is_by_product(path, folder)]
        if depths and (len(colors), len(depths)) != (1, 1):
            raise BadData(f'{depths[0]} is depth, and needs exactly one photo of the same name')
        for color in colors:
            yield ImageFiles(color, depths[0] if depths else None, max_side=MAX_SIDE)


def view_of(picture: Path) -> StoredView | None:
    """The taught or recorded view that the picture is a file of, if any."""
    is_in_one = picture.name in (COLOR, DEPTH, CROP) and (picture.parent / INFO).exists()
    return StoredView.read(picture.parent) if is_in_one else None


def thumbnail(color: np.ndarray | Path) -> np.ndarray:
    """To find near-duplicates by. It has no mean, since a change of exposure makes no new view."""
    if isinstance(color, Path):
        color = read_color(color, 8 * max(THUMBNAIL))
    small = cv2.resize(color, THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    return small - small.mean()


def are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(cv2.norm(one, other, cv2.NORM_L1) < MIN_CHANGE * one.size)


def _is_uncropped(picture: Path) -> bool:
    """Whether it is the whole frame of a recorded object, which is no photo of its own."""
    view = view_of(picture) if picture.name != CROP else None
    return view.info.kind == 'object' if view else picture.parent.name == WHOLE_FRAMES


def _name_in(folder: Path, path: Path) -> str:
    """Washington's a_depthcrop.png goes with a_crop.png."""
    name = path.relative_to(folder).with_suffix('').as_posix().lower()
    return re.sub('_(depth|mask)crop$', r'_\1_crop', name)


def _is_by_product(path: Path, folder: Path) -> bool:
    """An 8-bit preview of depth, or a mask. By its name alone, "dust mask.jpg" would be one."""
    words = ROLE.findall(_name_in(folder, path))
    if 'mask' not in words:
        return 'depth' in words
    with opened(path) as image:
        return image.convert('RGB').getcolors(MAX_MASK_COLORS) is not None
