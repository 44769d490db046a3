"""Takes: a camera's frames, saved as views in a folder of photos, and read back.

The trainer learns an object's crops, since photos are crops too. Geometry needs the whole frames.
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
from triathlon_ros.datasets import photo_files as photo_labels
from triathlon_ros.datasets.folders import HIDDEN, SPLITS, read_json
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample, Thing, unboxed
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.fewshot.views import INFO, TAKE, view_files, write_view
from triathlon_ros.frames.checks import MIN_DETAIL, Picture
from triathlon_ros.frames.crop import color_inside, upright
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.names import keyword

# The object's box in each frame in turn; None if it isn't surely there.
Follower = Callable[[Frame], Box | None]


class Take:
    """Its folder appears with the first frame that is saved. Without a follower, it is of rooms."""

    def __init__(
        self, photos: Path, label: str, follower: Follower | None = None, turns: int = 0
    ) -> None:
        label = label.strip()
        is_reserved = (
            HIDDEN.match(label)
            or keyword(label) in SPLITS
            or photo_labels.NO_LABEL.fullmatch(keyword(label))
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
            for folder in (photo_labels.with_pictures(photos) if photos.is_dir() else [])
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
    """WHOLE_FRAMES/NAME.json. A scene has no box, and its picture is its whole frame."""

    intrinsics: Intrinsics | None
    box: Box | None


def with_whole_frame(sample: Sample, files: ImageFiles) -> Sample:
    """With `as_recorded`, if its picture is a take's."""
    older = files.color.parent / photo_files.WHOLE_FRAMES / files.color.name
    if view := photo_files.view_of(files.color):
        source = ImageFiles(*view.pictures, view.info.intrinsics)
        box = view.info.box if view.info.kind == 'object' else None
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
    labels = {sample.label for sample in dataset.train + dataset.test}

    def frames(samples: list[Sample]) -> Iterator[Sample]:
        for sample in samples:
            if not ((whole := sample.as_recorded) and whole.box):
                dataset.leave_out('pictures without a whole frame and a box', sample.source)
                continue
            others = unboxed(labels - {whole.label}, Path(str(whole.source)))
            yield Sample(
                whole.source, '', whole.group, things=(Thing(whole.label, whole.box), *others)
            )

    train, test = list(frames(dataset.train)), list(frames(dataset.test))
    if not train + test:
        raise BadData(
            f'the photos in {dataset.path} have no boxes. A detector learns from COCO boxes, BOP '
            'data, meshes, or takes of objects from `triathlon record`'
        )
    return replace(dataset, train=train, test=test, origin='takes')
