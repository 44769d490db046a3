"""Labelled boxes in COCO's format, as labelling tools export them.

`read` gives a sample for each frame, and `as_boxes` one for each box.
"""

from __future__ import annotations

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from triathlon_ros.datasets import bop
from triathlon_ros.datasets.folders import (
    SPLITS,
    Matrix3,
    count_unused,
    files_below,
    one_spelling,
    pictures_below,
    read_json,
)
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample, Thing
from triathlon_ros.datasets.splits import without_copies
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import PictureSize, picture_size
from triathlon_ros.frames.frame import Box, Intrinsics, same_aspect

LAYOUT = "COCO boxes: a labelling tool's export, or boxes_train.json and boxes_test.json"
MIN_SIDE = 16  # pixels, of a box to classify
OWN = ('boxes_train.json', 'boxes_test.json')
# These count even when they are damaged. Other files are known by what they hold.
KNOWN_NAMES = ('instances_', '_annotations.coco')
# COCO's other tasks, whose files list the same pictures again.
WITHOUT_INSTANCES = ('captions_', 'person_keypoints_', 'panoptic_', 'stuff_', 'image_info_')
LISTS = re.compile(rb'"images"\s*:\s*\[[^]]*"file_name"|"annotations"\s*:\s*\[[^}]*"image_id"')
OVERHANG = 0.02  # of a side: how far a box may reach past its picture without a remark
# With this share of a file's boxes outside their pictures, another box format is suspected.
SUSPECT_SHARE = 0.1
# Fewer boxes may all fit as centres, or mostly lie outside, by chance.
SUSPECT_COUNT = 5
# By EXIF orientation: whether a stored picture is mirrored in x and in y, once it is transposed.
MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (1, 0), 7: (1, 1), 8: (0, 1)}


class _Image(Struct, rename={'matrix': 'cam_K'}):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None
    depth_file_name: str | None = None
    group: str | int | None = None
    matrix: Matrix3 | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.width, self.height) if self.width and self.height else None


class _Annotation(Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[float] | None = None
    iscrowd: bool | None = False
    attributes: Any = None


class _Category(Struct):
    id: int | str
    name: str


class _File(Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read(path: Path) -> Dataset:
    root = path if path.is_dir() else path.parent
    files = {file: read_json(file, _File) for file in annotation_files(path)}
    splits = {file: _split_of(file, root) or 'train' for file in files}
    # Validation is cut from the training split, so an export's own is free to stand in for a test.
    validation_tests = set(splits.values()) == {'train', 'validation'}
    dataset = Dataset(path, [], [])
    labels = one_spelling((c.name for coco in files.values() for c in coco.categories), dataset)
    for file, coco in files.items():
        is_test = splits[file] == 'test' or (splits[file] == 'validation' and validation_tests)
        dataset.remarks.append(f'{file} is read for {"testing" if is_test else "training"}')
        things = _things_by_image(file, coco, labels, dataset)
        frames = _frames(file, coco.images, things, _PictureFinder(file, root), dataset)
        (dataset.test if is_test else dataset.train).extend(frames)
    boxed = {thing.label for frame in dataset.samples for thing in frame.things}
    for label in sorted({*labels.values()} - boxed):
        dataset.leave_out('categories without a box', label)
    if path.is_dir():
        count_unused(dataset, path, files)
    return without_copies(dataset)


def as_boxes(dataset: Dataset) -> Dataset:
    """A sample for each thing in a frame that has no label of its own."""

    def boxes(frame: Sample) -> Iterator[Sample]:
        if frame.label:
            yield frame
            return
        if not frame.things:
            dataset.leave_out('pictures without a box', frame.source)
        counts = Counter(thing.box for thing in frame.things)
        for thing in frame.things:
            if thing.is_crowd:
                dataset.leave_out('crowds', frame.source)
            elif min(thing.box.width, thing.box.height) < MIN_SIDE:
                dataset.leave_out(f'boxes with a side under {MIN_SIDE} pixels', frame.source)
            elif counts[thing.box] > 1:
                dataset.leave_out('boxes under two labels', frame.source)
            else:
                yield replace(frame, label=thing.label, box=thing.box)

    return dataset.with_each_split(lambda frames: chain.from_iterable(map(boxes, frames)))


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


def _split_of(path: Path, root: Path) -> str | None:
    """By the first or last word of its name, or of a folder's between `root` and it."""
    for name in reversed(path.relative_to(root).with_suffix('').parts):
        words = re.findall('[a-z]+', name.lower())
        if split := next((SPLITS[word] for word in words[-1:] + words[:1] if word in SPLITS), None):
            return split
    return None


def _things_by_image(
    file: Path, coco: _File, labels: dict[str, str], dataset: Dataset
) -> dict[str, list[Thing]]:
    _refuse_repeats(file, 'image', (image.id for image in coco.images))
    _refuse_repeats(file, 'category', (key for key, _ in {(c.id, c.name) for c in coco.categories}))
    categories = {str(category.id): labels[category.name] for category in coco.categories}
    names = {str(image.id): image.file_name for image in coco.images}
    things: dict[str, list[Thing]] = defaultdict(list)
    for annotation in coco.annotations:
        image, category = str(annotation.image_id), str(annotation.category_id)
        if category not in categories:
            raise BadData(f'{file} has a box of the unlisted category {category}')
        if image not in names:
            raise BadData(f'{file} has a box in the unlisted image {image}')
        if not annotation.bbox:
            dataset.leave_out('annotations without a box', names[image])
            continue
        if len(annotation.bbox) != 4 or min(annotation.bbox[2:]) < 0:
            raise BadData(
                f'{file} has the box {annotation.bbox} in {names[image]}; '
                'a box is x, y, width and height, and its sides are not negative'
            )
        thing = Thing(categories[category], _upright_box(annotation), bool(annotation.iscrowd))
        if thing in things[image]:
            dataset.leave_out('repeated boxes', names[image])
        else:
            things[image].append(thing)
    return things


def _refuse_repeats(file: Path, what: str, ids: Iterable[int | str]) -> None:
    if repeated := [key for key, count in Counter(map(str, ids)).items() if count > 1]:
        raise BadData(f'{file} has the {what} id {repeated[0]} twice, so its boxes are ambiguous')


def _upright_box(annotation: _Annotation) -> Box:
    """CVAT gives a turned box as it was before the turn, with the degrees beside it."""
    box, attributes = Box(*annotation.bbox or ()), annotation.attributes
    degrees = attributes.get('rotation') if isinstance(attributes, dict) else None
    if not (degrees and isinstance(degrees, int | float)):
        return box
    cos, sin = (abs(part(math.radians(degrees))) for part in (math.cos, math.sin))
    return box.resized(box.width * cos + box.height * sin, box.width * sin + box.height * cos)


def _frames(
    file: Path,
    images: list[_Image],
    things: dict[str, list[Thing]],
    pictures: _PictureFinder,
    dataset: Dataset,
) -> Iterator[Sample]:
    paths = (pictures.find(image.file_name) for image in images)
    views = [
        _LabelledView(path, picture_size(path), image.size)
        for image, path in zip(images, paths, strict=True)
    ]
    boxes = [
        (view, thing.box)
        for image, view in zip(images, views, strict=True)
        for thing in things[str(image.id)]
    ]
    if clipped := _overhanging(file, boxes):
        dataset.remarks.append(
            f'{len(clipped)} of the {len(boxes)} boxes of {file} reach past their picture '
            f'and are clipped, the first in {clipped[0]}'
        )
    # One tool made the file, so the pictures that show how it took EXIF speak for the others.
    habits = {view.ignored_exif() for view in views if view.picture.orientation > 1} - {None}
    resized = 0
    for image, view in zip(images, views, strict=True):
        ignored = view.ignored_exif()
        if ignored is None and len(habits) == 1:
            [ignored] = habits
        if ignored is None or (ignored and (image.matrix or image.depth_file_name)):
            raise BadData(
                f'{view.path} has an EXIF rotation, which its annotations may not follow; '
                'save it without EXIF, as they fit it'
            )
        resized += ignored or view.scale() != (1, 1)
        kept = []
        for thing in things[str(image.id)]:
            box = view.box(thing.box, ignored)
            # Labelling tools leave specks and lines behind.
            if round(box.x + box.width) > round(box.x) and round(box.y + box.height) > round(box.y):
                kept.append(replace(thing, box=box))
            else:
                dataset.leave_out('boxes that cover no pixel', view.path)
        files = ImageFiles(
            view.path,
            pictures.find(image.depth_file_name) if image.depth_file_name else None,
            Intrinsics.from_matrix(image.matrix).scaled(*view.scale()) if image.matrix else None,
            max_side=view.picture.max_side,
        )
        # Roboflow names the variants that it makes of one picture NAME.rf.HASH.jpg.
        group = image.file_name.partition('.rf.')[0] if image.group is None else str(image.group)
        yield Sample(files, '', group, things=tuple(kept))
    if resized:
        dataset.remarks.append(f'the boxes of {resized} pictures are scaled or turned to fit them')


class _PictureFinder:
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
        own = None, _split_of(self._file, self._root)
        folders = {picture.parent for picture in pictures_below(self._root)} - {self._root}
        return [f for f in folders if not own[1] or _split_of(f, self._root) in own]


def _overhanging(file: Path, boxes: Sequence[tuple[_LabelledView, Box]]) -> list[Path]:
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


@dataclass(frozen=True)
class _LabelledView:
    """Takes boxes from the picture that a labelling tool showed to the one that is read.

    The tool may have ignored the EXIF rotation, and the picture may have been resized since.
    """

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
