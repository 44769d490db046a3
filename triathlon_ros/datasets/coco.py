"""Labelled boxes in COCO's format: a sample for each frame, which `as_boxes` splits up."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from triathlon_ros.datasets.coco_files import (
    LabelledView,
    PictureFinder,
    annotation_files,
    overhanging,
    split_of,
)
from triathlon_ros.datasets.folders import Matrix3, count_unused, read_json
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample, Thing
from triathlon_ros.datasets.splits import one_spelling, without_copies
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import picture_size
from triathlon_ros.frames.frame import Box, Intrinsics

LAYOUT = "COCO boxes: a labelling tool's export, or boxes_train.json and boxes_test.json"
KINDS: tuple[str, ...] = ('object', 'detect')
MIN_SIDE = 16


class _Image(Struct, rename={'matrix': 'cam_K'}):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None
    depth_file_name: str | None = None
    group: str | int | None = None
    matrix: Matrix3 | None = None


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


def matches(path: Path) -> bool:
    return bool(annotation_files(path))


def read(path: Path) -> Dataset:
    root = path if path.is_dir() else path.parent
    files = {file: read_json(file, _File) for file in annotation_files(path)}
    splits = {file: split_of(file, root) or 'train' for file in files}
    # Validation is cut from the training split, so an export's own is free to stand in for a test.
    validation_tests = set(splits.values()) == {'train', 'validation'}
    dataset = Dataset(path, [], [])
    labels = one_spelling((c.name for coco in files.values() for c in coco.categories), dataset)
    for file, coco in files.items():
        is_test = splits[file] == 'test' or (splits[file] == 'validation' and validation_tests)
        dataset.remarks.append(f'{file} is read for {"testing" if is_test else "training"}')
        things = _things_by_image(file, coco, labels, dataset)
        frames = _frames(file, coco.images, things, PictureFinder(file, root), dataset)
        (dataset.test if is_test else dataset.train).extend(frames)
    boxed = {thing.label for frame in dataset.train + dataset.test for thing in frame.things}
    for label in sorted({*labels.values()} - boxed):
        dataset.leave_out('categories without a box', label)
    if path.is_dir():
        count_unused(dataset, path, files)
    return without_copies(dataset)


def as_boxes(dataset: Dataset) -> Dataset:
    """A sample for each thing in a frame that has no label of its own."""

    def boxes(frame: Sample) -> Iterator[Sample]:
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

    train, test = (
        [sample for frame in split for sample in ([frame] if frame.label else boxes(frame))]
        for split in (dataset.train, dataset.test)
    )
    return replace(dataset, train=train, test=test)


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
    pictures: PictureFinder,
    dataset: Dataset,
) -> Iterator[Sample]:
    views = [_view(image, pictures.find(image.file_name)) for image in images]
    boxes = [
        (view, thing.box)
        for image, view in zip(images, views, strict=True)
        for thing in things[str(image.id)]
    ]
    if clipped := overhanging(file, boxes):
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


def _view(image: _Image, path: Path) -> LabelledView:
    stated = (image.width, image.height) if image.width and image.height else None
    return LabelledView(path, picture_size(path), stated)
