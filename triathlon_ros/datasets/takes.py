"""Stored views as data: the takes that `triathlon record` writes, and a teach folder's views.

A take is a run of views in a folder of photos. The trainer learns an object's crops, since photos
are crops too. Geometry and detectors need the whole frames.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from triathlon_ros.datasets import photo_files
from triathlon_ros.datasets.folders import HIDDEN, SPLITS, is_picture, read_json, with_pictures
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample, Thing, unboxed
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.fewshot.views import (
    INFO,
    TAKE,
    VIEW,
    WRITING,
    StoredView,
    TaskFolder,
    task_folders,
    view_files,
    write_view,
)
from triathlon_ros.frames.checks import MIN_DETAIL, Picture
from triathlon_ros.frames.crop import color_inside, upright
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.names import keyword

LAYOUT = "a task's folder in a teach folder: LABEL/view_TIME/"

# The object's box in each frame in turn; None if it isn't surely there.
Follower = Callable[[Frame], Box | None]


class Take:
    """Saves each frame that adds something new. Without a follower, it records a scene."""

    def __init__(
        self, photos: Path, label: str, follower: Follower | None = None, turns: int = 0
    ) -> None:
        label = label.strip()
        is_reserved = (
            HIDDEN.match(label)
            or keyword(label) in SPLITS
            or photo_files.NO_LABEL.fullmatch(keyword(label))
        )
        if not label or is_reserved or '/' in label or not label.isprintable():
            raise BadInput(f"{label!r} can't be a label: it must do as a folder's name of its own")
        photos = photos / 'train' if (photos / 'train').is_dir() else photos
        same = (each for each in photos.glob('*') if keyword(each.name) == keyword(label))
        self.label_folder, self._follower = next(same, photos / label), follower
        self._turns = turns  # clockwise, that set a picture upright
        self.folder: Path | None = None
        self.counts: Counter[str] = Counter(saved=0)
        # Earlier takes count too: a frame in two could end up on both sides of validation.
        self._seen = [
            (photo_files.thumbnail(files.color), folder)
            for folder in (with_pictures(photos) if photos.is_dir() else [])
            for files in photo_files.pairs_below(folder)
        ]

    def add(self, frame: Frame) -> None:
        if Picture(frame).fault:
            self.counts['blank'] += 1
            return
        if (box := self._follower(frame) if self._follower else frame.whole) is None:
            self.counts['without the object'] += 1
            return
        frame, box = upright(frame, box, self._turns)
        thumbnail = photo_files.thumbnail(color_inside(frame, box))
        alike = (folder for other, folder in self._seen if photo_files.are_alike(thumbnail, other))
        if np.ptp(thumbnail) < MIN_DETAIL:
            self.counts['blank'] += 1
        elif (seen_in := next(alike, None)) == self.label_folder:
            self.counts['near-duplicate'] += 1
        elif seen_in:
            self.counts[f'already under the label {seen_in.name}'] += 1
        else:
            self._save(frame, box)
            self._seen.append((thumbnail, self.label_folder))
            self.counts['saved'] += 1

    def _save(self, frame: Frame, box: Box) -> None:
        if self.folder is None:
            names = (self.label_folder / f'{TAKE}{number:03d}' for number in itertools.count(1))
            self.folder = next(name for name in names if not name.exists())
        files = view_files(frame, box, 'object' if self._follower else 'scene', is_recorded=True)
        write_view(files, self.folder, drafts=self.folder)


class _FrameInfo(msgspec.Struct):
    """An older take's WHOLE_FRAMES/NAME.json. A scene has no box, and no separate whole frame."""

    intrinsics: Intrinsics | None
    box: Box | None


def with_whole_frame(sample: Sample, files: ImageFiles) -> Sample:
    """With `as_recorded`, if its picture is a take's."""
    older = files.color.parent / photo_files.WHOLE_FRAMES / files.color.name
    if view := photo_files.view_of(files.color):
        source, box = _whole_frame(view)
    elif older.with_suffix('.json').exists():
        info = read_json(older.with_suffix('.json'), _FrameInfo)
        color = older if info.box else files.color
        depth = files.depth and color.with_name(f'{color.stem}_depth.png')
        source, box = ImageFiles(color, depth, info.intrinsics), info.box
    else:
        return sample
    return replace(sample, as_recorded=replace(sample, source=source, box=box))


def recorded_files(photos: Path) -> Iterator[Path]:
    """What takes keep beside their pictures."""
    yield from photos.rglob(f'{photo_files.WHOLE_FRAMES}/*')
    for info in photos.rglob(INFO):
        yield from info.parent.iterdir()


def for_detection(dataset: Dataset) -> Dataset:
    """The whole frames of a folder's takes. Each has one box, and may show the other labels too."""
    labels = {sample.label for sample in dataset.samples}

    def frames(samples: list[Sample]) -> Iterator[Sample]:
        for sample in samples:
            if not ((whole := sample.as_recorded) and whole.box):
                dataset.leave_out('pictures without a whole frame and a box', sample.source)
                continue
            others = unboxed(labels - {whole.label}, Path(str(whole.source)))
            things = Thing(whole.label, whole.box), *others
            yield Sample(whole.source, '', whole.group, things=things)

    boxed = dataset.with_each_split(frames)
    if not boxed.samples:
        raise BadData(
            f'the photos in {dataset.path} have no boxes. A detector learns from COCO boxes, BOP '
            'data, meshes, or takes of objects from `triathlon record`'
        )
    return replace(boxed, origin='takes')


def is_taught(path: Path) -> bool:
    """A task's folder in a teach folder; or the one above or below, which would pass for photos."""
    infos = (each for above in ('', '*/') for each in path.glob(f'{above}{VIEW}*/{INFO}'))
    # Takes alone are a folder of photos, which may hold other pictures too.
    has_views = any(not photo_files.TAKE_NAME.fullmatch(info.parent.parent.name) for info in infos)
    return has_views or (path / WRITING).exists()


def read_taught(path: Path) -> Dataset:
    folder, dataset = TaskFolder(path), Dataset(path, [], [], origin='photos')
    folder.refresh()
    for label, views in folder.views.items():
        for view in views:
            files, box = _whole_frame(view)
            take = f'{label}/{view.path.parent.name}'
            group = take if view.info.is_recorded else view.path.name
            dataset.train.append(Sample(files, label, group, box))
    for picture in filter(is_picture, sorted(path.glob('[!.]*/[!.]*'))):
        dataset.leave_out('pictures that belong to no view', picture)
    for fault in folder.faults:
        dataset.leave_out('damaged views', fault)
    if (path / WRITING).is_dir():
        tasks = ', '.join(each.name for each in task_folders(path).values()) or 'it has none'
        raise BadData(f'{path} is a teach folder; give the folder of one task in it ({tasks})')
    if not dataset.train:
        cause = next(iter(folder.faults), 'give the folder of a task, with one for each label')
        raise BadData(f'{path} has no views of any label: {cause}')
    return dataset


def _whole_frame(view: StoredView) -> tuple[ImageFiles, Box | None]:
    box = view.info.box if view.info.kind == 'object' else None
    return ImageFiles(*view.pictures, view.info.intrinsics), box
