"""COCO files as labelling tools export them: where they lie, and what their boxes mean."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np

from triathlon_ros.datasets import bop
from triathlon_ros.datasets.folders import SPLITS, files_below, pictures_below
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import PictureSize
from triathlon_ros.frames.frame import Box, same_aspect

OWN = ('boxes_train.json', 'boxes_test.json')
# These count even when they are damaged. Other files are known by what they hold.
KNOWN_NAMES = ('instances_', '_annotations.coco')
# COCO's other tasks, whose files list the same pictures again.
WITHOUT_INSTANCES = ('captions_', 'person_keypoints_', 'panoptic_', 'stuff_', 'image_info_')
LISTS = re.compile(rb'"images"\s*:\s*\[[^]]*"file_name"|"annotations"\s*:\s*\[[^}]*"image_id"')


def annotation_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == '.json' else []
    if own := [path / name for name in OWN if os.path.lexists(path / name)]:
        return own
    if bop.matches(path):  # Its scenes may have a COCO file too.
        return []
    found = [file for file in files_below(path) if _is_coco(file)]
    return [file for file in found if not file.name.startswith(WITHOUT_INSTANCES)] or found


def _is_coco(file: Path) -> bool:
    if file.suffix.lower() != '.json':
        return False
    if file.name.startswith(KNOWN_NAMES):
        return True
    if not (file.is_file() and LISTS.search(content := file.read_bytes())):
        return False
    try:
        keys = msgspec.json.decode(content.decode('utf-8-sig'), type=dict[str, msgspec.Raw])
    except msgspec.ValidationError:
        return False
    except (UnicodeDecodeError, msgspec.DecodeError):
        return True  # The reader names the damage.
    return {'images', 'annotations'} <= keys.keys()


def split_of(path: Path, root: Path) -> str | None:
    """By the first or last word of its name, or of a folder's between `root` and it."""
    for name in reversed(path.relative_to(root).with_suffix('').parts):
        words = re.findall('[a-z]+', name.lower())
        if split := next((SPLITS[word] for word in words[-1:] + words[:1] if word in SPLITS), None):
            return split
    return None


class PictureFinder:
    """A picture's name may be relative to one of several folders, or from another computer."""

    def __init__(self, file: Path, root: Path) -> None:
        self._file, self._root = file, root
        folder, subset = file.parent, file.stem.removeprefix('instances_')
        above = folder.absolute().name.lower() == 'annotations'
        tops = [folder, folder.parent if folder.name else Path('..')] if above else [folder]
        below = ('', f'images/{subset}', subset, 'images', 'data')
        self._usual = [top / name for top in tops for name in below if (top / name).is_dir()]

    def find(self, name: str) -> Path:
        parts = PurePosixPath(name.replace('\\', '/')).parts
        tails = [Path(*parts[start:]) for start in range(len(parts))]
        usual = (folder / tail for tail in tails for folder in self._usual)
        if found := next(filter(Path.is_file, usual), None):
            return found
        others = {path for folder in self._others if (path := folder.joinpath(*parts)).is_file()}
        if len(others) > 1:
            raise BadData('{} names {}, which is both {} and {}'.format(self._file, name, *others))
        if not others:
            raise BadData(
                f'{self._file} names {name}, which is missing; put the pictures beside that file'
            )
        return others.pop()

    @cached_property
    def _others(self) -> list[Path]:
        """Not another split's folders: each video's export has a frame_000000.png."""
        own = None, split_of(self._file, self._root)
        folders = {picture.parent for picture in pictures_below(self._root)} - {self._root}
        return [f for f in folders if not own[1] or split_of(f, self._root) in own]


# Tell boxes that reach past their picture from boxes that are not in COCO's format at all.

# Of a file's boxes: so many outside are more than slips, if another format would fit them all.
SUSPECT_SHARE = 0.1
# Fewer boxes may all fit as centres, or mostly lie outside, by chance.
SUSPECT_COUNT = 5


def overhanging(file: Path, boxes: Sequence[tuple[LabelledView, Box]]) -> list[Path]:
    """The picture of each box that reaches well past it. Another box format is refused."""
    if not boxes:
        return []
    pixels = np.array([[(box.x, box.y), (box.width, box.height)] for _, box in boxes])
    sizes = np.array([view.stated or view.picture.shown for view, _ in boxes])
    first, second = pixels[:, 0] / sizes, pixels[:, 1] / sizes

    def fit(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.asarray(((start >= -OVERHANG) & (start <= end) & (end <= 1 + OVERHANG)).all(1))

    outside = np.flatnonzero(~fit(first, first + second)).tolist()
    share, are_many = len(outside) / len(boxes), len(outside) >= SUSPECT_COUNT
    if 0 < pixels.max() <= 1 + OVERHANG:
        form = "in shares of the picture's size"
    elif share >= SUSPECT_SHARE and fit(first, second).all():
        form = 'given by two corners'
    elif share >= SUSPECT_SHARE and are_many and fit(first - second / 2, first + second / 2).all():
        form = 'given by their centres'
    elif share > 0.5 and are_many:
        form = 'for larger pictures'
    else:
        return [boxes[index][0].path for index in outside]
    view, box = boxes[outside[0] if outside else 0]
    raise BadData(
        f'the boxes of {file} seem to be {form}, such as {box} in {view.path.name}; '
        'a COCO box is left, top, width and height, in pixels'
    )


# From the picture that a labelling tool showed to the one that is read.
#
# The tool may have ignored the EXIF rotation, and the picture may have been resized since.

# By EXIF orientation: whether a stored picture is mirrored in x and in y, once it is transposed.
MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (1, 0), 7: (1, 1), 8: (0, 1)}
OVERHANG = 0.02  # of a side


@dataclass(frozen=True)
class LabelledView:
    path: Path
    picture: PictureSize
    stated: tuple[int, int] | None  # the width and height that the tool saw

    def ignored_exif(self) -> bool | None:
        """None where the size can't tell, as for a picture that is stored upside down."""
        shown, stored = self.picture.shown, self.picture.stored
        if self.stated is None:
            return False
        fits = [self.stated == size for size in (shown, stored)]
        fits = fits if any(fits) else [same_aspect(self.stated, size) for size in (shown, stored)]
        if not any(fits):
            raise BadData(
                '{} is {}x{}, and was labelled at {}x{}; it has been cut or turned since'.format(
                    self.path, *shown, *self.stated
                )
            )
        return self.picture.orientation > 1 and (None if all(fits) else fits[1])

    def scale(self, ignored_exif: bool = False) -> tuple[float, float]:
        width, height = self.stated or self.picture.shown
        if ignored_exif and self.picture.is_transposed:
            width, height = height, width
        return self.picture.read[0] / width, self.picture.read[1] / height

    def box(self, box: Box, ignored_exif: bool) -> Box:
        if not (ignored_exif and self.stated):
            return box.scaled(*self.scale())
        width, height = self.stated
        if max((box.x + box.width) / width, (box.y + box.height) / height) > 1 + OVERHANG:
            raise BadData(
                f'{self.path} was labelled at {width}x{height}, without its EXIF rotation, '
                f'and yet has the box {box}; save it without EXIF, as the boxes fit it'
            )
        if self.picture.is_transposed:
            box, width, height = Box(box.y, box.x, box.height, box.width), height, width
        in_x, in_y = MIRRORED.get(self.picture.orientation, (0, 0))
        x = width - box.x - box.width if in_x else box.x
        y = height - box.y - box.height if in_y else box.y
        return Box(x, y, box.width, box.height).scaled(*self.scale(ignored_exif))
