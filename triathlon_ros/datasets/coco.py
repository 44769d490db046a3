"""Labelled boxes in COCO's format, a sample for each box."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from triathlon_ros.datasets.json_files import read_json
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample, Thing
from triathlon_ros.errors import BadData
from triathlon_ros.frames.frame import Box

LAYOUT = 'COCO boxes in boxes_train.json and boxes_test.json'
KINDS: tuple[str, ...] = ('object',)
MIN_SIDE = 16


class _Image(Struct):
    id: int
    file_name: str
    depth_file_name: str | None = None
    group: str | int | None = None


class _Annotation(Struct):
    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: bool = False


class _Category(Struct):
    id: int
    name: str


class _File(Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def matches(folder: Path) -> bool:
    return any(path.exists() for path in _split_files(folder))


def read(folder: Path) -> Dataset:
    frames = read_frames(folder)
    return Dataset(folder, _boxes(frames.train), _boxes(frames.test))


def read_frames(folder: Path) -> Dataset:
    train, test = (_frames(path) if path.exists() else [] for path in _split_files(folder))
    return Dataset(folder, train, test)


def _boxes(frames: list[Sample]) -> list[Sample]:
    return [
        replace(frame, label=thing.label, box=thing.box)
        for frame in frames
        for thing in frame.things
        if min(thing.box.width, thing.box.height) >= MIN_SIDE and not thing.is_crowd
    ]


def _split_files(folder: Path) -> list[Path]:
    return [folder / 'boxes_train.json', folder / 'boxes_test.json']


def _frames(path: Path) -> list[Sample]:
    coco = read_json(path, _File)
    labels = {category.id: category.name for category in coco.categories}
    by_image = defaultdict(list)
    for annotation in coco.annotations:
        if annotation.category_id not in labels:
            raise BadData(f'{path} has a box of the unlisted category {annotation.category_id}')
        # Labelling tools leave specks and lines behind that cover no pixel.
        x, y, width, height = annotation.bbox
        if round(x + width) > round(x) and round(y + height) > round(y):
            by_image[annotation.image_id].append(annotation)
    if unlisted := by_image.keys() - {image.id for image in coco.images}:
        raise BadData(f'{path} has a box in the unlisted image {min(unlisted)}')

    samples = []
    for image in coco.images:
        depth = path.parent / image.depth_file_name if image.depth_file_name else None
        files = ImageFiles(path.parent / image.file_name, depth)
        group = image.file_name if image.group is None else str(image.group)
        things = [Thing(labels[a.category_id], Box(*a.bbox), a.iscrowd) for a in by_image[image.id]]
        samples.append(Sample(files, '', group, things=tuple(things)))
    return samples
